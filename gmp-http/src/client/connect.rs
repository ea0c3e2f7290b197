//! Opening a connection for the pool.
//!
//! The lookup and the TCP handshake are blocking calls in a goroutine of their own. A context ends them when the
//! caller gives up.

use crate::error::{invalid_input, timed_out};
use crate::transport::Transport;
use crate::{runtime, tls};
use gmp_net::compat::Async;
use gmp_net::net::TcpStream;
use gmp_sync::sync::{Context, OnceLock};
use http::Uri;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{self, Poll};
use std::time::Duration;
use tokio::sync::oneshot;
use tokio_rustls::TlsConnector;

type Stream = Transport<Async<TcpStream>>;

/// What the connections of one pool may speak.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Protocols {
    /// The server's choice over TLS, and else HTTP/1.
    Negotiated,
    Http1,
    Http2,
}

#[derive(Clone)]
pub(super) struct Connector(Arc<Settings>);

struct Settings {
    given_tls: Option<Arc<ClientConfig>>,
    tls: OnceLock<TlsConnector>,
    timeout: Duration,
    protocols: Protocols,
}

impl Connector {
    pub(super) fn new(given_tls: Option<Arc<ClientConfig>>, timeout: Duration, protocols: Protocols) -> Self {
        Self(Arc::new(Settings { given_tls, tls: OnceLock::new(), timeout, protocols }))
    }
}

impl Settings {
    async fn connect(self: Arc<Self>, url: &Uri) -> io::Result<Stream> {
        let is_https = url.scheme_str() == Some("https");
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let port = url.port_u16().unwrap_or(if is_https { 443 } else { 80 });
        let (wanted, cancel) = Context::background().with_cancel();
        let _ends_with_this_future = cancel.cancel_on_drop();
        let ((sender, dialled), name) = (oneshot::channel(), host.clone());
        gmp_core::spawn(move || {
            let tls = is_https.then(|| self.tls()).transpose();
            _ = sender.send(tls.and_then(|tls| Ok((dial(&wanted, &name, port)?, tls))));
        });
        let (stream, tls) =
            dialled.await.map_err(|_| io::Error::other("no goroutine could run to connect"))??;
        let Some(tls) = tls else { return Ok(Transport::plain(Async::new(stream))) };
        let name = ServerName::try_from(host).map_err(invalid_input)?;
        Ok(Transport::tls(tls.connect(name, Async::new(stream)).await?))
    }

    /// A failure to read the system's roots is not remembered: it may have been a lack of descriptors.
    fn tls(&self) -> io::Result<TlsConnector> {
        static READING_ROOTS: gmp_sync::sync::Mutex<()> = gmp_sync::sync::Mutex::new(());
        let _one_at_a_time = self.tls.get().is_none().then(|| READING_ROOTS.lock());
        if let Some(tls) = self.tls.get() {
            return Ok(tls.clone());
        }
        let mut config = self.given_tls.as_deref().cloned().map_or_else(tls::system_client_config, Ok)?;
        config.alpn_protocols = match self.protocols {
            Protocols::Negotiated if !config.alpn_protocols.is_empty() => config.alpn_protocols,
            Protocols::Negotiated => vec![tls::ALPN_HTTP2.into(), tls::ALPN_HTTP1.into()],
            Protocols::Http1 => vec![tls::ALPN_HTTP1.into()],
            Protocols::Http2 => vec![tls::ALPN_HTTP2.into()],
        };
        Ok(self.tls.get_or_init(|| Arc::new(config).into()).clone())
    }
}

fn dial(wanted: &Context, host: &str, port: u16) -> io::Result<TcpStream> {
    let stream = TcpStream::connect_context(wanted, (host, port))?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

impl tower_service::Service<Uri> for Connector {
    type Response = TokioIo<Stream>;
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<Self::Response>> + Send>>;

    fn poll_ready(&mut self, _: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, url: Uri) -> Self::Future {
        let (settings, timeout) = (Arc::clone(&self.0), self.0.timeout);
        Box::pin(async move {
            let result = runtime::timeout(timeout, settings.connect(&url)).await;
            result
                .unwrap_or_else(|| Err(timed_out(format!("no answer within {timeout:?}"))))
                .map(TokioIo::new)
                .map_err(|error| {
                    let (host, port) =
                        (url.host().unwrap_or_default(), url.port().map(|port| format!(":{port}")));
                    io::Error::new(
                        error.kind(),
                        format!("cannot connect to {host}{}: {error}", port.unwrap_or_default()),
                    )
                })
        })
    }
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        let connected = Connected::new().extra(Used::default());
        if self.negotiated_http2() { connected.negotiated_h2() } else { connected }
    }
}

/// Whether a connection has carried a response. The pool attaches it to each response and each error.
#[derive(Clone, Default)]
pub(super) struct Used(Arc<AtomicBool>);

impl Used {
    pub(super) fn mark(&self) {
        self.0.store(true, Relaxed);
    }

    pub(super) fn is_marked(&self) -> bool {
        self.0.load(Relaxed)
    }
}
