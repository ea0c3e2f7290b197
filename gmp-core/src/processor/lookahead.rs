//! Warming the caches for the goroutines that are about to run.
//!
//! With thousands of goroutines, resuming one mostly means waiting for memory: its slot, its stack and
//! the page table of that stack, one after another. Asking for them early overlaps the waits.
//!
//! A run queue cannot be peeked into, so this keeps a copy of the addresses at its back. They are mere hints, and
//! harmless when they are wrong.

use crate::goroutine::{Runnable, Slot};
use crate::sys::arch;
use crate::tuning;
use std::collections::VecDeque;
use std::num::NonZeroUsize;

#[derive(Default)]
pub(crate) struct Lookahead {
    /// The slot and the innermost frame of each goroutine that has yet to be warmed, in the queue's order.
    queued: VecDeque<(&'static Slot, Option<NonZeroUsize>)>,
}

impl Lookahead {
    /// For a goroutine that joins the back of the queue.
    #[inline]
    pub(crate) fn note(&mut self, goroutine: &Runnable) {
        self.queued.push_back((goroutine.slot(), goroutine.slot().innermost_frame()));
    }

    /// Warms those that have come near the front of a queue of this length.
    pub(crate) fn warm(&mut self, length: usize) {
        let gone = self.queued.len().saturating_sub(length);
        let near = self.queued.len().saturating_sub(length.saturating_sub(tuning::PREFETCH_WINDOW));
        for (slot, frame) in self.queued.drain(..near).skip(gone) {
            slot.prefetch();
            warm_frames(frame);
        }
    }

    /// Gives back the room that a long queue has left.
    pub(crate) fn shrink(&mut self) {
        self.queued.shrink_to((2 * self.queued.len()).max(4 * tuning::PREFETCH_WINDOW));
    }
}

#[inline]
fn warm_frames(innermost: Option<NonZeroUsize>) {
    if let Some(frame) = innermost {
        arch::prefetch(frame.get() - tuning::PREFETCH_LINES_BELOW * arch::CACHE_LINE, tuning::PREFETCH_LINES);
    }
}
