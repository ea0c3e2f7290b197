//! Monotonic time as plain nanoseconds, which fit in an atomic.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// Nanoseconds: a span, or a moment counted from the clock's first reading.
pub(crate) type Nanos = u64;

pub(crate) const MICRO: Nanos = 1_000;
pub(crate) const MILLI: Nanos = 1_000_000;
/// A moment that never comes.
pub(crate) const NEVER: Nanos = Nanos::MAX;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

pub(crate) fn now() -> Nanos {
    span(ORIGIN.elapsed())
}

pub(crate) fn span(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(NEVER)
}

pub(crate) fn moment(instant: Instant) -> Nanos {
    span(instant.saturating_duration_since(*ORIGIN))
}

/// The time left before `moment`.
pub(crate) fn until(moment: Nanos) -> Duration {
    Duration::from_nanos(moment.saturating_sub(now()))
}
