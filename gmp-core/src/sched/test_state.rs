//! What a scheduler keeps for `settle` and `#[gmp::test]`. `quiescence` and `fake_time` give it its behaviour.

use crate::clock::{self, Nanos};
use crate::goroutine::Ticket;
use crate::settings::TestRun;
use crate::shim::Ordering::{Acquire, Release};
use crate::shim::{AtomicBool, AtomicU64, Mutex, lock};
use crate::sys::threads::ThreadId;
use core::sync::atomic::AtomicUsize;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};
use std::task::Waker;
use std::time::{Duration, SystemTime};

/// Only the runtime of a `#[gmp::test]` has this.
pub(crate) struct TestState {
    pub clock: Option<Arc<FakeClock>>,
    pub schedule: Option<Mutex<Schedule>>,
    /// What its virtual threads have written to stdout and stderr, for the test's own thread to print.
    pub output: Mutex<Vec<u8>>,
}

impl TestState {
    pub(crate) fn new(run: TestRun) -> Box<Self> {
        Box::new(Self {
            clock: run.fake_time.then(|| Arc::new(FakeClock::new())),
            schedule: run.seed.map(|seed| Mutex::new(Schedule { seed, picks: 0, last: 0 })),
            output: Mutex::new(Vec::new()),
        })
    }
}

/// How far a seeded schedule has got.
pub(crate) struct Schedule {
    pub seed: u64,
    pub picks: u64,
    /// The id of the goroutine that ran last.
    pub last: u64,
}

/// What tells when every goroutine of a runtime is waiting.
pub(crate) struct Quiescence {
    /// There is a fake clock, or a caller of `settle`.
    pub wanted: AtomicBool,
    pub state: Mutex<QuiescenceState>,
    /// Held by the M that looks whether all wait, until it counts as busy or has given up.
    pub deciding: Mutex<()>,
}

impl Quiescence {
    pub(crate) fn new(wanted: bool) -> Self {
        Self { wanted: AtomicBool::new(wanted), state: Mutex::default(), deciding: Mutex::default() }
    }

    /// Whether anything is to happen once every goroutine waits.
    #[inline]
    pub(crate) fn is_wanted(&self) -> bool {
        self.wanted.load(crate::shim::Ordering::SeqCst)
    }
}

#[derive(Default)]
pub(crate) struct QuiescenceState {
    /// Threads besides the Ms that work for the runtime just now.
    pub other_threads: usize,
    /// How often that number has changed.
    pub changes: u64,
    /// The records of the Ms and those threads, from the first time that each has blocked.
    pub blocked_in: Vec<Weak<BlockedIn>>,
    pub settlers: Vec<Ticket>,
    /// A goroutine of a test has waited for a descriptor, so bytes may be on their way whenever one has run.
    pub has_sockets: bool,
    /// A goroutine of a test has been seen in the panic hook, where a backtrace can take seconds.
    pub has_seen_panic: bool,
    /// The number of the latest moment of quiescence, and when it was first seen, on the real clock.
    pub quiet_since: Option<(u64, Nanos)>,
    /// The plain threads that a test with fake time has started, each with its id once it has begun.
    pub plain_threads: Vec<Arc<OnceLock<Option<ThreadId>>>>,
    /// The goroutines that wait for a lock that other tests may share, by id, and until when to expect it back.
    pub shared_lock_waits: BTreeMap<u64, Nanos>,
}

/// The wake-ups that callers have left to `intercept::futex`'s relay thread. Their goroutines are in no queue yet.
pub(crate) static RELAYED: Pending = Pending { added: AtomicUsize::new(0), completed: AtomicUsize::new(0) };

/// Counts jobs that one thread completes in batches.
pub(crate) struct Pending {
    added: AtomicUsize,
    completed: AtomicUsize,
}

impl Pending {
    /// Once the job has been handed over.
    pub(crate) fn add(&self) {
        self.added.fetch_add(1, Release);
    }

    /// `batch` does all that have been handed over.
    pub(crate) fn complete(&self, batch: impl FnOnce()) {
        let added = self.added.load(Acquire);
        batch();
        self.completed.store(added, Release);
    }

    pub(crate) fn any(&self) -> bool {
        self.added.load(Acquire) != self.completed.load(Acquire)
    }
}

/// The latest wait that has blocked a thread.
pub(crate) type BlockedIn = Mutex<Option<Ticket>>;

/// A timer's deadline, and a serial number that keeps equal deadlines in the order in which they were set.
pub(crate) type TimerKey = (Nanos, u64);

/// What a fake timer ends.
pub(crate) enum Sleeper {
    Wait(Ticket),
    Task(Waker),
}

/// A clock that moves only when it is told to, and its timers. It starts at the real time.
pub(crate) struct FakeClock {
    now: AtomicU64,
    pub start: Nanos,
    /// What the system's monotonic clock and its wall clock read at `start`. The date is rounded down to a whole
    /// minute, so that runs do not differ in where seconds and minutes begin.
    pub monotonic_start: Duration,
    pub wall_start: Duration,
    timers: Mutex<Timers>,
}

#[derive(Default)]
struct Timers {
    sleepers: BTreeMap<TimerKey, Sleeper>,
    serial: u64,
    stopped: bool,
}

impl FakeClock {
    fn new() -> Self {
        clock::expect_fakes();
        let start = clock::now();
        Self {
            now: AtomicU64::new(start),
            start,
            monotonic_start: clock::monotonic_reading(start),
            wall_start: Duration::from_secs(
                SystemTime::UNIX_EPOCH.elapsed().map_or(0, |it| it.as_secs() / 60 * 60),
            ),
            timers: Mutex::new(Timers::default()),
        }
    }

    pub(crate) fn now(&self) -> Nanos {
        self.now.load(Acquire)
    }

    pub(crate) fn add(&self, deadline: Nanos, sleeper: Sleeper) -> TimerKey {
        let mut timers = lock(&self.timers);
        timers.serial += 1;
        let key = (deadline, timers.serial);
        timers.sleepers.insert(key, sleeper);
        key
    }

    /// Returns the timer, unless it has fired, so that a waker is dropped outside the lock.
    pub(crate) fn cancel(&self, key: TimerKey) -> Option<Sleeper> {
        lock(&self.timers).sleepers.remove(&key)
    }

    pub(crate) fn can_jump(&self) -> bool {
        let timers = lock(&self.timers);
        !timers.stopped && !timers.sleepers.is_empty()
    }

    /// Moves to the earliest deadline, and returns all that is due then.
    pub(crate) fn jump(&self) -> Vec<Sleeper> {
        let (mut timers, mut due) = (lock(&self.timers), Vec::new());
        let Some(&(earliest, _)) = timers.sleepers.keys().next().filter(|_| !timers.stopped) else {
            return due;
        };
        self.now.store(earliest.max(self.now()), Release);
        while let Some(timer) = timers.sleepers.first_entry().filter(|timer| timer.key().0 == earliest) {
            due.push(timer.remove());
        }
        due
    }

    /// From now on no timer fires.
    pub(crate) fn stop(&self) {
        lock(&self.timers).stopped = true;
    }
}
