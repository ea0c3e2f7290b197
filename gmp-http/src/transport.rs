//! A byte stream with or without TLS.

use bytes::{Buf, Bytes};
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::TlsStream;

/// Up to this size, joining a message's pieces costs less than having the kernel gather them.
const SMALL_MESSAGE: usize = 512;

pub(crate) struct Transport<S> {
    /// Read from `stream` to tell the protocol, and to be read again.
    unread: Bytes,
    stream: Stream<S>,
}

enum Stream<S> {
    Plain(S),
    Tls(Box<TlsStream<S>>),
}

impl<S> Transport<S> {
    pub(crate) fn plain(stream: S) -> Self {
        Self { unread: Bytes::new(), stream: Stream::Plain(stream) }
    }

    pub(crate) fn tls(stream: impl Into<TlsStream<S>>) -> Self {
        Self { unread: Bytes::new(), stream: Stream::Tls(Box::new(stream.into())) }
    }

    /// Has the next reads begin with `unread`.
    pub(crate) fn after(self, unread: Vec<u8>) -> Self {
        Self { unread: unread.into(), ..self }
    }

    /// Whether the TLS handshake chose HTTP/2.
    pub(crate) fn negotiated_http2(&self) -> bool {
        matches!(&self.stream, Stream::Tls(tls) if tls.get_ref().1.alpn_protocol() == Some(crate::tls::ALPN_HTTP2))
    }
}

macro_rules! forward {
    ($self:ident.$method:ident($($argument:expr),*)) => {
        match &mut $self.get_mut().stream {
            Stream::Plain(stream) => Pin::new(stream).$method($($argument),*),
            Stream::Tls(stream) => Pin::new(&mut **stream).$method($($argument),*),
        }
    };
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Transport<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            return forward!(self.poll_read(cx, buf));
        }
        let count = self.unread.len().min(buf.remaining());
        buf.put_slice(&self.unread.copy_to_bytes(count));
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Transport<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        forward!(self.poll_write(cx, buf))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if bufs.iter().map(|buf| buf.len()).sum::<usize>() > SMALL_MESSAGE {
            return forward!(self.poll_write_vectored(cx, bufs));
        }
        let mut joined = [0; SMALL_MESSAGE];
        let length = io::Write::write_vectored(&mut &mut joined[..], bufs)?;
        forward!(self.poll_write(cx, &joined[..length]))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        forward!(self.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        forward!(self.poll_shutdown(cx))
    }
}
