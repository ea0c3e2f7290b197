//! TCP, UDP and Unix sockets with the API of [`std::net`], whose calls park the goroutine.
//!
//! On a plain thread the same calls block the thread. Sockets belong to no runtime, and any number of
//! goroutines and threads may use one at once. Beyond std, each type has `close`, `set_deadline`,
//! `from_std` and `into_std`.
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

#[macro_use]
mod macros;

mod connect;
mod copy;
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
