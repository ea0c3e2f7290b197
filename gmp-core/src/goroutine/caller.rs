//! The proof that code runs as a given goroutine or plain thread.

use super::slot::Slot;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;

/// The slot that the holder runs as, and so may use the locals and the segments of (invariant 6).
///
/// It lives in the holder's frames, so it stays true when that goroutine changes threads.
#[derive(Clone, Copy)]
pub(crate) struct Caller(&'static Slot, PhantomData<*const ()>);

impl Caller {
    /// # Safety
    /// Whoever uses the result runs as `slot`.
    #[inline]
    pub(crate) unsafe fn assume(slot: &'static Slot) -> Self {
        Self(slot, PhantomData)
    }

    #[inline]
    pub(crate) fn slot(self) -> &'static Slot {
        self.0
    }
}

impl Caller {
    /// Sees to it that the caller's thread-locals are never destroyed or used again, if it is on a fiber.
    pub(crate) fn retire_fiber(self) {
        // SAFETY: the caller is running on its fiber.
        self.slot().fiber().inspect(|fiber| unsafe { fiber.is_retired().store(true, Relaxed) });
    }

    #[inline]
    pub(crate) fn has_retired_fiber(self) -> bool {
        // SAFETY: the caller is running on its fiber.
        self.slot().fiber().is_some_and(|fiber| unsafe { fiber.is_retired().load(Relaxed) })
    }
}
