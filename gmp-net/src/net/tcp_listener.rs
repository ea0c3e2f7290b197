use super::{TcpStream, resolve};
use crate::descriptor::{Descriptor, Flags, Io};
use crate::sys;
use gmp_core::io::Direction;
use std::io::{self, ErrorKind};
use std::net::{self, SocketAddr, ToSocketAddrs};
use std::os::fd::AsFd;

/// A socket that accepts TCP connections, like [`std::net::TcpListener`].
///
/// ```
/// # mod gmp { pub use gmp_core::*; pub use gmp_net::*; }
/// let listener = gmp::net::TcpListener::bind("127.0.0.1:0")?;
/// gmp::scope(|s| {
///     s.spawn(|| {
///         for conn in listener.incoming().flatten() {
///             gmp::spawn(move || std::io::copy(&mut &conn, &mut &conn));
///         }
///     });
///     listener.close() // ends the loop above
/// })?;
/// # std::io::Result::Ok(())
/// ```
pub struct TcpListener(Descriptor<net::TcpListener>);

impl Io for net::TcpListener {
    fn probe(&self) -> Flags {
        if sys::is_tcp(self.as_fd()) { Flags::TCP } else { Flags::NONE }
    }
}

impl TcpListener {
    /// Listens on the first of the addresses that can be bound. Port 0 asks for any free port.
    ///
    /// The backlog is the longest that the system allows (`somaxconn`), where std's is 128.
    pub fn bind<A: ToSocketAddrs>(addr: A) -> io::Result<Self> {
        let socket = resolve::first_that_works(resolve::resolve(&addr)?, |address| {
            sys::call(|| sys::tcp_listener(address))
        })?;
        Ok(Self(Descriptor::new(socket.into(), Flags::TCP | Flags::LISTENING)))
    }

    /// Waits for a connection, and returns it with its peer's address.
    pub fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let (socket, peer) = self.0.retry(Direction::Read, |io| {
            let (socket, peer) = sys::accept_nonblocking(io.as_fd())?;
            let not_ip = || io::Error::new(ErrorKind::InvalidInput, "the listener is not an IP socket");
            Ok((socket, peer.as_socket().ok_or_else(not_ip)?))
        })?;
        let stream = Descriptor::new(socket.into(), self.0.gate().flags() & Flags::TCP);
        stream.gate().inherit_timeouts(self.0.gate());
        Ok((TcpStream(stream), peer))
    }

    /// Sets `IPV6_V6ONLY`, which the system refuses once a socket is bound.
    #[deprecated = "this can only be set before binding: use socket2 and `from_std`"]
    #[allow(deprecated)]
    pub fn set_only_v6(&self, only_v6: bool) -> io::Result<()> {
        self.0.with(|io| io.set_only_v6(only_v6))
    }

    /// Whether an IPv6 listener turns IPv4 away.
    #[deprecated = "this can only be set before binding: use socket2 and `from_std`"]
    #[allow(deprecated)]
    pub fn only_v6(&self) -> io::Result<bool> {
        self.0.with(|io| io.only_v6())
    }

    forward! {
        /// The address that this listens on.
        fn local_addr() -> SocketAddr;
        /// Sets the time to live of outgoing packets (`IP_TTL`).
        fn set_ttl(ttl: u32) -> ();
        /// The time to live of outgoing packets.
        fn ttl() -> u32;
    }

    socket_methods!(net::TcpListener);
}

socket_traits!(TcpListener);
incoming!(TcpListener, TcpStream);
