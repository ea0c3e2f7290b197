//! A set of descriptors in which each registration reports once, if its descriptor is ready or becomes so.
//!
//! Only intercepted calls use one, and so only Linux has them.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::time::Duration;

/// The bits of `poll`, which epoll shares.
pub(crate) type Events = u16;

/// Reported whether or not they were asked for.
pub(crate) const FAILURES: Events = (libc::POLLERR | libc::POLLHUP) as Events;

pub(crate) struct OneShotSet(OwnedFd);

impl AsRawFd for OneShotSet {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

#[cfg(target_os = "linux")]
impl OneShotSet {
    pub(crate) fn new() -> io::Result<Self> {
        // SAFETY: it takes no pointer, and the descriptor is new.
        super::check(unsafe { libc::epoll_create1(libc::EPOLL_CLOEXEC) })
            .map(|fd| Self(unsafe { std::os::fd::FromRawFd::from_raw_fd(fd) }))
    }

    /// Fails with `NotFound` unless the open file that `fd` now stands for has been added under that number.
    pub(crate) fn rearm(&self, fd: RawFd, events: Events) -> io::Result<()> {
        self.control(libc::EPOLL_CTL_MOD, fd, events)
    }

    pub(crate) fn add(&self, fd: RawFd, events: Events) -> io::Result<()> {
        self.control(libc::EPOLL_CTL_ADD, fd, events)
    }

    pub(crate) fn remove(&self, fd: RawFd) {
        _ = self.control(libc::EPOLL_CTL_DEL, fd, 0);
    }

    fn control(&self, operation: libc::c_int, fd: RawFd, events: Events) -> io::Result<()> {
        let mut event =
            libc::epoll_event { events: u32::from(events) | libc::EPOLLONESHOT as u32, u64: fd as u64 };
        // SAFETY: the event is a live one.
        super::check(unsafe { libc::epoll_ctl(self.as_raw_fd(), operation, fd, &mut event) }).map(drop)
    }

    /// Shows `report` every registration that is ready, without waiting.
    pub(crate) fn drain(&self, mut report: impl FnMut(RawFd, Events)) {
        const BATCH: usize = 128;
        let mut events = [const { std::mem::MaybeUninit::<libc::epoll_event>::uninit() }; BATCH];
        loop {
            // SAFETY: there is room for that many. With no timeout, no signal can interrupt it.
            let count =
                unsafe { libc::epoll_wait(self.as_raw_fd(), events.as_mut_ptr().cast(), BATCH as _, 0) };
            for event in &events[..count.max(0) as usize] {
                // SAFETY: the kernel has written it.
                let event = unsafe { event.assume_init() };
                report(event.u64 as RawFd, event.events as Events);
            }
            if count < BATCH as _ {
                return;
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
impl OneShotSet {
    pub(crate) fn new() -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) fn rearm(&self, _: RawFd, _: Events) -> io::Result<()> {
        Self::new().map(drop)
    }

    pub(crate) fn add(&self, _: RawFd, _: Events) -> io::Result<()> {
        Self::new().map(drop)
    }

    pub(crate) fn remove(&self, _: RawFd) {}

    pub(crate) fn drain(&self, _: impl FnMut(RawFd, Events)) {}
}

/// Sleeps until some of `wanted` are ready, and returns their indexes. If `poll` fails, that is all of them.
pub(crate) fn wait_for_any(wanted: impl Iterator<Item = (RawFd, Events)>, timeout: Duration) -> Vec<usize> {
    let entry = |(fd, events)| libc::pollfd { fd, events: events as i16, revents: 0 };
    let mut entries: Vec<_> = wanted.map(entry).collect();
    // SAFETY: there are that many entries.
    let result = unsafe { libc::poll(entries.as_mut_ptr(), entries.len() as _, timeout.as_millis() as _) };
    (0..entries.len()).filter(|&index| result < 0 || entries[index].revents != 0).collect()
}

/// Another descriptor of the same open file, unless there is none to be had.
pub(crate) fn duplicate(fd: RawFd) -> Option<OwnedFd> {
    // SAFETY: it takes no pointer, and the descriptor is new.
    super::check(unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 3) })
        .ok()
        .map(|fd| unsafe { std::os::fd::FromRawFd::from_raw_fd(fd) })
}
