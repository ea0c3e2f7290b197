//! The system calls that std does not offer.
//!
//! # Invariants
//!
//! 1. A pointer passed to the kernel comes from a live reference, with that reference's own length.
//! 2. A `BorrowedFd` is open for as long as it is borrowed, and no call here frees its number.
//! 3. The kernel writes only initialised bytes, and has written as many as it reports.

#[cfg_attr(target_os = "linux", path = "sys/linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "sys/portable.rs")]
mod os;
pub(crate) mod signal;

pub(crate) use os::*;

use gmp_core::io::Direction;
use socket2::{Domain, SockRef, Socket, Type};
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

/// `IOV_MAX`, on Linux and macOS alike.
pub(crate) const MAX_SLICES: usize = 1024;

/// macOS refuses a longer transfer, and Linux shortens it anyway.
const MAX_TRANSFER: usize = i32::MAX as usize - 1;

/// Runs code that reads errno or another thread-local, and does not switch goroutines.
///
/// Were it inlined, the compiler could keep the thread-local's address across the caller's next park.
#[inline(never)]
pub(crate) fn unswitched<R>(call: impl FnOnce() -> R) -> R {
    call()
}

#[inline]
pub(crate) fn would_block() -> io::Error {
    io::Error::from_raw_os_error(libc::EAGAIN)
}

pub(crate) fn is_in_progress(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::EINPROGRESS)
}

#[inline]
fn checked(result: isize) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

#[inline]
fn recv_with(fd: BorrowedFd<'_>, buf: &mut [u8], flags: libc::c_int) -> io::Result<usize> {
    let room = buf.len().min(MAX_TRANSFER);
    // SAFETY: invariants 1, 2 and 3.
    checked(unsafe {
        os::raw_recv(fd.as_raw_fd(), buf.as_mut_ptr().cast(), room, flags | libc::MSG_DONTWAIT)
    })
}

#[inline]
pub(crate) fn recv(fd: BorrowedFd<'_>, buf: &mut [u8]) -> io::Result<usize> {
    recv_with(fd, buf, 0)
}

#[inline]
pub(crate) fn recv_uninit(fd: BorrowedFd<'_>, buf: &mut [std::mem::MaybeUninit<u8>]) -> io::Result<usize> {
    let room = buf.len().min(MAX_TRANSFER);
    // SAFETY: invariants 1, 2 and 3.
    checked(unsafe { os::raw_recv(fd.as_raw_fd(), buf.as_mut_ptr().cast(), room, libc::MSG_DONTWAIT) })
}

pub(crate) fn read_uninit(fd: BorrowedFd<'_>, buf: &mut [std::mem::MaybeUninit<u8>]) -> io::Result<usize> {
    // SAFETY: invariants 1, 2 and 3.
    checked(unsafe { libc::read(fd.as_raw_fd(), buf.as_mut_ptr().cast(), buf.len().min(MAX_TRANSFER)) })
}

pub(crate) fn peek(fd: BorrowedFd<'_>, buf: &mut [u8]) -> io::Result<usize> {
    recv_with(fd, buf, libc::MSG_PEEK)
}

/// Replaces what `buf` holds with up to its capacity in received bytes, touching no other page of it.
pub(crate) fn recv_into_vec(fd: BorrowedFd<'_>, buf: &mut Vec<u8>) -> io::Result<usize> {
    buf.clear();
    let count = SockRef::from(&fd).recv_with_flags(buf.spare_capacity_mut(), libc::MSG_DONTWAIT)?;
    // SAFETY: invariant 3. Without `MSG_TRUNC` the count is at most the room given.
    unsafe { buf.set_len(count) };
    Ok(count)
}

pub(crate) fn recv_vectored(fd: BorrowedFd<'_>, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
    // SAFETY: invariants 1, 2 and 3. All zeros is an empty `msghdr`, and `IoSliceMut` is an `iovec`.
    checked(unsafe {
        let mut message: libc::msghdr = std::mem::zeroed();
        message.msg_iov = bufs.as_mut_ptr().cast();
        message.msg_iovlen = bufs.len() as _;
        libc::recvmsg(fd.as_raw_fd(), &mut message, libc::MSG_DONTWAIT)
    })
}

#[inline]
pub(crate) fn send(fd: BorrowedFd<'_>, buf: &[u8]) -> io::Result<usize> {
    let count = buf.len().min(MAX_TRANSFER);
    // SAFETY: invariants 1 and 2.
    checked(unsafe { os::raw_send(fd.as_raw_fd(), buf.as_ptr().cast(), count, SEND_FLAGS) })
}

pub(crate) fn send_vectored(fd: BorrowedFd<'_>, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
    SockRef::from(&fd).send_vectored_with_flags(bufs, SEND_FLAGS)
}

pub(crate) fn is_nonblocking(fd: BorrowedFd<'_>) -> io::Result<bool> {
    // SAFETY: invariant 2.
    let flags = checked(unsafe { libc::fcntl(fd.as_raw_fd(), libc::F_GETFL) } as isize)?;
    Ok(flags & libc::O_NONBLOCK as usize != 0)
}

pub(crate) fn set_nonblocking(fd: BorrowedFd<'_>, on: bool) -> io::Result<()> {
    let on = libc::c_int::from(on);
    // SAFETY: invariants 1 and 2.
    checked(unsafe { libc::ioctl(fd.as_raw_fd(), libc::FIONBIO, &on) } as isize).map(drop)
}

/// Whether a call in `direction` would return at once.
pub(crate) fn is_ready(fd: BorrowedFd<'_>, direction: Direction) -> io::Result<bool> {
    let events = match direction {
        Direction::Read => libc::POLLIN,
        Direction::Write => libc::POLLOUT,
    };
    poll_now(fd, events).map(|happened| happened != 0)
}

fn poll_now(fd: BorrowedFd<'_>, events: libc::c_short) -> io::Result<libc::c_short> {
    let mut entry = libc::pollfd { fd: fd.as_raw_fd(), events, revents: 0 };
    // SAFETY: invariants 1 and 2.
    match checked(unsafe { libc::poll(&mut entry, 1, 0) } as isize) {
        Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(0),
        result => result.map(|_| entry.revents),
    }
}

/// Closes the open file behind `fd`, and leaves in its place a socket on which every transfer fails.
pub(crate) fn replace_with_dead_socket(fd: BorrowedFd<'_>) -> io::Result<()> {
    duplicate_onto(nonblocking_socket(Domain::UNIX, Type::STREAM)?.as_fd(), fd)
}

/// A listening socket with the longest backlog that the system allows (`somaxconn`).
pub(crate) fn tcp_listener(address: std::net::SocketAddr) -> io::Result<Socket> {
    let socket = nonblocking_socket(Domain::for_address(address), Type::STREAM)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(libc::c_int::MAX)?;
    Ok(socket)
}
