//! A clock that moves only when a thread spins or a timed wait ends.

pub use std::time::*;

use std::cell::Cell;
use std::ops::{Add, Sub};

thread_local!(static NOW: Cell<Duration> = const { Cell::new(Duration::ZERO) });

pub(super) fn reset() {
    NOW.set(Duration::ZERO);
    crate::clock::now(); // its first reading fixes its origin
}

pub fn pass(time: Duration) {
    NOW.set(NOW.get() + time);
}

pub fn spin_loop() {
    pass(Duration::from_micros(1));
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(Duration);

impl Instant {
    pub fn now() -> Self {
        Self(NOW.get())
    }

    pub fn elapsed(&self) -> Duration {
        Self::now() - *self
    }

    pub fn checked_add(&self, time: Duration) -> Option<Self> {
        self.0.checked_add(time).map(Self)
    }

    pub fn checked_duration_since(&self, earlier: Self) -> Option<Duration> {
        self.0.checked_sub(earlier.0)
    }

    pub fn saturating_duration_since(&self, earlier: Self) -> Duration {
        *self - earlier
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, time: Duration) -> Self {
        Self(self.0 + time)
    }
}

impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}
