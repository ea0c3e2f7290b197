//! Ends a connection that has run out of time, and tells it when to wind down.
//!
//! At any moment one deadline applies. It follows from the connection's [`Activity`]:
//!
//! | the connection | ends |
//! |---|---|
//! | has bytes that the socket does not take | `write_timeout` after the last progress |
//! | has a request under way | never, unless the client has hung up |
//! | is receiving a head | `header_timeout` after that began |
//! | is idle | `idle_timeout` after the last request, gracefully |
//!
//! The kernel reports room for a write only when much of its buffer is free. So while a write waits, the supervisor
//! also samples the kernel's backlog, and takes a smaller one for progress.
//!
//! Once it is winding down, the last two get only a moment. One timer serves them all, and a request that arrives
//! whole and is answered in time never touches it.

use super::activity::Activity;
use super::handler::{Handler, Shared};
use super::settings::GRACE;
use super::socket::Socket;
use crate::error::{invalid_data, timed_out};
use crate::runtime::{self, ContextEnd, LazyTimer};
use crate::transport::Tcp;
use gmp_sync::sync::CancelGuard;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

/// How often the backlog is sampled in one `write_timeout`.
const BACKLOG_SAMPLES: u32 = 4;

pub(super) const RESPONSE_NOT_TAKEN: &str = "the client did not take its response in time";

/// What the supervised future speaks.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Protocol {
    Undecided,
    Http1,
    Http2,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Writing,
    Handling,
    ReadingHead,
    Idle,
}

pub(super) struct Supervisor<'a> {
    server: &'a Shared,
    socket: &'a Socket,
    activity: &'a Activity,
    draining: ContextEnd,
    aborting: ContextEnd,
    timer: LazyTimer,
    /// When a later request's head began, and the last progress before that, which tells one head from the next.
    head: Option<(Instant, Instant)>,
    /// The last sample of the kernel's backlog, with its time.
    backlog: Option<(Instant, usize)>,
    winding_down_since: Option<Instant>,
}

impl<'a> Supervisor<'a> {
    pub(super) fn new(server: &'a Shared, socket: &'a Socket) -> Self {
        Self {
            server,
            socket,
            activity: &socket.activity,
            draining: ContextEnd::new(server.draining.clone()),
            aborting: ContextEnd::new(server.aborting.clone()),
            timer: LazyTimer::default(),
            head: None,
            backlog: None,
            winding_down_since: None,
        }
    }

    /// Has the connection wind down when the guard is dropped, as it does at a shutdown.
    pub(super) fn keep_open(&mut self) -> CancelGuard {
        let (draining, drain) = self.server.draining.with_cancel();
        self.draining = ContextEnd::new(draining);
        drain.cancel_on_drop()
    }

    /// Polls `future` until it is ready, or its time is up. `wind_down` asks it to take no more requests.
    pub(super) async fn run<F: Future>(
        &mut self,
        protocol: Protocol,
        mut future: Pin<&mut F>,
        wind_down: fn(Pin<&mut F>),
    ) -> io::Result<F::Output> {
        let mut wind_down = Some(wind_down);
        poll_fn(|cx| {
            loop {
                if let Poll::Ready(output) = future.as_mut().poll(cx) {
                    return Poll::Ready(Ok(output));
                }
                if self.activity.line.is_too_long() {
                    return Poll::Ready(Err(invalid_data("the request's target is too long")));
                }
                let phase = self.phase(protocol);
                // An HTTP/2 client is told which of its requests it must send again, so it may be asked to go then too.
                let is_unused =
                    phase == Phase::Idle || phase == Phase::ReadingHead && protocol == Protocol::Http2;
                if protocol == Protocol::Http1 && phase == Phase::Handling && self.poll_hang_up(cx).is_ready()
                {
                    continue;
                }
                if self.winding_down_since.is_none() && self.draining.poll(cx).is_ready() {
                    self.winding_down_since = Some(runtime::now());
                }
                if self.winding_down_since.is_some() {
                    if self.aborting.poll(cx).is_ready() {
                        return Poll::Ready(Err(timed_out("the shutdown ran out of time")));
                    }
                    // hyper would drop a request of which it has only a part.
                    if let Some(wind_down) = wind_down.take_if(|_| phase != Phase::ReadingHead || is_unused) {
                        wind_down(future.as_mut());
                        continue;
                    }
                }
                // The timer is never set for longer than `idle_timeout`, so these two need no look at their deadlines.
                let is_at_ease =
                    phase == Phase::Idle || phase == Phase::Handling && !self.activity.hung_up.get();
                if is_at_ease && self.winding_down_since.is_none() && self.timer.is_waiting(cx) {
                    return Poll::Pending;
                }
                ready!(self.poll_deadline(cx, phase));
                if phase == Phase::Writing && self.may_go_on_writing() {
                    continue;
                }
                if !is_unused || self.winding_down_since.is_some() {
                    return Poll::Ready(Err(self.expire(phase)));
                }
                self.winding_down_since = Some(runtime::now());
            }
        })
        .await
    }

    fn phase(&self, protocol: Protocol) -> Phase {
        let activity = self.activity;
        if !activity.established.get() {
            Phase::ReadingHead
        } else if activity.write_blocked.get() {
            Phase::Writing
        } else if activity.requests() > 0 {
            Phase::Handling
        } else if protocol == Protocol::Http1 && activity.has_input.get() {
            Phase::ReadingHead
        } else {
            Phase::Idle
        }
    }

    /// Ready when the client closes its side, and when it counts as gone. The exchange sees that at its next poll.
    fn poll_hang_up(&self, cx: &mut Context<'_>) -> Poll<()> {
        if self.activity.hung_up.get() {
            return Poll::Pending;
        }
        if self.activity.is_half_closed.get() {
            ready!(self.socket.poll_broken(cx));
        } else {
            ready!(self.socket.poll_hang_up(cx));
            if self.server.settings.half_close {
                self.activity.is_half_closed.set(true);
                return Poll::Ready(());
            }
        }
        self.activity.note_progress();
        self.activity.hung_up.set(true);
        Poll::Ready(())
    }

    #[inline(never)]
    fn poll_deadline(&mut self, cx: &mut Context<'_>, phase: Phase) -> Poll<()> {
        let settings = &self.server.settings;
        let progress = self.activity.last_progress();
        let mut deadline = match phase {
            Phase::Writing => {
                let since = self.backlog.map_or(progress, |(sampled_at, _)| sampled_at.max(progress));
                since.checked_add(settings.write_timeout / BACKLOG_SAMPLES)
            }
            Phase::Handling if !self.activity.hung_up.get() => None,
            // Async code expects to be dropped when its client leaves, and would not look at a context.
            Phase::Handling if matches!(self.server.handler, Handler::Tower(_)) => {
                progress.checked_add(GRACE / 2)
            }
            Phase::Handling => progress.checked_add(settings.write_timeout),
            Phase::ReadingHead => self.head_began(progress).checked_add(settings.header_timeout),
            Phase::Idle if self.winding_down_since.is_some() => None,
            Phase::Idle => progress.checked_add(settings.idle_timeout),
        };
        let mut period = settings.write_timeout.min(settings.idle_timeout);
        if let Some(since) = self.winding_down_since {
            period = period.min(GRACE);
            if matches!(phase, Phase::ReadingHead | Phase::Idle) {
                deadline = runtime::earliest(deadline, since.max(progress).checked_add(GRACE));
            }
        }
        self.timer.poll_until_or_wake(cx, deadline, period)
    }

    /// Samples the backlog. False if the client has taken nothing for the whole `write_timeout`.
    fn may_go_on_writing(&mut self) -> bool {
        let (backlog, progress) = (self.socket.backlog(), self.activity.last_progress());
        let earlier = self.backlog.filter(|&(sampled_at, _)| sampled_at >= progress);
        let has_shrunk = earlier.is_some_and(|(_, earlier)| backlog < earlier);
        if has_shrunk {
            self.activity.note_progress();
        }
        let now = runtime::now();
        self.backlog = Some((now, backlog));
        has_shrunk || earlier.is_none() || now - progress < self.server.settings.write_timeout
    }

    fn head_began(&mut self, progress: Instant) -> Instant {
        if !self.activity.established.get() {
            return self.activity.accepted_at;
        }
        self.head.take_if(|(_, after)| *after != progress);
        self.head.get_or_insert_with(|| (runtime::now(), progress)).0
    }

    fn expire(&self, phase: Phase) -> io::Error {
        match phase {
            Phase::Writing => {
                self.socket.reset_on_close();
                timed_out(RESPONSE_NOT_TAKEN)
            }
            Phase::Handling => {
                io::Error::new(io::ErrorKind::ConnectionAborted, "the client left before its response")
            }
            Phase::ReadingHead => timed_out("the client did not send its headers in time"),
            Phase::Idle => timed_out("the client did not close an idle connection when asked"),
        }
    }
}
