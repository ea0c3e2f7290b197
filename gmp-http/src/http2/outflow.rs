//! What leaves on one stream.
//!
//! h2 is given only what the peer's window has room for. So a sender that waits is a stream that is stalled, and its
//! owner can time it out by itself.

use crate::{error, fields, runtime};
use bytes::{Buf, Bytes};
use h2::{Reason, SendStream};
use http_body::Frame;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Instant;
use tokio::sync::oneshot;

/// How much of the connection's window a stream asks for at a time: one frame, so that all streams get turns.
const TURN: usize = 16 << 10;

/// h2's limit counts bytes, though a queued piece costs some hundreds more. So after this many pieces below
/// `SMALL_PIECE`, a pump waits for its queue to empty.
const MAX_SMALL_PIECES: u8 = 64;
const SMALL_PIECE: usize = 2 << 10;

/// Bytes in h2's queue.
pub(crate) struct Piece {
    bytes: Bytes,
    _tells_of_its_leaving: Option<oneshot::Sender<()>>,
}

impl Buf for Piece {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }
}

pub(crate) struct Outflow {
    stream: SendStream<Piece>,
    /// Closes when the latest piece has left the queue.
    queued: Option<oneshot::Receiver<()>>,
    has_ended: bool,
}

impl Outflow {
    pub(crate) fn new(stream: SendStream<Piece>) -> Self {
        Self { stream, queued: None, has_ended: false }
    }

    /// How many of `wanted` bytes may be sent now. That is at least one.
    pub(crate) fn poll_room(&mut self, cx: &mut Context<'_>, wanted: usize) -> Poll<io::Result<usize>> {
        self.stream.reserve_capacity(wanted.min(TURN));
        loop {
            if let room @ 1.. = self.stream.capacity() {
                return Poll::Ready(Ok(room.min(wanted)));
            }
            if ready!(self.stream.poll_capacity(cx)).is_none_or(|room| room.is_err()) {
                let kind = if self.has_ended { ErrorKind::BrokenPipe } else { ErrorKind::ConnectionReset };
                return Poll::Ready(Err(io::Error::new(kind, "the stream is closed")));
            }
        }
    }

    pub(crate) fn send(&mut self, bytes: Bytes, is_last: bool) -> io::Result<()> {
        let (leaving, queued) = oneshot::channel();
        self.queued = Some(queued);
        self.has_ended |= is_last;
        let sent = self.stream.send_data(Piece { bytes, _tells_of_its_leaving: Some(leaving) }, is_last);
        sent.map_err(|error| io::Error::new(ErrorKind::BrokenPipe, error))
    }

    /// Ends this direction, unless it has ended.
    pub(crate) fn end(&mut self) -> io::Result<()> {
        if self.has_ended { Ok(()) } else { self.send(Bytes::new(), true) }
    }

    /// Ready once h2 has nothing of this stream left in its queue.
    pub(crate) fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(queued) = &mut self.queued {
            _ = ready!(Pin::new(queued).poll(cx));
            self.queued = None;
        }
        Poll::Ready(())
    }

    pub(crate) fn is_flushed(&mut self) -> bool {
        self.poll_flush(&mut Context::from_waker(Waker::noop())).is_ready()
    }

    pub(crate) fn reset(&mut self, reason: Reason) {
        self.stream.send_reset(reason);
    }
}

/// Sends a body.
pub(crate) struct Pump<B> {
    pub outflow: Outflow,
    pub body: B,
    /// Since when the peer has made no room. `None` while the pump waits for its own body.
    pub stalled_since: Option<Instant>,
    /// Whether a small body may be queued whole before there is room, so that it leaves together with its head.
    pub is_eager: bool,
    /// Taken from the body, and not yet sent.
    unsent: Bytes,
    is_last: bool,
    small_pieces: u8,
    /// What is left of the declared length. As over HTTP/1, a longer body is cut there, and a shorter one fails.
    length: Option<u64>,
}

impl<B: http_body::Body<Data = Bytes, Error = io::Error> + Unpin> Pump<B> {
    pub(crate) fn new(stream: SendStream<Piece>, body: B, length: Option<u64>) -> Self {
        let (outflow, unsent) = (Outflow::new(stream), Bytes::new());
        Self {
            outflow,
            body,
            stalled_since: None,
            is_eager: false,
            unsent,
            is_last: false,
            small_pieces: 0,
            length,
        }
    }

    /// Ready when the body is sent, or the peer wants no more. An error is the body's, and has reset the stream.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let result = ready!(self.poll_send(cx));
        Poll::Ready(result.inspect_err(|_| self.outflow.reset(Reason::INTERNAL_ERROR)))
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            if self.small_pieces == MAX_SMALL_PIECES {
                if self.outflow.poll_flush(cx).is_pending() {
                    return self.stall();
                }
                (self.small_pieces, self.stalled_since) = (0, None);
            }
            if self.unsent.is_empty() {
                let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) else {
                    return self.outflow.stream.poll_reset(cx).map(|_| Ok(()));
                };
                match frame.transpose()?.map(Frame::into_data) {
                    Some(Ok(data)) => self.take(data, self.body.is_end_stream())?,
                    None => self.take(Bytes::new(), true)?,
                    Some(Err(frame)) => {
                        self.take(Bytes::new(), true)?;
                        let mut trailers = frame.into_trailers().unwrap_or_default();
                        fields::fit_for_http2(&mut trailers);
                        _ = self.outflow.stream.send_trailers(trailers);
                        return Poll::Ready(Ok(()));
                    }
                }
            }
            let mut count = self.unsent.len();
            if count > 0 && !(self.is_eager && self.is_last && count <= TURN) {
                match self.outflow.poll_room(cx, count) {
                    Poll::Ready(Ok(room)) => (count, self.stalled_since) = (room, None),
                    Poll::Ready(Err(_)) => return Poll::Ready(Ok(())),
                    Poll::Pending => return self.stall(),
                }
            }
            let bytes = self.unsent.split_to(count);
            if self.is_last && self.unsent.is_empty() {
                _ = self.outflow.stream.send_data(Piece { bytes, _tells_of_its_leaving: None }, true);
                return Poll::Ready(Ok(()));
            }
            self.small_pieces += u8::from(count < SMALL_PIECE);
            if self.outflow.send(bytes, false).is_err() {
                return Poll::Ready(Ok(()));
            }
        }
    }

    fn stall(&mut self) -> Poll<io::Result<()>> {
        self.stalled_since.get_or_insert_with(runtime::now);
        Poll::Pending
    }

    fn take(&mut self, mut data: Bytes, mut is_last: bool) -> io::Result<()> {
        if let Some(left) = &mut self.length {
            if data.len() as u64 > *left {
                data.truncate(*left as usize);
                is_last = true;
            }
            *left -= data.len() as u64;
            if is_last && *left > 0 {
                return Err(error::invalid_input(format!(
                    "the body lacks {left} bytes of its Content-Length"
                )));
            }
        }
        (self.unsent, self.is_last) = (data, is_last);
        Ok(())
    }
}
