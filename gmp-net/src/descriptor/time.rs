//! Optional times that can be read with one load.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Nanoseconds, with `u64::MAX` for none. Anything longer (584 years) is as good as none.
pub(crate) struct AtomicDuration(AtomicU64);

impl AtomicDuration {
    pub const fn none() -> Self {
        Self(AtomicU64::new(u64::MAX))
    }

    #[inline]
    pub fn get(&self) -> Option<Duration> {
        let nanos = self.0.load(Ordering::Acquire);
        (nanos != u64::MAX).then(|| Duration::from_nanos(nanos))
    }

    /// Returns whether the new value is less than the old one.
    pub fn set(&self, value: Option<Duration>) -> bool {
        let nanos = value.and_then(|value| value.as_nanos().try_into().ok()).unwrap_or(u64::MAX);
        nanos < self.0.swap(nanos, Ordering::AcqRel)
    }
}

/// A time before the first use of this type reads back as that first use: past either way.
pub(crate) struct AtomicInstant(AtomicDuration);

impl AtomicInstant {
    pub const fn none() -> Self {
        Self(AtomicDuration::none())
    }

    #[inline]
    pub fn get(&self) -> Option<Instant> {
        self.0.get().and_then(|since| EPOCH.checked_add(since))
    }

    /// Returns whether the new value is earlier than the old one.
    pub fn set(&self, value: Option<Instant>) -> bool {
        self.0.set(value.map(|at| at.saturating_duration_since(*EPOCH)))
    }
}
