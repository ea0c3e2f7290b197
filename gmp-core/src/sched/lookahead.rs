//! Warming the caches for the goroutines that are about to run.
//!
//! With thousands of goroutines, resuming one mostly means waiting for memory: its slot, its stack and
//! the page table of that stack, one after another. Asking for several dozen at once overlaps the waits.
//!
//! A run queue cannot be peeked into, so this keeps a copy of the addresses at its back. They are hints:
//! a steal may make them useless, but never wrong.

use crate::sys::arch;
use crate::task::{Runnable, Slot};
use std::collections::VecDeque;
use std::num::NonZeroUsize;

/// How far from the front of the queue goroutines are warmed. Housekeeping comes sooner than that.
const WINDOW: usize = 96;
/// How many cache lines a resumed goroutine is expected to touch below its innermost frame, and in all.
const FRAME_LINES: (usize, usize) = (4, 10);

/// The slot and the innermost frame of each goroutine that has yet to be warmed, in the queue's order.
#[derive(Default)]
pub(super) struct Lookahead(VecDeque<(&'static Slot, Option<NonZeroUsize>)>);

impl Lookahead {
    /// For a goroutine that joins the back of the queue.
    #[inline]
    pub(super) fn note(&mut self, goroutine: &Runnable) {
        self.0.push_back((goroutine.slot(), goroutine.innermost_frame()));
    }

    /// Warms those that have come near the front of a queue of this length.
    pub(super) fn warm(&mut self, queued: usize) {
        let gone = self.0.len().saturating_sub(queued);
        let near = self.0.len().saturating_sub(queued.saturating_sub(WINDOW));
        for (slot, frame) in self.0.drain(..near).skip(gone) {
            slot.prefetch();
            if let Some(frame) = frame {
                arch::prefetch(frame.get() - FRAME_LINES.0 * arch::CACHE_LINE, FRAME_LINES.1);
            }
        }
    }
}
