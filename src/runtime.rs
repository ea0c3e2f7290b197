//! Runtimes of one's own, and their settings.

use crate::join_handle::JoinHandle;
use gmp_core::{Config, Dump, OnPanic, RawRuntime, Stats};
use std::time::Duration;
use std::{fmt, io};

/// A scheduler and its threads, independent of every other.
///
/// Most programs need none, because the first spawn starts the default runtime. Tests and libraries
/// can have their own.
///
/// ```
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
/// Either way its `join` gives `Err`, once it can never run again. If it was inside [`pinned`](crate::pinned),
/// its thread's thread-locals are leaked too, since it may have borrowed them. With a C library
/// other than glibc, that thread stays, asleep, as does a virtual thread that is a real one.
///
/// Its tokio runtime, if it has started one, ends first and drops its tasks. The drop waits up to a second for that.
///
/// What a goroutine had been woken with, but had not yet run to collect, goes to others. A message
/// returns to the head of its channel (several do so in any order), a select's send is withdrawn, a lock or a
/// permit is released, and a `notify_one` wakes the next waiter. A `Condvar` waiter that has run, and now waits
/// for the mutex, has collected its notification.
pub struct Runtime(RawRuntime);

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
        self.0.run(f)
    }

    /// Like [`spawn`](crate::spawn), on this runtime.
    #[track_caller]
    pub fn spawn<F, T>(&self, f: F) -> JoinHandle<T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        JoinHandle(self.0.spawn(f))
    }

    /// Like [`spawn_future`](crate::spawn_future), on this runtime.
    #[track_caller]
    pub fn spawn_future<F>(&self, future: F) -> JoinHandle<F::Output>
    where
        F: Future + Send + 'static,
        F::Output: Send,
    {
        JoinHandle(self.0.spawn_future(crate::future::hosted(Some(&self.0), future)))
    }

    /// How many goroutines may run at once.
    pub fn procs(&self) -> usize {
        self.0.procs()
    }

    /// Changes how many goroutines may run at once. A surplus P stops after its current goroutine.
    ///
    /// # Errors
    /// If `procs` is not from 1 to 4096.
    pub fn set_procs(&self, procs: usize) -> io::Result<()> {
        self.0.set_procs(procs)
    }

    /// Its counters.
    pub fn stats(&self) -> Stats {
        self.0.stats()
    }

    /// Like [`dump`](crate::dump()), of this runtime.
    pub fn dump(&self) -> Dump {
        self.0.dump()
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
/// gmp::Runtime::builder().procs(3).stack_size(256 << 10).install()?;
/// assert_eq!(gmp::spawn(gmp::procs).join().unwrap(), 3);
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "nothing starts before `build` or `install`"]
pub struct RuntimeBuilder(pub(crate) Config);

impl RuntimeBuilder {
    /// How many goroutines may run at once, from 1 to 4096. The default is `GMP_PROCS`, or else the
    /// CPUs that affinity and the cgroup quota allow, rounded up. That default follows a change of
    /// either within a few seconds, until [`Runtime::set_procs`] is called. One P does not imply mutual exclusion.
    pub fn procs(self, procs: usize) -> Self {
        Self(Config { procs: Some(procs), ..self.0 })
    }

    /// How far a stack may grow: at most 1 GiB, and rounded up to a multiple of 64 KiB. The default is
    /// `GMP_STACK_SIZE`, or else 8 MiB. Only the pages that a goroutine touches cost memory.
    pub fn stack_size(self, bytes: usize) -> Self {
        Self(Config { stack_size: Some(bytes), ..self.0 })
    }

    /// The most threads that may run goroutines, blocked ones included. The default is 10,000. At the limit, a goroutine
    /// that is about to block a thread waits for one to come free. If no blocked call returns for a second, the runtime
    /// goes beyond the limit, since the goroutine that would release them may be among those that wait.
    ///
    /// Where goroutines are real threads there may be as many again, and one more is an error.
    pub fn max_threads(self, max_threads: usize) -> Self {
        Self(Config { max_threads, ..self.0 })
    }

    /// How long a goroutine may run before it is preempted, if others wait. The default is 10 ms.
    pub fn time_slice(self, time_slice: Duration) -> Self {
        Self(Config { time_slice, ..self.0 })
    }

    /// Whether its goroutines are virtual threads, unless they [choose](crate::Builder::virtual_thread). The
    /// default is `GMP_VIRTUAL_THREADS`, or else true.
    ///
    /// A virtual thread starts with fresh thread-locals, and runs their destructors as it ends. With `false`,
    /// goroutines are *pooled*. Each still has thread-locals to itself, but may find the values that an earlier one
    /// left, so their caches stay warm. A pooled goroutine's calls are not [intercepted](Self::intercept).
    ///
    /// ```
    /// thread_local!(static NAME: std::cell::Cell<&'static str> = Default::default());
    ///
    /// gmp::Runtime::builder().build()?.run(|| {
    ///     NAME.set("parent");
    ///     gmp::spawn(|| NAME.set("child")).join().unwrap();
    ///     assert_eq!(NAME.get(), "parent");
    /// });
    /// # std::io::Result::Ok(())
    /// ```
    pub fn virtual_threads(self, virtual_threads: bool) -> Self {
        Self(Config { virtual_threads: Some(virtual_threads), ..self.0 })
    }

    /// Whether the blocking calls of std and other libraries park its virtual threads, in a program that has
    /// [`#[gmp::main]`](crate::main) or [`intercept!`](crate::intercept). They do unless `GMP_INTERCEPT` is 0.
    ///
    /// ```
    /// gmp::intercept!();
    /// let runtime = gmp::Runtime::builder().intercept(false).build()?;
    /// assert_eq!(runtime.stats().interception, gmp::Interception::Off);
    /// # std::io::Result::Ok(())
    /// ```
    pub fn intercept(self, intercept: bool) -> Self {
        Self(Config { intercept: Some(intercept), ..self.0 })
    }

    /// Whether a thread that one of its virtual threads starts is a goroutine, whichever library starts it. The default
    /// is `GMP_INTERCEPT_THREADS`, or else false. It has an effect only where calls are [intercepted](Self::intercept).
    ///
    /// A thread stays a real one if it is started inside [`blocking`](crate::blocking) or by a plain thread, or if it
    /// asks for what a goroutine cannot have, such as a real-time policy. A runtime that is dropped goes on until
    /// the last of its threads has ended, since they may belong to a library's global pool.
    ///
    /// ```
    /// gmp::intercept!();
    /// let runtime = gmp::Runtime::builder().intercept_threads(true).build()?;
    /// let is_goroutine = runtime.run(|| std::thread::spawn(gmp::in_goroutine).join().unwrap());
    /// assert_eq!(is_goroutine, runtime.stats().interception == gmp::Interception::On);
    /// # std::io::Result::Ok(())
    /// ```
    pub fn intercept_threads(self, intercept_threads: bool) -> Self {
        Self(Config { intercept_threads: Some(intercept_threads), ..self.0 })
    }

    /// What a goroutine's panic does.
    pub fn on_panic(self, on_panic: OnPanic) -> Self {
        Self(Config { on_panic, ..self.0 })
    }

    /// Starts the runtime.
    ///
    /// # Errors
    /// If a setting is bad, here or in the environment, or there is no thread or descriptor to be had.
    pub fn build(self) -> io::Result<Runtime> {
        self.0.start().map(Runtime)
    }

    /// Starts the runtime as the default one, which lasts as long as the process.
    ///
    /// # Errors
    /// As for [`build`](Self::build), and if the default runtime has started.
    pub fn install(self) -> io::Result<()> {
        self.0.install()
    }
}
