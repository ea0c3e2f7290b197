//! One try at a request: its limits, and what a failure says about trying again.

use super::rules::Head;
use super::sent::{Progress, Sent};
use crate::Body;
use crate::body::Received;
use crate::error::{BoxError, timed_out};
use crate::runtime::{self, ContextEnd, LazyTimer};
use bytes::Bytes;
use gmp_sync::sync::Context;
use std::future::poll_fn;
use std::io;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

pub(super) struct Attempt<'a> {
    pub head: &'a Head,
    pub context: Option<&'a Context>,
    pub response_timeout: Duration,
    pub read_timeout: Duration,
    pub began_at: Instant,
}

pub(super) struct Failure {
    pub error: io::Error,
    pub fate: Fate,
    /// The request's body from its start, if the attempt can give that back.
    pub body: Option<Body>,
}

/// What became of a request that failed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
    /// It never began, since its connection was closing after other requests.
    Missed,
    /// The server says that it never began.
    Refused,
    /// Likewise, and the server wants it over HTTP/1.1.
    NeedsHttp1,
    /// A connection that other requests had used broke before the response. The server may have carried it out.
    Lost,
    /// It would fail again, or its caller has given up.
    Failed,
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self { error, fate: Fate::Failed, body: None }
    }
}

impl Attempt<'_> {
    pub(super) fn upload(&self, body: Body) -> (Sent, Option<Progress>) {
        let has_body = !http_body::Body::is_end_stream(&body);
        let progress = has_body.then(|| Progress::new(self.began_at));
        (Sent::new(body, progress.clone(), self.context.filter(|_| has_body).cloned()), progress)
    }

    /// Waits for the response's head. The error is that of the context or the timeout.
    pub(super) fn wait<T>(
        &self,
        progress: Option<&Progress>,
        mut poll: impl FnMut(&mut task::Context<'_>) -> Poll<T>,
    ) -> io::Result<T> {
        let (timeout, mut timer) = (self.response_timeout, LazyTimer::default());
        let mut end = self.context.cloned().map(ContextEnd::new);
        runtime::block_on(poll_fn(|cx| {
            let polled = poll(cx);
            if let Some(Poll::Ready(error)) = end.as_mut().map(|end| end.poll(cx)) {
                return Poll::Ready(Err(error.into()));
            }
            if polled.is_ready() || timeout == Duration::MAX {
                return polled.map(Ok);
            }
            let since = progress.map_or(Some(self.began_at), Progress::waiting_since);
            let deadline = since.and_then(|since| since.checked_add(timeout));
            let expired = timer.poll_until_or_wake(cx, deadline, timeout.max(Duration::from_millis(1)));
            expired.map(|()| Err(timed_out(format!("the server did not respond within {timeout:?}"))))
        }))
    }

    /// The response's body, under the call's context and the client's `read_timeout`.
    pub(super) fn download<B>(&self, body: B) -> Body
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        match body.is_end_stream() {
            true => Body::empty(),
            false => Body::from_frames(Received::new(
                body,
                self.read_timeout,
                self.context.cloned().map(ContextEnd::new),
            )),
        }
    }
}

/// For how long connections are kept.
#[derive(Clone)]
pub(super) struct Keeping {
    pub idle_timeout: Duration,
    pub max_idle: usize,
    /// Ends when the last clone of the client is dropped.
    pub client: Context,
}

/// The most bytes in a response's status line and headers, and in an HTTP/1 connection's buffer.
pub(super) const MAX_HEAD: usize = 256 << 10;
