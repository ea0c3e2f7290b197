//! Registrations that report once, if their descriptor is ready or becomes so. mio has none, so they are made in its
//! set by hand.
//!
//! Only intercepted calls use them, and so only Linux has them.

use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// The bits of `poll`, which epoll shares.
pub(crate) type Events = u16;

/// Reported whether or not they were asked for.
pub(crate) const FAILURES: Events = (libc::POLLERR | libc::POLLHUP) as Events;

/// The lower half of such a registration's token, which no other token has. The upper half is its descriptor.
const MARK: u32 = 1 << 31;

/// Names an epoll set that is open for as long as it has waiters.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct OneShotSet {
    fd: RawFd,
    /// Tells it from an earlier set with the same descriptor.
    id: u32,
}

enum Operation {
    Add,
    Rearm,
    Remove,
}

impl OneShotSet {
    pub(crate) fn new(fd: RawFd) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        Self { fd, id: MADE.fetch_add(1, Relaxed) }
    }

    pub(crate) fn add(self, fd: RawFd, events: Events) -> io::Result<()> {
        self.control(Operation::Add, fd, events)
    }

    /// Fails unless the open file that `fd` now stands for has been added under that number.
    pub(crate) fn rearm(self, fd: RawFd, events: Events) -> io::Result<()> {
        self.control(Operation::Rearm, fd, events)
    }

    /// Fails as [`rearm`](Self::rearm) does.
    pub(crate) fn remove(self, fd: RawFd) -> io::Result<()> {
        self.control(Operation::Remove, fd, 0)
    }

    #[cfg(target_os = "linux")]
    fn control(self, operation: Operation, fd: RawFd, events: Events) -> io::Result<()> {
        let operation = match operation {
            Operation::Add => libc::EPOLL_CTL_ADD,
            Operation::Rearm => libc::EPOLL_CTL_MOD,
            Operation::Remove => libc::EPOLL_CTL_DEL,
        };
        let events = u32::from(events) | libc::EPOLLONESHOT as u32;
        let mut event = libc::epoll_event { events, u64: (fd as u64) << 32 | u64::from(MARK) };
        // SAFETY: the event is a live one.
        super::check(unsafe { libc::epoll_ctl(self.fd, operation, fd, &mut event) }).map(drop)
    }

    #[cfg(not(target_os = "linux"))]
    fn control(self, _: Operation, _: RawFd, _: Events) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// The descriptor of a one-shot registration's event, and as much of what has happened as mio tells.
pub(crate) fn decode(event: &mio::event::Event) -> Option<(RawFd, Events)> {
    let mio::Token(token) = event.token();
    (token as u32 == MARK).then(|| {
        let bits = [
            (event.is_readable(), libc::POLLIN),
            (event.is_writable(), libc::POLLOUT),
            (event.is_priority(), libc::POLLPRI),
            (event.is_error(), libc::POLLERR),
            (event.is_write_closed(), libc::POLLHUP),
        ];
        ((token >> 32) as RawFd, bits.iter().map(|&(is_set, bit)| Events::from(is_set) * bit as Events).sum())
    })
}

/// Sleeps until some of `wanted` are ready, and returns their indexes. If `poll` fails, that is all of them.
pub(crate) fn wait_for_any(wanted: impl Iterator<Item = (RawFd, Events)>, timeout: Duration) -> Vec<usize> {
    let entry = |(fd, events)| libc::pollfd { fd, events: events as i16, revents: 0 };
    let mut entries: Vec<_> = wanted.map(entry).collect();
    // SAFETY: there are that many entries.
    let result = unsafe { libc::poll(entries.as_mut_ptr(), entries.len() as _, timeout.as_millis() as _) };
    (0..entries.len()).filter(|&index| result < 0 || entries[index].revents != 0).collect()
}

/// Another descriptor of the same open file, with a number above `floor`, unless there is none to be had.
pub(crate) fn duplicate(fd: RawFd, floor: RawFd) -> Option<OwnedFd> {
    // SAFETY: it takes no pointer, and the descriptor is new.
    super::check(unsafe {
        libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, floor.max(libc::STDERR_FILENO).checked_add(1)?)
    })
    .ok()
    .map(|fd| unsafe { std::os::fd::FromRawFd::from_raw_fd(fd) })
}
