//! Waiting for a non-blocking descriptor, on which sockets are built.
//!
//! ```
//! use gmp_core::io::{Direction, Readiness};
//! use std::io::{ErrorKind, Read, Write};
//! use std::os::{fd::AsFd, unix::net::UnixStream};
//!
//! let (mut near, mut far) = UnixStream::pair()?;
//! near.set_nonblocking(true)?;
//! gmp_core::spawn(move || far.write_all(b"!"));
//! let readiness = Readiness::new();
//! let read = loop {
//!     let seen = readiness.snapshot(Direction::Read);
//!     match near.read(&mut [0; 8]) {
//!         Err(e) if e.kind() == ErrorKind::WouldBlock => readiness.wait(near.as_fd(), Direction::Read, seen, None)?,
//!         result => break result?,
//!     };
//! };
//! assert_eq!(read, 1);
//! # std::io::Result::Ok(())
//! ```

use crate::goroutine::Reason;
use crate::parking::{self, Wait};
use crate::poller::{Membership, Source, Waiter};
use crate::protocol::readiness::{self, Event};
use crate::sched::{self, Scheduler, context, registry};
use crate::shim::{Mutex, lock};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::Waker;
use std::time::Instant;
use std::{fmt, io};

/// What a goroutine that waits here waits for, by direction.
pub(crate) static REASONS: [&str; 2] = ["I/O read", "I/O write"];

/// After about one wait in this many, a descriptor may move to another P's shard of the poller.
const RECONSIDER_EVERY: u32 = 16;

pub use crate::sys::fork::Process;

/// What a descriptor is to become ready for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Reading, or accepting.
    Read,
    /// Writing, or the end of connecting.
    Write,
}

/// How many events one direction had seen at some moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Snapshot(u64);

impl Snapshot {
    /// Whether there has been a hang-up, an error or urgent data. A short read then proves nothing.
    #[inline]
    pub fn is_exceptional(self) -> bool {
        readiness::is_exceptional(self.0)
    }

    /// The snapshot as a number, never `u64::MAX`.
    #[inline]
    pub fn to_bits(self) -> u64 {
        self.0
    }
}

/// Names a runtime.
#[derive(Clone, Copy, Debug)]
pub struct RuntimeId(u32);

impl RuntimeId {
    /// The caller's runtime.
    pub fn current() -> Option<Self> {
        context::current().scheduler().map(|scheduler| Self(scheduler.id))
    }
}

/// The readiness of one descriptor, for any number of goroutines, threads and runtimes.
///
/// The descriptor is registered with each runtime whose goroutine waits for it, so no waiter depends
/// on another runtime being alive.
pub struct Readiness {
    source: Source,
    /// The runtime that it was last registered with.
    latest: AtomicU32,
    /// By runtime.
    memberships: Mutex<Vec<(u32, Membership)>>,
}

impl Readiness {
    /// Makes no system call.
    pub fn new() -> Self {
        Self { source: Source::new(), latest: AtomicU32::new(0), memberships: Mutex::new(Vec::new()) }
    }

    /// Take this before checking anything that [`interrupt`](Self::interrupt) announces, and before
    /// trying the system call.
    #[inline]
    pub fn snapshot(&self, direction: Direction) -> Snapshot {
        Snapshot(self.source.record.count(direction as usize))
    }

    /// Waits for an event later than `seen`, and returns true, though the call may still find nothing.
    /// Returns false at the deadline. `fd` must be the same each time.
    ///
    /// # Errors
    /// If the descriptor cannot be registered, or a plain thread cannot open the one that it waits on.
    pub fn wait(
        &self,
        fd: BorrowedFd<'_>,
        direction: Direction,
        seen: Snapshot,
        deadline: Option<Instant>,
    ) -> io::Result<bool> {
        crate::scan::scrub::after_call(); // the failed system call has left errno's address there
        self.wait_scrubbed(fd, direction, seen, deadline)
    }

    #[inline]
    fn wait_scrubbed(
        &self,
        fd: BorrowedFd<'_>,
        direction: Direction,
        seen: Snapshot,
        deadline: Option<Instant>,
    ) -> io::Result<bool> {
        let Some(scheduler) = sched::parking_scheduler() else {
            return sched::announced(|| self.wait_on_thread(fd, direction, seen, deadline));
        };
        if self.latest.load(Acquire) != scheduler.id {
            self.register(scheduler, fd)?;
        }
        let (wait, record, index) = (Wait::new(), self.source.record, direction as usize);
        let ticket = wait.ticket().0;
        if !record.enlist(index, seen.0, Waiter::Goroutine(ticket)) {
            return Ok(true);
        }
        let reason: Reason = &REASONS[index];
        let signalled = wait.park(reason, deadline).is_some();
        if !signalled {
            record.delist(index, &Waiter::Goroutine(ticket));
        } else if direction == Direction::Read && parking::random(RECONSIDER_EVERY) == 0 {
            self.reconsider(scheduler, fd);
        }
        Ok(signalled)
    }

    /// Has `waker` called at the first event later than `seen`. Returns false if there has been one.
    ///
    /// `key` names the caller for [`unwatch`](Self::unwatch). The caller's runtime watches `fd`, or else
    /// the one that `fallback` gives.
    ///
    /// # Errors
    /// If the descriptor cannot be registered.
    #[inline(never)]
    pub fn watch(
        &self,
        fd: BorrowedFd<'_>,
        (direction, seen): (Direction, Snapshot),
        (key, waker): (u64, Waker),
        fallback: fn() -> io::Result<RuntimeId>,
    ) -> io::Result<bool> {
        match context::current().scheduler() {
            Some(scheduler) if self.latest.load(Acquire) == scheduler.id => {}
            Some(scheduler) => self.register(scheduler, fd)?,
            None => {
                let RuntimeId(id) = fallback()?;
                let scheduler = registry::all().into_iter().find(|scheduler| scheduler.id == id);
                scheduler.map_or(Ok(()), |scheduler| self.register(&scheduler, fd))?;
            }
        }
        Ok(self.source.record.enlist(direction as usize, seen.0, Waiter::Task(key, waker)))
    }

    /// Undoes [`watch`](Self::watch).
    pub fn unwatch(&self, direction: Direction, key: u64) {
        self.source.record.delist(direction as usize, &Waiter::Task(key, Waker::noop().clone()));
    }

    #[inline(never)]
    fn wait_on_thread(
        &self,
        fd: BorrowedFd<'_>,
        direction: Direction,
        seen: Snapshot,
        deadline: Option<Instant>,
    ) -> io::Result<bool> {
        let thread_waker = context::current().thread_waker()?;
        let (record, index) = (self.source.record, direction as usize);
        if !record.enlist(index, seen.0, Waiter::Thread(Arc::clone(&thread_waker))) {
            return Ok(true);
        }
        let timeout = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let ready = thread_waker.wait(fd, direction == Direction::Write, timeout);
        record.delist(index, &Waiter::Thread(thread_waker));
        Ok(ready? || deadline.is_none_or(|deadline| Instant::now() < deadline))
    }

    #[inline(never)]
    fn register(&self, scheduler: &Scheduler, fd: BorrowedFd<'_>) -> io::Result<()> {
        let mut memberships = lock(&self.memberships);
        if memberships.iter().all(|&(runtime, _)| runtime != scheduler.id) {
            let membership = scheduler.poller.register(fd, &self.source, sched::processor_index())?;
            memberships.retain(|&(runtime, _)| registry::with(runtime, |scheduler| scheduler.is_some()));
            memberships.push((scheduler.id, membership));
            self.latest.store(scheduler.id, Release);
        }
        Ok(())
    }

    #[inline(never)]
    fn reconsider(&self, scheduler: &Scheduler, fd: BorrowedFd<'_>) {
        if let Some((_, membership)) =
            lock(&self.memberships).iter_mut().find(|(runtime, _)| *runtime == scheduler.id)
        {
            scheduler.poller.reconsider(fd, &self.source, membership, sched::processor_index());
        }
    }

    /// Counts as an event in both directions, and so wakes every waiter.
    #[inline(never)]
    pub fn interrupt(&self) {
        let (mut claims, mut wakers) = (Vec::new(), Vec::new());
        let event = Event { directions: [true; 2], exceptional: false };
        self.source
            .record
            .signal(self.source.generation, event, |waiter| claims.extend(waiter.wake(&mut wakers)));
        claims.into_iter().for_each(sched::wake);
        wakers.into_iter().for_each(Waker::wake);
    }

    /// Stops the runtimes watching `fd`. Closing the last descriptor of an open file does so by itself.
    #[inline(never)]
    pub fn deregister(&self, fd: BorrowedFd<'_>) {
        let mut memberships = lock(&self.memberships);
        self.latest.store(0, Release);
        for (runtime, membership) in memberships.drain(..) {
            registry::with(runtime, |scheduler| {
                scheduler.map(|scheduler| scheduler.poller.deregister(fd, &membership))
            });
        }
    }
}

impl Default for Readiness {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Readiness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Readiness").finish_non_exhaustive()
    }
}
