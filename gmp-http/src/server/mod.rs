//! The server.
//!
//! | file | job |
//! |---|---|
//! | `accept.rs` | accepts connections, refuses those over the limit, and drains at the end |
//! | `connection.rs` | one future for each connection: TLS, the choice of protocol, hyper, and closing |
//! | `http2.rs` | an HTTP/2 connection on h2, and a task for each stream |
//! | `supervisor.rs` | ends a connection that has timed out, and tells it of a shutdown |
//! | `exchange.rs` | one request: starts its handler, and passes the response on |
//! | `rules.rs` | refuses a malformed request, and frames a response |
//! | `request_body.rs` | a request's body, and `Expect: 100-continue` |
//! | `request_line.rs` | finds an HTTP/1 request's target that is too long |
//! | `handler.rs` | runs a function or a tower service in a goroutine |
//! | `blocking.rs` | runs a plain function as an axum handler |
//! | `socket.rs`, `activity.rs` | record what a connection is doing, for the supervisor |
//! | `settings.rs` | the limits and their defaults |

mod accept;
mod activity;
mod blocking;
mod connection;
mod exchange;
mod handler;
mod http2;
mod request_body;
mod request_line;
mod rules;
mod settings;
mod socket;
mod supervisor;

pub use blocking::{Blocking, blocking};

use crate::error::BoxError;
use crate::{Body, tls};
use gmp_net::net::TcpListener;
use gmp_sync::sync::Context;
use handler::Handler;
use http::{Request, Response};
use settings::Settings;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

/// Answers each request on `listener` with `handler`, under the default limits. See [`Server`].
///
/// ```no_run
/// let listener = gmp::net::TcpListener::bind("127.0.0.1:8080")?;
/// gmp::http::serve(listener, |request| gmp::http::Response::new(request.into_body()))?;
/// # std::io::Result::Ok(())
/// ```
pub fn serve(
    listener: TcpListener,
    handler: impl Fn(Request<Body>) -> Response<Body> + Send + Sync + 'static,
) -> io::Result<()> {
    Server::new(handler).serve(listener)
}

/// An HTTP server. Its defaults are meant for an open port.
///
/// Each request is handled in a new goroutine, and a panic there is a 500.
/// The request's extensions hold the peer's [`SocketAddr`], and a [`Context`] that ends when the client goes away
/// or the response is complete. Any timeout may be `Duration::MAX`.
///
/// ```
/// use gmp::http::{Client, Response, Server};
/// use std::{net::SocketAddr, time::Duration};
///
/// let listener = gmp::net::TcpListener::bind("127.0.0.1:0")?;
/// let url = format!("http://{}", listener.local_addr()?);
/// let (running, stop) = gmp::sync::Context::background().with_cancel();
/// let server = Server::new(|request| {
///     let peer = request.extensions().get::<SocketAddr>().unwrap();
///     Response::new(peer.ip().to_string().into())
/// });
/// let server = gmp::spawn(move || server.idle_timeout(Duration::from_secs(5)).until(&running).serve(listener));
///
/// assert_eq!(Client::new().get(&url)?.into_body().into_vec(100)?, b"127.0.0.1");
/// stop.cancel();
/// server.join().unwrap()?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone)]
#[must_use = "nothing starts before `serve`"]
pub struct Server {
    handler: Handler,
    settings: Settings,
}

impl Server {
    /// A server that calls `handler` for each request. It may block.
    pub fn new(handler: impl Fn(Request<Body>) -> Response<Body> + Send + Sync + 'static) -> Self {
        Self { handler: Handler::Function(Arc::new(handler)), settings: Settings::default() }
    }

    /// A server for a tower service, such as an axum `Router` or a tonic server.
    ///
    /// An error of the service is a 500. When the client goes away, the call's future is dropped within a second.
    /// Calls and their bodies are made, polled and dropped in the context of the runtime's own tokio runtime, and a
    /// request also has axum's `ConnectInfo<SocketAddr>`. Give a handler that blocks to [`blocking()`].
    pub fn tower<S, B>(service: S) -> Self
    where
        S: tower_service::Service<Request<Body>, Response = Response<B>> + Clone + Send + Sync + 'static,
        S::Future: Send,
        S::Error: Into<BoxError>,
        B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        Self { handler: Handler::tower(service), settings: Settings::default() }
    }

    /// When `context` ends, the server stops accepting, finishes the requests that have begun, and returns.
    ///
    /// Their own contexts do not end with it.
    pub fn until(mut self, context: &Context) -> Self {
        self.settings.until = context.clone();
        self
    }

    /// Speaks only TLS. See [`tls::server_config`]. Unless `config` names its own protocols for ALPN, the server
    /// offers HTTP/2 and HTTP/1.
    pub fn tls(mut self, config: impl Into<Arc<rustls::ServerConfig>>) -> Self {
        let mut config = config.into();
        if config.alpn_protocols.is_empty() {
            Arc::make_mut(&mut config).alpn_protocols =
                [tls::ALPN_HTTP2, tls::ALPN_HTTP1, b"http/1.0"].map(Vec::from).into();
        }
        self.settings.tls = Some(config.into());
        self
    }

    /// How long a client has for a request's headers: from the connection's start, TLS included, or from the first
    /// byte of a later HTTP/1 request. The default is 10 seconds.
    pub fn header_timeout(mut self, timeout: Duration) -> Self {
        self.settings.header_timeout = timeout;
        self
    }

    /// How long a connection is kept with no request under way. The default is 60 seconds.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.settings.idle_timeout = timeout;
        self
    }

    /// How long a read of a request's body waits for more, before it fails with `TimedOut`. The default is 30
    /// seconds. Raise it for gRPC streams that may be silent for longer.
    pub fn read_timeout(mut self, timeout: Duration) -> Self {
        self.settings.read_timeout = timeout;
        self
    }

    /// How long a client may take none of a response that is waiting for it. Over HTTP/2 each response has
    /// this time to itself. The default is 30 seconds.
    pub fn write_timeout(mut self, timeout: Duration) -> Self {
        self.settings.write_timeout = timeout;
        self
    }

    /// How long a handler may take to return its response. Then the client gets a 503, and the request's context
    /// ends. The body of a response that came in time may take any time. The default is no limit.
    ///
    /// A function that ignores its context runs on, and its response is dropped. A tower service's future is dropped.
    ///
    /// ```
    /// use gmp::http::{Response, Server};
    ///
    /// let server = Server::new(|_| Response::default()).handler_timeout(std::time::Duration::from_secs(5));
    /// ```
    pub fn handler_timeout(mut self, timeout: Duration) -> Self {
        self.settings.handler_timeout = timeout;
        self
    }

    /// Whether an HTTP/1 client that closes only its sending side is still waiting, as a proxy must assume. By default
    /// it counts as gone: the request's context ends, though the response is sent.
    ///
    /// With `true` the context ends when the client rejects what it is sent. To find that out at once, the server sends
    /// the first byte of the response early.
    ///
    /// ```
    /// let server = gmp::http::Server::new(|_| Default::default()).half_close(true);
    /// ```
    pub fn half_close(mut self, is_waiting: bool) -> Self {
        self.settings.half_close = is_waiting;
        self
    }

    /// How long a shutdown waits for the requests under way. After that their connections are closed, their
    /// contexts end, and `serve` fails with `TimedOut`. The default is no limit.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Self {
        self.settings.shutdown_timeout = timeout;
        self
    }

    /// The most bytes in a request's line and headers. More get a 431, or a 414 if an HTTP/1 request's line alone has
    /// that many. The default is 64 KiB.
    pub fn max_header_size(mut self, bytes: usize) -> Self {
        self.settings.max_header_size = bytes;
        self
    }

    /// The most header fields in a request. More get a 431. The default is 100, and the highest is 16,384.
    pub fn max_headers(mut self, count: usize) -> Self {
        self.settings.max_headers = count;
        self
    }

    /// The most requests at once on one HTTP/2 connection. More are refused. The default is 250.
    ///
    /// A client may send 64 MiB divided by `count` ahead of each handler, within 64 KiB to 1 MiB. So a lower count lets
    /// one upload from far away go faster.
    pub fn max_streams(mut self, count: u32) -> Self {
        self.settings.max_streams = count;
        self
    }

    /// The most connections at once. A further one gets a 503, or with TLS is closed. The default is 65,536.
    ///
    /// A connection counts until its socket is closed and its handlers have returned.
    pub fn max_connections(mut self, count: usize) -> Self {
        self.settings.max_connections = count;
        self
    }

    /// Tells `report` of each failure that no handler sees, with the peer if there is one: a refused, malformed
    /// or timed-out connection, a failed handshake or `accept`, a tower service's error.
    ///
    /// By default only a failing `accept` is reported, on stderr.
    pub fn on_error(
        mut self,
        report: impl Fn(Option<SocketAddr>, &io::Error) + Send + Sync + 'static,
    ) -> Self {
        self.settings.on_error = Some(Arc::new(report));
        self
    }

    /// Serves until the context of [`until`](Self::until) ends or a clone of `listener` is closed, and then until
    /// the requests under way are finished. Connections run on the caller's runtime, or else on the default one.
    ///
    /// # Errors
    /// `InvalidInput` for a limit or a timeout of zero, `TimedOut` after the
    /// [`shutdown_timeout`](Self::shutdown_timeout), or the error of a listener that cannot accept at all, or of a
    /// tower service's tokio runtime that cannot start. Later, a lack of descriptors or memory is no error: the server
    /// waits, and tries again.
    pub fn serve(self, listener: TcpListener) -> io::Result<()> {
        self.settings.check()?;
        accept::serve(self.handler, self.settings, listener)
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("tls", &self.settings.tls.is_some()).finish_non_exhaustive()
    }
}
