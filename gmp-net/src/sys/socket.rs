//! Calls on sockets. The invariants are the parent module's.

use super::file::MAX_TRANSFER;
use super::os::{self, SEND_FLAGS, duplicate_onto, nonblocking_socket};
use super::wrapper::{call, checked};
use socket2::{Domain, SockRef, Socket, Type};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

/// A `connect` that a signal has interrupted goes on too.
pub(crate) fn is_in_progress(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EINPROGRESS | libc::EINTR))
}

pub(crate) fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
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
pub(crate) fn recv_uninit(fd: BorrowedFd<'_>, buf: &mut [MaybeUninit<u8>]) -> io::Result<usize> {
    let room = buf.len().min(MAX_TRANSFER);
    // SAFETY: invariants 1, 2 and 3.
    checked(unsafe { os::raw_recv(fd.as_raw_fd(), buf.as_mut_ptr().cast(), room, libc::MSG_DONTWAIT) })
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

/// Closes the open file behind `fd`, and leaves in its place a socket on which every transfer fails.
pub(crate) fn replace_with_dead_socket(fd: BorrowedFd<'_>) -> io::Result<()> {
    call(|| duplicate_onto(nonblocking_socket(Domain::UNIX, Type::STREAM)?.as_fd(), fd))
}

/// A listening socket with the longest backlog that the system allows (`somaxconn`).
pub(crate) fn tcp_listener(address: std::net::SocketAddr) -> io::Result<Socket> {
    let socket = nonblocking_socket(Domain::for_address(address), Type::STREAM)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(libc::c_int::MAX)?;
    Ok(socket)
}
