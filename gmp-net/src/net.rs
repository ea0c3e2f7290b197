//! TCP, UDP and Unix sockets with the API of [`std::net`], whose calls park the goroutine.
//!
//! On a plain thread the same calls block the thread. Sockets belong to no runtime, and any number of
//! goroutines and threads may use one at once. Beyond std, each type has `close`, deadlines,
//! `set_context`, `readable`, `from_std` and `into_std`.
//!
//! ```
//! # mod gmp { pub use gmp_core::*; pub use gmp_net::*; }
//! use gmp::net::{Shutdown, TcpListener, TcpStream};
//! use std::io::{self, Write};
//!
//! let listener = TcpListener::bind("127.0.0.1:0")?;
//! let mut client = TcpStream::connect(listener.local_addr()?)?;
//! gmp::spawn(move || {
//!     let (conn, _) = listener.accept()?;
//!     io::copy(&mut &conn, &mut &conn)
//! });
//! client.write_all(b"hello")?;
//! client.shutdown(Shutdown::Write)?;
//! assert_eq!(io::read_to_string(client)?, "hello");
//! # io::Result::Ok(())
//! ```
//!
//! # Cancellation
//!
//! A context ends a socket's calls, and `select!` waits for a socket beside channels.
//!
//! ```
//! # mod gmp { pub use gmp_net::*; pub use gmp_sync::*; }
//! use gmp::{net::unix::UnixStream, select, sync::Context};
//! use std::io::{ErrorKind, Read, Write};
//! use std::time::Duration;
//!
//! let (mut conn, mut peer) = UnixStream::pair()?;
//! let (context, _) = Context::background().with_timeout(Duration::from_millis(5));
//! conn.set_context(Some(&context));
//! assert_eq!(conn.read(&mut [0; 16]).unwrap_err().kind(), ErrorKind::TimedOut);
//!
//! conn.set_context(None);
//! peer.write_all(b"hello")?;
//! let (_quit, quit) = gmp::chan::bounded::<()>(0);
//! select! {
//!     recv(conn.readable()) -> _ => assert_eq!(conn.read(&mut [0; 16])?, 5),
//!     recv(quit) -> _ => unreachable!(),
//! }
//! # std::io::Result::Ok(())
//! ```

#[macro_use]
mod macros;

mod connect;
mod copy;
mod lookup;
mod pollable;
mod resolve;
mod tcp_listener;
mod tcp_stream;
mod udp;
pub mod unix;

pub use copy::{StreamSocket, copy_bidirectional};
pub use pollable::Pollable;
pub use tcp_listener::{Incoming, TcpListener};
pub use tcp_stream::TcpStream;
pub use udp::UdpSocket;

#[doc(no_inline)]
pub use std::net::{
    AddrParseError, IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, SocketAddrV4, SocketAddrV6,
    ToSocketAddrs,
};
