//! Opening a TCP connection.
//!
//! Success is asked of the socket itself and never inferred from an event, so no stale or spurious
//! wake-up can fake it. The first look comes before any wait: on loopback the handshake is usually over
//! by the time `connect(2)` returns.

use crate::descriptor::{Descriptor, Flags, Limit};
use crate::sys;
use gmp_core::io::Direction;
use gmp_sync::sync::{Context, ContextError};
use socket2::{Domain, Type};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::pin::pin;
use std::task;
use std::time::Instant;

type Connection = Descriptor<TcpStream>;

pub(super) fn until(address: SocketAddr, deadline: Option<Instant>) -> io::Result<Connection> {
    let connection = start(address)?;
    let (gate, fd) = (connection.gate(), connection.fd());
    match gate.retry(fd, Direction::Write, Limit::Until(deadline), || connection.with(progress)) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => {
            Err(io::Error::new(ErrorKind::TimedOut, "connection timed out"))
        }
        result => result.map(|()| connection),
    }
}

pub(super) fn in_context(address: SocketAddr, context: &Context) -> io::Result<Connection> {
    check(context)?;
    let connection = start(address)?;
    let waker = connection.waker();
    let mut done = pin!(context.done().recv_async());
    connection.gate().retry(connection.fd(), Direction::Write, Limit::Until(None), || {
        let result = connection.with(progress);
        if result.is_err() && done.as_mut().poll(&mut task::Context::from_waker(&waker)).is_ready() {
            return Err(context.err().unwrap_or(ContextError::Canceled).into());
        }
        result
    })?;
    Ok(connection)
}

pub(super) fn check(context: &Context) -> io::Result<()> {
    context.err().map_or(Ok(()), |error| Err(error.into()))
}

#[inline(never)]
fn start(address: SocketAddr) -> io::Result<Connection> {
    let socket = sys::nonblocking_socket(Domain::for_address(address), Type::STREAM)?;
    match socket.connect(&address.into()) {
        Err(error) if !sys::is_in_progress(&error) => Err(error),
        _ => Ok(Descriptor::new(socket.into(), Flags::TCP)),
    }
}

/// Gives `WouldBlock` while the handshake goes on.
fn progress(stream: &TcpStream) -> io::Result<()> {
    if stream.peer_addr().is_ok() {
        return Ok(());
    }
    Err(stream.take_error()?.unwrap_or_else(sys::would_block))
}
