//! The clock that deadlines are on: the real one, or the fake one of the caller's runtime.
//!
//! Both count from `clock`'s origin. What paces the scheduler, such as time slices, always reads `clock::now`.
//! Until a process has had a fake clock, each question here costs one load.

use super::context;
use super::test_state::{FakeClock, Sleeper, TimerKey};
use crate::clock::{self, Nanos};
use crate::goroutine::Ticket;
use crate::protocol::park::UNCLAIMED;
use std::fmt;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Instant;

/// The fake clock of the caller's runtime.
#[inline]
pub(crate) fn current() -> Option<&'static Arc<FakeClock>> {
    #[cold]
    #[inline(never)]
    fn find() -> Option<&'static Arc<FakeClock>> {
        context::scheduler()?.fake_clock()
    }
    if clock::may_be_faked() { find() } else { None }
}

/// The time against which the caller's deadlines are set.
#[inline]
pub(crate) fn now() -> Nanos {
    current().map_or_else(clock::now, |fake| fake.now())
}

/// Has `ticket` time out at `deadline`, if `wait` lasts until then.
pub(super) fn limit<T>(fake: &FakeClock, ticket: Ticket, deadline: Nanos, wait: impl FnOnce() -> T) -> T {
    if deadline <= fake.now() {
        _ = ticket.claim(UNCLAIMED);
        return wait();
    }
    let key = fake.add(deadline, Sleeper::Wait(ticket));
    let result = wait();
    fake.cancel(key);
    result
}

/// A future's timer on a fake clock. Dropping it cancels it.
pub struct FakeTimer(Weak<FakeClock>, TimerKey);

impl FakeTimer {
    /// Has `waker` called at `deadline`. `None` means that the caller is on the real clock.
    #[inline]
    pub fn set(deadline: Instant, waker: &Waker) -> Option<Self> {
        current().map(|fake| Self::on(fake, clock::moment(deadline), waker))
    }

    pub(crate) fn on(fake: &Arc<FakeClock>, deadline: Nanos, waker: &Waker) -> Self {
        Self(Arc::downgrade(fake), fake.add(deadline, Sleeper::Task(waker.clone())))
    }
}

impl Drop for FakeTimer {
    fn drop(&mut self) {
        self.0.upgrade().and_then(|fake| fake.cancel(self.1));
    }
}

impl fmt::Debug for FakeTimer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FakeTimer").finish_non_exhaustive()
    }
}
