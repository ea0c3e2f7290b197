use super::{connect, resolve};
use crate::descriptor::{Descriptor, Flags, Gate, Io, Stream};
use crate::{clock, sys};
use gmp_core::io::Direction;
use gmp_sync::sync::Context;
use std::io::{self, ErrorKind};
use std::net::{self, Shutdown, SocketAddr, ToSocketAddrs};
use std::os::fd::AsFd;
use std::time::Duration;

/// A TCP connection, like [`std::net::TcpStream`].
///
/// ```
/// # mod gmp { pub use gmp_net::*; }
/// use gmp::net::{TcpListener, TcpStream};
/// use std::io::{ErrorKind, Read};
/// use std::time::{Duration, Instant};
///
/// let silent = TcpListener::bind("127.0.0.1:0")?;
/// let mut conn = TcpStream::connect(silent.local_addr()?)?;
/// conn.set_deadline(Some(Instant::now() + Duration::from_millis(5)))?;
/// assert_eq!(conn.read(&mut [0; 16]).unwrap_err().kind(), ErrorKind::TimedOut);
/// conn.close()?;
/// assert_eq!(conn.read(&mut [0; 16]).unwrap_err().kind(), ErrorKind::NotConnected);
/// # std::io::Result::Ok(())
/// ```
pub struct TcpStream(pub(crate) Descriptor<net::TcpStream>);

impl Io for net::TcpStream {
    const NEVER_BLOCKS: bool = sys::DONTWAIT_SUFFICES;
}

impl Stream for net::TcpStream {
    const IS_TCP: bool = true;
}

impl TcpStream {
    /// Connects to the first of the addresses that answers, or gives the last one's error.
    ///
    /// They are tried in order. While one stays silent, the next is tried beside it every 250 ms.
    pub fn connect<A: ToSocketAddrs>(addr: A) -> io::Result<Self> {
        connect::connect(resolve::resolve(&addr)?, None, None).map(Self)
    }

    /// Connects, or gives `TimedOut` after `timeout`. Zero is `InvalidInput`.
    pub fn connect_timeout(addr: &SocketAddr, timeout: Duration) -> io::Result<Self> {
        if timeout.is_zero() {
            return Err(io::Error::new(ErrorKind::InvalidInput, "a timeout cannot be zero"));
        }
        connect::connect(std::iter::once(*addr), clock::after(timeout), None).map(Self)
    }

    /// Like [`connect`](Self::connect), and gives up when `context` ends.
    ///
    /// The error then wraps the `ContextError`, and its kind is `TimedOut` for a deadline and `Other` for
    /// a cancellation. That covers the lookup of a name too, and with little time the attempts
    /// follow each other sooner. Once connected, the stream has nothing more to do with the context.
    ///
    /// ```
    /// # mod gmp { pub use gmp_net::*; pub use gmp_sync::*; }
    /// # let listener = gmp::net::TcpListener::bind("127.0.0.1:0")?;
    /// # let address = listener.local_addr()?;
    /// use gmp::{net::TcpStream, sync::Context};
    ///
    /// let (context, cancel) = Context::background().with_cancel();
    /// assert!(TcpStream::connect_context(&context, address).is_ok());
    /// cancel.cancel();
    /// assert!(TcpStream::connect_context(&context, address).is_err());
    /// # std::io::Result::Ok(())
    /// ```
    pub fn connect_context<A: ToSocketAddrs>(context: &Context, addr: A) -> io::Result<Self> {
        connect::check(context)?;
        let gate = Gate::new(Flags::NONE);
        if sys::host_name(&addr).is_some() {
            gate.set_context(Some(context));
        }
        connect::connect(resolve::resolve_within(&addr, &gate)?, None, Some(context)).map(Self)
    }

    /// Waits for data, and copies it without taking it from the stream.
    pub fn peek(&self, buf: &mut [u8]) -> io::Result<usize> {
        self.0.retry(Direction::Read, |io| sys::peek(io.as_fd(), buf))
    }

    /// Sets `TCP_QUICKACK`. It stands in for std's sealed `TcpStreamExt`.
    #[cfg(target_os = "linux")]
    pub fn set_quickack(&self, quickack: bool) -> io::Result<()> {
        self.0.with(|io| socket2::SockRef::from(io).set_tcp_quickack(quickack))
    }

    /// Whether `TCP_QUICKACK` is set.
    #[cfg(target_os = "linux")]
    pub fn quickack(&self) -> io::Result<bool> {
        self.0.with(|io| socket2::SockRef::from(io).tcp_quickack())
    }

    forward! {
        /// The address of the other end.
        fn peer_addr() -> SocketAddr;
        /// The address of this end.
        fn local_addr() -> SocketAddr;
        /// Ends reading, writing or both, for all clones and for calls that are parked.
        fn shutdown(how: Shutdown) -> ();
        /// Chooses whether small writes are sent at once (`TCP_NODELAY`).
        fn set_nodelay(nodelay: bool) -> ();
        /// Whether small writes are sent at once.
        fn nodelay() -> bool;
        /// Sets the time to live of outgoing packets (`IP_TTL`).
        fn set_ttl(ttl: u32) -> ();
        /// The time to live of outgoing packets.
        fn ttl() -> u32;
    }

    socket_timeouts!();
    socket_methods!(net::TcpStream);
}

socket_traits!(TcpStream);
read_and_write!(TcpStream, &TcpStream);
