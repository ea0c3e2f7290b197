//! Warming the caches for the goroutines that are about to run.
//!
//! With thousands of goroutines, resuming one mostly means waiting for memory: its slot, its stack and
//! the page table of that stack, one after another. Asking for them early overlaps the waits. There are
//! two ways to know who comes next, and both give mere hints, which are harmless when they are wrong:
//!
//! - A run queue cannot be peeked into, so this keeps a copy of the addresses at its back.
//! - Goroutines that wake each other in a chain are in no queue. But the chain is likely to be the same
//!   as last time, so each remembers who came a few turns later.

use crate::clock::Nanos;
use crate::goroutine::{Runnable, Slot};
use crate::sys::arch;
use crate::sys::control_block::BlockHint;
use crate::tuning;
use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::sync::atomic::Ordering::Relaxed;

type Frames = Option<(NonZeroUsize, usize)>;

#[derive(Default)]
pub(crate) struct Lookahead {
    /// The slot, frames and control block of each goroutine that has yet to be warmed, in the queue's order.
    queued: VecDeque<(&'static Slot, Frames, Option<BlockHint>)>,
    /// The latest cold goroutines that were woken to run next, and who was expected to follow each.
    chain: [(Option<&'static Slot>, Option<&'static Slot>); tuning::CHAIN_LEAD],
    turn: usize,
}

impl Lookahead {
    /// For a goroutine that joins the back of the queue.
    #[inline]
    pub(crate) fn note(&mut self, goroutine: &Runnable) {
        self.queued.push_back((goroutine.slot(), goroutine.slot().frames_hint(), goroutine.block_hint()));
    }

    /// Warms those that have come near the front of a queue of this length.
    pub(crate) fn warm(&mut self, length: usize) {
        let gone = self.queued.len().saturating_sub(length);
        let near = self.queued.len().saturating_sub(length.saturating_sub(tuning::PREFETCH_WINDOW));
        if gone < near {
            warm_frames(self.queued.range(gone..near).map(|&(_, frames, _)| frames));
            for (slot, _, block) in self.queued.range(gone..near) {
                slot.prefetch();
                block.inspect(|block| block.prefetch());
            }
        }
        self.queued.drain(..near);
    }

    /// Gives back the room that a long queue has left.
    pub(crate) fn shrink(&mut self) {
        self.queued.shrink_to((2 * self.queued.len()).max(4 * tuning::PREFETCH_WINDOW));
    }

    /// For a goroutine that runs now because the last one woke it.
    #[inline]
    pub(crate) fn follow(&mut self, goroutine: &Runnable, now: Nanos) {
        if goroutine.has_started()
            && goroutine.slot().parked_at.load(Relaxed) + tuning::CHAIN_COLD_AFTER < now
        {
            self.extend_chain(goroutine.slot());
        }
    }

    #[inline(never)]
    fn extend_chain(&mut self, slot: &'static Slot) {
        let expected = slot.follower.load();
        expected.inspect(|expected| expected.prefetch());
        self.turn = (self.turn + 1) % tuning::CHAIN_LEAD;
        if let (Some(earlier), _) = std::mem::replace(&mut self.chain[self.turn], (Some(slot), expected)) {
            earlier.follower.store(Some(slot));
        }
        // The slots of the other half have arrived by now.
        let half = tuning::CHAIN_LEAD / 2;
        if self.turn.is_multiple_of(half) {
            let coming = &self.chain[half - self.turn..][..half];
            warm_frames(coming.iter().map(|(_, expected)| expected.and_then(Slot::frames_hint)));
        }
    }
}

/// A prefetch waits for its page's translation, and a CPU can make several of those at once. So the first pass asks
/// for one line of each stack.
#[inline]
fn warm_frames(stacks: impl Iterator<Item = Frames> + Clone) {
    stacks.clone().flatten().for_each(|(_, top)| arch::prefetch(top, 1));
    for (innermost, top) in stacks.flatten() {
        let above = (top.wrapping_sub(innermost.get()) / arch::CACHE_LINE).min(tuning::PREFETCH_LINES_ABOVE);
        let below = tuning::PREFETCH_LINES_BELOW;
        arch::prefetch(innermost.get() - below * arch::CACHE_LINE, below + 1 + above);
    }
}
