//! What `gmp-intercept` is built on: the runtime's side of parking a goroutine inside a call to libc.
//!
//! | file | job |
//! |---|---|
//! | `state` | whether the program has the definitions, and what `stats()` says of that |
//! | `call` | deciding that a call may park, and holding the thread for one that cannot |
//! | `in_test` | fake clocks and captured output, in a `#[gmp::test]` |
//! | `threads` | threads that are goroutines, and the mutexes whose owner the kernel must know |
//! | `descriptor` | waiting for descriptors, also when they are closed meanwhile |
//! | `signals` | the mask of `main`, and signals for parked goroutines |
//! | `watcher` | threads that wait for what the poller cannot take |
//! | `futex_queue`, `futex` | the goroutines that wait on a futex, and waking them from any context |

mod call;
mod descriptor;
pub mod futex;
#[allow(unsafe_code)]
pub(crate) mod futex_queue;
pub mod in_test;
#[allow(unsafe_code)]
pub mod signals;
mod state;
pub mod threads;
mod watcher;

pub use crate::util::intercepting::is_running;
pub use call::{Call, EndedBy, is_in_call, may_be_parked, note_handled};
pub use descriptor::{Descriptor, Interest, Woke, before_close, before_close_range, is_waited_for};
pub use descriptor::{before_joining_set, is_watchable};
pub use state::{Interception, install, note_signal_handler};
pub(crate) use state::{is_intercepted, may_end_from_outside, start};
pub use watcher::start_watching_thread;
