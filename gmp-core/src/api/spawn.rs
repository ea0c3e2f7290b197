//! Starting goroutines.

use super::join::RawJoinHandle;
use crate::goroutine::{self, Children, Kind, Plan, Priority};
use crate::parking::AbortOnUnwind;
use crate::runtime::{self, RawRuntime};
use crate::sched::{self, Scheduler, registry};
use crate::settings;
use std::io;
use std::panic::Location;
use std::sync::Arc;

/// Starts a goroutine on the caller's runtime, or else on the default one. `gmp::spawn` documents it.
#[inline]
#[track_caller]
pub fn spawn<F, T>(f: F) -> RawJoinHandle<T>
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
    /// Of a goroutine that does not choose.
    kind: Kind,
}

impl Target {
    #[inline]
    pub(super) fn of(scheduler: &Scheduler) -> Self {
        let settings = &scheduler.settings;
        Self {
            runtime: scheduler.id,
            stack_size: settings.stack_size,
            kind: scheduler.kind(settings.virtual_threads),
        }
    }

    /// The kind of a goroutine that has chosen to be a virtual thread, or not to.
    fn chosen_kind(self, is_virtual: bool) -> Kind {
        let own = || runtime::current().filter(|scheduler| scheduler.id == self.runtime);
        let other = || registry::with(self.runtime, |scheduler| scheduler.map(Scheduler::share));
        match is_virtual {
            true => {
                own().map(|own| own.kind(true)).or_else(|| Some(other()?.kind(true))).unwrap_or(self.kind)
            }
            false => Kind::Lean,
        }
    }

    #[inline]
    #[track_caller]
    pub(super) fn plan(self) -> Plan {
        let Self { runtime, stack_size, kind } = self;
        Plan {
            runtime,
            kind,
            stack_size,
            priority: Priority::Normal,
            name: None,
            children: None,
            site: Location::caller(),
        }
    }

    #[inline]
    #[track_caller]
    pub(super) fn spawn<T: Send + 'static>(self, f: impl FnOnce() -> T + Send + 'static) -> RawJoinHandle<T> {
        self.spawn_at(Location::caller(), f)
    }

    #[inline]
    pub(super) fn spawn_at<T: Send + 'static>(
        self,
        site: &'static Location<'static>,
        f: impl FnOnce() -> T + Send + 'static,
    ) -> RawJoinHandle<T> {
        // SAFETY: nothing is borrowed.
        unsafe { start(Plan { site, ..self.plan() }, f) }
    }
}

/// # Safety
/// What `f` and its result borrow outlives the goroutine and the handle.
#[inline]
pub(super) unsafe fn start<T: Send>(plan: Plan, f: impl FnOnce() -> T + Send) -> RawJoinHandle<T> {
    // SAFETY: the caller's promise.
    unsafe { try_start(plan, f) }.0
}

/// Like [`start`], and also returns the error of a real thread that could not be had, which `join` gives too.
///
/// # Safety
/// As for [`start`].
#[inline]
pub(super) unsafe fn try_start<T: Send>(
    plan: Plan,
    f: impl FnOnce() -> T + Send,
) -> (RawJoinHandle<T>, io::Result<()>) {
    // SAFETY: the caller's promise.
    let (goroutine, join) = unsafe { goroutine::create(plan, f) };
    (RawJoinHandle(join), sched::launch(goroutine))
}

/// [`try_start`] for a goroutine that borrows nothing.
pub(super) fn start_owned<T: Send + 'static>(
    plan: Plan,
    f: impl FnOnce() -> T + Send + 'static,
) -> (RawJoinHandle<T>, io::Result<()>) {
    // SAFETY: nothing is borrowed.
    unsafe { try_start(plan, f) }
}

impl RawRuntime {
    /// Runs `f` as a goroutine, waits for it, and passes its panic on.
    #[track_caller]
    pub fn run<T: Send>(&self, f: impl FnOnce() -> T + Send) -> T {
        let _lending = sched::context::current().waiter().lend();
        let lent = AbortOnUnwind;
        // SAFETY: it is joined here, and while `self` is borrowed it cannot be abandoned.
        let handle = unsafe { start(Target::of(&self.scheduler).plan(), f) };
        let result = handle.join();
        lent.defuse();
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Like [`spawn`], on this runtime.
    #[track_caller]
    pub fn spawn<T: Send + 'static>(&self, f: impl FnOnce() -> T + Send + 'static) -> RawJoinHandle<T> {
        Target::of(&self.scheduler).spawn(f)
    }

    #[track_caller]
    pub(crate) fn spawn_named<T: Send + 'static>(
        &self,
        name: String,
        f: impl FnOnce() -> T + Send + 'static,
    ) -> RawJoinHandle<T> {
        // SAFETY: nothing is borrowed.
        unsafe { start(Plan { name: Some(name), ..Target::of(&self.scheduler).plan() }, f) }
    }
}

/// How to start a goroutine. `gmp::Builder` fills this in, and documents it.
#[derive(Debug, Default)]
#[expect(missing_docs)]
pub struct SpawnOptions {
    pub name: Option<String>,
    pub stack_size: Option<usize>,
    pub priority: Priority,
    pub virtual_thread: Option<bool>,
}

impl SpawnOptions {
    /// Like [`spawn`].
    ///
    /// # Errors
    /// If the stack size is too large, or the default runtime cannot start. A stack is found only when
    /// the goroutine first runs, so the lack of one shows in [`RawJoinHandle::join`].
    #[track_caller]
    pub fn spawn<F, T>(self, f: F) -> io::Result<RawJoinHandle<T>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        // SAFETY: nothing is borrowed.
        let (handle, started) = unsafe { try_start(self.plan(None, None)?, f) };
        started.map(|()| handle)
    }

    #[track_caller]
    pub(super) fn plan(self, target: Option<Target>, children: Option<Arc<Children>>) -> io::Result<Plan> {
        let stack_size = self.stack_size.map(settings::stack_size).transpose()?;
        let target = target.map_or_else(|| runtime::current_or_start().map(Target::of), Ok)?;
        let stack_size = stack_size.unwrap_or(target.stack_size);
        let kind = self.virtual_thread.map_or(target.kind, |is_virtual| target.chosen_kind(is_virtual));
        Ok(Plan { kind, stack_size, priority: self.priority, name: self.name, children, ..target.plan() })
    }
}
