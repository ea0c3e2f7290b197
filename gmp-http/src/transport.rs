//! A byte stream with or without TLS.

use bytes::{Buf, Bytes};
use gmp_net::compat::Async;
use gmp_net::net::TcpStream;
use socket2::{SockRef, TcpKeepalive};
use std::io::{self, IoSlice};
use std::mem;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::TlsStream;

/// Up to this size, joining a message's pieces costs less than having the kernel gather them.
const SMALL_MESSAGE: usize = 512;

/// After this much silence the kernel probes a connection, which finds a peer that vanished without closing.
const KEEPALIVE: Duration = Duration::from_secs(15);

/// A socket on which this fails does no worse than most programs' do.
pub(crate) fn keep_alive(socket: &impl AsFd) {
    _ = SockRef::from(socket)
        .set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE));
}

/// The socket under a transport.
pub(crate) trait Tcp: AsyncRead + AsyncWrite + Unpin + 'static {
    /// Has the close discard what is unsent, and reach the peer as an error.
    fn reset_on_close(&self);

    /// Whether the next thing to be written is an HTTP/1 response, whose first byte should go out now. That byte is
    /// always the same, and a peer that has closed both directions answers it with a reset.
    fn wants_probe(&self) -> bool {
        false
    }

    /// Looks at what has been read, after TLS. False keeps it from the reader, who then waits with no waker.
    fn admits(&self, _input: &[u8]) -> bool {
        true
    }

    /// Whether the peer may take an orderly close for the end of a message.
    fn is_delimited_by_close(&self) -> bool {
        false
    }
}

impl Tcp for Async<TcpStream> {
    fn reset_on_close(&self) {
        _ = SockRef::from(self.get_ref()).set_linger(Some(Duration::ZERO));
    }
}

pub(crate) struct Transport<S: Tcp> {
    /// Read from `stream` to tell the protocol, and to be read again.
    unread: Bytes,
    stream: Stream<S>,
    reads: Option<Arc<AtomicU64>>,
    /// The next write's first byte has gone out. See [`Tcp::wants_probe`].
    has_probed: bool,
    /// It has been shut down, or is being reset.
    has_ended: bool,
}

enum Stream<S> {
    Plain(S),
    Tls(Box<TlsStream<S>>),
}

impl<S: Tcp> Transport<S> {
    fn new(stream: Stream<S>) -> Self {
        Self { unread: Bytes::new(), stream, reads: None, has_probed: false, has_ended: false }
    }

    pub(crate) fn plain(stream: S) -> Self {
        Self::new(Stream::Plain(stream))
    }

    pub(crate) fn tls(stream: impl Into<TlsStream<S>>) -> Self {
        Self::new(Stream::Tls(Box::new(stream.into())))
    }

    /// Has the next reads begin with `unread`.
    pub(crate) fn after(mut self, unread: Vec<u8>) -> Self {
        self.unread = unread.into();
        self
    }

    /// Has each read that does not wait add one to `reads`.
    pub(crate) fn counting_reads(mut self, reads: Arc<AtomicU64>) -> Self {
        self.reads = Some(reads);
        self
    }

    /// Closes it in a way that reaches the peer as an error.
    pub(crate) fn reset(mut self) {
        self.has_ended = true;
        self.tcp().reset_on_close();
    }

    fn tcp(&self) -> &S {
        match &self.stream {
            Stream::Plain(stream) => stream,
            Stream::Tls(tls) => tls.get_ref().0,
        }
    }

    /// Whether the TLS handshake chose HTTP/2.
    pub(crate) fn negotiated_http2(&self) -> bool {
        matches!(&self.stream, Stream::Tls(tls) if tls.get_ref().1.alpn_protocol() == Some(crate::tls::ALPN_HTTP2))
    }
}

impl<S: Tcp> Drop for Transport<S> {
    /// Sends TLS's closure alert, if the kernel has room (RFC 9112, 9.8). hyper and h2 do so only when all went well.
    fn drop(&mut self) {
        if matches!(self.stream, Stream::Tls(_)) && !self.has_ended && !self.tcp().is_delimited_by_close() {
            _ = Pin::new(self).poll_shutdown(&mut Context::from_waker(Waker::noop()));
        }
    }
}

macro_rules! forward {
    ($self:ident.$method:ident($($argument:expr),*)) => {
        match &mut $self.stream {
            Stream::Plain(stream) => Pin::new(stream).$method($($argument),*),
            Stream::Tls(stream) => Pin::new(&mut **stream).$method($($argument),*),
        }
    };
}

impl<S: Tcp> AsyncRead for Transport<S> {
    #[inline]
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        if self.unread.is_empty() {
            ready!(forward!(self.poll_read(cx, buf)))?;
            self.reads.as_ref().map(|reads| reads.fetch_add(1, Relaxed));
        } else {
            let count = self.unread.len().min(buf.remaining());
            buf.put_slice(&self.unread.copy_to_bytes(count));
        }
        if self.tcp().admits(&buf.filled()[before..]) { Poll::Ready(Ok(())) } else { Poll::Pending }
    }
}

impl<S: Tcp> AsyncWrite for Transport<S> {
    #[inline(always)]
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        if !buf.is_empty() && mem::take(&mut self.has_probed) {
            return Poll::Ready(Ok(1));
        }
        forward!(self.poll_write(cx, buf))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if bufs.iter().map(|buf| buf.len()).sum::<usize>() > SMALL_MESSAGE && !self.has_probed {
            return forward!(self.poll_write_vectored(cx, bufs));
        }
        let mut joined = [0; SMALL_MESSAGE];
        let length = io::Write::write_vectored(&mut &mut joined[..], bufs)?;
        self.poll_write(cx, &joined[..length])
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    #[inline]
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // hyper flushes in every poll, once it has written all that it had.
        if !self.has_probed && self.tcp().wants_probe() {
            self.has_probed = ready!(forward!(self.poll_write(cx, b"H")))? == 1;
        }
        forward!(self.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.has_ended = true;
        forward!(self.poll_shutdown(cx))
    }
}
