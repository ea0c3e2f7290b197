//! A request's body, which tells the caller what they are waiting for, and why it failed, and can begin again.

use crate::body::{Body, NextFrame};
use crate::runtime::{self, ContextEnd, lock};
use bytes::Bytes;
use http::HeaderMap;
use http_body::{Frame, SizeHint};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Instant;
use std::{error, fmt, io};

/// How much of a streamed body is kept until its response begins, in case the server refuses the request.
const MAX_KEPT: usize = 256 << 10;

/// Inside the `io::Error` of a call that failed because the request's own body did. That error has the same kind.
///
/// ```
/// use gmp::http::RequestBodyError;
///
/// fn is_the_servers_fault(error: &std::io::Error) -> bool {
///     !error.get_ref().is_some_and(|inner| inner.is::<RequestBodyError>())
/// }
/// ```
#[derive(Debug)]
pub struct RequestBodyError(io::Error);

impl fmt::Display for RequestBodyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot read the request's body: {}", self.0)
    }
}

impl error::Error for RequestBodyError {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        Some(&self.0)
    }
}

#[derive(Clone)]
pub(super) struct Progress(Arc<Mutex<State>>);

struct State {
    waiting_since: Option<Instant>,
    failure: Option<io::Error>,
}

impl Progress {
    pub(super) fn new(began_at: Instant) -> Self {
        Self(Arc::new(Mutex::new(State { waiting_since: Some(began_at), failure: None })))
    }

    /// Since when the request has waited for the server. `None` while it waits for its own body.
    pub(super) fn waiting_since(&self) -> Option<Instant> {
        lock(&self.0).waiting_since
    }

    /// The body's own error. The protocol is given only a copy.
    pub(super) fn take_failure(&self) -> Option<io::Error> {
        lock(&self.0).failure.take().map(|error| io::Error::new(error.kind(), RequestBodyError(error)))
    }
}

pub(super) struct Sent {
    body: Body,
    progress: Option<Progress>,
    /// The upload may outlast the call, if the server answers early.
    context: Option<Box<ContextEnd>>,
    /// All that has been sent. `None` once a piece has found no `room` left.
    kept: Option<Vec<Bytes>>,
    kept_trailers: Option<Box<HeaderMap>>,
    room: usize,
}

impl Sent {
    pub(super) fn new(
        body: Body,
        progress: Option<Progress>,
        context: Option<gmp_sync::sync::Context>,
    ) -> Self {
        let context = context.map(|context| Box::new(ContextEnd::new(context)));
        Self { body, progress, context, kept: Some(Vec::new()), kept_trailers: None, room: 0 }
    }

    /// Has it keep the start of what it sends.
    pub(super) fn rewindable(self) -> Self {
        Self { room: MAX_KEPT, ..self }
    }

    pub(super) fn forget_sent(&mut self) {
        self.kept = None;
    }

    /// The body from its start, unless too much has been sent.
    pub(super) fn rewind(mut self) -> Option<Body> {
        self.body.unread(&self.kept?);
        Some(self.body.with_trailers(self.kept_trailers.map(|trailers| *trailers).unwrap_or_default()))
    }

    fn keep(&mut self, frame: &Frame<Bytes>) {
        let Some(kept) = &mut self.kept else { return };
        match frame.data_ref() {
            Some(_) if self.room == 0 => self.kept = None,
            Some(data) => {
                self.room = self.room.saturating_sub(data.len());
                kept.push(data.clone());
            }
            None => self.kept_trailers = frame.trailers_ref().cloned().map(Box::new),
        }
    }
}

impl http_body::Body for Sent {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        if let Some(Poll::Ready(error)) = self.context.as_mut().map(|end| end.poll(cx)) {
            return Poll::Ready(Some(Err(error.into())));
        }
        let frame = self.body.poll_frame_caught(cx);
        if let Poll::Ready(Some(Ok(frame))) = &frame {
            self.keep(frame);
        }
        let Some(Progress(state)) = &self.progress else { return frame };
        let mut state = lock(state);
        state.waiting_since = frame.is_ready().then(runtime::now);
        let Poll::Ready(Some(Err(error))) = frame else { return frame };
        let copy = io::Error::new(error.kind(), error.to_string());
        state.failure = Some(error);
        Poll::Ready(Some(Err(copy)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
