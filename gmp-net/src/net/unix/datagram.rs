use crate::descriptor::{Call, Descriptor, Flags, Io, Limit};
use crate::sys;
use gmp_core::io::Direction::{Read, Write};
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::{self, SocketAddr};
use std::path::Path;

/// A datagram socket between processes on one host, like [`std::os::unix::net::UnixDatagram`].
///
/// ```
/// # mod gmp { pub use gmp_net::*; }
/// let (near, far) = gmp::net::unix::UnixDatagram::pair()?;
/// near.send(b"ping")?;
/// assert_eq!(far.recv(&mut [0; 16])?, 4);
/// # std::io::Result::Ok(())
/// ```
pub struct UnixDatagram(Descriptor<net::UnixDatagram>);

impl Io for net::UnixDatagram {}

impl UnixDatagram {
    /// Creates a socket file at `path` and receives there. Nothing removes the file afterwards.
    pub fn bind<P: AsRef<Path>>(path: P) -> io::Result<Self> {
        Self::new(sys::call(|| net::UnixDatagram::bind(&path))?)
    }

    /// Receives at an address, which may be an abstract one.
    pub fn bind_addr(socket_addr: &SocketAddr) -> io::Result<Self> {
        Self::new(sys::call(|| net::UnixDatagram::bind_addr(socket_addr))?)
    }

    /// Makes a socket without an address.
    pub fn unbound() -> io::Result<Self> {
        Self::new(sys::call(net::UnixDatagram::unbound)?)
    }

    /// Makes two sockets that are connected to each other.
    pub fn pair() -> io::Result<(Self, Self)> {
        let (a, b) = sys::call(net::UnixDatagram::pair)?;
        Ok((Self::new(a)?, Self::new(b)?))
    }

    fn new(socket: net::UnixDatagram) -> io::Result<Self> {
        Descriptor::fresh(socket).map(Self)
    }

    /// Chooses the peer that `send` sends to, and from then on receives from no other.
    pub fn connect<P: AsRef<Path>>(&self, path: P) -> io::Result<()> {
        self.0.with(|io| io.connect(&path))
    }

    /// Waits for a datagram, and returns its length and sender. What does not fit in `buf` is lost.
    pub fn recv_from(&self, buf: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.receive(|io| io.recv_from(buf))?.map_or_else(|| Ok((0, SocketAddr::from_pathname("")?)), Ok)
    }

    /// Waits for a datagram, and returns its length. What does not fit in `buf` is lost.
    pub fn recv(&self, buf: &mut [u8]) -> io::Result<usize> {
        Ok(self.receive(|io| io.recv(buf))?.unwrap_or(0))
    }

    /// Gives `None` once receiving has been shut down and the queue is empty.
    ///
    /// Linux tells that only to a blocking call. A non-blocking one gets `EAGAIN` for ever.
    fn receive<R>(&self, mut call: impl FnMut(&net::UnixDatagram) -> io::Result<R>) -> io::Result<Option<R>> {
        self.0.retry(Read, |io| match call(io) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                let has_ended = !self.0.gate().has(Flags::NONBLOCKING) && sys::is_read_shut_down(io.as_fd());
                if has_ended { Ok(call(io).ok()) } else { Err(error) }
            }
            result => result.map(Some),
        })
    }

    /// Sends one datagram to the connected peer, waiting until it has room.
    pub fn send(&self, buf: &[u8]) -> io::Result<usize> {
        self.0.retry(Write, |io| io.send(buf))
    }

    /// Sends one datagram to the socket at `path`, waiting until it has room.
    pub fn send_to<P: AsRef<Path>>(&self, buf: &[u8], path: P) -> io::Result<usize> {
        self.send_to_addr(buf, &SocketAddr::from_pathname(path)?)
    }

    /// Like [`send_to`](Self::send_to), to an address that may be an abstract one.
    pub fn send_to_addr(&self, buf: &[u8], socket_addr: &SocketAddr) -> io::Result<usize> {
        let gate = self.0.gate();
        let mut call = Call::begin(gate, Write, Limit::Timeout);
        loop {
            let seen = call.prepare()?;
            match self.0.attempt(Write, |io| io.send_to_addr(buf, socket_addr)) {
                Err(error) if error.kind() == ErrorKind::WouldBlock && !gate.has(Flags::NONBLOCKING) => {}
                result => return result.map_err(|error| gate.closed_or(error)),
            }
            // Either the receiver's queue is full, or our own buffer, or by now neither.
            let may_go_on = match sys::call(|| sys::watch_full_receiver(socket_addr))? {
                Some(watcher) => call.wait_for_other(watcher.as_fd())?,
                None if sys::is_ready(self.0.fd(), Write)? => true,
                None => call.wait(self.0.fd(), seen)?,
            };
            if !may_go_on {
                return Err(sys::would_block());
            }
        }
    }

    forward! {
        /// Like [`connect`](Self::connect), to an address that may be an abstract one.
        fn connect_addr(socket_addr: &SocketAddr) -> ();
        /// The address that this is bound to.
        fn local_addr() -> SocketAddr;
        /// The address of the connected peer.
        fn peer_addr() -> SocketAddr;
        /// Ends receiving, sending or both, for all clones and for calls that are parked.
        fn shutdown(how: Shutdown) -> ();
    }

    socket_timeouts!();
    socket_methods!(net::UnixDatagram);
}

socket_traits!(UnixDatagram);
