//! HTTP/1 connections. Each has a task, which drives hyper and lists the connection whenever it is free again.

use super::attempt::{Attempt, Failure, Fate, Keeping, MAX_HEAD};
use super::connect::Stream;
use super::sent::{Progress, Sent};
use crate::runtime::{self, ContextEnd, LazyTimer, lock};
use crate::upgrade::Resetter;
use crate::{Body, error};
use gmp_net::{compat::Async, net::TcpStream};
use http::Response;
use http_body::Body as _;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::sync::{Arc, Mutex};

/// The most fields in a response's head. hyper sets 64 bytes aside for each in every parse, and malloc gives up to
/// 128 KiB without a system call.
const MAX_HEADERS: usize = 2000;

/// The unused connections to one origin, the longest unused first.
#[derive(Default)]
pub(super) struct Idle(Mutex<VecDeque<Arc<Mutex<Line>>>>);

struct Line {
    /// Dropping it closes the connection in good order.
    sender: Option<SendRequest<Sent>>,
    has_request: bool,
}

/// The right to send one request.
pub(super) struct Lease {
    line: Arc<Mutex<Line>>,
    was_kept: bool,
}

impl Idle {
    pub(super) fn take(&self) -> Option<Lease> {
        lock(&self.0).pop_back().map(|line| Lease { line, was_kept: true })
    }

    fn remove(&self, line: &Arc<Mutex<Line>>) -> bool {
        let mut lines = lock(&self.0);
        lines.iter().position(|listed| Arc::ptr_eq(listed, line)).and_then(|at| lines.remove(at)).is_some()
    }

    /// Gives the new connection's first lease, and its task.
    pub(super) fn open(
        self: Arc<Self>,
        stream: Stream,
        keeping: Keeping,
    ) -> io::Result<(Lease, impl Future<Output = ()> + Send + use<>)> {
        let mut builder = Builder::new();
        builder.max_buf_size(MAX_HEAD).max_headers(MAX_HEADERS);
        // RFC 9112, 5.1 and 5.2.
        builder.allow_spaces_after_header_name_in_responses(true);
        builder.allow_obsolete_multiline_headers_in_responses(true);
        let (sender, connection) =
            runtime::block_on(builder.handshake(TokioIo::new(stream))).map_err(error::into_io)?;
        let line = Arc::new(Mutex::new(Line { sender: Some(sender), has_request: false }));
        let lease = Lease { line: Arc::clone(&line), was_kept: false };
        Ok((lease, async move { self.drive(line, connection.with_upgrades(), keeping).await }))
    }

    async fn drive(&self, line: Arc<Mutex<Line>>, connection: impl Future, keeping: Keeping) {
        let (mut connection, mut client) = (pin!(connection), ContextEnd::new(keeping.client));
        let (mut idle_since, mut timer) = (None, LazyTimer::default());
        poll_fn(|cx| {
            let polled = connection.as_mut().poll(cx).map(drop);
            let mut state = lock(&line);
            let mut closes = false;
            if state.has_request {
                idle_since = None;
                // hyper becomes ready for the next request only during a poll.
                if polled.is_pending() && state.sender.as_ref().is_some_and(SendRequest::is_ready) {
                    state.has_request = false;
                    let mut lines = lock(&self.0);
                    closes = lines.len() >= keeping.max_idle;
                    if !closes {
                        lines.push_back(Arc::clone(&line));
                        idle_since = Some(runtime::now());
                    }
                }
            }
            if let Some(since) = idle_since
                && (polled.is_ready()
                    || client.poll(cx).is_ready()
                    || timer.poll_until(cx, since.checked_add(keeping.idle_timeout)).is_ready())
            {
                // If it is no longer listed, a request is about to be sent.
                (closes, idle_since) = (self.remove(&line), None);
            }
            state.sender.take_if(|_| closes);
            polled
        })
        .await;
    }
}

impl Lease {
    pub(super) fn send(self, attempt: &Attempt<'_>, body: Body) -> Result<Response<Body>, Failure> {
        let (body, progress) = attempt.upload(body);
        let request = attempt.head.for_http1(body);
        let mut line = lock(&self.line);
        let request = request.inspect_err(|_| line.sender = None)?;
        line.has_request = true;
        let mut response = pin!(line.sender.as_mut().expect("it is leased").try_send_request(request));
        drop(line);
        let mut failure = match attempt.wait(progress.as_ref(), |cx| response.as_mut().poll(cx))? {
            Ok(mut response) => {
                if !response.body().is_end_stream() {
                    attempt.head.check_codings(response.headers())?;
                }
                Resetter::attach::<Async<TcpStream>>(response.extensions_mut());
                return Ok(response.map(|body| attempt.download(body)));
            }
            Err(failure) => failure,
        };
        progress.as_ref().and_then(Progress::take_failure).map_or(Ok(()), Err)?;
        let (unsent, error) = (failure.take_message(), error::into_io(failure.into_error()));
        let is_closed = matches!(
            error.kind(),
            ErrorKind::UnexpectedEof
                | ErrorKind::ConnectionReset
                | ErrorKind::ConnectionAborted
                | ErrorKind::BrokenPipe
        );
        let fate = match unsent {
            Some(_) if self.was_kept => Fate::Missed,
            None if self.was_kept && is_closed => Fate::Lost,
            _ => Fate::Failed,
        };
        Err(Failure { error, fate, body: unsent.and_then(|request| request.into_body().rewind()) })
    }
}
