//! Waits for descriptors that gmp does not own: those of intercepted calls.
//!
//! Such a descriptor may be closed, replaced or changed where gmp cannot see it. So **the kernel's registration is the
//! only memory that is trusted**. The kernel keys it by open file and number, and ends it with the file. It lasts
//! from a descriptor's first wait, in the same set as gmp's own sockets, and is level-triggered and one-shot. Arming
//! it succeeds only if the number still stands for the file that was added. That one system call therefore proves
//! that the file is of a kind that may be watched, and that its next event will come. A call that has waited
//! [confirms](is_same_file) the file in the same way before it uses the number again. An event that comes late, or
//! for an earlier file, only makes a waiter try its call again.
//!
//! A lasting edge-triggered registration would spare the arming, but nothing would tell of a file that had been
//! replaced: its successor's events would never come.
//!
//! A registration is armed for all that its waiters want. An event wakes every waiter that only looks, as `poll`
//! does, and the first of those that consume, as `read` does. If any are left it is armed again, and so reports
//! again for as long as the descriptor stays ready.
//!
//! Two cases need more:
//!
//! - A set has one registration for a file and a number. So one of gmp's own sockets [reserves](reserve) its
//!   number, and an intercepted call on it waits for a duplicate.
//! - An epoll set may be watched only while all of its members may. So the sets are [distrusted](distrust_sets)
//!   before any other file is added to one, and each is then examined anew.

use crate::goroutine::{Claim, Runnable, Ticket};
use crate::shim::{Mutex, lock};
use crate::sys::one_shot::{self, Events, FAILURES, OneShotSet};
use crate::sys::watchable::{self, Verdict};
use crate::util::fd_table::FdTable;
use std::collections::{BTreeSet, VecDeque};
use std::io::{self, ErrorKind};
use std::os::fd::RawFd;
use std::sync::LazyLock;

/// Why a wait was claimed.
pub(crate) mod cause {
    pub(crate) const READY: u32 = 0;
    /// The registration has been withdrawn, and the waiter must enlist again.
    pub(crate) const EVICTED: u32 = 1;
    /// The descriptor was closed unseen.
    pub(crate) const REPLACED: u32 = 2;
}

/// What a waiter wants of a descriptor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Want {
    pub events: Events,
    pub consumes: bool,
}

/// Where a waiter was listed, and for which of the files that its number has had.
#[derive(Clone, Copy)]
pub(crate) struct Listing {
    set: OneShotSet,
    file: u32,
}

/// Waiters that want the same, from the same set. Those without a set have a thread that watches for them.
struct Line {
    set: Option<OneShotSet>,
    want: Want,
    tickets: VecDeque<Ticket>,
}

/// All that is kept for one descriptor number.
#[derive(Default)]
struct Waiters {
    /// The shard and the set that the number was last added to.
    home: Option<(usize, OneShotSet)>,
    /// Counts the times that the number was found to stand for another file.
    file: u32,
    is_epoll_set: bool,
    /// The member for which an epoll set was last refused.
    odd_member: Option<RawFd>,
    reservations: u32,
    /// Empty ones are kept for their memory.
    lines: Vec<Line>,
}

static WAITERS: FdTable<Mutex<Waiters>> = FdTable::new();

/// The program's epoll sets. It is locked after a number's `Waiters`.
#[derive(Default)]
struct Sets {
    /// Each is listed before its members are examined.
    trusted: BTreeSet<RawFd>,
    /// How many [`Distrust`] guards there are.
    distrusts: usize,
}

static SETS: LazyLock<Mutex<Sets>> = LazyLock::new(Mutex::default);

impl Waiters {
    fn lines_of(&mut self, set: OneShotSet) -> impl Iterator<Item = &mut Line> {
        self.lines.iter_mut().filter(move |line| line.set == Some(set) && !line.tickets.is_empty())
    }

    /// `None` if nobody waits in this set.
    fn wanted_of(&mut self, set: OneShotSet) -> Option<Events> {
        self.lines_of(set).map(|line| line.want.events).reduce(|all, events| all | events)
    }

    /// Arms the registration for its waiters, and for `more`.
    fn rearm(&mut self, fd: RawFd, set: OneShotSet, more: Events) -> io::Result<()> {
        set.rearm(fd, self.wanted_of(set).unwrap_or(0) | more)
    }

    fn claim_all(&mut self, set: OneShotSet, cause: u32) -> impl Iterator<Item = Claim> {
        self.lines_of(set).flat_map(move |line| line.claim_all(cause))
    }

    fn push(&mut self, set: Option<OneShotSet>, want: Want, ticket: Ticket) {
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

    /// Whether the file that `fd` stands for may be watched.
    fn examine(&mut self, fd: RawFd) -> bool {
        let verdict = watchable::verdict(fd);
        self.is_epoll_set = verdict == Verdict::AsItsMembers;
        if !self.is_epoll_set {
            return verdict == Verdict::Yes;
        }
        // Listing a large set's members for each of its waits would be slow, and a needless refusal does no harm.
        if self.odd_member.is_some_and(|member| watchable::verdict(member) == Verdict::No) {
            return false;
        }
        let mut sets = lock(&SETS);
        sets.trusted.insert(fd);
        let is_changing = sets.distrusts > 0;
        drop(sets);
        let outcome = if is_changing { Err(None) } else { watchable::check_members(fd) };
        self.odd_member = outcome.err().flatten();
        outcome.is_ok()
    }

    /// Registers a file that may be watched.
    fn add(&mut self, fd: RawFd, set: OneShotSet, more: Events, claims: &mut Vec<Claim>) -> io::Result<()> {
        match set.add(fd, more) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => self.rearm(fd, set, more),
            added => added.map(|()| claims.extend(self.claim_all(set, cause::REPLACED))),
        }
    }

    /// Ends the registrations that have waiters, and claims those.
    fn evict(&mut self, fd: RawFd) -> Vec<Claim> {
        let mut claims = Vec::new();
        self.home = None;
        while let Some(line) = self.lines.iter_mut().find(|line| !line.tickets.is_empty()) {
            match line.set {
                Some(set) if set.remove(fd).is_ok() => claims.extend(self.claim_all(set, cause::EVICTED)),
                Some(set) => claims.extend(self.claim_all(set, cause::REPLACED)),
                None => claims.extend(line.claim_all(cause::EVICTED)),
            }
        }
        claims
    }
}

impl Line {
    fn claim_all(&mut self, cause: u32) -> impl Iterator<Item = Claim> {
        self.tickets.drain(..).filter_map(move |ticket| ticket.claim(cause))
    }
}

/// Has `ticket` claimed when `fd` is ready. `set` gives a shard's set, and `own` is the caller's shard, which the
/// descriptor `moves` to if nobody else waits for it. The caller wakes those that end up in `claims`.
///
/// It fails with `ResourceBusy` for a reserved number, and with `Unsupported` for a file that may not be watched.
pub(super) fn enlist(
    set: impl Fn(usize) -> OneShotSet,
    (own, moves): (usize, bool),
    (fd, want, ticket): (RawFd, Want, Ticket),
    claims: &mut Vec<Claim>,
) -> io::Result<Listing> {
    let waiters = &mut *lock(WAITERS.get(fd).ok_or(ErrorKind::Unsupported)?);
    if waiters.reservations > 0 {
        return Err(ErrorKind::ResourceBusy.into());
    }
    let mut is_known = false;
    if let Some((shard, home)) = waiters.home.filter(|&(shard, home)| set(shard) == home) {
        let leaves = moves && shard != own && waiters.wanted_of(home).is_none();
        is_known = if leaves { home.remove(fd) } else { waiters.rearm(fd, home, want.events) }.is_ok();
        if !is_known {
            waiters.file = waiters.file.wrapping_add(1);
            claims.extend(waiters.claim_all(home, cause::REPLACED));
        } else if !leaves {
            waiters.push(Some(home), want, ticket);
            return Ok(Listing { set: home, file: waiters.file });
        }
        waiters.home = None;
    }
    if !is_known && !waiters.examine(fd) {
        return Err(ErrorKind::Unsupported.into());
    }
    let set = set(own);
    waiters.add(fd, set, want.events, claims)?;
    waiters.home = Some((own, set));
    waiters.push(Some(set), want, ticket);
    Ok(Listing { set, file: waiters.file })
}

/// Lists a waiter that somebody else watches for, so that [`evict`] finds it.
pub(crate) fn enlist_unarmed(fd: RawFd, want: Want, ticket: Ticket) {
    WAITERS.get(fd).into_iter().for_each(|waiters| lock(waiters).push(None, want, ticket));
}

/// Removes a waiter, if it is still listed. Its registration may stay armed, and then reports to nobody.
pub(crate) fn delist(fd: RawFd, ticket: Ticket) {
    let Some(mut waiters) = WAITERS.existing(fd).map(lock) else { return };
    let take = |line: &mut Line| {
        line.tickets.remove(line.tickets.iter().position(|&listed| listed == ticket)?);
        Some(line.set)
    };
    // An epoll set is armed only while it has waiters, so that evicting them keeps the poller from its members.
    if let Some(Some(set)) = waiters.lines.iter_mut().find_map(take)
        && waiters.is_epoll_set
    {
        _ = waiters.rearm(fd, set, 0);
    }
}

/// For a waiter whose wait is over: false if `fd` has been closed unseen since it was listed.
pub(crate) fn is_same_file(fd: RawFd, Listing { set, file }: Listing) -> bool {
    let Some(mut waiters) = WAITERS.existing(fd).map(lock) else { return true };
    // Whoever has moved the registration has confirmed the file in doing so.
    let has_moved = waiters.home.is_none_or(|(_, home)| home != set);
    waiters.file == file && (has_moved || waiters.rearm(fd, set, 0).is_ok())
}

/// Claims all who wait for a descriptor that is about to be closed, in whichever runtime.
pub(crate) fn evict(fd: RawFd) -> Vec<Claim> {
    WAITERS.existing(fd).map_or_else(Vec::new, |waiters| lock(waiters).evict(fd))
}

/// Keeps intercepted calls from registering a number, or from arming what is registered under it.
pub(crate) struct Reservation(&'static Mutex<Waiters>);

/// For one of gmp's own sockets, before it is registered. The caller wakes those that end up in `claims`.
pub(crate) fn reserve(fd: RawFd, claims: &mut Vec<Claim>) -> Option<Reservation> {
    let shared = WAITERS.get(fd)?;
    let mut waiters = lock(shared);
    waiters.reservations += 1;
    claims.append(&mut waiters.evict(fd));
    Some(Reservation(shared))
}

impl Drop for Reservation {
    fn drop(&mut self) {
        lock(self.0).reservations -= 1;
    }
}

/// While it lives, the poller watches none of the program's epoll sets.
#[derive(Debug)]
pub struct Distrust(());

/// Before a file that may not be watched joins an epoll set. Which numbers stand for that set is not known, so this
/// evicts the waiters of them all. The caller wakes those that end up in `claims`.
pub(crate) fn distrust_sets(claims: &mut Vec<Claim>) -> Distrust {
    let mut sets = lock(&SETS);
    sets.distrusts += 1;
    let trusted = sets.trusted.clone();
    drop(sets);
    for (fd, waiters) in trusted.into_iter().filter_map(|fd| Some((fd, WAITERS.existing(fd)?))) {
        let mut waiters = lock(waiters);
        claims.append(&mut waiters.evict(fd));
        lock(&SETS).trusted.remove(&fd);
    }
    Distrust(())
}

impl Drop for Distrust {
    fn drop(&mut self) {
        lock(&SETS).distrusts -= 1;
    }
}

/// Collects the goroutines that are woken by the one-shot registrations among a set's `events`.
pub(super) fn dispatch(set: OneShotSet, events: &mio::Events, woken: &mut Vec<Runnable>) {
    for (fd, mut happened) in events.iter().filter_map(one_shot::decode) {
        let Some(mut waiters) = WAITERS.existing(fd).map(lock) else { continue };
        let Some(wanted) = waiters.wanted_of(set) else { continue };
        // mio does not tell of every bit, so an event that seems to be nobody's is everybody's.
        if happened & (wanted | FAILURES) == 0 {
            happened = wanted;
        }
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
            woken.extend(waiters.claim_all(set, cause::REPLACED).filter_map(Claim::into_runnable));
        }
    }
}
