//! `FromRawFd` for the sockets. Its method is declared `unsafe`, so it cannot stand beside them in `net`.

use crate::net::unix::{UnixDatagram, UnixListener, UnixStream};
use crate::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

macro_rules! from_raw_fd {
    ($($socket:ty),*) => {$(
        impl FromRawFd for $socket {
            unsafe fn from_raw_fd(fd: RawFd) -> Self {
                // SAFETY: the caller makes the same promise, that `fd` is open and nobody else's.
                unsafe { OwnedFd::from_raw_fd(fd) }.into()
            }
        }
    )*};
}

from_raw_fd!(TcpListener, TcpStream, UdpSocket, UnixDatagram, UnixListener, UnixStream);
