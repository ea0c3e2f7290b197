//! What ends a descriptor's waits: its events, `close`, its deadlines and its context.
//!
//! # Protocol
//!
//! A call takes a snapshot of the descriptor's readiness, [checks](Gate::check) for `close`, the deadline and
//! the context, and tries the system call. On `EAGAIN` it waits for anything newer than that snapshot. Whoever
//! changes one of those three stores first and interrupts second. So a call either sees the store, or holds a
//! snapshot from before the interrupt and does not stay parked.
//!
//! A call that waits for something else, such as a name lookup, [listens](Gate::listen) in place of the snapshot.

use super::flags::Flags;
use crate::clock::{self, AtomicDuration, AtomicInstant};
use crate::sys::PerProcess;
use gmp_core::io::{Direction, Readiness, RuntimeId, Snapshot};
use gmp_core::parking;
use gmp_core::shim::{self, Mutex, lock};
use gmp_sync::sync::{CancelWaker, Context};
use slab::Slab;
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, Ordering};
use std::task::Waker;
use std::time::{Duration, Instant};

pub(crate) struct Gate {
    readiness: Readiness,
    flags: AtomicU16,
    /// The bits of a snapshot, since which the receive queue has been seen empty.
    drained: AtomicU64,
    deadlines: [AtomicInstant; 2],
    context_deadline: AtomicInstant,
    timeouts: [AtomicDuration; 2],
    /// How many callers that cannot park wait in the kernel, where each keeps the open file alive.
    polling_threads: AtomicU32,
    /// Most descriptors never need this.
    cancellation: Mutex<Option<Box<Cancellation>>>,
}

#[derive(Default)]
struct Cancellation {
    /// The context, and its hold on the waker that interrupts this descriptor.
    context: Option<Arc<(Context, CancelWaker)>>,
    listeners: Slab<Waker>,
}

// Like std's sockets: no state here can be seen half updated.
impl UnwindSafe for Gate {}
impl RefUnwindSafe for Gate {}

impl Gate {
    pub fn new(flags: Flags) -> Self {
        Self {
            readiness: Readiness::new(),
            flags: AtomicU16::new(flags.0),
            drained: AtomicU64::new(u64::MAX),
            deadlines: [const { AtomicInstant::none() }; 2],
            context_deadline: AtomicInstant::none(),
            timeouts: [const { AtomicDuration::none() }; 2],
            polling_threads: AtomicU32::new(0),
            cancellation: Mutex::default(),
        }
    }

    #[inline]
    pub fn readiness(&self) -> &Readiness {
        &self.readiness
    }

    #[inline]
    pub fn flags(&self) -> Flags {
        Flags(self.flags.load(Ordering::SeqCst))
    }

    /// Whether any of `flags` is set.
    #[inline]
    pub fn has(&self, flags: Flags) -> bool {
        self.flags() & flags != Flags::NONE
    }

    pub fn set(&self, flags: Flags, on: bool) {
        if on {
            self.flags.fetch_or(flags.0, Ordering::SeqCst);
        } else {
            self.flags.fetch_and(!flags.0, Ordering::SeqCst);
        }
    }

    #[inline]
    pub fn timeout(&self, direction: Direction) -> Option<Duration> {
        self.timeouts[direction as usize].get()
    }

    pub fn set_timeout(&self, direction: Direction, timeout: Option<Duration>) {
        self.timeouts[direction as usize].set(timeout);
    }

    /// Copies what the kernel passes from a TCP listener to the sockets that it accepts.
    pub fn inherit_timeouts(&self, listener: &Self) {
        for direction in [Direction::Read, Direction::Write] {
            self.set_timeout(direction, listener.timeout(direction));
        }
    }

    /// When calls in `direction` start to fail, by their own deadline or the context's.
    #[inline]
    pub fn deadline(&self, direction: Direction) -> Option<Instant> {
        clock::earlier(self.deadlines[direction as usize].get(), self.context_deadline.get())
    }

    pub(super) fn set_deadline(&self, directions: &[Direction], deadline: Option<Instant>) -> io::Result<()> {
        self.check_open()?;
        // A later deadline needs no wake-up: waiters find it when the old one comes.
        if directions.iter().filter(|&&direction| self.deadlines[direction as usize].set(deadline)).count()
            > 0
        {
            self.interrupt();
        }
        Ok(())
    }

    pub fn set_context(&self, context: Option<&Context>) {
        let new = context
            .map(|context| Arc::new((context.clone(), context.wake_on_cancel(self.readiness.waker()))));
        let mut cancellation = lock(&self.cancellation);
        let old = std::mem::replace(&mut cancellation.get_or_insert_default().context, new);
        self.context_deadline.set(context.and_then(Context::deadline));
        self.set(Flags::HAS_CONTEXT, context.is_some());
        // A context's values are the user's, and are not dropped under a lock.
        drop(cancellation);
        drop(old);
        if context.is_some() {
            self.interrupt();
        }
    }

    fn context(&self) -> Option<Arc<(Context, CancelWaker)>> {
        lock(&self.cancellation).as_ref()?.context.clone()
    }

    /// Fails every call from now on. Returns false if that had been done already.
    pub(super) fn close(&self) -> bool {
        if self.flags.fetch_or(Flags::CLOSED.0, Ordering::SeqCst) & Flags::CLOSED.0 != 0 {
            return false;
        }
        self.interrupt();
        // Pairs with `sleep`: a thread is either counted here or sees the flag there. After a fork the count
        // includes threads that are gone.
        while self.polling_threads.load(Ordering::SeqCst) != 0 && !self.readiness.is_inherited() {
            shim::yield_thread();
        }
        true
    }

    fn interrupt(&self) {
        self.readiness.interrupt();
        let listeners = |cancellation: &Cancellation| {
            cancellation.listeners.iter().map(|(_, waker)| waker.clone()).collect()
        };
        let listeners: Vec<_> = lock(&self.cancellation).as_deref().map_or_else(Vec::new, listeners);
        listeners.into_iter().for_each(Waker::wake);
    }

    /// Has `waker` called when `check` or `deadline` may have a new answer. Listen afresh after each such call.
    pub fn listen(&self, waker: Waker) -> Listener<'_> {
        let key = lock(&self.cancellation).get_or_insert_default().listeners.insert(waker.clone());
        Listener {
            gate: self,
            key,
            _on_cancel: self.context().map(|context| context.0.wake_on_cancel(waker)),
        }
    }

    #[inline]
    pub fn check_open(&self) -> io::Result<()> {
        if self.has(Flags::CLOSED) { Err(closed()) } else { Ok(()) }
    }

    /// Fails after `close`, the context's end or the deadline.
    #[inline]
    pub fn check(&self, direction: Direction) -> io::Result<()> {
        if self.has(Flags::CLOSED | Flags::HAS_CONTEXT) {
            self.check_open_and_context()?;
        }
        if clock::has_passed(self.deadlines[direction as usize].get()) {
            Err(deadline_exceeded())
        } else {
            Ok(())
        }
    }

    fn check_open_and_context(&self) -> io::Result<()> {
        self.check_open()?;
        self.context().and_then(|context| context.0.err()).map_or(Ok(()), |error| Err(error.into()))
    }

    /// The error of `close` if the descriptor is closed, and otherwise `error`. A call that raced with `close` ran on
    /// the socket that was put in its place, whose errors mean nothing to the user.
    #[cold]
    pub fn closed_or(&self, error: io::Error) -> io::Error {
        self.check_open().err().unwrap_or(error)
    }

    /// Notes that the receive queue was empty at some time after `seen` was taken.
    #[inline]
    pub(super) fn mark_drained(&self, seen: Snapshot) {
        self.drained.store(seen.to_bits(), Ordering::Relaxed);
    }

    #[inline]
    pub(super) fn is_drained(&self, seen: Snapshot) -> bool {
        self.drained.load(Ordering::Relaxed) == seen.to_bits() && !seen.is_exceptional()
    }

    /// Runs `wait`. If that puts the thread to sleep on the descriptor, `close` waits for it to return.
    #[inline]
    pub(super) fn sleep<R>(&self, wait: impl FnOnce() -> io::Result<R>) -> io::Result<R> {
        struct Counted<'a>(&'a AtomicU32);
        impl Drop for Counted<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Ordering::SeqCst);
            }
        }
        if parking::can_park() {
            return wait();
        }
        self.polling_threads.fetch_add(1, Ordering::SeqCst);
        let _counted = Counted(&self.polling_threads);
        self.check_open().and_then(|()| wait())
    }

    /// Has a poller report events to wakers: that of the caller's runtime, or else of the default one.
    #[inline]
    pub(super) fn register(&self, fd: BorrowedFd<'_>) -> io::Result<()> {
        self.readiness.register(fd, default_runtime).map_err(|error| self.closed_or(error))
    }
}

/// Ends [`Gate::listen`] when it is dropped.
pub(crate) struct Listener<'a> {
    gate: &'a Gate,
    key: usize,
    _on_cancel: Option<CancelWaker>,
}

impl Drop for Listener<'_> {
    fn drop(&mut self) {
        let mut cancellation = lock(&self.gate.cancellation);
        let listeners = &mut cancellation.get_or_insert_default().listeners;
        let _dropped_unlocked = listeners.remove(self.key);
        if listeners.is_empty() {
            *listeners = Slab::new();
        }
        drop(cancellation);
    }
}

/// Starts the default runtime. It runs one goroutine there, since that starts a thread which then waits in the poller.
fn default_runtime() -> io::Result<RuntimeId> {
    static DEFAULT: PerProcess<RuntimeId> = PerProcess::new();
    if let Some(id) = DEFAULT.get() {
        return Ok(*id);
    }
    let id = gmp_core::SpawnOptions::default().spawn(RuntimeId::current)?.join().ok().flatten();
    let id = id.ok_or_else(|| io::Error::other("the default runtime cannot run a goroutine"))?;
    Ok(*DEFAULT.get_or_init(|| id))
}

#[cold]
fn closed() -> io::Error {
    io::Error::new(ErrorKind::NotConnected, "used after close()")
}

#[cold]
fn deadline_exceeded() -> io::Error {
    io::Error::new(ErrorKind::TimedOut, "the deadline has passed")
}
