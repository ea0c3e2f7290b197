//! What arrives on one stream.
//!
//! h2 keeps each unread frame as a slice of its read buffer. A tiny frame can so hold on to 16 KiB, and h2 ends the
//! whole connection when there are many. So the connection's task copies frames out as they arrive, and joins them.
//! The window is given back only as they are read, and so bounds the memory.

use crate::body::NextFrame;
use crate::runtime::lock;
use crate::{error, fields};
use bytes::Bytes;
use h2::RecvStream;
use http::HeaderMap;
use http_body::{Frame, SizeHint};
use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::{io, mem};

/// Frames are joined into pieces of up to this size.
const PIECE: usize = 32 << 10;

/// The streams of one connection for which h2 has frames.
#[derive(Default)]
pub(crate) struct Arrivals(Mutex<Vec<Weak<Mutex<Buffer>>>>);

impl Arrivals {
    /// The connection's task calls this after each poll of h2.
    pub(crate) fn collect(&self) {
        let streams = mem::take(&mut *lock(&self.0));
        streams.iter().filter_map(Weak::upgrade).for_each(|buffer| lock(&buffer).fill());
    }
}

/// The stream's waker. h2 calls it under its own lock, so it cannot take the frames itself.
struct Signal {
    buffer: Weak<Mutex<Buffer>>,
    arrivals: Arc<Arrivals>,
    reader: Mutex<Option<Waker>>,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        lock(&self.arrivals.0).push(self.buffer.clone());
        let reader = lock(&self.reader).take();
        reader.into_iter().for_each(Waker::wake);
    }
}

struct Buffer {
    stream: RecvStream,
    signal: Arc<Signal>,
    pieces: VecDeque<Vec<u8>>,
    /// The trailers, or the failure. Each is taken out when it is read.
    end: Option<Result<Option<HeaderMap>, Option<h2::Error>>>,
}

impl Buffer {
    fn fill(&mut self) {
        let waker = Waker::from(Arc::clone(&self.signal));
        let cx = &mut Context::from_waker(&waker);
        while self.end.is_none() {
            match self.stream.poll_data(cx) {
                Poll::Pending => return,
                Poll::Ready(Some(Ok(data))) => match self.pieces.back_mut() {
                    _ if data.is_empty() => {}
                    Some(last) if last.len() + data.len() <= PIECE => {
                        if last.capacity() < last.len() + data.len() {
                            last.reserve_exact(data.len().max(last.len() / 8));
                        }
                        last.extend_from_slice(&data);
                    }
                    _ => self.pieces.push_back(data.to_vec()),
                },
                Poll::Ready(Some(Err(error))) => self.end = Some(Err(Some(error))),
                Poll::Ready(None) => match self.stream.poll_trailers(cx) {
                    Poll::Pending => return,
                    Poll::Ready(end) => self.end = Some(end.map_err(Some)),
                },
            }
        }
    }
}

/// The body, or the tunnel's input, that one stream brings.
pub(crate) struct Inflow {
    buffer: Arc<Mutex<Buffer>>,
    /// What is left of the declared length.
    length: Option<u64>,
    on_drop: Option<Box<dyn FnOnce(bool) + Send + Sync>>,
}

impl Inflow {
    pub(crate) fn new(stream: RecvStream, headers: &HeaderMap, arrivals: &Arc<Arrivals>) -> Self {
        let buffer = Arc::new_cyclic(|buffer| {
            let signal =
                Signal { buffer: buffer.clone(), arrivals: Arc::clone(arrivals), reader: Mutex::default() };
            Mutex::new(Buffer { stream, signal: Arc::new(signal), pieces: VecDeque::new(), end: None })
        });
        lock(&buffer).fill();
        Self { buffer, length: fields::content_length(headers), on_drop: None }
    }

    /// Has the drop call `hook`, with whether the peer had sent everything.
    pub(crate) fn on_drop(mut self, hook: impl FnOnce(bool) + Send + Sync + 'static) -> Self {
        self.on_drop = Some(Box::new(hook));
        self
    }
}

impl Drop for Inflow {
    fn drop(&mut self) {
        if let Some(hook) = self.on_drop.take() {
            let is_whole = matches!(lock(&self.buffer).end, Some(Ok(_)));
            hook(is_whole);
        }
    }
}

impl http_body::Body for Inflow {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        let this = self.get_mut();
        let mut buffer = lock(&this.buffer);
        if buffer.pieces.is_empty() {
            *lock(&buffer.signal.reader) = Some(cx.waker().clone());
            buffer.fill();
        }
        if let Some(piece) = buffer.pieces.pop_front() {
            _ = buffer.stream.flow_control().release_capacity(piece.len());
            this.length = this.length.map(|left| left.saturating_sub(piece.len() as u64));
            return Poll::Ready(Some(Ok(Frame::data(piece.into()))));
        }
        Poll::Ready(match &mut buffer.end {
            None => return Poll::Pending,
            Some(Ok(Some(trailers))) if fields::has_padded_value(trailers) => {
                Some(Err(error::invalid_data("a trailer's value begins or ends with white space")))
            }
            Some(Ok(trailers)) => trailers.take().map(|trailers| Ok(Frame::trailers(trailers))),
            Some(Err(error)) => {
                Some(Err(error.take().map_or(io::ErrorKind::ConnectionReset.into(), error::into_io)))
            }
        })
    }

    fn is_end_stream(&self) -> bool {
        let buffer = lock(&self.buffer);
        buffer.pieces.is_empty() && matches!(buffer.end, Some(Ok(None)))
    }

    fn size_hint(&self) -> SizeHint {
        self.length.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}
