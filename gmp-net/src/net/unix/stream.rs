use crate::descriptor::{Descriptor, Flags, Io, Stream};
use crate::sys;
use crate::tuning::{FIRST_BACKLOG_PAUSE, MAX_BACKLOG_PAUSE};
use gmp_sync::sync::Context;
use socket2::{Domain, SockAddr, Type};
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{self, SocketAddr};
use std::path::Path;

/// A connection between processes on one host, like [`std::os::unix::net::UnixStream`].
///
/// ```
/// # mod gmp { pub use gmp_core::*; pub use gmp_net::*; }
/// use std::io::{self, Write};
///
/// let (mut near, far) = gmp::net::unix::UnixStream::pair()?;
/// gmp::spawn(move || near.write_all(b"hello"));
/// assert_eq!(io::read_to_string(far)?, "hello");
/// # io::Result::Ok(())
/// ```
pub struct UnixStream(pub(crate) Descriptor<net::UnixStream>);

impl Io for net::UnixStream {
    const NEVER_BLOCKS: bool = sys::DONTWAIT_SUFFICES;
}

impl Stream for net::UnixStream {}

impl UnixStream {
    /// Connects to the listener at `path`.
    pub fn connect<P: AsRef<Path>>(path: P) -> io::Result<Self> {
        Self::connect_addr(&SocketAddr::from_pathname(path)?)
    }

    /// Connects to the listener at an address, which may be an abstract one.
    ///
    /// While the listener's backlog is full, this holds a thread but no P: no event says when it has room.
    pub fn connect_addr(socket_addr: &SocketAddr) -> io::Result<Self> {
        Self::new(gmp_core::blocking(|| sys::call(|| net::UnixStream::connect_addr(socket_addr)))?)
    }

    /// Like [`connect`](Self::connect), and gives up when `context` ends, as
    /// [`TcpStream::connect_context`](crate::net::TcpStream::connect_context) does.
    ///
    /// While the listener's backlog is full, this tries again at growing intervals, and holds no thread.
    ///
    /// ```no_run
    /// # mod gmp { pub use gmp_net::*; pub use gmp_sync::*; }
    /// let (context, _) = gmp::sync::Context::background().with_timeout(std::time::Duration::from_secs(1));
    /// let conn = gmp::net::unix::UnixStream::connect_context(&context, "service.sock")?;
    /// # std::io::Result::Ok(())
    /// ```
    pub fn connect_context<P: AsRef<Path>>(context: &Context, path: P) -> io::Result<Self> {
        Self::connect_addr_context(context, &SocketAddr::from_pathname(path)?)
    }

    /// Like [`connect_context`](Self::connect_context), to an address that may be an abstract one.
    pub fn connect_addr_context(context: &Context, socket_addr: &SocketAddr) -> io::Result<Self> {
        let address = match sys::abstract_name(socket_addr) {
            Some(name) => SockAddr::unix(OsStr::from_bytes(&[&[0], name].concat()))?,
            None => SockAddr::unix(socket_addr.as_pathname().unwrap_or(Path::new("")))?,
        };
        gmp_core::parking::yield_point();
        let socket = sys::call(|| sys::nonblocking_socket(Domain::UNIX, Type::STREAM))?;
        let mut pause = FIRST_BACKLOG_PAUSE;
        loop {
            context.err().map_or(Ok(()), Err)?;
            match sys::call(|| socket.connect(&address)) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => _ = context.done().recv_timeout(pause),
                result => return result.map(|()| Self(Descriptor::new(socket.into(), Flags::NONE))),
            }
            pause = (pause * 2).min(MAX_BACKLOG_PAUSE);
        }
    }

    /// Makes two streams that are connected to each other.
    pub fn pair() -> io::Result<(Self, Self)> {
        let (a, b) = sys::call(net::UnixStream::pair)?;
        Ok((Self::new(a)?, Self::new(b)?))
    }

    pub(super) fn new(stream: net::UnixStream) -> io::Result<Self> {
        Descriptor::fresh(stream).map(Self)
    }

    forward! {
        /// The address of this end.
        fn local_addr() -> SocketAddr;
        /// The address of the other end.
        fn peer_addr() -> SocketAddr;
        /// Ends reading, writing or both, for all clones and for calls that are parked.
        fn shutdown(how: Shutdown) -> ();
    }

    socket_timeouts!();
    socket_methods!(net::UnixStream);
}

socket_traits!(UnixStream);
read_and_write!(UnixStream, &UnixStream);
