//! One request, from its head to the last byte of its response.

use super::activity::{Work, Working};
use super::handler::{Call, Peer};
use super::request_body::{self, Unasked};
use crate::Body;
use crate::upgrade::InUse;
use bytes::{Buf, Bytes};
use gmp_sync::sync::{Cancel, Context};
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Method, Request, Response, StatusCode, Version};
use http_body::{Frame, SizeHint};
use hyper::body::Incoming;
use std::convert::Infallible;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};
use std::{io, mem};

/// What hyper calls for each request of one connection.
pub(super) struct Service(pub Arc<Peer>);

impl Service {
    /// The limits that hyper does not apply to HTTP/2.
    fn refusal(&self, request: &Request<Incoming>) -> Option<StatusCode> {
        let settings = &self.0.server.settings;
        if request.headers().len() > settings.max_headers {
            return Some(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE);
        }
        // Resetting a stream frees its place at once, while its handler runs on. Each handler holds the peer.
        let handlers = Arc::strong_count(&self.0).saturating_sub(2); // so do the connection and this
        let is_full = request.version() == Version::HTTP_2 && handlers >= 2 * settings.max_streams as usize;
        is_full.then_some(StatusCode::SERVICE_UNAVAILABLE)
    }
}

impl hyper::service::Service<Request<Incoming>> for Service {
    type Response = Response<ResponseBody>;
    type Error = Infallible;
    type Future = Responding;

    fn call(&self, request: Request<Incoming>) -> Responding {
        let (peer, activity) = (&self.0, &self.0.activity);
        activity.established.set(true);
        activity.is_http10.set(request.version() == Version::HTTP_10);
        let (context, cancel) = Context::background().with_cancel();
        let is_http2 = request.version() == Version::HTTP_2;
        let exchange = Some(Exchange { cancel, working: activity.begin(Work::Request), is_http2 });
        if let Some(status) = self.refusal(&request) {
            return Responding { step: Step::Decided(Box::new(plain(status))), exchange };
        }
        let (mut request, unasked) = request_body::wrap(request, activity, &peer.server.settings);
        request.extensions_mut().insert(peer.address);
        request.extensions_mut().insert(context);
        if is_http2 && request.method() == Method::CONNECT {
            request.extensions_mut().insert(InUse { _guard: Arc::new(activity.begin(Work::Request)) });
        }
        Responding { step: Step::Handling(peer.call(request), unasked), exchange }
    }
}

/// A response that says no more than its status.
fn plain(status: StatusCode) -> Response<Body> {
    let mut response = Response::new(format!("{status}\n").into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}

/// Lives until the response is complete, or hyper gives up on it. Dropping it ends the request's context.
struct Exchange {
    cancel: Cancel,
    working: Working,
    is_http2: bool,
}

impl Exchange {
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

enum Step {
    Handling(Call, Unasked),
    Decided(Box<Response<Body>>),
}

/// The wait for a handler's response.
pub(super) struct Responding {
    step: Step,
    exchange: Option<Exchange>,
}

impl Future for Responding {
    type Output = Result<Response<ResponseBody>, Infallible>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        self.exchange.iter().for_each(Exchange::cancel_if_hung_up);
        let response = match &mut self.step {
            Step::Decided(response) => mem::take(&mut **response),
            Step::Handling(call, unasked) => {
                let response = ready!(call.poll(cx));
                let response = response.unwrap_or_else(|| plain(StatusCode::INTERNAL_SERVER_ERROR));
                if response.status().is_success() && mem::take(unasked).ask() {
                    self.step = Step::Decided(Box::new(response));
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
                response
            }
        };
        let (mut head, body) = response.into_parts();
        body.declare_trailers(&mut head.headers);
        // The version is the connection's business. A proxy's response still has that of its backend.
        head.version = Version::HTTP_11;
        let exchange = self.exchange.take().expect("a response is given once");
        Poll::Ready(Ok(Response::from_parts(head, ResponseBody { body, exchange })))
    }
}

pub(super) struct ResponseBody {
    body: Body,
    exchange: Exchange,
}

impl http_body::Body for ResponseBody {
    type Data = Chunk;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut task::Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Chunk>>>> {
        let Self { body, exchange } = self.get_mut();
        exchange.cancel_if_hung_up();
        let frame = catch_unwind(AssertUnwindSafe(|| Pin::new(body).poll_frame(cx)))
            .unwrap_or_else(|_| Poll::Ready(Some(Err(io::Error::other("the response's body panicked")))));
        let unsent = || exchange.is_http2.then(|| exchange.working.activity.begin(Work::UnsentData));
        frame.map_ok(|frame| frame.map_data(|bytes| Chunk { bytes, unsent: unsent() }))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// A piece of a response. HTTP/2 keeps it until the client's window has let all of it through, which is how the
/// supervisor learns of a client that reads its socket and yet takes nothing.
pub(super) struct Chunk {
    bytes: Bytes,
    unsent: Option<Working>,
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        // The last part counts when the piece is dropped.
        if let Some(unsent) = self.unsent.as_ref().filter(|_| !self.bytes.is_empty()) {
            unsent.activity.note_progress();
        }
    }
}
