//! Starting and ending a gmp runtime's tokio runtime, and entering its context.

use gmp_core::guest::{self, Guest, Host};
use gmp_core::shim::{Mutex, lock};
use gmp_core::{Interception, RawRuntime, VirtualThreads};
use std::cell::Cell;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use tokio::runtime::{Builder, EnterGuard, Handle, Runtime};

/// How many calls of `spawn_blocking` may run at once where each is a goroutine. tokio's own limit is for real threads.
const BLOCKING_GOROUTINES: usize = 10_000;

thread_local! {
    /// These thread-locals are in their runtime's context for good.
    static STAYS_INSIDE: Cell<bool> = const { Cell::new(false) };
    /// The caller is a thread of a hosted runtime: a worker, or one of its blocking pool.
    static IS_TOKIO_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// One gmp runtime's tokio runtime, which may not have started yet.
#[derive(Debug)]
pub struct Hosted {
    host: Host,
    handle: OnceLock<Handle>,
    /// Held by whoever waits for the start, so that there is only one.
    starting: gmp_sync::sync::Mutex<()>,
    runtime: Mutex<Option<Runtime>>,
    /// Set before `runtime` is taken.
    has_ended: AtomicBool,
}

impl Hosted {
    /// That of the caller's runtime, or else of the default one.
    ///
    /// # Errors
    /// If the default runtime cannot start, or is from before a fork.
    pub fn current() -> io::Result<Arc<Self>> {
        guest::current(Self::new)
    }

    /// That of `runtime`.
    pub fn of(runtime: &RawRuntime) -> Arc<Self> {
        runtime.guest(Self::new)
    }

    fn new(host: Host) -> Self {
        let (handle, starting, runtime, has_ended) = Default::default();
        Self { host, handle, starting, runtime, has_ended }
    }

    /// Starts the runtime, unless it has started.
    ///
    /// # Errors
    /// If there is no descriptor or thread for it, or its host has been dropped. A later call tries again.
    #[inline]
    pub fn handle(self: &Arc<Self>) -> io::Result<&Handle> {
        self.handle.get().map_or_else(|| self.start(), Ok)
    }

    #[cold]
    fn start(self: &Arc<Self>) -> io::Result<&Handle> {
        let _turn = self.starting.lock();
        if let Some(handle) = self.handle.get() {
            return Ok(handle);
        }
        // tokio reads its clock's origin as it starts, which must be on the clock that its threads will see.
        let this = Arc::clone(self);
        let handle = self.host.run(move || this.build()).and_then(|built| built);
        let explain = |error: io::Error| io::Error::new(error.kind(), format!("tokio cannot start: {error}"));
        handle.map(|handle| self.handle.get_or_init(|| handle)).map_err(explain)
    }

    fn build(&self) -> io::Result<Handle> {
        let (host, stats, mut builder) = (self.host, gmp_core::stats(), Builder::new_multi_thread());
        builder.enable_all().worker_threads(gmp_core::procs()).on_thread_start(|| IS_TOKIO_THREAD.set(true));
        builder.on_thread_park(|| guest::set_idle(true)).on_thread_unpark(|| guest::set_idle(false));
        builder.on_thread_stop(|| guest::set_idle(true));
        // tokio asks for a name just before it starts each thread, on the thread that starts it.
        builder.thread_name_fn(move || {
            host.adopt_next_thread();
            "tokio".into()
        });
        if stats.interception == Interception::On && stats.virtual_threads == VirtualThreads::ControlBlocks {
            builder.max_blocking_threads(BLOCKING_GOROUTINES);
        }
        let runtime = builder.build()?;
        let handle = runtime.handle().clone();
        *lock(&self.runtime) = Some(runtime);
        if self.has_ended.load(SeqCst) {
            self.end();
        }
        Ok(handle)
    }

    /// Whether the caller is a goroutine that is about to be abandoned. tokio's timers would panic if it went on.
    pub(crate) fn is_ending_with_caller(&self) -> bool {
        self.has_ended.load(SeqCst) && self.is_callers()
    }

    fn is_callers(&self) -> bool {
        self.host.is_current() && gmp_core::in_goroutine()
    }

    /// Puts the caller in the runtime's context, unless it is in that of another.
    ///
    /// A plain thread leaves when the guard is dropped. A goroutine of the host stays for good, since what a future
    /// returns may need the context when it is dropped, as sqlx's connections do. That also makes later calls free.
    ///
    /// # Panics
    /// If the runtime cannot start.
    #[inline]
    pub fn enter(self: &Arc<Self>) -> Option<EnterGuard<'_>> {
        if STAYS_INSIDE.get() || !is_outside() || self.has_ended.load(SeqCst) && self.handle.get().is_none() {
            return None;
        }
        let guard = self.handle().unwrap_or_else(|error| panic!("gmp: {error}")).enter();
        if !self.is_callers() {
            return Some(guard);
        }
        // There is no guard around this one, so none can be dropped out of order.
        std::mem::forget(guard);
        STAYS_INSIDE.set(true);
        None
    }

    /// Like [`enter`](Self::enter), for a destructor: it starts nothing.
    pub(crate) fn enter_if_started(&self) -> Option<EnterGuard<'_>> {
        self.handle.get().filter(|_| !STAYS_INSIDE.get() && is_outside()).map(Handle::enter)
    }
}

impl Guest for Hosted {
    fn end(&self) {
        self.has_ended.store(true, SeqCst);
        let runtime = lock(&self.runtime).take();
        if let Some(runtime) = runtime {
            runtime.shutdown_background();
        }
    }
}

/// Whether the caller is in no tokio context, and can enter one. It cannot once tokio's thread-local is destroyed.
fn is_outside() -> bool {
    Handle::try_current().is_err_and(|error| error.is_missing_context())
}

/// Whether the caller is in a context that [`Hosted::enter`] has not given it for good.
pub(crate) fn has_own_context() -> bool {
    !STAYS_INSIDE.get() && !is_outside()
}

pub(crate) fn is_tokio_thread() -> bool {
    IS_TOKIO_THREAD.get()
}
