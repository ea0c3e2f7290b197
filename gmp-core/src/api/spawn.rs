//! Starting goroutines and waiting for them.

use super::goroutine::Goroutine;
use super::runtime;
use crate::clock::NEVER;
use crate::goroutine::{self, Children, Join, Joiner, Plan, Priority};
use crate::parking::{self, Wait};
use crate::sched::{self, Scheduler};
use crate::settings;
use std::panic::Location;
use std::sync::Arc;
use std::{fmt, io, thread};

/// Starts a goroutine on the caller's runtime, or else on the default one. [`go!`](crate::go) is
/// short for this.
///
/// ```
/// # use gmp_core as gmp;
/// let answer = gmp::spawn(|| 6 * 7);
/// assert_eq!(answer.join().unwrap(), 42);
/// ```
///
/// What crosses between goroutines must be `Send`, the closure as well as its result:
///
/// ```compile_fail,E0277
/// let shared = std::rc::Rc::new(1);
/// gmp_core::spawn(move || *shared);
/// ```
/// ```compile_fail,E0277
/// gmp_core::spawn(|| std::rc::Rc::new(1));
/// ```
///
/// # The thread-local rule
///
/// A goroutine may resume on another thread. Make no call that may switch goroutines inside
/// `LocalKey::with`, or while holding a thread-bound value such as `ThreadRng` or `StdoutLock`, except
/// within [`pinned`](crate::pinned) or [`lock_os_thread`](crate::lock_os_thread). Breaking this rule
/// can be undefined behaviour without `unsafe`.
///
/// # Panics
/// If the default runtime cannot start. [`Builder::spawn`] returns that as an error.
#[inline]
#[track_caller]
pub fn spawn<F, T>(f: F) -> JoinHandle<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    Target::of(runtime::or_panic(runtime::current_or_start())).spawn(f)
}

/// The runtime that a goroutine is to run on.
#[derive(Clone, Copy)]
pub(super) struct Target {
    runtime: u32,
    stack_size: usize,
}

impl Target {
    #[inline]
    pub(super) fn of(scheduler: &Scheduler) -> Self {
        Self { runtime: scheduler.id, stack_size: scheduler.settings.stack_size }
    }

    #[inline]
    #[track_caller]
    pub(super) fn plan(self) -> Plan {
        let Self { runtime, stack_size } = self;
        Plan {
            runtime,
            stack_size,
            priority: Priority::Normal,
            name: None,
            children: None,
            site: Location::caller(),
        }
    }

    #[inline]
    #[track_caller]
    pub(super) fn spawn<T: Send + 'static>(self, f: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
        // SAFETY: nothing is borrowed.
        unsafe { start(self.plan(), f) }
    }
}

/// # Safety
/// What `f` and its result borrow outlives the goroutine and the handle.
#[inline]
pub(super) unsafe fn start<T: Send>(plan: Plan, f: impl FnOnce() -> T + Send) -> JoinHandle<T> {
    // SAFETY: the caller's promise.
    let (goroutine, join) = unsafe { goroutine::create(plan, f) };
    sched::launch(goroutine);
    JoinHandle(join)
}

/// Starts a goroutine with a name, a stack size or a priority.
///
/// ```
/// # use gmp_core as gmp;
/// let builder = gmp::Builder::new().name("parser".into()).stack_size(64 << 20);
/// let parser = builder.spawn(|| gmp::current().name().map(str::len))?;
/// assert_eq!(parser.join().unwrap(), Some(6));
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug, Default)]
#[must_use = "nothing starts before `spawn`"]
pub struct Builder {
    name: Option<String>,
    stack_size: Option<usize>,
    priority: Priority,
}

impl Builder {
    /// No name, the runtime's stack size, and [`Priority::Normal`].
    pub fn new() -> Self {
        Self::default()
    }

    /// The name to show in panics, dumps and traces.
    pub fn name(self, name: String) -> Self {
        Self { name: Some(name), ..self }
    }

    /// How far the stack may grow: at most 1 GiB, and rounded up to a multiple of 64 KiB.
    pub fn stack_size(self, bytes: usize) -> Self {
        Self { stack_size: Some(bytes), ..self }
    }

    /// How urgently it runs.
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// Like [`spawn`].
    ///
    /// # Errors
    /// If the stack size is too large, or the default runtime cannot start. A stack is found only when
    /// the goroutine first runs, so the lack of one shows in [`JoinHandle::join`].
    #[track_caller]
    pub fn spawn<F, T>(self, f: F) -> io::Result<JoinHandle<T>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        // SAFETY: nothing is borrowed.
        Ok(unsafe { start(self.plan(None, None)?, f) })
    }

    #[track_caller]
    pub(super) fn plan(self, target: Option<Target>, children: Option<Arc<Children>>) -> io::Result<Plan> {
        let stack_size = self.stack_size.map(settings::stack_size).transpose()?;
        let target = target.map_or_else(|| runtime::current_or_start().map(Target::of), Ok)?;
        let stack_size = stack_size.unwrap_or(target.stack_size);
        Ok(Plan { stack_size, priority: self.priority, name: self.name, children, ..target.plan() })
    }
}

/// The right to wait for a goroutine and take its result. Dropping it detaches the goroutine.
/// Async code can `.await` it.
///
/// ```
/// # use gmp_core as gmp;
/// let waiter = gmp::spawn(gmp::park);
/// waiter.goroutine().unpark();
/// waiter.join().unwrap();
/// ```
pub struct JoinHandle<T>(pub(super) Join<T>);

impl<T> JoinHandle<T> {
    /// Waits for the goroutine to finish, and returns its result.
    ///
    /// # Errors
    /// The payload of its panic. Or a `String` that says why it will never finish: it could not get a
    /// stack, or its runtime was dropped.
    #[inline]
    pub fn join(mut self) -> thread::Result<T> {
        parking::yield_point();
        if !self.is_finished() {
            self.wait();
        }
        self.0.into_result()
    }

    #[inline(never)]
    fn wait(&mut self) {
        let wait = Wait::new();
        if self.0.enlist(Joiner::Waiting(wait.ticket().0)) {
            wait.park_until(&"join", NEVER);
        }
    }

    /// Whether [`join`](Self::join) would return without waiting.
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }

    /// The goroutine.
    pub fn goroutine(&self) -> &Goroutine {
        Goroutine::view(self.0.goroutine())
    }

    /// [`goroutine`](Self::goroutine), under the name that `std::thread` gives it.
    pub fn thread(&self) -> &Goroutine {
        self.goroutine()
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JoinHandle").field(self.goroutine()).finish()
    }
}
