//! One request on one stream. Its caller sends the body while it waits for the response.

use super::connection::{Lease, Place};
use crate::client::attempt::{Attempt, Failure, Fate};
use crate::client::sent::{Progress, Sent};
use crate::http2::{Inflow, Pump};
use crate::runtime::ContextEnd;
use crate::{Body, error, fields, upgrade};
use gmp_sync::sync::{Cancel, Context};
use h2::Reason;
use http::{Method, Response};
use http_body::Body as _;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, Waker};

impl Lease {
    /// With `is_last_try_here`, a refusal retires the connection.
    pub(in crate::client) fn send(
        self,
        attempt: &Attempt<'_>,
        body: Body,
        is_last_try_here: bool,
    ) -> Result<Response<Body>, Failure> {
        let (Self { mut sender, place }, request) = (self, attempt.head.for_http2()?);
        let (length, is_connect) =
            (fields::content_length(request.headers()), request.method() == Method::CONNECT);
        let is_whole = body.is_end_stream() && !is_connect;
        let (mut response, output) = match sender.send_request(request, is_whole) {
            Ok(stream) => stream,
            Err(error)
                if matches!(
                    sender.poll_ready(&mut task::Context::from_waker(Waker::noop())),
                    Poll::Ready(Err(_))
                ) =>
            {
                place.connection.retire();
                let fate = if place.is_first { Fate::Refused } else { Fate::Missed };
                return Err(Failure { error: error::into_io(error), fate, body: Some(body) });
            }
            Err(error) => return Err(error::invalid_input(error).into()),
        };
        drop(sender);

        let (body, progress) = attempt.upload(body);
        let mut pump = Pump::new(output, body.rewindable(), length);
        pump.is_eager = true;
        let mut is_sending = !is_whole && !is_connect;
        let waited = attempt.wait(progress.as_ref(), |cx| {
            // A response that has arrived counts even if the body fails now.
            let polled = Pin::new(&mut response).poll(cx);
            if polled.is_pending()
                && is_sending
                && let Poll::Ready(sent) = pump.poll(cx)
            {
                is_sending = false;
                sent?;
            }
            polled.map(io::Result::Ok)
        });
        let response = match waited.and_then(|result| result) {
            Ok(Ok(response)) => response,
            Ok(Err(error)) => {
                let is_first = response.stream_id().as_u32() == 1;
                let (error, fate) = judge(error, &place, is_first, is_last_try_here);
                return Err(Failure { error, fate, body: pump.body.rewind() });
            }
            Err(error) => {
                place.abandon();
                return Err(progress.as_ref().and_then(Progress::take_failure).unwrap_or(error).into());
            }
        };
        place.note_response();

        let ((mut head, input), place) = (response.into_parts(), Arc::new(place));
        if fields::has_padded_value(&head.headers) {
            pump.outflow.reset(Reason::PROTOCOL_ERROR);
            return Err(error::invalid_data("a header's value begins or ends with white space").into());
        }
        if is_connect && head.status.is_success() {
            let inflow = Inflow::new(input, &head.headers, &place.connection.arrivals);
            upgrade::promise_tunnel(&mut head.extensions).send(inflow.on_drop(|_| drop(place)), pump.outflow);
            return Ok(Response::from_parts(head, Body::empty()));
        }
        let upload = is_sending.then(|| finish_upload(pump, attempt.context, Arc::clone(&place)));
        if input.is_end_stream()
            || attempt.head.method == Method::HEAD
            || matches!(head.status.as_u16(), 204 | 304)
        {
            return Ok(Response::from_parts(head, Body::empty()));
        }
        // As over HTTP/1, dropping an unfinished response ends the whole exchange.
        let inflow = Inflow::new(input, &head.headers, &place.connection.arrivals).on_drop(move |is_whole| {
            upload.filter(|_| !is_whole).inspect(Cancel::cancel);
            drop(place);
        });
        Ok(Response::from_parts(head, attempt.download(inflow)))
    }
}

/// What a stream's error says of its request (RFC 9113, 8.7).
fn judge(error: h2::Error, place: &Place, is_first: bool, is_last_try_here: bool) -> (io::Error, Fate) {
    let connection = &place.connection;
    let fate = match error.reason().filter(|_| error.is_remote()) {
        Some(Reason::HTTP_1_1_REQUIRED) => Fate::NeedsHttp1,
        // h2 gives the server's `GOAWAY` only to the streams that it leaves out.
        Some(_) if error.is_go_away() && is_first => Fate::Refused,
        Some(_) if error.is_go_away() => Fate::Missed,
        Some(Reason::REFUSED_STREAM) => Fate::Refused,
        None if !error.is_reset() && connection.was_shared() => Fate::Lost,
        _ => Fate::Failed,
    };
    if !error.is_reset() || fate == Fate::Refused && is_last_try_here {
        connection.retire();
    }
    match connection.is_broken() {
        true => (io::Error::new(ErrorKind::TimedOut, "the server did not answer a ping"), fate),
        false => (error::into_io(error), fate),
    }
}

/// Sends the rest of a body whose response has begun, until that is done or cancelled.
fn finish_upload(mut pump: Pump<Sent>, context: Option<&Context>, place: Arc<Place>) -> Cancel {
    let (wanted, cancel) = context.cloned().unwrap_or_default().with_cancel();
    let (mut end, held) = (ContextEnd::new(wanted), (place, cancel.clone().cancel_on_drop()));
    pump.body.forget_sent();
    gmp_core::spawn_future(poll_fn(move |cx| {
        let _held = &held;
        if end.poll(cx).is_ready() {
            pump.outflow.reset(Reason::CANCEL);
            return Poll::Ready(());
        }
        pump.poll(cx).map(drop)
    }));
    cancel
}
