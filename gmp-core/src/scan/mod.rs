//! The thread-local scan, which decides whether a goroutine may change threads, and all that follows from it.
//!
//! Any M may find any goroutine in a run queue. If it last ran on another M, its *home*, it goes to
//! that M's inbox instead of running here when it is pinned, when migration is off, or when its live
//! frames or saved registers hold an address in its home's thread-local memory. The compiler may have
//! cached such an address, and using it from another thread would be a data race. A virtual thread's
//! thread-locals go with it, so it is never scanned.
//!
//! A goroutine that resumes at home pays one comparison. A deep one is costly to scan, so it is mostly
//! sent home unscanned. If its home turns out to be stuck, sysmon puts it back in the
//! global queue, and then it is scanned after all.
//!
//! The scan cannot tell a cached address from a *stale* one, which a finished call has left in what is
//! now a hole in a live frame. A stale hit costs parallelism, or is a deadlock if the home thread is
//! waiting for that goroutine. So the runtime leaves no such address itself (see `per_thread`), scrubs
//! the dead stack after calls that are likely to, and scrubs stacks between goroutines.
//!
//! | the scheduler calls | when |
//! |---|---|
//! | [`Survey::refresh`] | a goroutine has left its M, and may have made the thread-local memory grow |
//! | [`Scan::admit`] | an M has found a goroutine that last ran on another |
//! | [`Scan::started`], [`Scan::finished`] | a goroutine gets its stack, and gives it back |
//! | [`Inbox::pop`], [`Inbox::evict`] | an M looks for work; sysmon finds an M stuck |
//! | [`Scan::is_free`] | an idle M is to end, and a parked goroutine last ran there |
//! | [`Borrowers::any`] | an M ends, and its thread-locals may have to stay |
//! | [`scrub`]'s functions | a call may have left a thread-local's address on the stack |

mod admission;
mod borrowers;
mod inbox;
mod layout;
pub(crate) mod scrub;

pub(crate) use admission::{Admission, Scan};
pub(crate) use borrowers::Borrowers;
pub(crate) use inbox::Inbox;
pub(crate) use layout::{Survey, ThreadLocals};
