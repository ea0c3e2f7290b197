use crate::descriptor::{Descriptor, Io, Stream};
use crate::sys::{self, unswitched};
use std::io;
use std::net::Shutdown;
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
        Self::new(gmp_core::blocking(|| unswitched(|| net::UnixStream::connect_addr(socket_addr)))?)
    }

    /// Makes two streams that are connected to each other.
    pub fn pair() -> io::Result<(Self, Self)> {
        let (a, b) = unswitched(net::UnixStream::pair)?;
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
