//! The client.
//!
//! | file | job |
//! |---|---|
//! | `mod.rs` | the public types, and when a request is sent again |
//! | `rules.rs` | checks a request, and gives it the form of each protocol |
//! | `pool.rs`, `connect.rs` | find or open a connection |
//! | `http1.rs`, `http2/` | keep the connections of one protocol, and send a request on one |
//! | `attempt.rs`, `sent.rs` | one try's limits and failure, and its body |

mod attempt;
mod connect;
mod http1;
mod http2;
mod pool;
mod rules;
mod sent;

pub use sent::RequestBodyError;

use crate::body::Body;
use crate::error::invalid_input;
use crate::runtime;
use attempt::{Attempt, Failure, Fate, Keeping};
use connect::{Connector, Protocols};
use gmp_sync::sync::{CancelGuard, Context};
use http::{Request, Response};
use pool::{Lease, Pool, Reuse};
use rules::Head;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

/// The pause before each new try of a request that the server has refused, in milliseconds.
const REFUSAL_PAUSES: [u64; 5] = [0, 5, 25, 100, 400];
/// An HTTP/2 server may answer a head far over its limit by closing the connection, so a larger one gets its own.
const LARGE_HEAD: usize = 32 << 10;

/// Sends requests, and keeps their connections for later ones. Clones share those.
///
/// It may be called from any goroutine or thread, and may be in a `static`. Each runtime has its own connections.
///
/// `https` servers are verified against the system's root certificates, and choose between HTTP/1.1 and 2. For
/// `http` it is HTTP/1.1, unless the request's version is `HTTP_2`. A request with an `Upgrade` header, or with a
/// `Host` that is not its URL's, goes by HTTP/1.1. Redirects are returned, not followed.
///
/// ```no_run
/// use gmp::http::{Client, Request};
///
/// let (context, _) = gmp::sync::Context::background().with_timeout(std::time::Duration::from_secs(5));
/// let request = Request::post("http://127.0.0.1:8080/echo").extension(context).body("hello".into())?;
/// let response = Client::new().send(request)?;
/// println!("{}: {}", response.status(), std::io::read_to_string(response.into_body())?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    pool: Pool,
    connect_timeout: Duration,
    response_timeout: Duration,
    read_timeout: Duration,
    _closes_connections: CancelGuard,
}

impl Client {
    /// A client with the defaults of [`ClientBuilder`], and no connections yet.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// The settings for a new client.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// Sends a `GET`. See [`send`](Self::send).
    pub fn get(&self, url: &str) -> io::Result<Response<Body>> {
        self.send(Request::get(url).body(Body::empty()).map_err(invalid_input)?)
    }

    /// Sends `request`, and returns when the response's headers have arrived. Both bodies go on streaming.
    ///
    /// A [`Context`] in the request's extensions ends the call, and later both bodies. A URL's `user:password@`
    /// is sent as `Authorization: Basic`, unless the request has that header.
    ///
    /// A request that the server never began is sent again, if its body is in memory or at most 256 KiB of it has been
    /// sent. If a connection that other requests have used breaks before the response, an idempotent request whose body
    /// is in memory is sent again, on a new connection.
    ///
    /// # Errors
    /// A status such as 404 is no error. `InvalidInput` is a URL that is not absolute `http` or `https`, a
    /// `Content-Length` that is not the body's, or a `TRACE` with a body or with credentials in its URL.
    /// `InvalidData` is a certificate that is not trusted, or a malformed response. `TimedOut` is a timeout or the
    /// context's deadline, and `Other` its cancellation. The rest are the socket's, or hold a [`RequestBodyError`].
    pub fn send(&self, request: Request<Body>) -> io::Result<Response<Body>> {
        let (mut parts, mut body) = request.into_parts();
        let context = parts.extensions.remove::<Context>();
        let mut head = Head::new(parts, &body)?;
        let is_large = head.origin.protocols != Protocols::Http1 && head.size() > LARGE_HEAD;
        let (mut reuse, mut refusals) = (if is_large { Reuse::Never } else { Reuse::Any }, 0);
        loop {
            let copy = body.try_clone();
            let Failure { error, fate, body: rewound } =
                match self.attempt(&head, body, reuse, refusals, context.as_ref()) {
                    Ok(response) => return Ok(response),
                    Err(failure) => failure,
                };
            match fate {
                // This cannot go on for ever without the server getting through other requests.
                Fate::Missed => {}
                Fate::Refused if refusals < REFUSAL_PAUSES.len() => {
                    let pause = Duration::from_millis(REFUSAL_PAUSES[refusals]);
                    _ = context.clone().unwrap_or_default().done().recv_timeout(pause);
                    refusals += 1;
                }
                Fate::NeedsHttp1 if head.origin.protocols == Protocols::Negotiated => {
                    head.origin.protocols = Protocols::Http1;
                }
                // Over HTTP/2 the culprit may be repeated beside it, so it has a third try, alone. That is never lost.
                Fate::Lost if head.method.is_idempotent() && copy.is_some() => {
                    reuse = if reuse == Reuse::Any { Reuse::Since(runtime::now()) } else { Reuse::Never };
                }
                _ => return Err(error),
            }
            body = copy.or(rewound).ok_or(error)?;
        }
    }

    fn attempt(
        &self,
        head: &Head,
        body: Body,
        reuse: Reuse,
        refusals: usize,
        context: Option<&Context>,
    ) -> Result<Response<Body>, Failure> {
        let Shared { ref pool, connect_timeout, response_timeout, read_timeout, .. } = *self.0;
        let attempt = Attempt { head, context, response_timeout, read_timeout, began_at: runtime::now() };
        let context = &context.cloned().unwrap_or_default();
        context.err().map_or(Ok(()), |error| Err(io::Error::from(error)))?;
        match pool.lease(&head.origin, reuse, context, connect_timeout.min(response_timeout))? {
            Lease::Http1(lease) => lease.send(&attempt, body),
            Lease::Http2(lease) => lease.send(&attempt, body, refusals > 0),
        }
    }
}

impl Default for Client {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}

/// The settings of a [`Client`]. Any timeout may be `Duration::MAX`.
///
/// ```
/// let client = gmp::http::Client::builder().response_timeout(std::time::Duration::from_secs(10)).build();
/// ```
#[derive(Clone, Debug)]
#[must_use = "there is no client before `build`"]
pub struct ClientBuilder {
    tls: Option<Arc<rustls::ClientConfig>>,
    connect_timeout: Duration,
    response_timeout: Duration,
    read_timeout: Duration,
    idle_timeout: Duration,
    max_idle_per_host: usize,
}

impl Default for ClientBuilder {
    fn default() -> Self {
        Self {
            tls: None,
            connect_timeout: Duration::from_secs(30),
            response_timeout: Duration::MAX,
            read_timeout: Duration::MAX,
            idle_timeout: Duration::from_secs(50),
            max_idle_per_host: usize::MAX,
        }
    }
}

impl ClientBuilder {
    /// Uses `config` in place of the system's roots. See [`tls::client_config`](crate::tls::client_config). Unless it
    /// names its own protocols for ALPN, the client offers HTTP/2 and HTTP/1.1.
    pub fn tls(self, config: impl Into<Arc<rustls::ClientConfig>>) -> Self {
        Self { tls: Some(config.into()), ..self }
    }

    /// How long a name's lookup, the connection and the TLS handshake may take together. The default is 30 seconds.
    pub fn connect_timeout(self, timeout: Duration) -> Self {
        Self { connect_timeout: timeout, ..self }
    }

    /// How long to wait for a response's headers, from the call or from when the server last took a piece of the
    /// request's body. The default is no limit.
    pub fn response_timeout(self, timeout: Duration) -> Self {
        Self { response_timeout: timeout, ..self }
    }

    /// How long a read of a response's body waits for more. The default is no limit.
    pub fn read_timeout(self, timeout: Duration) -> Self {
        Self { read_timeout: timeout, ..self }
    }

    /// How long an unused connection is kept. The default is 50 seconds, a little less than many servers keep one.
    pub fn idle_timeout(self, timeout: Duration) -> Self {
        Self { idle_timeout: timeout, ..self }
    }

    /// The most unused connections to keep for one host. The default is no limit, and zero keeps none.
    pub fn max_idle_per_host(self, count: usize) -> Self {
        Self { max_idle_per_host: count, ..self }
    }

    /// The client. The system's roots are read at its first `https` request.
    pub fn build(self) -> Client {
        let Self { tls, connect_timeout, response_timeout, read_timeout, idle_timeout, max_idle_per_host } =
            self;
        let (client, cancel) = Context::background().with_cancel();
        let max_idle = if idle_timeout.is_zero() { 0 } else { max_idle_per_host };
        let pool = Pool::new(Connector::new(tls), Keeping { idle_timeout, max_idle, client });
        let _closes_connections = cancel.cancel_on_drop();
        Client(Arc::new(Shared {
            pool,
            connect_timeout,
            response_timeout,
            read_timeout,
            _closes_connections,
        }))
    }
}
