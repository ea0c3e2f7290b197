//! The client: hyper-util's pool, on gmp's sockets and scheduler.

mod connect;
mod sent;

pub use sent::RequestBodyError;

use crate::body::{Body, Received};
use crate::error::{self, invalid_input, timed_out};
use crate::runtime::{ContextEnd, CurrentRuntime, LazyTimer};
use connect::{Connector, Protocols, Used};
use gmp_sync::sync::Context;
use http::header::{CONTENT_LENGTH, HOST, HeaderValue, TRANSFER_ENCODING, UPGRADE};
use http::{Extensions, Request, Response, Uri, Version, request};
use http_body::Body as _;
use hyper::body::Incoming;
use hyper_util::client::legacy;
use sent::{Progress, Sent};
use std::fmt;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

/// How much a server may send ahead of the reader of one HTTP/2 response.
const STREAM_WINDOW: u32 = 1 << 20;
/// So large that responses which nobody reads do not hold up the others.
const CONNECTION_WINDOW: u32 = 1 << 30;
/// The most bytes in a response's status line and headers, and in an HTTP/1 connection's buffer.
const MAX_HEAD: usize = 256 << 10;

type Pool = legacy::Client<Connector, Sent>;

/// Sends requests, and keeps their connections for later ones. Clones share those.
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
    /// By [`Protocols`].
    pools: [Pool; 3],
    response_timeout: Duration,
    read_timeout: Duration,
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
    /// A [`Context`] in the request's extensions ends the call, and later both bodies. If a
    /// kept connection turns out to be closed, an idempotent request with no body is sent again.
    ///
    /// # Errors
    /// A status such as 404 is no error. `InvalidInput` is a URL that is not absolute `http` or `https`.
    /// `InvalidData` is a certificate that is not trusted, or a malformed response. `TimedOut` is a timeout or the
    /// context's deadline, and `Other` its cancellation. The rest are the socket's, or hold a [`RequestBodyError`].
    pub fn send(&self, request: Request<Body>) -> io::Result<Response<Body>> {
        let (mut head, body) = request.into_parts();
        check_url(&head.uri)?;
        body.declare_trailers(&mut head.headers);
        declare_chunks(&mut head, &body)?;
        let mut context = head.extensions.remove::<Context>().map(ContextEnd::new);
        let is_repeatable = body.is_end_stream() && head.method.is_idempotent();
        head.extensions = Extensions::new();
        let mut next = Request::from_parts(head, body);
        let mut response = loop {
            let copy = is_repeatable.then(|| without_body(&next));
            match (self.attempt(next, &mut context)?, copy) {
                (Ok(response), _) => break response,
                // Each such failure takes a connection out of the pool, and a new connection never counts as one.
                (Err(error), Some(copy)) if met_closed_connection(&error) => next = copy,
                (Err(error), _) => return Err(error::into_io(error)),
            }
        };
        response.extensions_mut().remove::<Used>().inspect(Used::mark);
        Ok(response.map(|incoming| match incoming.is_end_stream() {
            true => Body::empty(),
            false => Body::from_frames(Received::new(incoming, self.0.read_timeout, context)),
        }))
    }

    /// The outer error is that of the context, the timeout or the request's body.
    fn attempt(
        &self,
        request: Request<Body>,
        context: &mut Option<ContextEnd>,
    ) -> io::Result<Result<Response<Incoming>, legacy::Error>> {
        let (timeout, mut timer) = (self.0.response_timeout, LazyTimer::default());
        let pool = &self.0.pools[protocols_for(&request) as usize];
        let for_body =
            context.as_ref().filter(|_| !request.body().is_end_stream()).map(|end| end.context().clone());
        let progress = (timeout != Duration::MAX || !request.body().is_end_stream()).then(Progress::new);
        let mut response = pool.request(request.map(|body| Sent::new(body, progress.clone(), for_body)));
        gmp_core::block_on(poll_fn(|cx| {
            if let Some(Poll::Ready(error)) = context.as_mut().map(|end| end.poll(cx)) {
                return Poll::Ready(Err(error.into()));
            }
            if let Poll::Ready(result) = Pin::new(&mut response).poll(cx) {
                let failure = progress.as_ref().filter(|_| result.is_err()).and_then(Progress::take_failure);
                return Poll::Ready(failure.map_or(Ok(result), Err));
            }
            let Some(progress) = &progress else { return Poll::Pending };
            let deadline = progress.waiting_since().and_then(|since| since.checked_add(timeout));
            let expired = timer.poll_until_or_wake(cx, deadline, timeout.max(Duration::from_millis(1)));
            expired.map(|()| Err(timed_out(format!("the server did not respond within {timeout:?}"))))
        }))
    }
}

fn protocols_for(request: &Request<Body>) -> Protocols {
    let (url, headers) = (request.uri(), request.headers());
    // HTTP/2 has no upgrades, and only one name for the host.
    let names_other_host =
        || headers.get(HOST).zip(url.authority()).is_some_and(|(host, own)| host != own.as_str());
    let needs_http1 =
        || request.version() == Version::HTTP_10 || headers.contains_key(UPGRADE) || names_other_host();
    match request.version() {
        Version::HTTP_2 => Protocols::Http2,
        _ if url.scheme_str() == Some("https") && needs_http1() => Protocols::Http1,
        _ => Protocols::Negotiated,
    }
}

fn check_url(url: &Uri) -> io::Result<()> {
    let (Some("http" | "https"), Some(authority)) = (url.scheme_str(), url.authority()) else {
        return Err(invalid_input(format!("{url} is not an absolute http or https URL")));
    };
    // `Uri` reports a port that it cannot parse as absent, which would send the request to the default one.
    let after_host = authority.as_str().rsplit_once(authority.host()).map_or("", |(_, rest)| rest);
    if authority.host().is_empty() || authority.port().is_none() && !matches!(after_host, "" | ":") {
        return Err(invalid_input(format!("{url} has no valid host and port")));
    }
    Ok(())
}

/// Without this, hyper would leave out a body of unknown length on a `GET`, and on any HTTP/1.0 request.
fn declare_chunks(head: &mut request::Parts, body: &Body) -> io::Result<()> {
    if body.is_end_stream() || body.size_hint().exact().is_some() || head.headers.contains_key(CONTENT_LENGTH)
    {
        return Ok(());
    }
    if head.version == Version::HTTP_10 {
        return Err(invalid_input("an HTTP/1.0 request's body needs a Content-Length"));
    }
    head.headers.entry(TRANSFER_ENCODING).or_insert(HeaderValue::from_static("chunked"));
    Ok(())
}

fn without_body(request: &Request<Body>) -> Request<Body> {
    let mut copy = Request::new(Body::empty());
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.version_mut() = request.version();
    *copy.headers_mut() = request.headers().clone();
    copy
}

/// Whether the server closed a connection that had served earlier requests, and did not answer this one.
fn met_closed_connection(error: &legacy::Error) -> bool {
    let mut extras = Extensions::new();
    error.connect_info().inspect(|connection| connection.get_extras(&mut extras));
    let is_closed = matches!(
        error::kind(error),
        ErrorKind::UnexpectedEof
            | ErrorKind::ConnectionReset
            | ErrorKind::ConnectionAborted
            | ErrorKind::BrokenPipe
    );
    is_closed && extras.get::<Used>().is_some_and(Used::is_marked)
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
        let pool = |protocols| {
            // hyper-util adds this to the clock without checking for overflow.
            let idle_timeout = Some(self.idle_timeout).filter(|timeout| timeout.as_secs() < u32::MAX.into());
            legacy::Client::builder(CurrentRuntime)
                .pool_timer(CurrentRuntime)
                .pool_idle_timeout(idle_timeout)
                .pool_max_idle_per_host(if self.idle_timeout.is_zero() { 0 } else { self.max_idle_per_host })
                .http1_max_buf_size(MAX_HEAD)
                .http2_only(protocols == Protocols::Http2)
                .http2_max_header_list_size(MAX_HEAD as u32)
                .http2_initial_stream_window_size(STREAM_WINDOW)
                .http2_initial_connection_window_size(CONNECTION_WINDOW)
                .build(Connector::new(self.tls.clone(), self.connect_timeout, protocols))
        };
        let Self { response_timeout, read_timeout, .. } = self;
        Client(Arc::new(Shared {
            pools: [Protocols::Negotiated, Protocols::Http1, Protocols::Http2].map(pool),
            response_timeout,
            read_timeout,
        }))
    }
}
