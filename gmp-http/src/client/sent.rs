//! A request's body, which tells the caller what they are waiting for, and why it failed.

use crate::body::{Body, NextFrame};
use crate::runtime::{self, lock};
use bytes::Bytes;
use http_body::SizeHint;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Instant;

#[derive(Clone)]
pub(super) struct Progress(Arc<Mutex<State>>);

struct State {
    waiting_since: Option<Instant>,
    failure: Option<io::Error>,
}

impl Progress {
    pub(super) fn new() -> Self {
        Self(Arc::new(Mutex::new(State { waiting_since: Some(runtime::now()), failure: None })))
    }

    /// Since when the request has waited for the server. `None` while it waits for its own body.
    pub(super) fn waiting_since(&self) -> Option<Instant> {
        lock(&self.0).waiting_since
    }

    /// The body's own error. Over HTTP/2, hyper reports only that it has reset the stream.
    pub(super) fn take_failure(&self) -> Option<io::Error> {
        lock(&self.0).failure.take()
    }
}

pub(super) struct Sent {
    body: Body,
    progress: Option<Progress>,
}

impl Sent {
    pub(super) fn new(body: Body, progress: Option<Progress>) -> Self {
        Self { body, progress }
    }
}

impl http_body::Body for Sent {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        let frame = Pin::new(&mut self.body).poll_frame(cx);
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
