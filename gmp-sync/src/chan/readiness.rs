//! A count of how often one side of a channel has become ready, or has stopped being so.
//!
//! A select locks one channel at a time. To know that all its arms were unready at one and the same moment, it reads
//! their counts, tries each arm, and reads the counts again. An arm that was ready when the tries began, and no
//! longer at its turn, has a new count. So if no count has changed, no arm was ready when the tries began.
//!
//! Locking every channel at once, as Go does, would have each `default` write to channels that many cores only
//! read, such as a context's.
//!
//! A channel keeps its counts only once a select has asked for them. Until then they are zero.

use gmp_core::shim::AtomicU32;
use gmp_core::shim::Ordering::{Acquire, Relaxed, Release};

/// A select has reserved room in the buffer, and has yet to send.
const RESERVED: u32 = 1;
/// The channel can become ready by the passing of time, which changes no count.
const TIMED: u32 = 2;
const FLAGS: u32 = RESERVED | TIMED;
/// The lowest bit of the count, which is odd while the side is ready.
const READY: u32 = 4;

/// Written under the channel's lock, and read without it.
pub(super) struct ReadyCount(AtomicU32);

impl ReadyCount {
    pub(super) fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    /// `None` if the channel may not be counting yet.
    #[inline]
    pub(super) fn read(&self) -> Option<CountSum> {
        Some(self.0.load(Acquire)).filter(|&word| word != 0).map(CountSum::of)
    }

    /// Records what a round of the lock has left.
    #[inline]
    pub(super) fn update(&self, ready: bool, reserved: bool, timed: bool) {
        let old = self.0.load(Relaxed);
        let count = if (old & READY != 0) == ready { old } else { old.wrapping_add(READY) };
        self.store(count & !FLAGS | if reserved { RESERVED } else { 0 } | if timed { TIMED } else { 0 });
    }

    /// Counts a change there and back.
    pub(super) fn advance(&self) {
        self.store(self.0.load(Relaxed).wrapping_add(2 * READY));
    }

    #[inline]
    fn store(&self, word: u32) {
        self.0.store(if word == 0 { 2 * READY } else { word }, Release);
    }
}

/// The counts of some arms, added up. Counts only rise, so equal sums mean that none has changed.
#[derive(Clone, Copy, Default)]
pub(super) struct CountSum {
    changes: u32,
    flags: u32,
}

impl CountSum {
    #[inline]
    fn of(word: u32) -> Self {
        Self { changes: word & !FLAGS, flags: word }
    }

    #[inline]
    pub(super) fn and(self, other: Self) -> Self {
        Self { changes: self.changes.wrapping_add(other.changes), flags: self.flags | other.flags }
    }

    #[inline]
    pub(super) fn is_unchanged_since(self, earlier: Self) -> bool {
        self.changes == earlier.changes
    }

    /// Whether an arm had a message, room or a waiting peer, or was closed. Time is not taken into account.
    #[inline]
    pub(super) fn was_ready(self) -> bool {
        self.flags & READY != 0
    }

    /// Whether time alone can make an arm ready.
    #[inline]
    pub(super) fn is_timed(self) -> bool {
        self.flags & TIMED != 0
    }

    /// Whether a select had reserved room in the channel of a receive arm.
    #[inline]
    pub(super) fn had_reservation(self) -> bool {
        self.flags & RESERVED != 0
    }
}
