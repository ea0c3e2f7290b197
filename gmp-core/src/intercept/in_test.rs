//! What interception adds to a `#[gmp::test]`: std's clocks follow fake time, and output is kept with the test.
//!
//! A caller reads the fake clock just when its waits are intercepted. So a deadline that it has worked out from a
//! reading is always on the clock that it then waits on. The exception is a future in tokio's context, whose
//! deadlines are waited for by tokio's goroutines.

use super::call::Call;
use crate::clock::{self, MILLI, NEVER, Nanos, Reading};
use crate::sched::context;
use crate::sched::quiescence::OtherThread;
use crate::sched::{Scheduler, fake_time, registry};
use crate::shim::{lock, try_lock};
use crate::sys::threads::{self, ThreadId};
use crate::util::test_harness;
use std::cell::Cell;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// How long a fake clock waits for a lock that another test may hold.
const SHARED_LOCK_PATIENCE: Nanos = 1000 * MILLI;

/// And a seeded schedule. It is less than sysmon's patience with a thread that sleeps.
const SEEDED_LOCK_PATIENCE: Nanos = 20 * MILLI;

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
            Reading::OfRuntime => self.fake_reading().filter(|_| READS_FAKE_CLOCK.get() || is_intercepted()),
            Reading::Real => None,
            Reading::Zero => Some(Duration::ZERO),
        }
    }
}

thread_local! {
    static READS_FAKE_CLOCK: Cell<bool> = const { Cell::new(false) };
}

/// Makes one poll of a future in tokio's context. It reads the clock that tokio's timers run on.
#[inline]
pub fn on_tokios_clock<T>(poll: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            READS_FAKE_CLOCK.set(self.0);
        }
    }
    let is_faked = fake_time::current().is_some()
        && !context::current().is_announced()
        && context::scheduler().is_some_and(|scheduler| scheduler.settings.intercept && super::is_running());
    let _restore = is_faked.then(|| Restore(READS_FAKE_CLOCK.replace(true)));
    poll()
}

/// Keeps a fake clock still while a goroutine waits for a future inside `blocking`, and lets that future read it.
pub(crate) struct ClockHold {
    _counts_as_running: OtherThread,
    outer: bool,
}

impl ClockHold {
    #[inline]
    pub(crate) fn if_blocking() -> Option<Self> {
        fake_time::current().filter(|_| context::current().is_announced())?;
        let scheduler = context::scheduler()?;
        // Its clock must be the one that the other goroutines read.
        let outer = READS_FAKE_CLOCK.get();
        READS_FAKE_CLOCK.set(scheduler.settings.intercept && super::is_running());
        Some(Self { _counts_as_running: OtherThread::count(scheduler), outer })
    }
}

impl Drop for ClockHold {
    fn drop(&mut self) {
        READS_FAKE_CLOCK.set(self.outer);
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
    /// no goroutine of this runtime, and a fake clock must not jump merely because that one is slow. Nor must a
    /// seeded schedule take another course, so there the caller first waits with its thread.
    #[inline]
    pub fn wait_for_lock<T>(
        &self,
        is_static: impl FnOnce() -> bool,
        is_held: impl Fn() -> bool,
        wait: impl FnOnce() -> T,
    ) -> T {
        let (is_faked, is_seeded) =
            (self.scheduler.fake_clock().is_some(), self.scheduler.schedule().is_some());
        // The panic hook takes static locks, and the test must not end while a panic is on its way to being recorded.
        let is_panicking = self.scheduler.test.is_some() && std::thread::panicking();
        if !((is_faked || is_seeded || is_panicking) && is_static()) {
            return wait();
        }
        let until = clock::now() + if is_seeded { SEEDED_LOCK_PATIENCE } else { 0 };
        while is_held() && clock::now() < until {
            std::thread::sleep(Duration::from_micros(100));
        }
        let waiter = (is_faked || is_panicking).then(|| context::current().waiter().id());
        let state = || lock(&self.scheduler.quiescence.state);
        if let Some(waiter) = waiter {
            let mut state = state();
            state.has_seen_panic |= is_panicking;
            state
                .shared_lock_waits
                .insert(waiter, if is_panicking { NEVER } else { clock::now() + SHARED_LOCK_PATIENCE });
        }
        let result = wait();
        if let Some(waiter) = waiter {
            state().shared_lock_waits.remove(&waiter);
        }
        result
    }
}

thread_local! {
    /// For a plain thread, the runtime of the test that has started it; or else 0.
    static STARTED_BY: Cell<u32> = const { Cell::new(0) };
}

/// The runtime of the caller's test.
#[inline(never)]
fn own_test() -> Option<Arc<Scheduler>> {
    match context::scheduler() {
        Some(own) => own.test.is_some().then(|| own.share()),
        None if STARTED_BY.get() == 0 => None,
        None => registry::with(STARTED_BY.get(), |starter| starter.map(Scheduler::share)),
    }
}

/// A plain thread that a test is starting. Its output is the test's, and a fake clock waits while it runs.
#[derive(Debug)]
pub struct PlainThread {
    runtime: u32,
    id: Arc<OnceLock<Option<ThreadId>>>,
}

impl PlainThread {
    /// `None` unless the caller is a test's own code: a goroutine that `is_intercepted`, or another such thread.
    pub fn new(is_intercepted: bool) -> Option<Self> {
        let test = (is_intercepted || context::scheduler().is_none()).then(own_test)??;
        let id = Arc::<OnceLock<_>>::default();
        if test.fake_clock().is_some() {
            lock(&test.quiescence.state).plain_threads.push(Arc::clone(&id));
        }
        Some(Self { runtime: test.id, id })
    }

    /// The first thing that the thread does.
    pub fn begin(self) {
        STARTED_BY.set(self.runtime);
        _ = self.id.set(threads::current());
    }
}

impl Drop for PlainThread {
    fn drop(&mut self) {
        _ = self.id.set(None); // if it has never begun
    }
}

/// Keeps `bytes` for the test's own thread to print, if the caller has a test whose output the harness captures. Not
/// for a signal handler or a child process.
///
/// The harness captures through a thread-local. Threads inherit that, but control blocks do not, and so nor do the
/// threads that they start.
pub fn capture(bytes: &[u8]) -> bool {
    let Some(runtime) = own_test() else { return false };
    if std::thread::panicking() {
        lock(&runtime.quiescence.state).has_seen_panic = true;
    }
    runtime
        .test
        .as_ref()
        .filter(|_| test_harness::captures_output())
        .map(|test| lock(&test.output).extend_from_slice(bytes))
        .is_some()
}

/// Shows what has been captured to a caller that is about to abort, since the reason is among it.
pub fn show_captured(show: impl FnOnce(&[u8])) {
    if let Some(test) = own_test().as_ref().and_then(|runtime| runtime.test.as_ref()) {
        try_lock(&test.output).inspect(|output| show(output));
    }
}
