//! Opening a connection: the lookup, TCP and TLS. The caller does it, so it ends when the caller gives up.

use crate::error::{invalid_data, invalid_input};
use crate::runtime::{self, ContextEnd};
use crate::tls;
use crate::transport::{self, Transport};
use gmp_net::compat::Async;
use gmp_net::net::TcpStream;
use gmp_sync::sync::{Context, Semaphore};
use http::uri::Authority;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use tokio_rustls::TlsConnector;

pub(super) type Stream = Transport<Async<TcpStream>>;

/// What a connection may speak.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Protocols {
    /// The server's choice, by TLS.
    Negotiated,
    Http1,
    Http2,
}

/// Where a request goes, and how.
pub(super) struct Origin {
    pub authority: Authority,
    pub is_https: bool,
    pub protocols: Protocols,
}

impl Origin {
    pub(super) fn usual_port(&self) -> u16 {
        if self.is_https { 443 } else { 80 }
    }

    pub(super) fn port(&self) -> u16 {
        self.authority.port_u16().unwrap_or(self.usual_port())
    }
}

pub(super) struct Connector {
    given_tls: Option<Arc<ClientConfig>>,
    /// By [`Protocols`].
    tls: OnceLock<[TlsConnector; 3]>,
}

impl Connector {
    pub(super) fn new(given_tls: Option<Arc<ClientConfig>>) -> Self {
        Self { given_tls, tls: OnceLock::new() }
    }

    pub(super) fn has_tls(&self) -> bool {
        self.tls.get().is_some()
    }

    /// Sets TLS up, and keeps others who share `turn` from reading the system's roots at the same time. A failure is
    /// not remembered: it may have been a lack of descriptors.
    pub(super) fn set_up_tls(&self, turn: &Semaphore, limit: &Context) -> io::Result<()> {
        let _turn = turn.acquire_context(limit, 1)?;
        if !self.has_tls() {
            let config = self.given_tls.as_deref().cloned().map_or_else(tls::system_client_config, Ok)?;
            let either = match &*config.alpn_protocols {
                [] => vec![tls::ALPN_HTTP2.into(), tls::ALPN_HTTP1.into()],
                own => own.to_vec(),
            };
            let offers = [either, vec![tls::ALPN_HTTP1.into()], vec![tls::ALPN_HTTP2.into()]];
            _ = self.tls.set(offers.map(|offer| {
                let mut config = config.clone();
                config.alpn_protocols = offer;
                Arc::new(config).into()
            }));
        }
        Ok(())
    }

    pub(super) fn connect(&self, origin: &Origin, limit: &Context) -> io::Result<Stream> {
        let host = origin.authority.host().trim_matches(['[', ']']);
        let stream = TcpStream::connect_context(limit, (host, origin.port()))?;
        stream.set_nodelay(true)?;
        transport::keep_alive(&stream);
        if !origin.is_https {
            return Ok(Transport::plain(Async::new(stream)));
        }
        let tls = &self.tls.get().expect("TLS has been set up")[origin.protocols as usize];
        let name = ServerName::try_from(host.to_owned()).map_err(invalid_input)?;
        let stream = Transport::tls(within(limit, tls.connect(name, Async::new(stream)))?);
        // Over TLS, only ALPN may choose HTTP/2 (RFC 9113, 3.3).
        if origin.protocols == Protocols::Http2 && !stream.negotiated_http2() {
            return Err(invalid_data("the server did not agree to HTTP/2"));
        }
        Ok(stream)
    }
}

/// Waits for `future`, unless `limit` ends first.
pub(super) fn within<T>(limit: &Context, future: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let (mut future, mut end) = (pin!(future), ContextEnd::new(limit.clone()));
    runtime::block_on(poll_fn(|cx| match future.as_mut().poll(cx) {
        Poll::Pending => end.poll(cx).map(|error| Err(error.into())),
        ready => ready,
    }))
}
