//! Which connection takes a request, and when one is given up.
//!
//! A connection takes no more streams than its server allows. Further requests get another connection, as they would
//! over HTTP/1. A *retired* connection takes no requests, and closes after its last.
//!
//! A balancer may drop a connection and tell nobody. So one that has brought nothing since a request was sent comes
//! into *doubt*, when that request is given up or after [`SILENCE`]. It is pinged, and takes no requests until it
//! brings something. After [`PATIENCE`] it counts as broken. An idle or a busy connection is never pinged.

use crate::client::attempt::{Keeping, MAX_HEAD};
use crate::client::connect::{self, Stream};
use crate::error;
use crate::http2::{Arrivals, Piece, SEND_BUFFER};
use crate::runtime::{self, ContextEnd, LazyTimer, earliest, lock};
use gmp_sync::chan::{self, Receiver, Sender};
use gmp_sync::sync::Context;
use h2::client::SendRequest;
use h2::{Ping, PingPong};
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{self, Poll, Waker};
use std::time::{Duration, Instant};

/// How much a server may send ahead of the reader of one response.
const STREAM_WINDOW: u32 = 1 << 20;
/// The most streams on one connection. Its window has room for all of them, so unread responses hold up no other.
const MAX_STREAMS: usize = 256;
const SILENCE: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(15);
/// A new request waits for a doubt to clear for this long and two round trips, before it opens another connection.
const PONG_SLACK: Duration = Duration::from_millis(50);
/// gRPC servers close a connection that pings more often than this between two responses.
const MAX_PINGS: u8 = 2;

/// The connections to one origin.
#[derive(Default)]
pub(in crate::client) struct Connections(Mutex<Vec<Arc<Connection>>>);

pub(super) struct Connection {
    pub arrivals: Arc<Arrivals>,
    /// Counts the reads that brought something.
    reads: Arc<AtomicU64>,
    opened_at: Instant,
    round_trip: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// `None` once it is retired. h2 closes a connection that has neither this nor streams.
    sender: Option<SendRequest<Piece>>,
    max_streams: usize,
    streams: usize,
    requests: u64,
    /// Requests that were given up before their responses. Their handlers may still run, and count against us.
    abandoned: usize,
    /// Since when, and at what count of reads, a request has waited with nothing arriving.
    silent_since: Option<(Instant, u64)>,
    doubt: Option<Doubt>,
    pings: u8,
    is_broken: bool,
    idle_since: Option<Instant>,
    closing_since: Option<Instant>,
    task: Option<Waker>,
}

struct Doubt {
    since: Instant,
    reads: u64,
    is_pinged: bool,
    /// Disconnects when the doubt is over.
    over: (Sender<()>, Receiver<()>),
}

/// The right to send one request.
pub(in crate::client) struct Lease {
    pub(super) sender: SendRequest<Piece>,
    pub(super) place: Place,
}

/// One of a connection's streams. Dropping it frees the place.
pub(super) struct Place {
    pub connection: Arc<Connection>,
    /// It was the connection's first.
    pub is_first: bool,
    reads_before: u64,
}

impl Connections {
    /// A stream on a connection that was opened no earlier than `not_before`. With `may_queue` it may be a full one,
    /// where h2 keeps the request until there is room.
    pub(in crate::client) fn take(&self, not_before: Option<Instant>, may_queue: bool) -> Option<Lease> {
        let connections = lock(&self.0);
        connections.iter().filter(|it| Some(it.opened_at) >= not_before).find_map(|it| it.lease(may_queue))
    }

    /// Gives a connection that has just come into doubt a moment to answer.
    pub(in crate::client) fn await_answer(&self, limit: &Context) {
        let doubt = lock(&self.0).iter().rev().find_map(|connection| {
            let state = lock(&connection.state);
            let doubt = state.doubt.as_ref().filter(|_| state.sender.is_some())?;
            Some((doubt.over.1.clone(), doubt.since + PONG_SLACK + 2 * connection.round_trip))
        });
        if let Some((over, until)) = doubt {
            gmp_sync::select! {
                recv(over) -> _ => {}
                recv(limit.done()) -> _ => {}
                recv(chan::at(until)) -> _ => {}
            }
        }
    }

    /// Shakes hands, and gives the new connection's first lease and its task. Others may use it if `is_shared`.
    pub(in crate::client) fn open(
        self: Arc<Self>,
        stream: Stream,
        is_shared: bool,
        keeping: Keeping,
        limit: &Context,
    ) -> io::Result<(Lease, impl Future<Output = ()> + Send + use<>)> {
        let mut builder = h2::client::Builder::new();
        builder.enable_push(false).max_header_list_size(MAX_HEAD as u32).max_send_buffer_size(SEND_BUFFER);
        builder
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(MAX_STREAMS as u32 * STREAM_WINDOW);
        // No stream may begin before the server has said how many it takes.
        builder.initial_max_send_streams(0);
        let (reads, began_at) = (Arc::default(), runtime::now());
        let handshake = builder.handshake(stream.counting_reads(Arc::clone(&reads)));
        let (sender, mut driver) = connect::within(limit, async { handshake.await.map_err(error::into_io) })?;
        let settings = poll_fn(|cx| match Pin::new(&mut driver).poll(cx) {
            _ if driver.max_concurrent_send_streams() > 0 => Poll::Ready(Ok(())),
            Poll::Ready(Ok(())) => {
                Poll::Ready(Err(io::Error::new(ErrorKind::UnexpectedEof, "the server closed")))
            }
            Poll::Ready(Err(error)) => Poll::Ready(Err(error::into_io(error))),
            Poll::Pending => Poll::Pending,
        });
        connect::within(limit, settings)?;

        let (opened_at, max_streams) =
            (runtime::now(), driver.max_concurrent_send_streams().min(MAX_STREAMS));
        let state = Mutex::new(State { sender: Some(sender), max_streams, ..State::default() });
        let connection = Connection {
            arrivals: Arc::default(),
            reads,
            opened_at,
            round_trip: opened_at - began_at,
            state,
        };
        let connection = Arc::new(connection);
        let lease = connection.lease(true).expect("it is neither retired nor in doubt");
        match is_shared {
            true => lock(&self.0).push(Arc::clone(&connection)),
            false => connection.retire(),
        }
        Ok((lease, async move { self.drive(&connection, driver, keeping).await }))
    }

    async fn drive(
        &self,
        connection: &Arc<Connection>,
        mut driver: h2::client::Connection<Stream, Piece>,
        keeping: Keeping,
    ) {
        let mut pings = driver.ping_pong().expect("nobody else pings");
        let (mut client, mut timer) = (ContextEnd::new(keeping.client), LazyTimer::default());
        poll_fn(|cx| {
            let polled = Pin::new(&mut driver).poll(cx);
            connection.arrivals.collect();
            if polled.is_ready() {
                return Poll::Ready(());
            }
            let is_unwanted = client.poll(cx).is_ready();
            let is_surplus = keeping.max_idle != usize::MAX && lock(&self.0).len() > keeping.max_idle;
            let max_streams = driver.max_concurrent_send_streams().min(MAX_STREAMS);
            let mut state = lock(&connection.state);
            (state.max_streams, state.task) = (max_streams, Some(cx.waker().clone()));
            state.sender.take_if(|_| is_unwanted);
            loop {
                let idle_timeout = if is_surplus { Duration::ZERO } else { keeping.idle_timeout };
                let Some(next) = state.review(connection.reads.load(Relaxed), idle_timeout, &mut pings, cx)
                else {
                    return Poll::Ready(());
                };
                task::ready!(timer.poll_until(cx, next));
            }
        })
        .await;
        connection.retire();
        lock(&self.0).retain(|listed| !Arc::ptr_eq(listed, connection));
        lock(&connection.state).doubt = None;
    }
}

impl State {
    /// Does what is due, and says when to look again. `None` ends the connection.
    fn review(
        &mut self,
        reads: u64,
        idle_timeout: Duration,
        pings: &mut PingPong,
        cx: &mut task::Context<'_>,
    ) -> Option<Option<Instant>> {
        let now = runtime::now();
        self.doubt.take_if(|doubt| doubt.reads != reads);
        self.silent_since.take_if(|(_, before)| *before != reads);
        if self.silent_since.take_if(|(since, _)| *since + SILENCE <= now).is_some() && self.streams > 0 {
            self.begin_doubt(reads);
        }
        if let Some(doubt) = self.doubt.as_mut().filter(|doubt| !doubt.is_pinged) {
            if self.pings < MAX_PINGS {
                (self.pings, doubt.is_pinged) = (self.pings + 1, true);
                _ = (pings.poll_pong(cx), pings.send_ping(Ping::opaque()));
            } else {
                (self.sender, self.doubt) = (None, None);
            }
        }
        let broken_at = self.doubt.as_ref().map(|doubt| doubt.since + PATIENCE);
        self.is_broken = broken_at.is_some_and(|at| at <= now);
        let mut idle_until = self.idle_since.and_then(|since| since.checked_add(idle_timeout));
        if idle_until.is_some_and(|until| until <= now) {
            self.sender = None;
        }
        if self.sender.is_none() {
            // h2 is closing it, which takes long only if the server does not read.
            idle_until = self.idle_since.map(|_| *self.closing_since.get_or_insert(now) + PATIENCE);
        }
        if self.is_broken || idle_until.is_some_and(|until| until <= now) {
            return None;
        }
        Some(earliest(earliest(broken_at, idle_until), self.silent_since.map(|(since, _)| since + SILENCE)))
    }

    fn begin_doubt(&mut self, reads: u64) {
        self.doubt.take_if(|doubt| doubt.reads != reads);
        self.doubt.get_or_insert_with(|| Doubt {
            since: runtime::now(),
            reads,
            is_pinged: false,
            over: chan::bounded(0),
        });
    }

    fn wake_task(&mut self) {
        self.task.take().into_iter().for_each(Waker::wake);
    }
}

impl Connection {
    fn lease(self: &Arc<Self>, may_queue: bool) -> Option<Lease> {
        let (mut state, reads) = (lock(&self.state), self.reads.load(Relaxed));
        if state.doubt.as_ref().is_some_and(|doubt| doubt.reads == reads)
            || state.streams >= state.max_streams && !may_queue
        {
            return None;
        }
        let sender = state.sender.clone()?;
        (state.streams, state.requests, state.idle_since) = (state.streams + 1, state.requests + 1, None);
        if state.silent_since.is_none_or(|(_, before)| before != reads) {
            state.silent_since = Some((runtime::now(), reads));
        }
        Some(Lease {
            sender,
            place: Place { connection: Arc::clone(self), is_first: state.requests == 1, reads_before: reads },
        })
    }

    pub(super) fn retire(&self) {
        let mut state = lock(&self.state);
        state.sender = None;
        state.wake_task();
    }

    /// Whether it has carried more than one request.
    pub(super) fn was_shared(&self) -> bool {
        lock(&self.state).requests > 1
    }

    /// Whether it was given up for not answering a ping.
    pub(super) fn is_broken(&self) -> bool {
        lock(&self.state).is_broken
    }
}

impl Place {
    pub(super) fn note_response(&self) {
        lock(&self.connection.state).pings = 0;
    }

    /// The caller has given up before the response.
    pub(super) fn abandon(&self) {
        let (mut state, reads) = (lock(&self.connection.state), self.connection.reads.load(Relaxed));
        state.abandoned += 1;
        if state.abandoned >= state.max_streams {
            state.sender = None;
        } else if reads == self.reads_before {
            state.begin_doubt(reads);
        }
        state.wake_task();
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut state = lock(&self.connection.state);
        state.streams -= 1;
        if state.streams == 0 {
            state.idle_since = Some(runtime::now());
            state.wake_task();
        }
    }
}
