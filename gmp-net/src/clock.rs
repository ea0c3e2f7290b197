//! The clock that deadlines are measured by, and times that can be read with one load.

use gmp_core::parking::origin;
use std::pin::Pin;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

/// This crate reads the time nowhere else.
pub(crate) fn now() -> Instant {
    gmp_core::now()
}

/// The moment `duration` from now, or `None` if that is too far off to represent.
pub(crate) fn after(duration: Duration) -> Option<Instant> {
    now().checked_add(duration)
}

/// Reads the clock only if there is a deadline.
#[inline]
pub(crate) fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| now() >= deadline)
}

#[inline]
pub(crate) fn earlier(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    a.into_iter().chain(b).min()
}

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

    pub fn set(&self, value: Option<Duration>) {
        let nanos = value.and_then(|value| value.as_nanos().try_into().ok()).unwrap_or(u64::MAX);
        self.0.store(nanos, Ordering::Release);
    }
}

/// Nanoseconds from [`origin`], with `i64::MAX` for none. Anything later (292 years) is as good as none.
pub(crate) struct AtomicInstant(AtomicI64);

impl AtomicInstant {
    pub const fn none() -> Self {
        Self(AtomicI64::new(i64::MAX))
    }

    #[inline]
    pub fn get(&self) -> Option<Instant> {
        match self.0.load(Ordering::Acquire) {
            i64::MAX => None,
            nanos @ 0.. => origin().checked_add(Duration::from_nanos(nanos.unsigned_abs())),
            nanos => {
                Some(origin().checked_sub(Duration::from_nanos(nanos.unsigned_abs())).unwrap_or(origin()))
            }
        }
    }

    /// Returns whether the new value is earlier than the old one.
    pub fn set(&self, value: Option<Instant>) -> bool {
        let span = |duration: Duration| duration.as_nanos().try_into().unwrap_or(i64::MAX);
        let nanos = value.map_or(i64::MAX, |at| {
            at.checked_duration_since(origin()).map_or_else(|| -span(origin() - at), span)
        });
        nanos < self.0.swap(nanos, Ordering::AcqRel)
    }
}

/// Wakes a task at a deadline that may move from one poll to the next.
#[derive(Default)]
pub(crate) struct DeadlineTimer(Option<(Instant, Sleep)>);

type Sleep = Pin<Box<dyn Future<Output = ()> + Send + Sync>>;

impl DeadlineTimer {
    #[inline]
    pub fn poll(&mut self, deadline: Option<Instant>, context: &mut Context<'_>) -> Poll<()> {
        // A timer that is too early costs one wake-up. Moving it would cost a lock for each request.
        self.0.take_if(|(set_for, _)| deadline.is_none_or(|deadline| deadline < *set_for));
        let Some(deadline) = deadline else { return Poll::Pending };
        let sleep = gmp_core::sleep_until_async(deadline);
        let poll = self.0.get_or_insert_with(|| (deadline, Box::pin(sleep))).1.as_mut().poll(context);
        self.0.take_if(|_| poll.is_ready());
        poll
    }
}
