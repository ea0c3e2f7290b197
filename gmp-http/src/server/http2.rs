//! An HTTP/2 connection, and a task for each of its streams.
//!
//! No stream can use up what the others need. The connection's window has room for a full stream window of every
//! handler that may run, and a response that the client does not take is reset by itself.

use super::exchange::{Exchange, Responding, ResponseBody};
use super::handler::Peer;
use super::request_body::{self, Unasked};
use super::settings::GRACE;
use super::socket::Socket;
use super::supervisor::RESPONSE_NOT_TAKEN;
use crate::http2::{Arrivals, Inflow, Outflow, Piece, Pump};
use crate::runtime::{self, LazyTimer};
use crate::transport::Transport;
use crate::upgrade::{self, TunnelSender};
use crate::{Body, error, fields};
use gmp_sync::sync::CancelGuard;
use h2::server::{Handshake, SendResponse};
use h2::{Reason, RecvStream};
use http::header::DATE;
use http::{HeaderValue, Method, Request, Response, StatusCode, response};
use http_body::Body as _;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};
use std::time::SystemTime;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

pub(super) struct Connection {
    state: State,
    shared: Arc<Shared>,
    is_winding_down: bool,
}

enum State {
    ShakingHands(Handshake<Transport<Socket>, Piece>),
    Open(h2::server::Connection<Transport<Socket>, Piece>),
}

/// What the streams of one connection share.
struct Shared {
    peer: Arc<Peer>,
    arrivals: Arc<Arrivals>,
    /// Resetting a stream frees its place at once, while its handler runs on. So handlers have a limit of their own.
    places: Arc<Semaphore>,
    /// Dropping it has the supervisor wind the connection down.
    stays: Mutex<Option<CancelGuard>>,
}

impl Connection {
    pub(super) fn new(peer: &Arc<Peer>, transport: Transport<Socket>, stays: CancelGuard) -> Self {
        let settings = &peer.server.settings;
        let shared = Shared {
            peer: Arc::clone(peer),
            arrivals: Arc::default(),
            places: Arc::new(Semaphore::new(settings.max_handlers())),
            stays: Mutex::new(Some(stays)),
        };
        let state = State::ShakingHands(settings.http2().handshake(transport));
        Self { state, shared: Arc::new(shared), is_winding_down: false }
    }

    /// Tells the client to begin no more requests here.
    pub(super) fn wind_down(&mut self) {
        self.is_winding_down = true;
        if let State::Open(connection) = &mut self.state {
            connection.graceful_shutdown();
        }
    }
}

impl Future for Connection {
    type Output = io::Result<()>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if let State::ShakingHands(handshake) = &mut this.state {
            this.state = State::Open(ready!(Pin::new(handshake).poll(cx)).map_err(error::into_io)?);
            if this.is_winding_down {
                this.wind_down();
            }
        }
        let (State::Open(connection), shared) = (&mut this.state, &this.shared) else { return Poll::Pending };
        // h2 reads on at each accept. Input pauses until a whole batch is accepted, so nothing piles up inside h2.
        let is_paused = &shared.peer.activity.is_input_paused;
        for _batch in 0..2 {
            loop {
                let next = connection.poll_accept(cx);
                shared.arrivals.collect();
                let was_paused = is_paused.get();
                is_paused.set(matches!(next, Poll::Ready(Some(Ok(_)))));
                match next {
                    Poll::Ready(Some(Ok((request, reply)))) => shared.start(request, reply),
                    Poll::Ready(end) => {
                        return Poll::Ready(end.transpose().map(drop).map_err(error::into_io));
                    }
                    Poll::Pending if was_paused => break,
                    Poll::Pending => return Poll::Pending,
                }
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

impl Shared {
    fn start(self: &Arc<Self>, request: Request<RecvStream>, mut reply: SendResponse<Piece>) {
        if reply.poll_reset(&mut Context::from_waker(Waker::noop())).is_ready() {
            return;
        }
        let ((mut head, input), peer) = (request.into_parts(), &self.peer);
        let (mut body, mut first_read, mut tunnel) = (Body::empty(), None, None);
        if head.method == Method::CONNECT {
            let inflow = Inflow::new(input, &head.headers, &self.arrivals);
            tunnel = Some((upgrade::promise_tunnel(&mut head.extensions), inflow));
        } else if !input.is_end_stream() {
            let tell;
            (tell, first_read) = request_body::expects_continue(&head.headers).then(oneshot::channel).unzip();
            let inflow = Inflow::new(input, &head.headers, &self.arrivals);
            body = request_body::counted(inflow, &peer.activity, &peer.server.settings, tell);
        }
        let mut request = Request::from_parts(head, body);
        let exchange = Exchange::begin(peer, &mut request);
        let stream = Stream { shared: Arc::clone(self), reply, first_read, tunnel };
        match Arc::clone(&self.places).try_acquire_owned() {
            Ok(place) => {
                let responding = exchange.handle(peer, request, Unasked::default(), Some(place));
                peer.server.spawn(stream.respond(responding));
            }
            Err(_) => peer.server.spawn(stream.queue(exchange, request)),
        }
    }

    fn wind_down(&self) {
        let stays = runtime::lock(&self.stays).take();
        drop(stays);
    }
}

struct Stream {
    shared: Arc<Shared>,
    reply: SendResponse<Piece>,
    /// For a client that waits for `100 Continue`. It has a message when the body is first read.
    first_read: Option<oneshot::Receiver<()>>,
    tunnel: Option<(TunnelSender, Inflow)>,
}

impl Stream {
    /// The handlers of abandoned requests have every place. Later requests had better use a new connection.
    async fn queue(mut self, exchange: Exchange, request: Request<Body>) {
        self.shared.wind_down();
        let mut place = pin!(runtime::timeout(GRACE, Arc::clone(&self.shared.places).acquire_owned()));
        let place = poll_fn(|cx| match self.reply.poll_reset(cx) {
            Poll::Ready(_) => Poll::Ready(None),
            Poll::Pending => place.as_mut().poll(cx).map(Some),
        });
        let Some(place): Option<Option<Result<OwnedSemaphorePermit, _>>> = place.await else { return };
        let responding = match place {
            Some(Ok(place)) => exchange.handle(&self.shared.peer, request, Unasked::default(), Some(place)),
            _ => exchange.refuse(StatusCode::SERVICE_UNAVAILABLE),
        };
        self.respond(responding).await;
    }

    async fn respond(mut self, mut responding: Responding) {
        let is_malformed = responding.is_malformed();
        let Some(response) = poll_fn(|cx| self.poll_response(cx, &mut responding)).await else { return };
        drop(responding);
        if is_malformed {
            return Box::pin(self.reject(response)).await;
        }
        if let Some(mut pump) = self.send_head(response) {
            let mut timer = LazyTimer::default();
            poll_fn(|cx| self.poll_body(cx, &mut pump, &mut timer)).await;
        }
    }

    /// Sends the refusal of a malformed request, and then resets its stream (RFC 9113, 8.1.1).
    ///
    /// The refusal leaves the stream open, as a closed one cannot be reset. A reset discards what h2 has queued.
    async fn reject(mut self, refusal: Response<ResponseBody>) {
        let (head, mut body) = refusal.into_parts();
        let frame = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await;
        let text = frame.and_then(|frame| frame.ok()?.into_data().ok()).unwrap_or_default();
        let Ok(output) = self.reply.send_response(for_http2(head), false) else { return };
        let mut outflow = Outflow::new(output);
        if outflow.send(text, false).is_ok() {
            runtime::timeout(GRACE, poll_fn(|cx| outflow.poll_flush(cx))).await;
        }
        outflow.reset(Reason::PROTOCOL_ERROR);
    }

    /// `None` if the client has given up.
    fn poll_response(
        &mut self,
        cx: &mut Context<'_>,
        responding: &mut Responding,
    ) -> Poll<Option<Response<ResponseBody>>> {
        let response = Pin::new(responding).poll(cx);
        // A body that is still alive when the handler grants the request may be read at any time.
        let is_granted = matches!(&response, Poll::Ready(Ok(response)) if response.status().is_success());
        let is_wanted = match self.first_read.as_mut().map(|first_read| Pin::new(first_read).poll(cx)) {
            Some(Poll::Ready(read)) => self.first_read.take().is_some() && read.is_ok(),
            Some(Poll::Pending) => is_granted,
            None => false,
        };
        if is_wanted {
            let mut interim = Response::new(());
            *interim.status_mut() = StatusCode::CONTINUE;
            _ = self.reply.send_informational(interim);
        }
        match response {
            Poll::Ready(response) => Poll::Ready(response.ok()),
            Poll::Pending => self.reply.poll_reset(cx).map(|_| None),
        }
    }

    /// Returns what sends the body, if there is one.
    fn send_head(&mut self, response: Response<ResponseBody>) -> Option<Pump<ResponseBody>> {
        let (head, body) = response.into_parts();
        let head = for_http2(head);
        let tunnel = self.tunnel.take().filter(|_| head.status().is_success());
        let (length, is_whole) =
            (fields::content_length(head.headers()), body.is_end_stream() && tunnel.is_none());
        let output = self.reply.send_response(head, is_whole).ok()?;
        if let Some((sender, inflow)) = tunnel {
            let working = self.shared.peer.activity.begin();
            sender.send(inflow.on_drop(|_| drop(working)), Outflow::new(output));
            return None;
        }
        (!is_whole).then(|| Pump::new(output, body, length))
    }

    fn poll_body(
        &self,
        cx: &mut Context<'_>,
        pump: &mut Pump<ResponseBody>,
        timer: &mut LazyTimer,
    ) -> Poll<()> {
        let peer = &self.shared.peer;
        let settings = &peer.server.settings;
        while pump.poll(cx).is_pending() {
            let Some(since) = pump.stalled_since else { return Poll::Pending };
            ready!(timer.poll_until(cx, since.checked_add(settings.write_timeout)));
            // What the window has let through waits for the socket. The supervisor judges whether that moves.
            if peer.activity.write_blocked.get() && !pump.outflow.is_flushed() {
                pump.stalled_since = None;
                continue;
            }
            pump.outflow.reset(Reason::CANCEL);
            settings.report(Some(peer.address), &error::timed_out(RESPONSE_NOT_TAKEN));
            if peer.activity.requests() == 1 {
                self.shared.wind_down();
            }
            break;
        }
        Poll::Ready(())
    }
}

/// A response's head with a date, and with no field of HTTP/1.
fn for_http2(mut head: response::Parts) -> Response<()> {
    fields::fit_for_http2(&mut head.headers);
    head.headers.entry(DATE).or_insert_with(|| {
        HeaderValue::try_from(httpdate::fmt_http_date(SystemTime::now())).expect("a date is plain text")
    });
    Response::from_parts(head, ())
}
