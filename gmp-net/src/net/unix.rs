//! Unix domain sockets with the API of [`std::os::unix::net`].

mod datagram;
mod listener;
mod stream;

pub use datagram::UnixDatagram;
pub use listener::{Incoming, UnixListener};
pub use stream::UnixStream;

#[doc(no_inline)]
pub use std::os::unix::net::SocketAddr;
