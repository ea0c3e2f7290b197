use super::UnixStream;
use crate::descriptor::{Descriptor, Io};
use crate::sys;
use gmp_core::io::Direction;
use std::io;
use std::os::unix::net::{self, SocketAddr};
use std::path::Path;

/// A socket that accepts Unix connections, like [`std::os::unix::net::UnixListener`].
///
/// ```no_run
/// # mod gmp { pub use gmp_core::*; pub use gmp_net::*; }
/// for conn in gmp::net::unix::UnixListener::bind("echo.sock")?.incoming() {
///     let conn = conn?;
///     gmp::spawn(move || std::io::copy(&mut &conn, &mut &conn));
/// }
/// # std::io::Result::Ok(())
/// ```
pub struct UnixListener(Descriptor<net::UnixListener>);

impl Io for net::UnixListener {}

impl UnixListener {
    /// Creates a socket file at `path` and listens on it. Nothing removes the file afterwards.
    pub fn bind<P: AsRef<Path>>(path: P) -> io::Result<Self> {
        Descriptor::fresh(sys::call(|| net::UnixListener::bind(&path))?).map(Self)
    }

    /// Listens on an address, which may be an abstract one.
    pub fn bind_addr(socket_addr: &SocketAddr) -> io::Result<Self> {
        Descriptor::fresh(sys::call(|| net::UnixListener::bind_addr(socket_addr))?).map(Self)
    }

    /// Waits for a connection, and returns it with its peer's address.
    pub fn accept(&self) -> io::Result<(UnixStream, SocketAddr)> {
        let (stream, peer) = self.0.retry(Direction::Read, net::UnixListener::accept)?;
        Ok((UnixStream::new(stream)?, peer))
    }

    forward! {
        /// The address that this listens on.
        fn local_addr() -> SocketAddr;
    }

    socket_methods!(net::UnixListener);
}

socket_traits!(UnixListener);
incoming!(UnixListener, UnixStream);
