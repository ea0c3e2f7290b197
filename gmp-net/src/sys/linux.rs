//! Linux: flags that save system calls, and `splice`. The invariants are the parent module's.

use super::checked;
use gmp_core::io::Direction;
use libc::{c_int, c_long, c_void};
use socket2::{Domain, Protocol, SockAddr, SockRef, Socket, Type};
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::ptr::null_mut;

/// `MSG_DONTWAIT` alone keeps a transfer from blocking.
pub(crate) const DONTWAIT_SUFFICES: bool = true;

/// A short TCP read has emptied the receive queue.
pub(crate) const SHORT_READ_DRAINS: bool = true;

pub(super) const SEND_FLAGS: c_int = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;

/// `recv`, without the bookkeeping that makes libc's a point of thread cancellation.
///
/// # Safety
/// As for `recv`.
#[inline]
pub(super) unsafe fn raw_recv(fd: c_int, buf: *mut c_void, len: usize, flags: c_int) -> isize {
    let (fd, flags) = (c_long::from(fd), c_long::from(flags));
    // SAFETY: the caller upholds invariants 1 and 2. No address is asked for.
    unsafe { libc::syscall(libc::SYS_recvfrom, fd, buf, len, flags, 0usize, 0usize) as isize }
}

/// `send`, likewise.
///
/// # Safety
/// As for `send`.
#[inline]
pub(super) unsafe fn raw_send(fd: c_int, buf: *const c_void, len: usize, flags: c_int) -> isize {
    let (fd, flags) = (c_long::from(fd), c_long::from(flags));
    // SAFETY: the caller upholds invariants 1 and 2. No address is given.
    unsafe { libc::syscall(libc::SYS_sendto, fd, buf, len, flags, 0usize, 0usize) as isize }
}

/// Sets `TCP_INQ`, with which `recvmsg` reports how many bytes it has left in the queue.
pub(crate) fn report_remainder(fd: BorrowedFd<'_>, on: bool) -> io::Result<()> {
    let (on, size) = (c_int::from(on), size_of::<c_int>() as libc::socklen_t);
    // SAFETY: invariants 1 and 2.
    let result = unsafe {
        libc::setsockopt(fd.as_raw_fd(), libc::SOL_TCP, libc::TCP_INQ, (&raw const on).cast(), size)
    };
    checked(result as isize).map(drop)
}

/// Receives, and says whether the kernel has reported an empty queue. A pending FIN is not empty.
#[inline]
pub(crate) fn recv_with_remainder(fd: BorrowedFd<'_>, buf: &mut [u8]) -> io::Result<(usize, bool)> {
    #[repr(C)]
    struct Control {
        header: libc::cmsghdr,
        remainder: c_int,
    }
    let mut slice = libc::iovec { iov_base: buf.as_mut_ptr().cast(), iov_len: buf.len() };
    // SAFETY: invariants 1, 2 and 3. All zeros is an empty `msghdr`, and a `Control` of no known type.
    unsafe {
        let (mut message, mut control): (libc::msghdr, Control) = std::mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = (&raw mut slice, 1);
        (message.msg_control, message.msg_controllen) =
            ((&raw mut control).cast(), size_of::<Control>() as _);
        let (fd, flags) = (c_long::from(fd.as_raw_fd()), c_long::from(libc::MSG_DONTWAIT));
        let count = checked(libc::syscall(libc::SYS_recvmsg, fd, &raw mut message, flags) as isize)?;
        let report = (control.header.cmsg_level, control.header.cmsg_type, control.remainder);
        Ok((count, report == (libc::SOL_TCP, libc::TCP_CM_INQ, 0)))
    }
}

pub(crate) fn nonblocking_socket(domain: Domain, kind: Type) -> io::Result<Socket> {
    Socket::new(domain, kind.nonblocking(), None)
}

pub(crate) fn accept_nonblocking(listener: BorrowedFd<'_>) -> io::Result<(Socket, SockAddr)> {
    SockRef::from(&listener).accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)
}

pub(crate) fn is_tcp(fd: BorrowedFd<'_>) -> bool {
    SockRef::from(&fd).protocol().is_ok_and(|protocol| protocol == Some(Protocol::TCP))
}

pub(crate) fn is_read_shut_down(fd: BorrowedFd<'_>) -> bool {
    super::poll_now(fd, libc::POLLRDHUP).is_ok_and(|happened| happened & libc::POLLRDHUP != 0)
}

pub(super) fn duplicate_onto(source: BorrowedFd<'_>, target: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: invariant 2. `dup3` swaps the open file in one step, so the number is never free.
    checked(unsafe { libc::dup3(source.as_raw_fd(), target.as_raw_fd(), libc::O_CLOEXEC) } as isize).map(drop)
}

/// If the queue of the datagram socket at `address` is full, a socket that turns writable when it is not.
///
/// The kernel tells only a connected sender that a receiver has room again.
pub(crate) fn watch_full_receiver(address: &SocketAddr) -> io::Result<Option<UnixDatagram>> {
    let watcher = UnixDatagram::unbound()?;
    let full = watcher.connect_addr(address).is_ok() && !super::is_ready(watcher.as_fd(), Direction::Write)?;
    Ok(full.then_some(watcher))
}

/// A kernel buffer through which bytes pass between sockets without being copied.
pub(crate) struct Pipe(PipeReader, PipeWriter);

impl Pipe {
    const CAPACITY: c_int = 256 << 10;

    /// `splice` has no `MSG_NOSIGNAL`, so it is harmless only while SIGPIPE is ignored, as Rust arranges.
    pub fn is_usable() -> bool {
        super::signal::is_ignored(libc::SIGPIPE)
    }

    pub fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        // SAFETY: invariant 2.
        checked(unsafe { libc::fcntl(writer.as_raw_fd(), libc::F_SETPIPE_SZ, Self::CAPACITY) } as isize)?;
        Ok(Self(reader, writer))
    }

    /// Moves what `socket` has received into this empty pipe. The socket must have `O_NONBLOCK`.
    pub fn fill_from(&self, socket: BorrowedFd<'_>) -> io::Result<usize> {
        splice(socket, self.1.as_fd(), Self::CAPACITY as usize)
    }

    /// Sends up to `count` bytes from this pipe. The socket must have `O_NONBLOCK`.
    pub fn empty_into(&self, socket: BorrowedFd<'_>, count: usize) -> io::Result<usize> {
        splice(self.0.as_fd(), socket, count)
    }
}

fn splice(from: BorrowedFd<'_>, to: BorrowedFd<'_>, count: usize) -> io::Result<usize> {
    let (from, to) = (from.as_raw_fd(), to.as_raw_fd());
    // SAFETY: invariant 2. The null offsets mean the descriptors' own positions.
    checked(unsafe { libc::splice(from, null_mut(), to, null_mut(), count, libc::SPLICE_F_NONBLOCK) })
}

pub(super) fn errno_location() -> *mut c_int {
    // SAFETY: no preconditions, so no invariant is needed.
    unsafe { libc::__errno_location() }
}
