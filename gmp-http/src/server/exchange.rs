//! One request, from its head to the last byte of its response.

use super::activity::Working;
use super::handler::{Call, Peer};
use super::request_body::Unasked;
use super::rules::{self, Asked, plain};
use crate::Body;
use crate::body::NextFrame;
use bytes::Bytes;
use gmp_core::Sleep;
use gmp_sync::sync::{Cancel, Context};
use http::header::{CONNECTION, HeaderValue};
use http::{Request, Response, StatusCode, Version};
use http_body::SizeHint;
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;
use std::{io, mem};
use tokio::sync::OwnedSemaphorePermit;

/// Lives until the response is complete, or is given up. Dropping it ends the request's context.
pub(super) struct Exchange {
    cancel: Cancel,
    working: Working,
    asked: Asked,
}

impl Exchange {
    /// Counts `request` as under way, and gives it its extensions.
    pub(super) fn begin(peer: &Peer, request: &mut Request<Body>) -> Self {
        let (activity, (context, cancel)) = (&peer.activity, Context::background().with_cancel());
        let asked = Asked::of(request);
        activity.established.set(true);
        activity.line.stop();
        activity.is_http10.set(request.version() == Version::HTTP_10);
        request.extensions_mut().insert(peer.address);
        request.extensions_mut().insert(context);
        Self { cancel, working: activity.begin(), asked }
    }

    /// Starts the handler, unless the request must be refused. The handler keeps `place` until it returns.
    #[inline]
    pub(super) fn handle(
        self,
        peer: &Arc<Peer>,
        mut request: Request<Body>,
        unasked: Unasked,
        place: Option<OwnedSemaphorePermit>,
    ) -> Responding {
        let settings = &peer.server.settings;
        if let Err(status) = rules::admit(&mut request, settings) {
            return self.refuse(status);
        }
        self.working.activity.is_deciding.set(true);
        let limit = Some(settings.handler_timeout).filter(|&limit| limit != Duration::MAX);
        let timer = limit.map(|limit| Box::new(gmp_core::sleep_async(limit)));
        Responding { step: Step::Handling(peer.call(request, place), unasked, timer), exchange: Some(self) }
    }

    pub(super) fn refuse(self, status: StatusCode) -> Responding {
        Responding { step: Step::Decided(Box::new(last_word(status))), exchange: Some(self) }
    }

    /// An HTTP/1 client that has closed its side has most likely gone. It gets its response all the same.
    fn cancel_if_hung_up(&self) {
        if self.working.activity.hung_up.get() {
            self.cancel.cancel_with("the client closed the connection");
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.cancel.cancel();
    }
}

/// A response that ends an HTTP/1 connection, whose input is in doubt or whose handler is still running.
fn last_word(status: StatusCode) -> Response<Body> {
    let mut response = plain(status);
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}

enum Step {
    Handling(Call, Unasked, Option<Box<Sleep>>),
    Decided(Box<Response<Body>>),
}

/// The wait for a handler's response.
pub(super) struct Responding {
    step: Step,
    exchange: Option<Exchange>,
}

impl Responding {
    /// Whether the request has been refused as malformed. Ask before the first poll.
    pub(super) fn is_malformed(&self) -> bool {
        matches!(&self.step, Step::Decided(refusal) if refusal.status() == StatusCode::BAD_REQUEST)
    }
}

impl Future for Responding {
    type Output = Result<Response<ResponseBody>, Infallible>;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        let Self { step, exchange: slot } = self.get_mut();
        let exchange = slot.as_ref().expect("a response is given once");
        exchange.cancel_if_hung_up();
        let response = match step {
            Step::Decided(response) => mem::take(&mut **response),
            Step::Handling(call, unasked, timer) => match call.poll(cx) {
                Poll::Ready(None) => plain(StatusCode::INTERNAL_SERVER_ERROR),
                Poll::Ready(Some(response))
                    if response.status().as_u16() < 300 && mem::take(unasked).ask() =>
                {
                    *step = Step::Decided(Box::new(response));
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
                Poll::Ready(Some(response)) => response,
                Poll::Pending
                    if timer.as_mut().is_some_and(|timer| Pin::new(&mut **timer).poll(cx).is_ready()) =>
                {
                    exchange.cancel.cancel_with("the handler ran out of time");
                    last_word(StatusCode::SERVICE_UNAVAILABLE)
                }
                Poll::Pending => return Poll::Pending,
            },
        };
        let exchange = slot.take().expect("a response is given once");
        let activity = &exchange.working.activity;
        activity.is_deciding.set(false);
        if !exchange.asked.is_http2 && !exchange.asked.is_switching(response.status()) {
            activity.line.expect();
        }
        let (mut head, mut body) = response.into_parts();
        exchange.asked.frame(&mut head, &mut body);
        Poll::Ready(Ok(Response::from_parts(head, ResponseBody { body, exchange })))
    }
}

pub(super) struct ResponseBody {
    body: Body,
    exchange: Exchange,
}

impl http_body::Body for ResponseBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> NextFrame {
        let Self { body, exchange } = self.get_mut();
        exchange.cancel_if_hung_up();
        body.poll_frame_caught(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
