//! Where a descriptor's calls wait, and what ends those waits.
//!
//! # Protocol
//!
//! A call takes a snapshot of the descriptor's readiness, checks for `close` and the deadline, and
//! tries the system call. On `EAGAIN` it waits for anything newer than that snapshot. `close` and
//! `set_deadline` store first and interrupt second. So a call either sees their store, or holds a
//! snapshot from before the interrupt and does not stay parked.
//!
//! A wait that runs out of time is followed by one more try, so data that reached the kernel in time
//! is returned even if no poller has noticed it yet.

use super::time::{AtomicDuration, AtomicInstant};
use crate::sys;
use gmp_core::io::{Direction, Readiness, Snapshot};
use gmp_core::parking;
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Flags(u8);

impl Flags {
    pub const NONE: Self = Self(0);
    pub const CLOSED: Self = Self(1);
    /// The user asked for `WouldBlock` in place of waiting.
    pub const NONBLOCKING: Self = Self(1 << 1);
    /// Other code has had the descriptor, and may have duplicated or reconfigured it.
    pub const EXPOSED: Self = Self(1 << 2);
    /// `O_NONBLOCK` may be clear.
    pub const MAY_BLOCK: Self = Self(1 << 3);
    /// `O_NONBLOCK` is to be cleared again at the end.
    pub const WAS_BLOCKING: Self = Self(1 << 4);
    /// The protocol is known to be TCP.
    pub const TCP: Self = Self(1 << 5);
    /// A TCP listener that this crate opened.
    pub const LISTENING: Self = Self(1 << 6);
}

impl std::ops::BitOr for Flags {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl std::ops::BitAnd for Flags {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

/// How long one call may wait before it gives `WouldBlock`.
#[derive(Clone, Copy)]
pub(crate) enum Limit {
    /// As the descriptor's mode and timeout say, counted from the first wait.
    Timeout,
    Until(Option<Instant>),
}

pub(crate) struct Gate {
    readiness: Readiness,
    flags: AtomicU8,
    /// The bits of a snapshot, since which the receive queue has been seen empty.
    drained: AtomicU64,
    deadline: AtomicInstant,
    timeouts: [AtomicDuration; 2],
    /// How many callers that cannot park wait in the kernel, where each keeps the open file alive.
    polling_threads: AtomicU32,
    /// Other descriptors on which calls of this one wait.
    stand_ins: Mutex<Vec<Arc<Readiness>>>,
}

// Like std's sockets: no state here can be seen half updated.
impl UnwindSafe for Gate {}
impl RefUnwindSafe for Gate {}

impl Gate {
    pub fn new(flags: Flags) -> Self {
        Self {
            readiness: Readiness::new(),
            flags: AtomicU8::new(flags.0),
            drained: AtomicU64::new(u64::MAX),
            deadline: AtomicInstant::none(),
            timeouts: [const { AtomicDuration::none() }; 2],
            polling_threads: AtomicU32::new(0),
            stand_ins: Mutex::default(),
        }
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
            if let Some(timeout) = listener.timeout(direction) {
                self.set_timeout(direction, Some(timeout));
            }
        }
    }

    pub fn set_deadline(&self, deadline: Option<Instant>) -> io::Result<()> {
        self.check_open()?;
        // A later deadline needs no wake-up: waiters find it when the old one comes.
        if self.deadline.set(deadline) {
            self.interrupt();
        }
        Ok(())
    }

    /// Fails every call from now on. Returns false if that had been done already.
    pub fn close(&self) -> bool {
        if self.flags.fetch_or(Flags::CLOSED.0, Ordering::SeqCst) & Flags::CLOSED.0 != 0 {
            return false;
        }
        self.interrupt();
        // Pairs with `park`: a thread is either counted here or sees the flag there.
        while self.polling_threads.load(Ordering::SeqCst) != 0 {
            std::thread::yield_now();
        }
        true
    }

    pub fn interrupt(&self) {
        self.readiness.interrupt();
        self.stand_ins().iter().for_each(|other| other.interrupt());
    }

    pub fn readiness(&self) -> &Readiness {
        &self.readiness
    }

    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline.get()
    }

    pub fn deregister(&self, fd: BorrowedFd<'_>) {
        self.readiness.deregister(fd);
    }

    #[inline]
    pub fn check_open(&self) -> io::Result<()> {
        if self.has(Flags::CLOSED) { Err(closed()) } else { Ok(()) }
    }

    /// Fails after `close` or the deadline. Reads the clock only if there is a deadline.
    #[inline]
    pub fn check(&self) -> io::Result<()> {
        self.check_open()?;
        match self.deadline.get() {
            Some(deadline) if has_passed(deadline) => Err(deadline_exceeded()),
            _ => Ok(()),
        }
    }

    /// A call that raced with `close` met the dead socket, whose errors mean nothing to the user.
    #[cold]
    pub fn blame(&self, error: io::Error) -> io::Error {
        self.check_open().err().unwrap_or(error)
    }

    #[inline]
    pub fn snapshot(&self, direction: Direction) -> Snapshot {
        self.readiness.snapshot(direction)
    }

    /// Notes that the receive queue was empty at some time after `seen` was taken.
    #[inline]
    pub fn mark_drained(&self, seen: Snapshot) {
        self.drained.store(seen.to_bits(), Ordering::Relaxed);
    }

    #[inline]
    pub fn is_drained(&self, seen: Snapshot) -> bool {
        self.drained.load(Ordering::Relaxed) == seen.to_bits() && !seen.is_exceptional()
    }

    /// Repeats `call` until it gives something other than `WouldBlock`, waiting in between.
    #[inline]
    pub fn retry<R>(
        &self,
        fd: BorrowedFd<'_>,
        direction: Direction,
        mut limit: Limit,
        mut call: impl FnMut() -> io::Result<R>,
    ) -> io::Result<R> {
        parking::yield_point();
        loop {
            let seen = self.snapshot(direction);
            self.check()?;
            match call() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return result.map_err(|error| self.blame(error)),
            }
            if !self.wait(fd, direction, seen, &mut limit)? {
                return Err(sys::would_block());
            }
        }
    }

    /// Waits for anything newer than `seen`. Returns false, without waiting, if `limit` is used up.
    #[inline]
    pub fn wait(
        &self,
        fd: BorrowedFd<'_>,
        direction: Direction,
        seen: Snapshot,
        limit: &mut Limit,
    ) -> io::Result<bool> {
        self.wait_in(&self.readiness, fd, direction, seen, limit)
    }

    /// Like `wait`, for the readiness of another descriptor.
    pub fn wait_on_stand_in(
        &self,
        fd: BorrowedFd<'_>,
        direction: Direction,
        limit: &mut Limit,
    ) -> io::Result<bool> {
        let other = Arc::new(Readiness::new());
        let seen = other.snapshot(direction);
        self.stand_ins().push(Arc::clone(&other));
        let result = self.check().and_then(|()| self.wait_in(&other, fd, direction, seen, limit));
        self.stand_ins().retain(|listed| !Arc::ptr_eq(listed, &other));
        result
    }

    fn wait_in(
        &self,
        readiness: &Readiness,
        fd: BorrowedFd<'_>,
        direction: Direction,
        seen: Snapshot,
        limit: &mut Limit,
    ) -> io::Result<bool> {
        let until = match *limit {
            Limit::Timeout if self.has(Flags::NONBLOCKING) => return Ok(false),
            Limit::Timeout => self.timeout(direction).and_then(parking::deadline_after),
            Limit::Until(Some(until)) if has_passed(until) => return Ok(false),
            Limit::Until(until) => until,
        };
        *limit = Limit::Until(until);
        let until = until.into_iter().chain(self.deadline.get()).min();
        self.park(|| readiness.wait(fd, direction, seen, until).map(|_| true))
            .map_err(|error| self.blame(error))?;
        Ok(true)
    }

    #[inline]
    fn park(&self, wait: impl FnOnce() -> io::Result<bool>) -> io::Result<bool> {
        if parking::can_park() {
            return wait();
        }
        self.polling_threads.fetch_add(1, Ordering::SeqCst);
        let result = self.check_open().and_then(|()| wait());
        self.polling_threads.fetch_sub(1, Ordering::SeqCst);
        result
    }

    fn stand_ins(&self) -> MutexGuard<'_, Vec<Arc<Readiness>>> {
        self.stand_ins.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[inline(never)]
fn has_passed(time: Instant) -> bool {
    Instant::now() >= time
}

#[cold]
fn closed() -> io::Error {
    io::Error::new(ErrorKind::NotConnected, "used after close()")
}

#[cold]
fn deadline_exceeded() -> io::Error {
    io::Error::new(ErrorKind::TimedOut, "the deadline has passed")
}
