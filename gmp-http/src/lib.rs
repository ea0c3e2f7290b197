//! An HTTP server whose handlers are plain blocking functions, and a client whose calls block.
//!
//! ```
//! use gmp::http::{Body, Client, Request, Response};
//!
//! let listener = gmp::net::TcpListener::bind("127.0.0.1:0")?;
//! let url = format!("http://{}/world", listener.local_addr()?);
//! gmp::spawn(|| {
//!     gmp::http::serve(listener, |request: Request<Body>| {
//!         Response::new(format!("hello, {}", &request.uri().path()[1..]).into())
//!     })
//! });
//!
//! let response = Client::new().get(&url)?;
//! assert_eq!(std::io::read_to_string(response.into_body())?, "hello, world");
//! # std::io::Result::Ok(())
//! ```
//!
//! Both speak HTTP/1.0, 1.1 and 2, with or without TLS. The protocols are hyper's, h2's and rustls's, and they run as
//! futures on gmp's own scheduler, so a connection that waits has no stack. [`Request`], [`Response`] and the
//! other message types are those of the `http` crate.

#![forbid(unsafe_code)]

mod body;
mod client;
mod error;
mod fields;
mod http2;
mod runtime;
mod server;
pub mod tls;
mod transport;
mod upgrade;

pub use body::{Body, BodyWriter};
pub use bytes::Bytes;
pub use client::{Client, ClientBuilder, RequestBodyError};
pub use http::{
    Error, Extensions, HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri,
    Version, header, method, request, response, status, uri, version,
};
pub use server::{Blocking, Server, blocking, serve};
pub use upgrade::{Upgrade, Upgraded};
