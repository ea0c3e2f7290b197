//! What interception adds to a `#[gmp::test]`: std's clocks follow fake time, and output is kept with the test.
//!
//! A caller reads the fake clock just when its waits are intercepted. So a deadline that it has worked out from a
//! reading is always on the clock that it then waits on.

use super::call::Call;
use crate::clock::{self, MILLI, Nanos, Reading};
use crate::sched::test_state::TestState;
use crate::sched::{context, fake_time};
use crate::shim::{lock, try_lock};
use crate::sys::control_block;
use crate::util::test_harness;
use std::time::{Duration, Instant};

/// How long a fake clock waits for a lock that another test may hold.
const SHARED_LOCK_PATIENCE: Nanos = 1000 * MILLI;

/// A kind of clock that fake time replaces.
#[derive(Clone, Copy, Debug)]
pub enum Clock {
    /// `Instant`'s.
    Monotonic,
    /// `SystemTime`'s.
    Wall,
}

impl Clock {
    /// What it reads in the caller's runtime, if that has fake time.
    #[inline]
    pub fn fake_reading(self) -> Option<Duration> {
        let fake = fake_time::current()?;
        let start = match self {
            Self::Monotonic => fake.monotonic_start,
            Self::Wall => fake.wall_start,
        };
        Some(start + Duration::from_nanos(fake.now() - fake.start))
    }

    /// What the program is to read, or `None` for the real time.
    #[inline]
    pub fn intercept(self, is_intercepted: impl FnOnce() -> bool) -> Option<Duration> {
        match clock::may_be_faked().then(clock::reading)? {
            Reading::OfRuntime => self.fake_reading().filter(|_| is_intercepted()),
            Reading::Real => None,
            Reading::Zero => Some(Duration::ZERO),
        }
    }
}

impl Call {
    /// Under fake time a futex wait that times out takes at least a nanosecond. std's `wait_timeout_while` goes on
    /// waiting, for no time, until the clock is past its deadline.
    #[inline]
    pub(super) fn in_the_future(&self, deadline: Instant) -> Instant {
        self.scheduler.fake_clock().map_or(deadline, |fake| deadline.max(clock::instant(fake.now() + 1)))
    }

    /// For a wait on a lock, which other tests may share if it `is_static`, as stdout's is. Its holder is then
    /// no goroutine of this runtime, and a fake clock must not jump merely because that one is slow.
    #[inline]
    pub fn wait_for_lock<T>(&self, is_static: impl FnOnce() -> bool, wait: impl FnOnce() -> T) -> T {
        let waiter =
            (self.scheduler.fake_clock().is_some() && is_static()).then(|| context::current().waiter().id());
        let state = || lock(&self.scheduler.quiescence.state);
        if let Some(waiter) = waiter {
            state().shared_lock_waits.insert(waiter, clock::now() + SHARED_LOCK_PATIENCE);
        }
        let result = wait();
        if let Some(waiter) = waiter {
            state().shared_lock_waits.remove(&waiter);
        }
        result
    }
}

fn own_test() -> Option<&'static TestState> {
    context::existing()?.scheduler()?.test.as_deref()
}

/// Whether what the caller prints is to go to [`capture`].
///
/// The harness captures output through a thread-local. Threads inherit that, but control blocks do not.
pub fn is_captured() -> bool {
    control_block::is_on_block() && own_test().is_some() && test_harness::captures_output()
}

/// Keeps `bytes` for the test's own thread to print. Not for a signal handler or a child process.
pub fn capture(bytes: &[u8]) {
    own_test().inspect(|test| lock(&test.output).extend_from_slice(bytes));
}

/// Shows what has been captured to a caller that is about to abort, since the reason is among it.
pub fn show_captured(show: impl FnOnce(&[u8])) {
    own_test().and_then(|test| try_lock(&test.output)).inspect(|output| show(output));
}
