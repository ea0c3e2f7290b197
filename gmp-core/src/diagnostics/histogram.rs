//! [`Histogram`].

use crate::util::latency::{BUCKETS, Latencies};
use std::fmt;
use std::time::Duration;

/// How many durations fell into each of some ranges. The ranges double from 1 µs to 17 s, and the last has no end.
///
/// It counts from the runtime's start. [`since`](Self::since) gives an interval:
///
/// ```
/// # use std::time::Duration;
/// let before = gmp::stats().scheduling_latency;
/// gmp::spawn(|| ()).join().unwrap();
/// let recent = gmp::stats().scheduling_latency.since(&before);
/// if recent.quantile(0.99) > Duration::from_millis(50) {
///     eprintln!("work waits to run");
/// }
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Histogram {
    counts: [u64; BUCKETS],
    sum: Duration,
}

impl Histogram {
    pub(super) fn add(mut self, latencies: &Latencies) -> Self {
        self.counts.iter_mut().zip(&latencies.buckets).for_each(|(count, more)| *count += more.get());
        self.sum += Duration::from_micros(latencies.sum.get());
        self
    }

    /// How many durations there are.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// All of them added up.
    pub fn sum(&self) -> Duration {
        self.sum
    }

    /// Each range's upper bound, and how many durations lie in that range. The last bound is `Duration::MAX`.
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        let bounds = (0..BUCKETS - 1).map(|bucket| Duration::from_micros(1 << bucket)).chain([Duration::MAX]);
        bounds.zip(self.counts)
    }

    /// The least upper bound that this `fraction` of the durations do not exceed. Zero if there are none.
    ///
    /// # Panics
    /// Unless `fraction` is between 0 and 1.
    #[track_caller]
    pub fn quantile(&self, fraction: f64) -> Duration {
        assert!((0.0..=1.0).contains(&fraction), "a quantile is between 0 and 1, not {fraction}");
        let (wanted, mut below) = ((self.count() as f64 * fraction).max(1.0), 0);
        let reached = self.buckets().find(|(_, count)| {
            below += count;
            below as f64 >= wanted
        });
        reached.map_or(Duration::ZERO, |(bound, _)| bound)
    }

    /// What has been added since `earlier`, of the same runtime, was read.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let counts = std::array::from_fn(|bucket| self.counts[bucket].saturating_sub(earlier.counts[bucket]));
        Self { counts, sum: self.sum.saturating_sub(earlier.sum) }
    }
}

impl fmt::Debug for Histogram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.buckets().filter(|&(_, count)| count > 0)).finish()
    }
}
