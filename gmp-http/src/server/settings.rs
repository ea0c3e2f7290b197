//! A server's limits, with their defaults.

use crate::error::invalid_input;
use crate::http2::SEND_BUFFER;
use gmp_sync::sync::Context;
use hyper::server::conn::http1;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

/// How long a connection that is about to be closed gets for what may already be on its way.
pub(super) const GRACE: Duration = Duration::from_secs(1);

/// hyper's own limit, up to which it parses with no allocation.
const DEFAULT_MAX_HEADERS: usize = 100;
/// A `HeaderMap` cannot hold many more.
const HIGHEST_MAX_HEADERS: usize = 16_384;
/// The most that is buffered for a body in one direction on HTTP/1.
const BUFFER: usize = 128 << 10;
/// How much a client may send ahead of all the handlers of one HTTP/2 connection. Each gets an equal share.
const CONNECTION_WINDOW: usize = 128 << 20;
/// The limits of that share. The lower is the window that a client has before it has seen any settings.
const STREAM_WINDOWS: [usize; 2] = [65_535, 1 << 20];
/// A burst of this many requests may be reset before they are accepted, however low `max_streams` is.
const MIN_RESET_BURST: usize = 200;

type Report = dyn Fn(Option<SocketAddr>, &io::Error) + Send + Sync;

/// Each field is explained at the method of `Server` that sets it.
#[derive(Clone)]
pub(super) struct Settings {
    pub until: Context,
    pub tls: Option<tokio_rustls::TlsAcceptor>,
    pub header_timeout: Duration,
    pub idle_timeout: Duration,
    pub read_timeout: Duration,
    pub write_timeout: Duration,
    pub handler_timeout: Duration,
    pub shutdown_timeout: Duration,
    pub max_header_size: usize,
    pub max_headers: usize,
    pub max_streams: u32,
    pub max_connections: usize,
    pub half_close: bool,
    pub on_error: Option<Arc<Report>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            until: Context::background(),
            tls: None,
            header_timeout: Duration::from_secs(10),
            idle_timeout: Duration::from_secs(60),
            read_timeout: Duration::from_secs(30),
            write_timeout: Duration::from_secs(30),
            handler_timeout: Duration::MAX,
            shutdown_timeout: Duration::MAX,
            max_header_size: 64 << 10,
            max_headers: DEFAULT_MAX_HEADERS,
            max_streams: 250,
            max_connections: 65_536,
            half_close: false,
            on_error: None,
        }
    }
}

impl Settings {
    /// Refuses the settings under which no request could be served.
    pub(super) fn check(&self) -> io::Result<()> {
        let zeros = [
            ("header_timeout", self.header_timeout.is_zero()),
            ("idle_timeout", self.idle_timeout.is_zero()),
            ("read_timeout", self.read_timeout.is_zero()),
            ("write_timeout", self.write_timeout.is_zero()),
            ("handler_timeout", self.handler_timeout.is_zero()),
            ("max_header_size", self.max_header_size == 0),
            ("max_headers", self.max_headers == 0),
            ("max_streams", self.max_streams == 0),
            ("max_connections", self.max_connections == 0),
        ];
        if let Some((name, _)) = zeros.iter().find(|(_, is_zero)| *is_zero) {
            return Err(invalid_input(format!("{name} cannot be zero")));
        }
        if self.max_headers > HIGHEST_MAX_HEADERS {
            return Err(invalid_input(format!("max_headers cannot be over {HIGHEST_MAX_HEADERS}")));
        }
        Ok(())
    }

    pub(super) fn http1(&self) -> http1::Builder {
        let mut builder = http1::Builder::new();
        // The supervisor keeps the time, and notices a client that leaves.
        builder.header_read_timeout(None).half_close(true);
        builder.max_header_size(self.max_header_size).max_buf_size(self.max_header_size.max(BUFFER));
        if self.max_headers != DEFAULT_MAX_HEADERS {
            builder.max_headers(self.max_headers);
        }
        builder
    }

    /// How many handlers one HTTP/2 connection may have: those of its streams, and as many whose streams were reset.
    pub(super) fn max_handlers(&self) -> usize {
        2 * self.max_streams as usize
    }

    pub(super) fn http2(&self) -> h2::server::Builder {
        let stream_window =
            (CONNECTION_WINDOW / self.max_handlers()).clamp(STREAM_WINDOWS[0], STREAM_WINDOWS[1]);
        let connection_window = (stream_window * self.max_handlers()).min(i32::MAX as usize);
        let mut builder = h2::server::Builder::new();
        builder
            .max_concurrent_streams(self.max_streams)
            .max_pending_accept_reset_streams(self.max_handlers().max(MIN_RESET_BURST))
            .max_header_list_size(self.max_header_size.try_into().unwrap_or(u32::MAX))
            .max_send_buffer_size(SEND_BUFFER)
            .initial_window_size(stream_window as u32)
            .initial_connection_window_size(connection_window as u32);
        builder
    }

    pub(super) fn report(&self, peer: Option<SocketAddr>, error: &io::Error) {
        if let Some(report) = &self.on_error {
            report(peer, error);
        }
    }
}
