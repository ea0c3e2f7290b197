//! Measuring the time from runnable to running, for less than a nanosecond a switch.
//!
//! Reading the clock twice costs more than a switch. So each thread times the first [`EXACT`] goroutines that it makes
//! runnable in any [`WINDOW`], and of the rest one in [`STRIDE`], which then counts that many times. A quiet runtime
//! is measured exactly, and a busy one without bias.

use super::counter::Counter;
use crate::clock::{self, MICRO, MILLI, Nanos};
use std::cell::Cell;

const WINDOW: Nanos = MILLI;
const EXACT: u32 = 16;
/// A prime, so that it does not keep step with goroutines that take turns.
const STRIDE: u32 = 251;
/// `STRIDE` over the golden ratio, which spreads even a few offsets evenly.
const OFFSET_STEP: u32 = 155;

/// Bucket `n` ends at 2^n µs, and the last has no end.
pub(crate) const BUCKETS: usize = 26;

/// When a goroutine that is timed became runnable. Its top bit tells it from a plain moment.
#[derive(Clone, Copy)]
pub(crate) struct ReadyStamp(pub u64);

impl ReadyStamp {
    const TIMED: u64 = 1 << 63;
    const STANDS_FOR_MANY: u64 = 1 << 62;

    #[inline(always)]
    pub(crate) fn from_word(word: u64) -> Option<Self> {
        (word & Self::TIMED != 0).then_some(Self(word))
    }

    /// For a thread that has no sampler.
    pub(crate) fn now() -> Self {
        Self(Self::TIMED | clock::now())
    }
}

/// Decides for one thread which goroutines are timed.
#[derive(Default)]
pub(crate) struct Sampler {
    /// How many to pass over.
    skip: Cell<u32>,
    window_start: Cell<Nanos>,
    taken: Cell<u32>,
    /// How many to pass over before the first that stands for many. It is not drawn from the thread's random
    /// numbers, which a seeded schedule must have to itself.
    offset: Cell<u32>,
}

impl Sampler {
    /// Counts a goroutine. If it is to be timed, [`stamp`](Self::stamp) follows.
    #[inline(always)]
    pub(crate) fn is_due(&self) -> bool {
        self.skip.get().checked_sub(1).map(|left| self.skip.set(left)).is_none()
    }

    pub(crate) fn stamp(&self) -> ReadyStamp {
        let (now, taken) = (clock::now(), self.taken.get());
        self.taken.set(taken.saturating_add(1));
        self.skip.set(match taken + 1 {
            ..EXACT => 0,
            // From every place in turn, so that a burst of any length counts for that length on average.
            EXACT => self.offset.replace((self.offset.get() + OFFSET_STEP) % STRIDE),
            _ => STRIDE - 1,
        });
        self.renew(now);
        ReadyStamp(ReadyStamp::TIMED | if taken < EXACT { 0 } else { ReadyStamp::STANDS_FOR_MANY } | now)
    }

    /// Starts a new window, if this one is over.
    #[inline]
    pub(crate) fn renew(&self, now: Nanos) {
        if now.saturating_sub(self.window_start.get()) >= WINDOW {
            self.window_start.set(now);
            self.taken.set(0);
            self.skip.set(0);
        }
    }
}

/// The times that one M has measured.
#[derive(Default)]
pub(crate) struct Latencies {
    pub buckets: [Counter; BUCKETS],
    /// In microseconds, which do not overflow.
    pub sum: Counter,
}

impl Latencies {
    pub(crate) fn record(&self, stamp: ReadyStamp) {
        let weight = if stamp.0 & ReadyStamp::STANDS_FOR_MANY == 0 { 1 } else { STRIDE.into() };
        let latency = clock::now().saturating_sub(stamp.0 & (ReadyStamp::STANDS_FOR_MANY - 1));
        let bucket = latency.div_ceil(MICRO).next_power_of_two().ilog2() as usize;
        self.buckets[bucket.min(BUCKETS - 1)].add(weight);
        self.sum.add(latency.saturating_mul(weight) / MICRO);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bursts_count_for_their_length_on_average() {
        for (burst, rounds) in [(5, 1), (100, 4000), (10_000, 40)] {
            let (latencies, mut offset) = (Latencies::default(), Cell::new(0));
            for _ in 0..rounds {
                let sampler = Sampler { offset, ..Sampler::default() };
                let timed = (0..burst).filter(|_| sampler.is_due());
                timed.for_each(|_| latencies.record(sampler.stamp()));
                offset = sampler.offset;
            }
            let count: u64 = latencies.buckets.iter().map(Counter::get).sum();
            assert!(count.abs_diff(burst * rounds) <= burst * rounds / 10, "{count} for {rounds} of {burst}");
        }
    }
}
