//! What one connection is doing, as its socket, its requests and their bodies report it.
//!
//! The reporters may run in other goroutines than the supervisor, and do not wake it. They leave the time of what
//! they did, and the supervisor looks at least once in its shortest timeout, so no deadline is late. Each stores
//! the time before it changes a count, and the supervisor reads them in the other order, so none is early.

use super::request_line::RequestLine;
use crate::runtime;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

/// A fact about a connection. Only the connection's own task acts on it.
#[derive(Default)]
pub(super) struct Flag(AtomicBool);

impl Flag {
    pub(super) fn get(&self) -> bool {
        self.0.load(Acquire)
    }

    pub(super) fn set(&self, value: bool) {
        self.0.store(value, Release);
    }
}

/// One place among a limited number. Dropping it frees the place.
pub(super) struct ConnectionSlot(Arc<AtomicUsize>);

impl ConnectionSlot {
    pub(super) fn try_take(taken: &Arc<AtomicUsize>, limit: usize) -> Option<Self> {
        let (before, permit) = (taken.fetch_add(1, Relaxed), Self(Arc::clone(taken)));
        (before < limit).then_some(permit)
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

pub(super) struct Activity {
    pub accepted_at: Instant,
    /// Nanoseconds from `accepted_at` to the last progress.
    progress: AtomicU64,
    /// The [`Working`]s.
    requests: AtomicU32,
    /// A request has begun.
    pub established: Flag,
    /// Bytes have arrived since the last request ended. With none under way, they are the next one's head.
    pub has_input: Flag,
    /// The kernel refused the last write.
    pub write_blocked: Flag,
    /// The client has closed its side, and may still wait for its response.
    pub is_half_closed: Flag,
    /// An HTTP/1 handler has yet to give its response.
    pub is_deciding: Flag,
    /// Reads of the socket wait, with no waker.
    pub is_input_paused: Flag,
    /// The client counts as gone.
    pub hung_up: Flag,
    /// A request's body was dropped before its end, so the client may still be sending.
    pub body_abandoned: Flag,
    /// An HTTP/1.0 client takes the connection's end for the end of the response.
    pub is_http10: Flag,
    pub line: RequestLine,
    _place: ConnectionSlot,
}

impl Activity {
    pub(super) fn new(place: ConnectionSlot, max_line: usize) -> Self {
        Self {
            accepted_at: runtime::now(),
            progress: AtomicU64::new(0),
            requests: AtomicU32::new(0),
            established: Flag::default(),
            has_input: Flag::default(),
            write_blocked: Flag::default(),
            is_half_closed: Flag::default(),
            is_deciding: Flag::default(),
            is_input_paused: Flag::default(),
            hung_up: Flag::default(),
            body_abandoned: Flag::default(),
            is_http10: Flag::default(),
            line: RequestLine::new(max_line),
            _place: place,
        }
    }

    pub(super) fn requests(&self) -> u32 {
        self.requests.load(Acquire)
    }

    pub(super) fn last_progress(&self) -> Instant {
        self.accepted_at + Duration::from_nanos(self.progress.load(Relaxed))
    }

    pub(super) fn note_progress(&self) {
        let elapsed = runtime::now().saturating_duration_since(self.accepted_at);
        self.progress.store(elapsed.as_nanos() as u64, Relaxed);
    }

    /// Records a write that went through, or that has to wait. The usual one needs no look at the clock.
    pub(super) fn note_write(&self, blocked: bool) {
        if blocked != self.write_blocked.get() || !blocked && self.hung_up.get() {
            self.note_progress();
        }
        self.write_blocked.set(blocked);
    }

    pub(super) fn begin(self: &Arc<Self>) -> Working {
        self.requests.fetch_add(1, AcqRel);
        Working { activity: Arc::clone(self) }
    }
}

/// Keeps the connection from being idle: a response that is not complete, a body that is being read, or a tunnel.
pub(super) struct Working {
    pub activity: Arc<Activity>,
}

impl Drop for Working {
    fn drop(&mut self) {
        self.activity.note_progress();
        self.activity.has_input.set(false);
        self.activity.requests.fetch_sub(1, AcqRel);
    }
}
