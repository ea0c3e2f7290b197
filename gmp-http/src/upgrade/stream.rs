//! What carries an upgraded connection: a whole HTTP/1 connection, or one HTTP/2 stream.

use crate::error::invalid_data;
use crate::http2::{Inflow, Outflow};
use crate::transport::{Tcp, Transport};
use bytes::Bytes;
use http::Extensions;
use http_body::Body as _;
use hyper::rt::{Read as _, ReadBuf, Write as _};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

/// How much is read ahead to learn whether a read would wait.
const READ_AHEAD: usize = 4096;

/// Drops an HTTP/1 connection with a reset. Only its maker knows the type that hyper has wrapped.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Resetter(fn(Upgraded));

impl Resetter {
    /// Adds one to a message that came from a `Transport<S>`, if the message has an upgrade.
    pub(crate) fn attach<S: Tcp>(extensions: &mut Extensions) {
        if extensions.get::<OnUpgrade>().is_some() {
            extensions.insert(Self(|upgraded| {
                if let Ok(parts) = upgraded.downcast::<TokioIo<Transport<S>>>() {
                    parts.io.into_inner().reset();
                }
            }));
        }
    }
}

pub(super) enum Carrier {
    Http1(Upgraded, Option<Resetter>),
    Http2(Inflow, Outflow),
}

pub(super) struct Stream {
    carrier: Carrier,
    unread: Bytes,
    /// An error that reading ahead has found.
    failure: Option<io::Error>,
    /// The kernel reports a reset to one call only. Later reads must not take it for the end.
    was_reset: bool,
}

impl Stream {
    pub(super) fn new(carrier: Carrier) -> Self {
        Self { carrier, unread: Bytes::new(), failure: None, was_reset: false }
    }

    /// Ready when a read would not wait.
    pub(super) fn poll_readable(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.unread.is_empty() && self.failure.is_none() {
            let read = match &mut self.carrier {
                Carrier::Http1(upgraded, _) => {
                    let mut space = [0; READ_AHEAD];
                    ready!(read_into(upgraded, cx, &mut space))
                        .map(|count| Bytes::copy_from_slice(&space[..count]))
                }
                Carrier::Http2(inflow, outflow) => match ready!(Pin::new(inflow).poll_frame(cx)) {
                    None => Ok(Bytes::new()),
                    // A tunnel has no trailers (RFC 9113, 8.5).
                    Some(frame) => frame.and_then(|frame| {
                        frame.into_data().map_err(|_| {
                            outflow.reset(h2::Reason::PROTOCOL_ERROR);
                            self.was_reset = true;
                            invalid_data("header fields arrived in a tunnel")
                        })
                    }),
                },
            };
            match read {
                Ok(bytes) => self.unread = bytes,
                Err(error) => self.failure = Some(error),
            }
        }
        Poll::Ready(())
    }

    pub(super) fn poll_read(&mut self, cx: &mut Context<'_>, buf: &mut [u8]) -> Poll<io::Result<usize>> {
        let result = match &mut self.carrier {
            _ if buf.is_empty() => return Poll::Ready(Ok(0)),
            Carrier::Http1(upgraded, _) if self.unread.is_empty() && self.failure.is_none() => {
                ready!(read_into(upgraded, cx, buf))
            }
            _ => {
                ready!(self.poll_readable(cx));
                let bytes = self.unread.split_to(self.unread.len().min(buf.len()));
                buf[..bytes.len()].copy_from_slice(&bytes);
                self.failure.take().map_or(Ok(bytes.len()), Err)
            }
        };
        Poll::Ready(match self.note(result) {
            Ok(0) if self.was_reset => Err(io::ErrorKind::ConnectionReset.into()),
            Err(error) if self.was_reset && error.kind() == io::ErrorKind::UnexpectedEof => {
                Err(io::ErrorKind::ConnectionReset.into())
            }
            result => result,
        })
    }

    pub(super) fn poll_write(&mut self, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let result = match &mut self.carrier {
            _ if buf.is_empty() => Ok(0),
            Carrier::Http1(upgraded, _) => ready!(Pin::new(upgraded).poll_write(cx, buf)),
            Carrier::Http2(_, outflow) => ready!(outflow.poll_room(cx, buf.len()))
                .and_then(|room| outflow.send(Bytes::copy_from_slice(&buf[..room]), false).map(|()| room)),
        };
        Poll::Ready(self.note(result))
    }

    pub(super) fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let result = ready!(match &mut self.carrier {
            Carrier::Http1(upgraded, _) => Pin::new(upgraded).poll_flush(cx),
            Carrier::Http2(_, outflow) => outflow.poll_flush(cx).map(Ok),
        });
        Poll::Ready(self.note(result))
    }

    pub(super) fn poll_shutdown(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &mut self.carrier {
            Carrier::Http1(upgraded, _) => Pin::new(upgraded).poll_shutdown(cx),
            Carrier::Http2(_, outflow) => {
                outflow.end()?;
                outflow.poll_flush(cx).map(Ok)
            }
        }
    }

    fn note<T>(&mut self, result: io::Result<T>) -> io::Result<T> {
        // An HTTP/2 stream's input tells of a reset by itself, and may have ended in good order before one.
        let is_http1 = matches!(self.carrier, Carrier::Http1(..));
        result
            .inspect_err(|error| self.was_reset |= is_http1 && error.kind() == io::ErrorKind::ConnectionReset)
    }

    /// Ends it in good order, with no wait. TLS does so only if the kernel has room.
    pub(super) fn close(mut self) {
        let is_over = self.poll_shutdown(&mut Context::from_waker(Waker::noop())).is_ready();
        if !is_over && matches!(self.carrier, Carrier::Http2(..)) {
            // h2 would discard what a dropped stream has queued.
            gmp_core::spawn_future(poll_fn(move |cx| self.poll_flush(cx)));
        }
    }

    pub(super) fn reset(self) {
        match self.carrier {
            Carrier::Http1(upgraded, resetter) => resetter.map_or((), |Resetter(reset)| reset(upgraded)),
            Carrier::Http2(_inflow, mut outflow) => outflow.reset(h2::Reason::CONNECT_ERROR),
        }
    }
}

fn read_into(upgraded: &mut Upgraded, cx: &mut Context<'_>, buf: &mut [u8]) -> Poll<io::Result<usize>> {
    let mut buf = ReadBuf::new(buf);
    Pin::new(upgraded).poll_read(cx, buf.unfilled()).map_ok(|()| buf.filled().len())
}
