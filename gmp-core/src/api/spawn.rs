//! Starting goroutines.

use super::join::RawJoinHandle;
use super::lending;
use crate::goroutine::{self, Plan, Priority};
use crate::runtime::{self, RawRuntime, Target};
use crate::sched;
use crate::settings;
use std::io;
use std::panic::Location;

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

impl Target {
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
        start(Plan { site, ..self.plan() }, f).0
    }
}

/// Starts a goroutine. If that fails, its handle says so too.
#[inline]
pub(super) fn start<T: Send + 'static>(
    plan: Plan,
    f: impl FnOnce() -> T + Send + 'static,
) -> (RawJoinHandle<T>, io::Result<()>) {
    let (goroutine, join) = goroutine::create_owned(plan, f);
    (RawJoinHandle(join), sched::launch(goroutine))
}

impl RawRuntime {
    /// Runs `f` as a goroutine, waits for it, and passes its panic on.
    #[track_caller]
    pub fn run<T: Send>(&self, f: impl FnOnce() -> T + Send) -> T {
        let result = RawJoinHandle(lending::run(self, f)).into_result();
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
        start(Plan { name: Some(name), ..Target::of(&self.scheduler).plan() }, f).0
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
        let (handle, started) = start(self.plan(None)?, f);
        started.map(|()| handle)
    }

    #[track_caller]
    pub(super) fn plan(self, target: Option<Target>) -> io::Result<Plan> {
        let stack_size = self.stack_size.map(settings::stack_size).transpose()?;
        let target = target.map_or_else(|| runtime::current_or_start().map(Target::of), Ok)?;
        let stack_size = stack_size.unwrap_or(target.stack_size);
        let is_virtual = self.virtual_thread.unwrap_or(target.is_virtual);
        Ok(Plan { is_virtual, stack_size, priority: self.priority, name: self.name, ..target.plan() })
    }
}
