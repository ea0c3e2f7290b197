//! macOS: the same operations as on Linux, in more calls. The invariants are the parent module's.

use super::wrapper::checked;
use socket2::{Domain, SockAddr, SockRef, Socket, Type};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::net::{SocketAddr, UnixDatagram};

pub(super) use libc::{recv as raw_recv, send as raw_send};

/// A send waits for buffer space unless the descriptor has `O_NONBLOCK`.
pub(crate) const DONTWAIT_SUFFICES: bool = false;

/// TCP is not Linux's, so a short read is not taken to have emptied the receive queue.
pub(crate) fn is_native_tcp() -> bool {
    false
}

pub(crate) fn unacknowledged(_: BorrowedFd<'_>) -> Option<usize> {
    None
}

pub(crate) fn reset(_: BorrowedFd<'_>) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Opening `/dev/fd/N` gives a duplicate here, which shares the flags.
pub(crate) fn reopen_nonblocking(_: &std::fs::File, _: bool) -> Option<std::fs::File> {
    None
}

pub(crate) fn abstract_name(_: &SocketAddr) -> Option<&[u8]> {
    None
}

/// std and socket2 set `SO_NOSIGPIPE` on each socket instead of passing a flag.
pub(super) const SEND_FLAGS: libc::c_int = libc::MSG_DONTWAIT;

pub(crate) fn nonblocking_socket(domain: Domain, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(domain, kind, None)?;
    socket.set_nonblocking(true).map(|()| socket)
}

pub(crate) fn accept_nonblocking(listener: BorrowedFd<'_>) -> io::Result<(Socket, SockAddr)> {
    let (socket, address) = SockRef::from(&listener).accept()?;
    socket.set_nonblocking(true).map(|()| (socket, address))
}

pub(crate) fn is_tcp(_: BorrowedFd<'_>) -> bool {
    false
}

/// A receive reports the shutdown itself here.
pub(crate) fn is_read_shut_down(_: BorrowedFd<'_>) -> bool {
    false
}

pub(super) fn duplicate_onto(source: BorrowedFd<'_>, target: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: invariant 2. `dup2` swaps the open file in one step, so the number is never free.
    checked(unsafe { libc::dup2(source.as_raw_fd(), target.as_raw_fd()) } as isize)?;
    SockRef::from(&target).set_cloexec(true)
}

/// A full receiver gives `ENOBUFS` here, so no sender waits for one.
pub(crate) fn watch_full_receiver(_: &SocketAddr) -> io::Result<Option<UnixDatagram>> {
    Ok(None)
}

/// There is no `splice`, so there is never a pipe.
pub(crate) enum Pipe {}

impl Pipe {
    pub fn new() -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn fill_from(&self, _: BorrowedFd<'_>) -> io::Result<usize> {
        match *self {}
    }

    pub fn read_into(&self, _: &mut Vec<u8>) -> io::Result<()> {
        match *self {}
    }

    pub fn empty_into(&self, _: BorrowedFd<'_>, _: usize) -> io::Result<usize> {
        match *self {}
    }
}
