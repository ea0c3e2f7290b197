//! Telling apart the places from which goroutines run on, to predict what a run will be like.

use super::reference::SlotRef;
use super::runnable::Runnable;
use super::slot::Slot;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

/// A hash of a goroutine's spawn site, the type of its closure, and the depth of its stack where its latest
/// run began, or its next one will. Goroutines that agree in all three are about to run the same code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ResumePoint(pub u64);

impl Runnable {
    pub(crate) fn resume_point(&self) -> ResumePoint {
        // SAFETY: a `Runnable` owns a reference (invariant 2).
        unsafe { resume_point(self.slot()) }
    }
}

impl SlotRef {
    pub(crate) fn resume_point(&self) -> ResumePoint {
        // SAFETY: this is a reference.
        unsafe { resume_point(self.slot()) }
    }
}

/// # Safety
/// The caller holds a reference to the slot.
unsafe fn resume_point(slot: &Slot) -> ResumePoint {
    // SAFETY: invariant 1. Only filling the slot writes that field.
    let closure = unsafe { (*slot.payload.get()).operations }.map_or(0, |table| ptr::from_ref(table).addr());
    let site = slot.site().map_or(0, |site| ptr::from_ref(site).addr());
    let top = slot.yielder.load(Relaxed).addr();
    let depth = slot.frames_hint().map_or(0, |(frame, _)| top.wrapping_sub(frame.get()));
    let mix =
        |hash: u64, word: usize| (hash.rotate_left(23) ^ word as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ResumePoint([closure, site, depth].into_iter().fold(0, mix))
}
