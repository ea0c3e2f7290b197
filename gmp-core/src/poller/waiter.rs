//! Who waits for a descriptor, and how each kind is woken.
//!
//! A waker is user code, so it is called only once the poller's locks are released. If it makes a goroutine
//! runnable, as the waker of a future that runs on gmp does, the scheduler offers that to [`join_batch`]. The
//! goroutine then joins those that the same poll has woken directly, and is queued with them on the polling P.

use crate::goroutine::{Claim, Runnable, Ticket};
use crate::protocol::readiness;
use crate::sys::poll::ThreadWaker;
use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Waker;

/// The events and waiters of one descriptor.
pub(crate) type Record = readiness::Record<Waiter>;

/// The token of a goroutine that must wake the next waiter, unless its own call would block.
pub(crate) const OTHERS_WAIT: u32 = 1;

/// Somebody who waits for a descriptor.
pub(crate) enum Waiter {
    Goroutine(Ticket),
    Thread(Arc<ThreadWaker>),
    Task(Waker),
}

impl Waiter {
    /// Ends the wait as far as that can be done under a lock, and leaves the rest to `claimed` or in `wakers`.
    /// Returns false if it had ended already.
    #[inline]
    pub(crate) fn wake(
        self,
        others_wait: bool,
        claimed: impl FnOnce(Claim),
        wakers: &mut Vec<Waker>,
    ) -> bool {
        match self {
            Self::Goroutine(ticket) => {
                return ticket.claim(if others_wait { OTHERS_WAIT } else { 0 }).map(claimed).is_some();
            }
            Self::Thread(thread) => thread.ring(),
            Self::Task(waker) => wakers.push(waker),
        }
        true
    }
}

#[derive(Default)]
struct Batch {
    /// This thread is inside [`call_wakers`].
    is_open: Cell<bool>,
    goroutines: RefCell<Vec<Runnable>>,
}

crate::util::per_thread::per_thread!(Batch, |_| ());

/// Calls `wakers`, and adds the goroutines that they make runnable to `woken`. Not for a goroutine's stack.
#[inline(never)]
pub(crate) fn call_wakers(wakers: Vec<Waker>, woken: &mut Vec<Runnable>) {
    let batch = peek().unwrap_or_else(create);
    batch.is_open.set(true);
    for waker in wakers {
        // The panic hook has reported it, and one executor's fault must not stop this thread.
        _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
    }
    batch.is_open.set(false);
    woken.append(&mut batch.goroutines.borrow_mut());
}

/// Takes `goroutine` if the caller is a waker that the poller has called, and otherwise gives it back.
#[inline(never)]
pub(crate) fn join_batch(goroutine: Runnable) -> Option<Runnable> {
    let Some(batch) = peek().filter(|batch| batch.is_open.get()) else { return Some(goroutine) };
    batch.goroutines.borrow_mut().push(goroutine);
    None
}
