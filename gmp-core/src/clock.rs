//! Monotonic time as plain nanoseconds, which fit in an atomic.
//!
//! This is always the real clock. Under fake time with interception, `Instant::now` is not: it comes to gmp, which
//! gives a virtual thread its runtime's time. So a thread says here when it wants another [`Reading`].

use core::cell::Cell;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// Nanoseconds: a span, or a moment counted from the clock's first reading.
pub(crate) type Nanos = u64;

pub(crate) const MICRO: Nanos = 1_000;
pub(crate) const MILLI: Nanos = 1_000_000;
/// A moment that never comes.
pub(crate) const NEVER: Nanos = Nanos::MAX;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The process has had a fake clock.
static FAKED: AtomicBool = AtomicBool::new(false);

/// What an intercepted reading of the clock is to give.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reading {
    OfRuntime,
    Real,
    Zero,
}

::std::thread_local!(static READING: Cell<Reading> = const { Cell::new(Reading::OfRuntime) });

pub(crate) fn now() -> Nanos {
    let origin = *ORIGIN;
    let now = if may_be_faked() { read(Reading::Real) } else { Instant::now() };
    span(now.saturating_duration_since(origin))
}

#[cold]
#[inline(never)]
fn read(reading: Reading) -> Instant {
    READING.set(reading);
    let instant = Instant::now();
    READING.set(Reading::OfRuntime);
    instant
}

/// What the calling thread has asked for. A signal handler may call this.
#[inline(never)]
pub(crate) fn reading() -> Reading {
    READING.get()
}

/// Before the first fake clock is made.
pub(crate) fn expect_fakes() {
    LazyLock::force(&ORIGIN);
    FAKED.store(true, Relaxed);
}

#[inline]
pub(crate) fn may_be_faked() -> bool {
    FAKED.load(Relaxed)
}

/// What `clock_gettime` gives for `moment`, if that is intercepted. An `Instant` does not tell, but two can be compared.
pub(crate) fn monotonic_reading(moment: Nanos) -> Duration {
    instant(moment).saturating_duration_since(read(Reading::Zero))
}

pub(crate) fn instant(moment: Nanos) -> Instant {
    *ORIGIN + Duration::from_nanos(moment)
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
