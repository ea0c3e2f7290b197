//! Deadlines and sleeps.

use super::errno::Outcome;
use gmp_core::intercept::in_test::Clock;
use gmp_core::intercept::{Call, EndedBy};
use gmp_core::parking;
use libc::{c_int, clockid_t, timespec, timeval};
use std::time::{Duration, Instant};

/// How long a call may wait, in the terms that its caller has used.
#[derive(Clone, Copy)]
pub(super) enum Timeout {
    Never,
    After(Duration),
    /// Until the clock reads this.
    At(clockid_t, Duration),
}

impl Timeout {
    /// Every deadline of an intercepted call comes from here.
    pub(super) fn deadline(self) -> Option<Instant> {
        self.left().and_then(parking::deadline_after)
    }

    /// What is left of it now; all of it, if it is relative.
    fn left(self) -> Option<Duration> {
        match self {
            Self::Never => None,
            Self::After(duration) => Some(duration),
            Self::At(clock, time) => {
                if let Some(now) = kind_of(clock).and_then(Clock::fake_reading) {
                    return Some(time.saturating_sub(now));
                }
                let mut now = timespec { tv_sec: 0, tv_nsec: 0 };
                // SAFETY: it writes that `timespec`.
                unsafe { libc::clock_gettime(clock, &mut now) };
                Some(time.saturating_sub(duration(&now).unwrap_or_default()))
            }
        }
    }

    /// For an absolute one, whether its clock has reached it.
    pub(super) fn has_passed(self) -> bool {
        self.left().is_some_and(|left| left.is_zero())
    }

    /// The handlers that end a wait on a futex. The kernel restarts only one that has no timeout.
    pub(super) fn ended_by(self) -> EndedBy {
        if matches!(self, Self::Never) { EndedBy::Unrestarted } else { EndedBy::AnyHandler }
    }

    pub(super) fn is_zero(self) -> bool {
        matches!(self, Self::After(Duration::ZERO))
    }

    /// As `poll` takes it.
    pub(super) fn from_millis(millis: c_int) -> Self {
        u64::try_from(millis).map_or(Self::Never, |millis| Self::After(Duration::from_millis(millis)))
    }

    /// As `ppoll` takes it. `None` if it is not a valid time.
    pub(super) unsafe fn from_pointer(time: *const timespec) -> Option<Self> {
        // SAFETY: invariant 1.
        unsafe { time.as_ref() }.map_or(Some(Self::Never), |time| duration(time).map(Self::After))
    }
}

/// `None` for a clock that fake time leaves alone, such as one of CPU time.
pub(super) fn kind_of(clock: clockid_t) -> Option<Clock> {
    use libc::{CLOCK_BOOTTIME, CLOCK_MONOTONIC, CLOCK_MONOTONIC_COARSE, CLOCK_MONOTONIC_RAW};
    match clock {
        CLOCK_MONOTONIC | CLOCK_MONOTONIC_COARSE | CLOCK_MONOTONIC_RAW | CLOCK_BOOTTIME => {
            Some(Clock::Monotonic)
        }
        libc::CLOCK_REALTIME | libc::CLOCK_REALTIME_COARSE => Some(Clock::Wall),
        _ => None,
    }
}

/// `None` if it is not a valid time.
pub(super) fn duration(time: &timespec) -> Option<Duration> {
    let nanos = u32::try_from(time.tv_nsec).ok().filter(|&nanos| nanos < 1_000_000_000)?;
    Some(Duration::new(time.tv_sec.try_into().ok()?, nanos))
}

/// `None` if it is negative.
pub(super) fn duration_of_timeval(time: &timeval) -> Option<Duration> {
    let micros = Duration::from_micros(time.tv_usec.try_into().ok()?);
    Some(Duration::from_secs(time.tv_sec.try_into().ok()?).saturating_add(micros))
}

/// The time before `deadline`.
pub(super) fn until(deadline: Instant) -> Duration {
    Timeout::After(Duration::ZERO)
        .deadline()
        .map_or(Duration::ZERO, |now| deadline.saturating_duration_since(now))
}

/// For a call that goes on in the kernel after all: what is left, rounded up.
pub(super) fn millis_until(deadline: Option<Instant>) -> c_int {
    deadline.map_or(-1, |deadline| {
        until(deadline).as_nanos().div_ceil(1_000_000).try_into().unwrap_or(c_int::MAX)
    })
}

/// If a signal's handler ends it, it fails with the time that is left.
pub(super) fn sleep(call: &Call, duration: Duration) -> Result<usize, Duration> {
    // A spin lock sleeps for no time to let its holder run.
    if duration.is_zero() {
        gmp_core::yield_now();
        return Ok(0);
    }
    let deadline = Timeout::After(duration).deadline();
    if call.sleep(deadline) { Ok(0) } else { Err(deadline.map_or(duration, until)) }
}

pub(super) unsafe fn nanosleep(call: &Call, time: *const timespec, left: *mut timespec) -> Outcome {
    // SAFETY: invariant 1.
    let time = duration(unsafe { time.as_ref() }.ok_or(libc::EFAULT)?).ok_or(libc::EINVAL)?;
    sleep(call, time).map_err(|rest| {
        if !left.is_null() {
            // SAFETY: invariant 1.
            unsafe {
                left.write(timespec { tv_sec: rest.as_secs() as _, tv_nsec: rest.subsec_nanos().into() })
            };
        }
        libc::EINTR
    })
}

/// Its error is its result.
pub(super) unsafe fn clock_nanosleep(
    call: &Call,
    clock: clockid_t,
    flags: c_int,
    time: *const timespec,
    left: *mut timespec,
) -> Outcome {
    let passes_steadily =
        matches!(clock, libc::CLOCK_MONOTONIC | libc::CLOCK_REALTIME | libc::CLOCK_BOOTTIME);
    // SAFETY: invariant 1.
    let Some(duration) = unsafe { time.as_ref() }.and_then(duration).filter(|_| passes_steadily) else {
        // SAFETY: invariant 1.
        return Ok(call.hold(|| unsafe { libc::clock_nanosleep(clock, flags, time, left) }) as usize);
    };
    if flags & libc::TIMER_ABSTIME == 0 {
        // SAFETY: invariant 1.
        return unsafe { nanosleep(call, time, left) }.or_else(|error| Ok(error as usize));
    }
    // The clock may be set back meanwhile.
    let timeout = Timeout::At(clock, duration);
    while timeout.left().is_some_and(|left| !left.is_zero()) {
        if !call.sleep(timeout.deadline()) {
            return Ok(libc::EINTR as usize);
        }
    }
    Ok(0)
}
