//! The descriptor of an intercepted call, which stays the same open file for as long as the call lasts.
//!
//! A thread that blocks in `read` holds the open file, not its number. If another closes the descriptor, and the
//! number is reused, the read still gets the first file's data. A parked goroutine has only the number, and must
//! use it again when it wakes. Duplicating it for every wait would double the descriptors in use.
//!
//! So a call that has to wait counts itself as a *user* of the number. [`before_close`] finds the users, makes one
//! duplicate for them, and starts a new *generation*. A user that finds the generation changed moves to the
//! duplicate, which the last of them closes. Closing waits for *attempts* that are under way, which never block, so
//! that none can land on the number's next file.
//!
//! A close that gmp does not see leaves no duplicate. The call finds that out from the poller before it uses the number
//! again (`poller::one_shot`), and fails with `EBADF`.

use super::call::Call;
use super::watcher;
use crate::goroutine::Claim;
use crate::parking::{self, UndoHook, Wait};
use crate::poller::one_shot::{self, Distrust, Listing, Want, cause};
use crate::sched;
use crate::shim::Ordering::{AcqRel, Acquire, Release};
use crate::shim::{self, AtomicU64, Mutex, lock};
use crate::sys::one_shot::duplicate;
use crate::sys::watchable::{self, Verdict};
use crate::util::fd_table::FdTable;
use std::io::ErrorKind;
use std::ops::RangeInclusive;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::Instant;

const ATTEMPT: u64 = 1;
const USER: u64 = 1 << 16;
const GENERATION: u64 = 1 << 40;

/// After about one wait in this many, a descriptor follows its goroutine to another P's shard of the poller.
const MOVE_EVERY: u32 = 16;

#[derive(Default)]
#[repr(align(64))]
struct Record {
    /// The generation, its users, and the attempts under way.
    state: AtomicU64,
    /// Locked from before the generation changes until its entry is here.
    closed: Mutex<Vec<Closed>>,
}

/// An earlier generation, some of whose users have not noticed yet.
struct Closed {
    generation: u64,
    users: u64,
    /// Without one, for lack of descriptors, they get `EBADF`.
    duplicate: Option<Arc<OwnedFd>>,
}

static RECORDS: FdTable<Record> = FdTable::new();

fn users(state: u64) -> u64 {
    state % GENERATION / USER
}

impl Record {
    /// Applies `change` to the state. False if the generation is over.
    fn update(&self, generation: u64, change: impl Fn(u64) -> u64) -> bool {
        let within = |state| (state / GENERATION == generation).then(|| change(state));
        self.state.fetch_update(AcqRel, Acquire, within).is_ok()
    }

    /// For each user of a generation that is over, once.
    #[cold]
    fn take_duplicate(&self, generation: u64) -> Option<Arc<OwnedFd>> {
        let mut closed = lock(&self.closed);
        let index = closed.iter().position(|closed| closed.generation == generation)?;
        closed[index].users -= 1;
        if closed[index].users == 0 {
            closed.swap_remove(index).duplicate
        } else {
            closed[index].duplicate.clone()
        }
    }
}

/// Whether an intercepted call has had to wait for `fd`, and has not returned. A signal handler may call this.
#[inline]
pub fn is_waited_for(fd: RawFd) -> bool {
    RECORDS.existing(fd).is_some_and(|record| users(record.state.load(Acquire)) > 0)
}

/// Moves the calls that wait for `fd` to a duplicate. A signal handler or a child process may not call this.
pub fn before_close(fd: RawFd) {
    move_users(fd, 0);
}

/// As [`before_close`], for all of these numbers at once.
pub fn before_close_range(range: RangeInclusive<RawFd>) {
    let last = *range.end();
    RECORDS.numbers_in(range).filter(|&fd| is_waited_for(fd)).for_each(|fd| move_users(fd, last));
}

/// Whether the poller may wait for `fd` in a caller's place. It takes several system calls.
pub fn is_watchable(fd: RawFd) -> bool {
    watchable::verdict(fd) == Verdict::Yes
}

/// For any caller of `epoll_ctl` but a signal handler or a child process. It keeps the result until `fd` has been added.
pub fn before_joining_set(fd: RawFd) -> Option<Distrust> {
    // gmp's own sets are nobody's to wait for.
    if shim::Unintercepted::is_counted() && shim::Unintercepted::is_held() {
        return None;
    }
    let _unintercepted = shim::Unintercepted::enter();
    let mut claims = Vec::new();
    let distrust = (!is_watchable(fd)).then(|| one_shot::distrust_sets(&mut claims));
    claims.into_iter().for_each(sched::wake);
    distrust
}

/// The duplicate gets a number above `floor`.
#[cold]
#[inline(never)]
fn move_users(fd: RawFd, floor: RawFd) {
    let Some(record) = RECORDS.existing(fd) else { return };
    let _unintercepted = shim::Unintercepted::enter();
    let duplicate = duplicate(fd, floor).map(Arc::new);
    let mut closed = lock(&record.closed);
    let next = |state: u64| Some((state - users(state) * USER).wrapping_add(GENERATION));
    let (Ok(state) | Err(state)) = record.state.fetch_update(AcqRel, Acquire, next);
    if users(state) > 0 {
        closed.push(Closed { generation: state / GENERATION, users: users(state), duplicate });
    }
    drop(closed);
    while !record.state.load(Acquire).is_multiple_of(USER) {
        shim::yield_thread();
    }
    one_shot::evict(fd).into_iter().for_each(sched::wake);
}

/// The open file that an intercepted call is about.
pub struct Descriptor {
    /// -1 once the file is lost, so that calls fail with `EBADF`.
    number: RawFd,
    /// The record and generation that it is a user of.
    using: Option<(&'static Record, u64)>,
    duplicate: Option<Arc<OwnedFd>>,
}

impl Descriptor {
    /// Costs nothing until the call has to wait.
    #[inline]
    pub fn new(number: RawFd) -> Self {
        Self { number, using: None, duplicate: None }
    }

    /// From now on it stays the same file, even if its number is closed.
    pub fn retain(&mut self) {
        if self.using.is_none() {
            let enter = |record: &'static Record| (record, record.state.fetch_add(USER, AcqRel) / GENERATION);
            self.using = RECORDS.get(self.number).map(enter);
        }
    }

    /// The number that stands for the file just now.
    #[inline]
    pub fn number(&mut self) -> RawFd {
        while self.is_closed() {
            self.follow();
        }
        self.number
    }

    /// Makes a system call that cannot block, on a number that is not closed meanwhile.
    #[inline]
    pub fn attempt<T>(&mut self, call: impl FnOnce(RawFd) -> T) -> T {
        while let Some((record, generation)) = self.using {
            if record.update(generation, |state| state + ATTEMPT) {
                let result = call(self.number);
                record.state.fetch_sub(ATTEMPT, Release);
                return result;
            }
            self.follow();
        }
        call(self.number)
    }

    fn is_closed(&self) -> bool {
        self.using.is_some_and(|(record, generation)| record.state.load(Acquire) / GENERATION != generation)
    }

    #[cold]
    fn follow(&mut self) {
        let duplicate = self.using.take().and_then(|(record, generation)| record.take_duplicate(generation));
        self.move_to(duplicate);
    }

    /// Without a duplicate, the file is lost.
    fn move_to(&mut self, duplicate: Option<Arc<OwnedFd>>) {
        self.release();
        self.duplicate = duplicate;
        self.number = self.duplicate.as_ref().map_or(-1, |duplicate| duplicate.as_raw_fd());
        self.retain();
    }

    fn release(&mut self) {
        if let Some((record, generation)) = self.using.take()
            && !record.update(generation, |state| state - USER)
        {
            record.take_duplicate(generation);
        }
    }
}

impl Drop for Descriptor {
    #[inline]
    fn drop(&mut self) {
        self.release();
    }
}

impl std::fmt::Debug for Descriptor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Descriptor").field(&self.number).finish()
    }
}

/// What a call waits for of one descriptor.
#[derive(Debug)]
pub struct Interest {
    /// Which one.
    pub descriptor: Descriptor,
    /// In the bits of `poll`.
    pub events: i16,
}

/// How a wait for descriptors has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Woke {
    /// The call is worth trying again.
    Ready,
    /// The deadline has passed.
    TimedOut,
    /// A signal's handler has run, of a kind that [ends](Call::end_by) the call.
    Interrupted,
    /// The poller may not or cannot watch one of them, so the call must hold its thread.
    Unwatchable,
}

impl Call {
    /// Lets the goroutines that wait for the caller's P run first. False if there are none.
    pub fn give_way(&self) -> bool {
        sched::yield_to_others()
    }

    /// Parks until one of `interests` may be ready. Of the callers that `consume` what they wait for, an event
    /// wakes one at a time.
    pub fn wait(&self, interests: &mut [Interest], consumes: bool, deadline: Option<Instant>) -> Woke {
        loop {
            let (wait, mut claims) = (Wait::new(), Vec::new());
            let ticket = wait.ticket().0;
            let enlist = |_, interest| self.enlist(interest, consumes, ticket, &mut claims);
            let enlisted = interests.iter_mut().try_fold(None, enlist);
            claims.into_iter().for_each(sched::wake);
            let ended = match enlisted {
                Ok(_) => self
                    .park(wait, interests, deadline)
                    .ok_or_else(|| if self.is_interrupted() { Woke::Interrupted } else { Woke::TimedOut }),
                Err(ended) => wait.cancel().map_or(ended, Ok),
            };
            // Whoever claims a ticket has taken it off one list.
            if enlisted.is_err() || ended.is_err() || interests.len() > 1 {
                interests.iter().for_each(|interest| one_shot::delist(interest.descriptor.number, ticket));
            }
            if ended == Ok(cause::EVICTED) {
                continue;
            }
            // A call that only looks takes its numbers anew each time, as the kernel does.
            if let (true, [Interest { descriptor, .. }]) = (consumes, &mut *interests) {
                let listed_as = descriptor.number;
                let is_same =
                    |listing| descriptor.attempt(|fd| fd != listed_as || one_shot::is_same_file(fd, listing));
                if ended == Ok(cause::REPLACED) || !enlisted.ok().flatten().is_none_or(is_same) {
                    descriptor.move_to(None);
                    return Woke::Ready;
                }
            }
            return ended.err().unwrap_or(Woke::Ready);
        }
    }

    /// A goroutine that is abandoned here gives up its descriptors, so that closing them really closes their files.
    fn park(&self, wait: Wait, interests: &mut [Interest], deadline: Option<Instant>) -> Option<u32> {
        let (ticket, interests) = (wait.ticket().0, Mutex::new(interests));
        let give_up = UndoHook::new(|_| {
            for Interest { descriptor, .. } in lock(&interests).iter_mut() {
                one_shot::delist(descriptor.number, ticket);
                *descriptor = Descriptor::new(-1);
            }
        });
        self.heeding_signals(|| wait.park_or(&give_up, self.name, deadline))
    }

    /// Fails with the way in which the wait is to end without parking.
    fn enlist(
        &self,
        Interest { descriptor, events }: &mut Interest,
        consumes: bool,
        ticket: crate::goroutine::Ticket,
        claims: &mut Vec<Claim>,
    ) -> Result<Option<Listing>, Result<u32, Woke>> {
        descriptor.retain();
        self.scheduler.expect_bytes(descriptor.number);
        let want = Want { events: *events as u16, consumes };
        let place = (sched::processor_index(), parking::random(MOVE_EVERY) == 0);
        // As an attempt it comes wholly before a close, which then finds the ticket, or wholly after.
        let mut enlist = |fd| match fd {
            -1 => None,
            _ => Some(match self.scheduler.poller.enlist_once(place, (fd, want, ticket), claims) {
                Err(error) if watcher::is_needed_after(&error) => {
                    watcher::enlist(fd, want, ticket).map(|()| None)
                }
                enlisted => enlisted.map(Some),
            }),
        };
        let mut enlisted = descriptor.attempt(&mut enlist);
        if matches!(&enlisted, Some(Err(error)) if error.kind() == ErrorKind::ResourceBusy)
            && let Some(duplicate) = descriptor.attempt(|fd| duplicate(fd, 0))
        {
            descriptor.move_to(Some(Arc::new(duplicate)));
            enlisted = descriptor.attempt(enlist);
        }
        enlisted.ok_or(Ok(cause::READY))?.map_err(|_| Err(Woke::Unwatchable))
    }
}
