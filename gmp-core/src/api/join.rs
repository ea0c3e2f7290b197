//! Waiting for a goroutine's end.

use crate::goroutine::Goroutine;
use crate::goroutine::{FinishHook, Join, Joiner};
use crate::parking;
use crate::util::inherited;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, thread};

/// What `gmp::JoinHandle` wraps and documents. Dropping it detaches the goroutine.
pub struct RawJoinHandle<T>(pub(super) Join<T>);

impl<T> RawJoinHandle<T> {
    /// Waits for the goroutine to finish, and returns its result.
    ///
    /// # Errors
    /// The payload of its panic, or a `String` that says why it will never finish.
    #[inline]
    pub fn join(mut self) -> thread::Result<T> {
        parking::yield_point();
        if !self.is_finished() {
            if inherited::is(self.0.goroutine().slot().runtime()) {
                return Err(Box::new(format!("the goroutine will not finish here: {}", inherited::error())));
            }
            parking::wait_for(&mut self.0);
        }
        self.into_result()
    }

    /// Whether [`join`](Self::join) would return without waiting.
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }

    /// Ready once the goroutine has finished. Its end wakes only the latest caller.
    pub fn poll_finished(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if self.0.enlist(Joiner::Polling(context.waker().clone())) { Poll::Pending } else { Poll::Ready(()) }
    }

    /// Like [`join`](Self::join), but it never waits or switches.
    ///
    /// # Errors
    /// As for `join`.
    ///
    /// # Panics
    /// If the goroutine has not finished.
    #[inline]
    pub fn into_result(self) -> thread::Result<T> {
        let id = self.0.goroutine().slot().id();
        self.0.into_result().inspect_err(|_| crate::sched::panics::joined(id))
    }

    /// The goroutine's one hook, which `make` makes if there is none yet. `None` if it has finished.
    ///
    /// # Panics
    /// If it has a hook of another type.
    pub fn finish_hook<H: FinishHook>(&self, make: impl FnOnce() -> H) -> Option<Arc<H>> {
        self.0.goroutine().finish_hook(make)
    }

    /// The goroutine.
    pub fn goroutine(&self) -> &Goroutine {
        crate::sys::std_parker::expect_unparks();
        Goroutine::view(self.0.goroutine())
    }
}

impl<T> fmt::Debug for RawJoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RawJoinHandle").field(self.goroutine()).finish()
    }
}
