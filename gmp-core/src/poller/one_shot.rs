//! Waits for descriptors that gmp does not own: those of intercepted calls.
//!
//! Such a descriptor may be closed or replaced at any time, so nothing that is remembered about it can be trusted.
//! Each wait arms a level-triggered, one-shot registration anew, and the kernel says if that has gone. An event
//! that comes late, or for an earlier file with the same number, only makes a waiter try its call again.
//!
//! The registrations are in a set of their own, nested in each shard, so they cannot clash with a socket of
//! gmp's that is being polled through its raw descriptor.
//!
//! A set holds one registration for a descriptor, armed for all that its waiters want. An event wakes every
//! waiter that only looks, as `poll` does, and the first of those that consume, as `read` does. If any are left it
//! is armed again, and so reports again for as long as the descriptor stays ready.

use crate::goroutine::{Claim, Runnable, Ticket};
use crate::shim::{Mutex, lock};
use crate::sys::one_shot::{Events, FAILURES, OneShotSet};
use crate::util::fd_table::FdTable;
use mio::Token;
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, RawFd};

/// Stands for the nested set among a shard's events.
pub(super) const TOKEN: Token = Token(usize::MAX);

const NO_SET: RawFd = -1;

/// Why a wait was claimed.
pub(crate) mod cause {
    pub(crate) const READY: u32 = 0;
    /// The descriptor is about to be closed.
    pub(crate) const CLOSING: u32 = 1;
    /// It was closed unseen, and its number is another file's.
    pub(crate) const REPLACED: u32 = 2;
}

/// What a waiter wants of a descriptor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Want {
    pub events: Events,
    pub consumes: bool,
}

/// Waiters that want the same, from the same set.
struct Line {
    set: RawFd,
    want: Want,
    tickets: VecDeque<Ticket>,
}

#[derive(Default)]
struct Waiters {
    /// The shard that the descriptor was last added to: only a guess at where to find it.
    shard: usize,
    /// Empty ones are kept for their memory.
    lines: Vec<Line>,
}

static WAITERS: FdTable<Mutex<Waiters>> = FdTable::new();

impl Waiters {
    fn lines_of(&mut self, set: &OneShotSet) -> impl Iterator<Item = &mut Line> {
        let set = set.as_raw_fd();
        self.lines.iter_mut().filter(move |line| line.set == set && !line.tickets.is_empty())
    }

    /// `None` if nobody waits in this set.
    fn wanted_of(&mut self, set: &OneShotSet) -> Option<Events> {
        self.lines_of(set).map(|line| line.want.events).reduce(|all, events| all | events)
    }

    fn push(&mut self, set: RawFd, want: Want, ticket: Ticket) {
        let same = self.lines.iter().position(|line| (line.set, line.want) == (set, want));
        let index = same.or_else(|| self.lines.iter().position(|line| line.tickets.is_empty()));
        let index = index.unwrap_or_else(|| {
            self.lines.reserve_exact(1);
            self.lines.push(Line { set, want, tickets: VecDeque::with_capacity(1) });
            self.lines.len() - 1
        });
        let line = &mut self.lines[index];
        (line.set, line.want) = (set, want);
        line.tickets.push_back(ticket);
    }
}

impl Line {
    fn claim_all(&mut self, cause: u32) -> impl Iterator<Item = Claim> {
        self.tickets.drain(..).filter_map(move |ticket| ticket.claim(cause))
    }
}

/// Has `ticket` claimed when `fd` is ready. `set` gives a shard's set, and `own` is the caller's shard, which the
/// descriptor `moves` to if nobody else waits for it. The caller wakes those that end up in `claims`.
pub(super) fn enlist<'a>(
    set: impl Fn(usize) -> io::Result<&'a OneShotSet>,
    (own, moves): (usize, bool),
    (fd, want, ticket): (RawFd, Want, Ticket),
    claims: &mut Vec<Claim>,
) -> io::Result<()> {
    let mut waiters = lock(WAITERS.get(fd).ok_or(ErrorKind::Unsupported)?);
    let last = set(waiters.shard)?;
    let others = waiters.wanted_of(last);
    if moves && others.is_none() && waiters.shard != own {
        last.remove(fd);
    }
    let used = match last.rearm(fd, others.unwrap_or(0) | want.events) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            claims.extend(waiters.lines_of(last).flat_map(|line| line.claim_all(cause::REPLACED)));
            let new = set(own)?;
            let events = waiters.wanted_of(new).unwrap_or(0) | want.events;
            match new.add(fd, events) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => new.rearm(fd, events),
                added => added,
            }?;
            waiters.shard = own;
            new
        }
        rearmed => rearmed.map(|()| last)?,
    };
    waiters.push(used.as_raw_fd(), want, ticket);
    Ok(())
}

/// Lists a waiter that somebody else watches for, so that [`evict`] finds it.
pub(crate) fn enlist_unarmed(fd: RawFd, want: Want, ticket: Ticket) {
    WAITERS.get(fd).into_iter().for_each(|waiters| lock(waiters).push(NO_SET, want, ticket));
}

/// Removes a waiter, if it is still listed. Its registration stays armed, and then reports to nobody.
pub(crate) fn delist(fd: RawFd, ticket: Ticket) {
    let Some(waiters) = WAITERS.existing(fd) else { return };
    for line in &mut lock(waiters).lines {
        if let Some(place) = line.tickets.iter().position(|&listed| listed == ticket) {
            line.tickets.remove(place);
            return;
        }
    }
}

/// Claims all who wait for a descriptor that is about to be closed, in whichever runtime.
pub(crate) fn evict(fd: RawFd) -> Vec<Claim> {
    let Some(waiters) = WAITERS.existing(fd) else { return Vec::new() };
    lock(waiters).lines.iter_mut().flat_map(|line| line.claim_all(cause::CLOSING)).collect()
}

/// Collects the goroutines that the set's events wake.
pub(super) fn dispatch(set: &OneShotSet, woken: &mut Vec<Runnable>) {
    set.drain(|fd, happened| {
        let Some(mut waiters) = WAITERS.existing(fd).map(lock) else { return };
        for line in waiters.lines_of(set).filter(|line| happened & (line.want.events | FAILURES) != 0) {
            if line.want.consumes && happened & FAILURES == 0 {
                let first =
                    std::iter::from_fn(|| line.tickets.pop_front()).find_map(|t| t.claim(cause::READY));
                woken.extend(first.and_then(Claim::into_runnable));
            } else {
                woken.extend(line.claim_all(cause::READY).filter_map(Claim::into_runnable));
            }
        }
        if waiters.wanted_of(set).is_some_and(|events| set.rearm(fd, events).is_err()) {
            let claims = waiters.lines_of(set).flat_map(|line| line.claim_all(cause::REPLACED));
            woken.extend(claims.filter_map(Claim::into_runnable));
        }
    });
}
