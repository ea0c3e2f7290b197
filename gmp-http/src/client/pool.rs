//! Finding or opening a connection.
//!
//! A connection's task runs on the runtime that opened it, and ends with that. So each runtime has connections of its
//! own, and only a short lock is shared between runtimes. hyper-util's pool has neither that, nor a way to ask for a
//! new connection, nor a second HTTP/2 connection when the first is full.

use super::attempt::Keeping;
use super::connect::{Connector, Origin, Protocols};
use super::{http1, http2};
use crate::error::timed_out;
use gmp_core::io::RuntimeId;
use gmp_core::shim::{Mutex, lock};
use gmp_sync::sync::{Context, Semaphore};
use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// How long a request waits for a connection that another is opening, before it opens its own.
const TURN_PATIENCE: Duration = Duration::from_secs(1);

/// Which connections a request may use.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reuse {
    Any,
    /// Only one that was opened since then.
    Since(Instant),
    /// Only a new one, which no other request shares meanwhile.
    Never,
}

pub(super) enum Lease {
    Http1(http1::Lease),
    Http2(http2::Lease),
}

/// A runtime, and an origin's host, port, use of TLS and protocols.
type Key = (Option<RuntimeId>, Option<(String, u16, bool, Protocols)>);

pub(super) struct Pool {
    /// An entry lives for as long as a call or a connection holds it.
    hosts: Mutex<HashMap<Key, Weak<Host>>>,
    connector: Connector,
    keeping: Keeping,
}

/// One runtime's connections to one origin.
struct Host {
    http1: Arc<http1::Idle>,
    http2: Arc<http2::Connections>,
    /// Held while a connection is opened that others may be able to share.
    turn: Semaphore,
    /// One for each such connection that is being opened, with or without the turn. It ends with that attempt.
    openings: Mutex<Vec<Context>>,
    chose_http1: AtomicBool,
}

impl Host {
    fn take(&self, reuse: Reuse, may_queue: bool) -> Option<Lease> {
        let shared = |not_before| self.http2.take(not_before, may_queue).map(Lease::Http2);
        match reuse {
            Reuse::Any => self.http1.take().map(Lease::Http1).or_else(|| shared(None)),
            Reuse::Since(time) => shared(Some(time)),
            Reuse::Never => None,
        }
    }

    /// Lists an attempt to open a connection that others may be able to share, until the result is dropped.
    fn begin_opening(&self) -> impl Drop + use<> {
        let ((opening, end), mut openings) = (Context::background().with_cancel(), lock(&self.openings));
        openings.retain(|opening| opening.err().is_none());
        openings.push(opening);
        drop(openings);
        end.cancel_on_drop()
    }

    /// For a request whose own connection has failed. A server that takes no more connections may still get to it on
    /// a full one, or on one that was being opened at that moment.
    fn take_any(&self, reuse: Reuse, limit: &Context) -> Option<Lease> {
        let openings = if reuse == Reuse::Never { Vec::new() } else { lock(&self.openings).clone() };
        self.take(reuse, true).or_else(|| {
            openings.iter().filter(|_| limit.err().is_none()).find_map(|opening| {
                gmp_sync::select! {
                    recv(opening.done()) -> _ => {}
                    recv(limit.done()) -> _ => {}
                }
                self.take(reuse, true)
            })
        })
    }
}

impl Pool {
    pub(super) fn new(connector: Connector, keeping: Keeping) -> Self {
        Self { hosts: Mutex::default(), connector, keeping }
    }

    fn host(&self, origin: Option<&Origin>) -> Arc<Host> {
        let origin = origin.map(|it| (it.authority.host().to_owned(), it.port(), it.is_https, it.protocols));
        let key = (RuntimeId::current(), origin);
        let mut hosts = lock(&self.hosts);
        if let Some(host) = hosts.get(&key).and_then(Weak::upgrade) {
            return host;
        }
        // A full table is swept, and left at most half full.
        if hosts.len() == hosts.capacity() {
            hosts.retain(|_, host| host.strong_count() > 0);
            let count = hosts.len();
            hosts.reserve(count);
        }
        let (http1, http2, openings, chose_http1) = Default::default();
        let host = Arc::new(Host { http1, http2, turn: Semaphore::new(1), openings, chose_http1 });
        hosts.insert(key, Arc::downgrade(&host));
        host
    }

    pub(super) fn lease(
        &self,
        origin: &Origin,
        reuse: Reuse,
        context: &Context,
        timeout: Duration,
    ) -> io::Result<Lease> {
        let host = self.host(Some(origin));
        if let Some(lease) = host.take(reuse, false) {
            return Ok(lease);
        }
        let (limit, cancel) = context.with_timeout(timeout);
        let _cancel = cancel.cancel_on_drop();
        self.share_or_open(&host, origin, reuse, &limit).or_else(|mut error| {
            context.err().map_or(Ok(()), Err)?;
            if limit.err().is_some() {
                error = timed_out(format!("no answer within {timeout:?}"));
            }
            host.take_any(reuse, &limit).ok_or_else(|| {
                io::Error::new(error.kind(), format!("cannot connect to {}: {error}", origin.authority))
            })
        })
    }

    fn share_or_open(
        &self,
        host: &Arc<Host>,
        origin: &Origin,
        reuse: Reuse,
        limit: &Context,
    ) -> io::Result<Lease> {
        if origin.is_https && !self.connector.has_tls() {
            self.connector.set_up_tls(&self.host(None).turn, limit)?;
        }
        let may_share = || {
            reuse != Reuse::Never && origin.protocols != Protocols::Http1 && !host.chose_http1.load(Relaxed)
        };
        let (mut _turn, mut _opening) = (None, None);
        if may_share() {
            let (patience, cancel) = limit.with_timeout(TURN_PATIENCE);
            let turn = host.turn.acquire_context(&patience, 1);
            cancel.cancel();
            host.http2.await_answer(limit);
            limit.err().map_or(Ok(()), Err)?;
            if let Some(lease) = host.take(reuse, false) {
                return Ok(lease);
            }
            _turn = turn.ok().filter(|_| may_share());
            _opening = may_share().then(|| host.begin_opening());
        }
        let (stream, keeping) = (self.connector.connect(origin, limit)?, self.keeping.clone());
        let is_http2 = origin.protocols == Protocols::Http2 || stream.negotiated_http2();
        host.chose_http1.store(!is_http2, Relaxed);
        if is_http2 {
            let (lease, task) =
                Arc::clone(&host.http2).open(stream, reuse != Reuse::Never, keeping, limit)?;
            spawn_holding(Arc::clone(host), task);
            return Ok(Lease::Http2(lease));
        }
        let (lease, task) = Arc::clone(&host.http1).open(stream, keeping)?;
        spawn_holding(Arc::clone(host), task);
        Ok(Lease::Http1(lease))
    }
}

fn spawn_holding(host: Arc<Host>, task: impl Future<Output = ()> + Send + 'static) {
    let task = Box::pin(task);
    gmp_core::spawn_future(async move {
        task.await;
        drop(host);
    });
}
