//! A request's body, and the client that waits for `100 Continue` before it sends one.
//!
//! Over HTTP/1, hyper sends that interim response when the body is first read, unless the final response has begun. A handler
//! that passes the body on as its response reads nothing before then, and client and server would wait for each
//! other. So if the body is still alive when the handler returns, the exchange asks for it through [`Unasked`].

use super::activity::{Activity, Working};
use super::settings::Settings;
use crate::body::{Body, NextFrame, Received};
use crate::error::BoxError;
use crate::fields;
use crate::runtime::lock;
use bytes::Bytes;
use http::header::EXPECT;
use http::{HeaderMap, Request, Version};
use http_body::{Body as _, SizeHint};
use hyper::body::Incoming;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Waker};
use tokio::sync::oneshot;

pub(super) fn expects_continue(headers: &HeaderMap) -> bool {
    fields::has_token(headers, EXPECT, "100-continue")
}

/// The body that a handler sees. Its first read is told to `first_read`.
pub(super) fn counted<B>(
    body: B,
    activity: &Arc<Activity>,
    settings: &Settings,
    first_read: Option<oneshot::Sender<()>>,
) -> Body
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
{
    let received = Received::new(body, settings.read_timeout, None);
    Body::from_frames(Counted { received, working: Some(activity.begin()), first_read })
}

/// Gives an HTTP/1 request the body that its handler sees.
pub(super) fn wrap(
    request: Request<Incoming>,
    activity: &Arc<Activity>,
    settings: &Settings,
) -> (Request<Body>, Unasked) {
    if request.body().is_end_stream() {
        return (request.map(|_| Body::empty()), Unasked(Weak::new()));
    }
    let expects = request.version() == Version::HTTP_11 && expects_continue(request.headers());
    let mut unasked = Unasked(Weak::new());
    let request = request.map(|incoming| {
        let body = counted(incoming, activity, settings, None);
        if !expects {
            return body;
        }
        let shared = Arc::new(Mutex::new(Expected { body, is_asked_for: false }));
        unasked = Unasked(Arc::downgrade(&shared));
        Body::from_frames(SharedBody(shared))
    });
    (request, unasked)
}

/// Keeps the connection from counting as idle until the body has been read or dropped.
struct Counted<B> {
    received: Received<B>,
    working: Option<Working>,
    first_read: Option<oneshot::Sender<()>>,
}

impl<B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Unpin> http_body::Body for Counted<B> {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        _ = self.first_read.take().map(|first_read| first_read.send(()));
        let frame = Pin::new(&mut self.received).poll_frame(cx);
        if matches!(frame, Poll::Ready(None)) || self.received.is_end_stream() {
            self.working = None;
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.received.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.received.size_hint()
    }
}

impl<B> Drop for Counted<B> {
    fn drop(&mut self) {
        if let Some(working) = &self.working {
            working.activity.body_abandoned.set(true);
        }
    }
}

struct Expected {
    body: Body,
    is_asked_for: bool,
}

struct SharedBody(Arc<Mutex<Expected>>);

impl http_body::Body for SharedBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        let mut expected = lock(&self.0);
        expected.is_asked_for = true;
        Pin::new(&mut expected.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        lock(&self.0).body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        lock(&self.0).body.size_hint()
    }
}

/// A body that the client may be holding back.
#[derive(Default)]
pub(super) struct Unasked(Weak<Mutex<Expected>>);

impl Unasked {
    /// Asks for the body, if there is such a one and anybody still holds it. Returns whether there is: hyper must
    /// then be polled once more before it is given the response.
    pub(super) fn ask(self) -> bool {
        let Some(shared) = self.0.upgrade() else { return false };
        let mut expected = lock(&shared);
        // A reader that has asked may be waiting, and must keep its waker.
        if !expected.is_asked_for {
            _ = expected.body.poll_fill(&mut Context::from_waker(Waker::noop()));
        }
        true
    }
}
