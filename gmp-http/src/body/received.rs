//! A body that arrives from the peer.

use super::frames::NextFrame;
use crate::error::{self, BoxError};
use crate::runtime::{self, ContextEnd, LazyTimer};
use bytes::Bytes;
use http_body::SizeHint;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

/// A protocol's body, which also fails if a context ends or the peer stays silent for too long.
pub(crate) struct Received<B> {
    incoming: B,
    context: Option<ContextEnd>,
    timeout: Duration,
    waiting_since: Option<Instant>,
    timer: LazyTimer,
}

impl<B> Received<B> {
    pub(crate) fn new(incoming: B, timeout: Duration, context: Option<ContextEnd>) -> Self {
        Self { incoming, context, timeout, waiting_since: None, timer: LazyTimer::default() }
    }
}

impl<B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Unpin> http_body::Body for Received<B> {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        let this = self.get_mut();
        if this.incoming.is_end_stream() {
            this.context = None; // every byte has been read in time
        }
        if let Some(error) = this.context.as_ref().and_then(|end| end.context().err()) {
            return Poll::Ready(Some(Err(error.into())));
        }
        if let Poll::Ready(frame) = Pin::new(&mut this.incoming).poll_frame(cx) {
            this.waiting_since = None;
            return Poll::Ready(frame).map_err(error::into_io);
        }
        if let Some(Poll::Ready(error)) = this.context.as_mut().map(|end| end.poll(cx)) {
            return Poll::Ready(Some(Err(error.into())));
        }
        let deadline = this.waiting_since.get_or_insert_with(runtime::now).checked_add(this.timeout);
        let silence = || error::timed_out(format!("no more of the body arrived for {:?}", this.timeout));
        this.timer.poll_until(cx, deadline).map(|()| Some(Err(silence())))
    }

    fn is_end_stream(&self) -> bool {
        self.incoming.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.incoming.size_hint()
    }
}
