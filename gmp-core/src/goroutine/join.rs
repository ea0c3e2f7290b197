//! Waiting for one goroutine, or for all of a scope's.

use super::payload::{self, Panic};
use super::reference::SlotRef;
use super::slot::{Children, Joiner};
use super::ticket::Claim;
use crate::protocol::join::Progress;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

/// The right to a goroutine's result (invariant 3). Dropping it detaches.
pub(crate) struct Join<T> {
    goroutine: ManuallyDrop<SlotRef>,
    result: PhantomData<T>,
}

// SAFETY: `create` demands `T: Send`, and a shared `Join` gives no access to the result.
unsafe impl<T> Send for Join<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Join<T> {}
impl<T> Unpin for Join<T> {}

impl<T> Join<T> {
    /// # Safety
    /// The goroutine's result is a `T`, and this is its only `Join`.
    #[inline]
    pub(super) unsafe fn assume(goroutine: SlotRef) -> Self {
        Self { goroutine: ManuallyDrop::new(goroutine), result: PhantomData }
    }

    #[inline]
    pub(crate) fn goroutine(&self) -> &SlotRef {
        &self.goroutine
    }

    #[inline]
    pub(crate) fn is_finished(&self) -> bool {
        let finished = self.goroutine.0.state.is_finished();
        if finished {
            self.goroutine.0.call_finish_hook();
        }
        finished
    }

    /// Has the goroutine's end wake `joiner`, in place of any earlier one. False if it has ended.
    pub(crate) fn enlist(&mut self, joiner: Joiner) -> bool {
        if !self.delist() {
            return false;
        }
        let slot = self.goroutine.0;
        // SAFETY: invariant 4. `AWAITED` is clear, and stays so if the offer fails.
        unsafe {
            *slot.joiner.get() = Some(joiner);
            slot.state.offer_joiner() || (*slot.joiner.get()).take().is_none()
        }
    }

    /// Empties the joiner's cell. False if it has passed to the finisher.
    #[inline]
    fn delist(&mut self) -> bool {
        let slot = self.goroutine.0;
        if slot.state.is_awaited() {
            if !slot.state.retract_joiner() {
                return false;
            }
            // SAFETY: invariant 4. `AWAITED` is clear again.
            drop(unsafe { (*slot.joiner.get()).take() });
        }
        true
    }

    /// The result of a goroutine that [has finished](Self::is_finished).
    #[inline]
    pub(crate) fn into_result(self) -> Result<T, Panic> {
        assert!(self.is_finished());
        // SAFETY: `self` is not used or dropped again.
        unsafe { ManuallyDrop::new(self).take_result() }
    }

    /// # Safety
    /// The goroutine has stored its result or has been abandoned, and `self` is not used again.
    #[inline]
    unsafe fn take_result(&mut self) -> Result<T, Panic> {
        // SAFETY: the caller's promise, and invariant 3.
        unsafe {
            let goroutine = ManuallyDrop::take(&mut self.goroutine);
            match goroutine.0.state.progress() {
                Progress::Abandoned => {
                    Err(Box::new(String::from("the goroutine was abandoned: its runtime was dropped")))
                }
                _ => payload::take_result(goroutine.0.payload.get()),
            }
        }
    }
}

impl<T> Drop for Join<T> {
    #[inline]
    fn drop(&mut self) {
        if !(self.delist() && self.goroutine.0.state.detach()) {
            // SAFETY: either refusal means just that.
            drop(unsafe { self.take_result() });
        }
    }
}

impl Children {
    pub(super) fn enter(&self) {
        self.running.fetch_add(1, Relaxed);
    }

    pub(super) fn leave(&self) -> Option<Claim> {
        if self.running.fetch_sub(1, AcqRel) == 1 { self.emptied.grant() } else { None }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.running.load(Acquire) == 0
    }

    pub(super) fn add_failure(&self) {
        self.failures.fetch_add(1, Relaxed);
    }

    pub(crate) fn remove_failure(&self) {
        self.failures.fetch_sub(1, Relaxed);
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failures.load(Relaxed) != 0
    }
}
