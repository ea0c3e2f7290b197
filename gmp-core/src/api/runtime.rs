//! Runtimes: building one, and the default one.

use super::spawn::{self, JoinHandle, Target};
use crate::diagnostics::stats::Stats;
use crate::diagnostics::{self, overflow};
use crate::runtime::scavenger;
use crate::scan::scrub::far_out_of_line;
use crate::sched::{self, Scheduler, context};
use crate::settings::{self, DebugFlags, OnPanic, Settings};
use crate::shim::{Mutex, lock};
use crate::{clock, stack, sys, tracing};
use std::panic::{RefUnwindSafe, UnwindSafe, resume_unwind};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fmt, io};

static DEFAULT: OnceLock<Runtime> = OnceLock::new();
static STARTING_DEFAULT: Mutex<()> = Mutex::new(());

/// A scheduler and its threads, independent of every other.
///
/// Most programs need none, because the first spawn starts the default runtime. Tests and libraries
/// can have their own.
///
/// ```
/// # use gmp_core as gmp;
/// let runtime = gmp::Runtime::builder().procs(2).build()?;
/// let words = ["may", "borrow"];
/// assert_eq!(runtime.run(|| gmp::spawn(gmp::procs).join().unwrap() + words.len()), 4);
/// # std::io::Result::Ok(())
/// ```
///
/// # Dropping
///
/// Dropping a runtime stops its scheduling and its idle threads, and does not wait for one that is
/// blocked or spinning. Unfinished goroutines are abandoned, never unwound by force. One that has not
/// started has its closure dropped, as a rule inside this drop. One that has started keeps its stack
/// and its locks for ever, and receives no further message, except through a future that it has left pending.
/// Either way its `join` gives `Err`, once it can never run again. If it was inside [`pinned`](crate::pinned), or
/// migration is off, its thread's thread-locals are leaked too, since it may have borrowed them. With a C library
/// other than glibc, that thread stays, asleep.
///
/// What a goroutine had been woken with, but had not yet run to collect, goes to others. A message
/// returns to the head of its channel (several do so in any order), a select's send is withdrawn, a lock or a
/// permit is released, and a `notify_one` wakes the next waiter. A `Condvar` waiter that has run, and now waits
/// for the mutex, has collected its notification.
pub struct Runtime {
    pub(crate) scheduler: Arc<Scheduler>,
    _scavenger: scavenger::KeepAlive,
}

impl UnwindSafe for Runtime {}
impl RefUnwindSafe for Runtime {}

impl Runtime {
    /// Settings to start from.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    /// Runs `f` as a goroutine, and waits for it. Goroutines that it has spawned run on.
    ///
    /// # Panics
    /// If `f` does, with the same payload, or if it cannot get a stack.
    #[track_caller]
    pub fn run<T: Send>(&self, f: impl FnOnce() -> T + Send) -> T {
        // SAFETY: it is joined here, and while `self` is borrowed it cannot be abandoned.
        let handle = unsafe { spawn::start(Target::of(&self.scheduler).plan(), f) };
        handle.join().unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Like [`spawn`](crate::spawn), on this runtime.
    #[track_caller]
    pub fn spawn<F, T>(&self, f: F) -> JoinHandle<T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        Target::of(&self.scheduler).spawn(f)
    }

    /// How many goroutines may run at once.
    pub fn procs(&self) -> usize {
        self.scheduler.procs()
    }

    /// Changes how many goroutines may run at once. A surplus P stops after its current goroutine.
    ///
    /// # Errors
    /// If `procs` is not from 1 to 4096.
    pub fn set_procs(&self, procs: usize) -> io::Result<()> {
        self.scheduler.set_procs(settings::procs(procs)?);
        Ok(())
    }

    /// Its counters.
    pub fn stats(&self) -> Stats {
        Stats::of(&self.scheduler)
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        sched::announced(|| far_out_of_line(|| self.scheduler.stop()));
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").field("procs", &self.procs()).finish_non_exhaustive()
    }
}

/// The settings of a [`Runtime`]. What is set here wins over the environment.
///
/// ```
/// # use gmp_core as gmp;
/// gmp::Runtime::builder().procs(3).stack_size(256 << 10).install()?;
/// assert_eq!(gmp::spawn(gmp::procs).join().unwrap(), 3);
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing starts before `build` or `install`"]
pub struct RuntimeBuilder {
    procs: Option<usize>,
    stack_size: Option<usize>,
    max_threads: usize,
    time_slice: Duration,
    migrate: bool,
    on_panic: OnPanic,
}

impl Default for RuntimeBuilder {
    fn default() -> Self {
        Self {
            procs: None,
            stack_size: None,
            max_threads: 10_000,
            time_slice: Duration::from_millis(10),
            migrate: true,
            on_panic: OnPanic::Report,
        }
    }
}

impl RuntimeBuilder {
    /// How many goroutines may run at once, from 1 to 4096. The default is `GMP_PROCS`, or else the
    /// CPUs that affinity and the cgroup quota allow. One P does not imply mutual exclusion.
    pub fn procs(self, procs: usize) -> Self {
        Self { procs: Some(procs), ..self }
    }

    /// How far a stack may grow: at most 1 GiB, and rounded up to a multiple of 64 KiB. The default is
    /// `GMP_STACK_SIZE`, or else 8 MiB. Only the pages that a goroutine touches cost memory.
    pub fn stack_size(self, bytes: usize) -> Self {
        Self { stack_size: Some(bytes), ..self }
    }

    /// The most threads that may run goroutines, blocked ones included. At the cap, work waits.
    /// The default is 10,000.
    pub fn max_threads(self, max_threads: usize) -> Self {
        Self { max_threads, ..self }
    }

    /// How long a goroutine may run before it is told to yield. The default is 10 ms.
    pub fn time_slice(self, time_slice: Duration) -> Self {
        Self { time_slice, ..self }
    }

    /// Whether a goroutine that has started may change threads. The default is true. If it is false,
    /// every goroutine runs as if inside [`pinned`](crate::pinned).
    pub fn migrate(self, migrate: bool) -> Self {
        Self { migrate, ..self }
    }

    /// What a goroutine's panic does.
    pub fn on_panic(self, on_panic: OnPanic) -> Self {
        Self { on_panic, ..self }
    }

    /// Starts the runtime.
    ///
    /// # Errors
    /// If a setting is bad, here or in the environment, or there is no thread or descriptor to be had.
    pub fn build(self) -> io::Result<Runtime> {
        far_out_of_line(|| self.start())
    }

    fn start(self) -> io::Result<Runtime> {
        let settings = self.check()?;
        if settings.debug.mprotect_guards {
            stack::prefer_mprotect();
        }
        sys::process::prepare();
        overflow::install_handler();
        let scavenger = scavenger::KeepAlive::new()?;
        let runtime = Runtime { scheduler: Scheduler::start(settings)?, _scavenger: scavenger };
        diagnostics::switches::apply(&runtime.scheduler)?;
        Ok(runtime)
    }

    /// Starts the runtime as the default one, which lasts as long as the process.
    ///
    /// # Errors
    /// As for [`build`](Self::build), and if the default runtime has started.
    pub fn install(self) -> io::Result<()> {
        match self.start_default()? {
            (_, true) => Ok(()),
            _ => Err(io::Error::new(io::ErrorKind::AlreadyExists, "the default runtime has already started")),
        }
    }

    /// The default runtime, and whether this call started it.
    #[cold]
    fn start_default(self) -> io::Result<(&'static Runtime, bool)> {
        let _turn = lock(&STARTING_DEFAULT);
        match DEFAULT.get() {
            Some(runtime) => Ok((runtime, false)),
            None => self.build().map(|runtime| {
                let scheduler = Arc::clone(&runtime.scheduler);
                (tracing::session::before_default(&scheduler, || DEFAULT.get_or_init(|| runtime)), true)
            }),
        }
    }

    fn check(self) -> io::Result<Settings> {
        if self.max_threads == 0 {
            return Err(settings::invalid("max_threads", "0", "a whole number from 1 up"));
        }
        if self.time_slice.is_zero() {
            return Err(settings::invalid("time_slice", "0", "any duration above zero"));
        }
        Ok(Settings {
            procs: self.procs.map_or_else(settings::default_procs, settings::procs)?,
            stack_size: self.stack_size.map_or_else(settings::default_stack_size, settings::stack_size)?,
            max_threads: self.max_threads,
            time_slice: clock::span(self.time_slice),
            migrate: self.migrate,
            on_panic: self.on_panic,
            debug: DebugFlags::from_env()?,
        })
    }
}

/// The caller's runtime, or else the default one if that has started.
#[inline]
pub(crate) fn current() -> Option<&'static Scheduler> {
    context::existing().and_then(context::Context::scheduler).or_else(|| Some(&*DEFAULT.get()?.scheduler))
}

#[inline]
pub(super) fn current_or_start() -> io::Result<&'static Scheduler> {
    current().map_or_else(|| Ok(&*Runtime::builder().start_default()?.0.scheduler), Ok)
}

#[inline]
#[track_caller]
pub(super) fn or_panic<T>(result: io::Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("gmp: the default runtime cannot start: {error}"),
    }
}

/// How many goroutines may run at once on the caller's runtime, or else on the default one.
///
/// ```
/// # use gmp_core as gmp;
/// assert!(gmp::procs() >= 1);
/// ```
///
/// # Panics
/// If the default runtime has yet to start, and `GMP_PROCS` is bad.
#[track_caller]
pub fn procs() -> usize {
    or_panic(current().map_or_else(settings::default_procs, |scheduler| Ok(scheduler.procs())))
}

/// [`Runtime::set_procs`] on the caller's runtime, or else on the default one, which this starts.
///
/// ```
/// # use gmp_core as gmp;
/// gmp::set_procs(5)?;
/// assert_eq!(gmp::procs(), 5);
/// # std::io::Result::Ok(())
/// ```
///
/// # Errors
/// If `procs` is not from 1 to 4096, or the default runtime cannot start.
pub fn set_procs(procs: usize) -> io::Result<()> {
    let procs = settings::procs(procs)?;
    let start = || io::Result::Ok(&*Runtime::builder().procs(procs).start_default()?.0.scheduler);
    current().map_or_else(start, Ok)?.set_procs(procs);
    Ok(())
}

/// The counters of the caller's runtime, or else of the default one. All are zero before that starts.
///
/// ```
/// # use gmp_core as gmp;
/// gmp::spawn(|| ()).join().unwrap();
/// assert!(gmp::stats().spawned >= 1);
/// ```
pub fn stats() -> Stats {
    current().map_or_else(Stats::default, Stats::of)
}
