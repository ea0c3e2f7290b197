//! The proof that code runs as a given goroutine or plain thread.

use super::slot::Slot;
use std::marker::PhantomData;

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
