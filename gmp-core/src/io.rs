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
//! let (readiness, mut _wakeup) = (Readiness::new(), None);
//! let read = loop {
//!     let seen = readiness.snapshot(Direction::Read);
//!     match near.read(&mut [0; 8]) {
//!         Err(e) if e.kind() == ErrorKind::WouldBlock => {
//!             _wakeup = Some(readiness.wait(near.as_fd(), Direction::Read, seen, None)?);
//!         }
//!         result => break result?,
//!     }
//! };
//! assert_eq!(read, 1);
//! # std::io::Result::Ok(())
//! ```

mod registration;
mod wait;

pub use crate::sys::fork::Process;
pub use registration::RuntimeId;
pub use wait::{Interest, Wakeup, wait_any};

use crate::poller::{Record, Waiter};
use crate::protocol::readiness::{self, Event, Key, Mode};
use crate::sched;
use registration::Registration;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Wake, Waker};
use std::time::Instant;
use std::{fmt, io};

/// What a goroutine that waits here waits for, by direction.
pub(crate) static REASONS: [&str; 2] = ["I/O read", "I/O write"];

/// Whether a system call that the caller can do without may be tried. False under a filter that might answer it by
/// killing the process. A filter may be installed at any time, so ask before each use. It costs a few system calls.
///
/// ```
/// let copy_with = if gmp_core::io::may_try_optional_call() { "splice" } else { "a buffer" };
/// ```
pub fn may_try_optional_call() -> bool {
    let _unintercepted = crate::shim::Unintercepted::enter();
    crate::sys::allows_common_calls()
}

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

/// The number of the caller's P, or 0 if it has none: an index for spreading state over cache lines.
#[inline]
pub fn processor_index() -> usize {
    sched::processor_index()
}

/// Names a waker that [`Readiness::watch`] has listed.
#[derive(Clone, Copy, Debug)]
pub struct WatchKey(Direction, Key);

/// The readiness of one descriptor, for any number of goroutines, threads and runtimes.
///
/// The descriptor is registered with each runtime whose goroutine waits for it, so no waiter depends
/// on another runtime being alive.
///
/// In a forked child, the copy of this state is never touched: its locks may be held by threads that are gone,
/// and its registrations are the parent's. The child starts afresh.
pub struct Readiness {
    made_in: Process,
    registration: Registration,
    in_child: OnceLock<Box<Readiness>>,
}

impl Readiness {
    /// Makes no system call.
    pub fn new() -> Self {
        Self { made_in: Process::current(), registration: Registration::new(), in_child: OnceLock::new() }
    }

    /// Whether this was made before a fork, and the caller is the child.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        !self.made_in.is_current()
    }

    /// The calling process's state.
    #[inline]
    fn current(&self) -> &Registration {
        #[cold]
        fn in_child(inherited: &Readiness) -> &Registration {
            inherited.in_child.get_or_init(Box::default).current()
        }
        if self.is_inherited() { in_child(self) } else { &self.registration }
    }

    /// Take this before checking anything that [`interrupt`](Self::interrupt) announces, and before
    /// trying the system call.
    #[inline]
    pub fn snapshot(&self, direction: Direction) -> Snapshot {
        Snapshot(self.current().record.count(direction as usize))
    }

    /// Waits for an event later than `seen`, or until `deadline`. The call may then still find nothing.
    /// `fd` must be the same each time. Keep the result until the call has been tried again.
    ///
    /// # Errors
    /// If the descriptor cannot be registered, or a plain thread cannot open the one that it waits on.
    #[inline]
    pub fn wait(
        &self,
        fd: BorrowedFd<'_>,
        direction: Direction,
        seen: Snapshot,
        deadline: Option<Instant>,
    ) -> io::Result<Wakeup<'_>> {
        wait::wait(self, fd, direction, seen, deadline)
    }

    /// Has a runtime's poller report the events of `fd`, for the sake of [`watch`](Self::watch).
    ///
    /// That is the caller's runtime. Outside any, it is the one that `fallback` names.
    ///
    /// # Errors
    /// If `fallback` fails, or the descriptor cannot be registered.
    #[inline(never)]
    pub fn register(&self, fd: BorrowedFd<'_>, fallback: fn() -> io::Result<RuntimeId>) -> io::Result<()> {
        if let Some(scheduler) = sched::context::scheduler() {
            scheduler.expect_bytes(std::os::fd::AsRawFd::as_raw_fd(&fd));
        }
        self.current().register_anywhere(fd, fallback)
    }

    /// Has `waker` called at the first event later than `seen`, or returns `None` if there has been one.
    #[inline]
    pub fn watch(&self, direction: Direction, seen: Snapshot, waker: Waker) -> Option<WatchKey> {
        let listed =
            self.current().record.enlist(direction as usize, seen.0, Mode::Shared, Waiter::Task(waker));
        listed.ok().map(|key| WatchKey(direction, key))
    }

    /// Removes a waker, unless an event has done so.
    pub fn unwatch(&self, WatchKey(direction, key): WatchKey) {
        self.current().record.delist(direction as usize, key);
    }

    /// Counts as an event in both directions, and wakes every waiter.
    pub fn interrupt(&self) {
        interrupt(&self.current().record);
    }

    /// A waker that calls [`interrupt`](Self::interrupt), for as long as this lives.
    pub fn waker(&self) -> Waker {
        struct Interrupter(Process, Weak<Record>);
        impl Wake for Interrupter {
            fn wake(self: Arc<Self>) {
                self.1.upgrade().filter(|_| self.0.is_current()).inspect(|record| interrupt(record));
            }
        }
        Arc::new(Interrupter(Process::current(), Arc::downgrade(&self.current().record))).into()
    }

    /// Stops the runtimes watching `fd`. Closing the last descriptor of an open file does so by itself.
    pub fn deregister(&self, fd: BorrowedFd<'_>) {
        match self.in_child.get() {
            _ if !self.is_inherited() => self.registration.deregister(fd),
            Some(in_child) => in_child.deregister(fd),
            None => {}
        }
    }
}

#[inline(never)]
fn interrupt(record: &Record) {
    let (mut claims, mut wakers) = (Vec::new(), Vec::new());
    let event = Event { directions: [true; 2], exceptional: false, broadcast: true };
    record.signal(event, |waiter, others_wait| {
        waiter.wake(others_wait, |claim| claims.push(claim), &mut wakers)
    });
    claims.into_iter().for_each(sched::wake);
    wakers.into_iter().for_each(Waker::wake);
}

impl Drop for Readiness {
    fn drop(&mut self) {
        if self.is_inherited() {
            self.registration.leak();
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
