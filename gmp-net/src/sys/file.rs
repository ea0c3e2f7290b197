//! Calls on any kind of descriptor. The invariants are the parent module's.

use super::wrapper::{call, checked};
use gmp_core::io::Direction;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

/// `IOV_MAX`, on Linux and macOS alike.
pub(crate) const MAX_SLICES: usize = 1024;

/// macOS refuses a longer transfer, and Linux shortens it anyway.
pub(super) const MAX_TRANSFER: usize = i32::MAX as usize - 1;

pub(crate) fn read_uninit(fd: BorrowedFd<'_>, buf: &mut [MaybeUninit<u8>]) -> io::Result<usize> {
    // SAFETY: invariants 1, 2 and 3.
    checked(unsafe { libc::read(fd.as_raw_fd(), buf.as_mut_ptr().cast(), buf.len().min(MAX_TRANSFER)) })
}

pub(super) fn status_flags(fd: BorrowedFd<'_>) -> io::Result<libc::c_int> {
    // SAFETY: invariant 2.
    checked(unsafe { libc::fcntl(fd.as_raw_fd(), libc::F_GETFL) } as isize).map(|flags| flags as libc::c_int)
}

pub(crate) fn is_nonblocking(fd: BorrowedFd<'_>) -> io::Result<bool> {
    Ok(status_flags(fd)? & libc::O_NONBLOCK != 0)
}

pub(crate) fn set_nonblocking(fd: BorrowedFd<'_>, on: bool) -> io::Result<()> {
    let on = libc::c_int::from(on);
    // SAFETY: invariants 1 and 2.
    checked(unsafe { libc::ioctl(fd.as_raw_fd(), libc::FIONBIO, &on) } as isize).map(drop)
}

/// Whether other programs are likely to use the same file: it is that of a descriptor which survives `exec`.
///
/// Besides `fd` itself, this looks at the descriptors that a shell can redirect, 0 to 9.
pub(crate) fn is_inherited(fd: BorrowedFd<'_>) -> bool {
    fn identity(fd: RawFd) -> Option<(libc::dev_t, libc::ino_t)> {
        // SAFETY: invariant 1. All zeros is a `stat`, and a descriptor that is not open gives an error.
        unsafe {
            let mut status: libc::stat = std::mem::zeroed();
            (libc::fstat(fd, &mut status) == 0).then_some((status.st_dev, status.st_ino))
        }
    }
    // SAFETY: the call only reads a flag, and a descriptor that is not open gives an error.
    let survives_exec = |fd: &RawFd| *fd <= 2 || unsafe { libc::fcntl(*fd, libc::F_GETFD) } == 0;
    let (fd, own) = (fd.as_raw_fd(), identity(fd.as_raw_fd()));
    (0..10).chain([fd]).filter(survives_exec).any(|other| identity(other) == own)
}

/// Whether a call in `direction` would return at once.
pub(crate) fn is_ready(fd: BorrowedFd<'_>, direction: Direction) -> io::Result<bool> {
    let events = match direction {
        Direction::Read => libc::POLLIN,
        Direction::Write => libc::POLLOUT,
    };
    poll_now(fd, events).map(|happened| happened != 0)
}

/// Whether `poll` reports `event`, such as `POLLHUP`, just now.
pub(crate) fn has_event(fd: BorrowedFd<'_>, event: libc::c_short) -> bool {
    poll_now(fd, event).is_ok_and(|happened| happened & event != 0)
}

fn poll_now(fd: BorrowedFd<'_>, events: libc::c_short) -> io::Result<libc::c_short> {
    let mut entry = libc::pollfd { fd: fd.as_raw_fd(), events, revents: 0 };
    // SAFETY: invariants 1 and 2.
    call(|| checked(unsafe { libc::poll(&mut entry, 1, 0) } as isize)).map(|_| entry.revents)
}
