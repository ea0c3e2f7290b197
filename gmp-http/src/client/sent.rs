//! A request's body, which tells the caller what they are waiting for, and why it failed.

use crate::body::{Body, NextFrame};
use crate::runtime::{self, ContextEnd, lock};
use bytes::Bytes;
use http_body::SizeHint;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Instant;
use std::{error, fmt, io};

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
    pub(super) fn new() -> Self {
        Self(Arc::new(Mutex::new(State { waiting_since: Some(runtime::now()), failure: None })))
    }

    /// Since when the request has waited for the server. `None` while it waits for its own body.
    pub(super) fn waiting_since(&self) -> Option<Instant> {
        lock(&self.0).waiting_since
    }

    /// The body's own error. Over HTTP/2, hyper reports only that it has reset the stream.
    pub(super) fn take_failure(&self) -> Option<io::Error> {
        lock(&self.0).failure.take().map(|error| io::Error::new(error.kind(), RequestBodyError(error)))
    }
}

pub(super) struct Sent {
    body: Body,
    progress: Option<Progress>,
    /// The upload may outlast the call, if the server answers early.
    context: Option<Box<ContextEnd>>,
}

impl Sent {
    pub(super) fn new(
        body: Body,
        progress: Option<Progress>,
        context: Option<gmp_sync::sync::Context>,
    ) -> Self {
        Self { body, progress, context: context.map(|context| Box::new(ContextEnd::new(context))) }
    }
}

impl http_body::Body for Sent {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        if let Some(Poll::Ready(error)) = self.context.as_mut().map(|end| end.poll(cx)) {
            return Poll::Ready(Some(Err(error.into())));
        }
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
