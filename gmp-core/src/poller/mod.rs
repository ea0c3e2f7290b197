//! A runtime's poller.
//!
//! It is passive: it returns the goroutines that an event woke, and the scheduler queues them.
//!
//! Descriptors are spread over *shards*, one for each P. A P polls its own first, so a connection's
//! goroutine and the kernel's state for it stay in one CPU's cache, and Ps share no lock. With a
//! single set, every event would go to whichever P polled next. A P that runs dry polls the others
//! too, and so does anybody who finds one neglected.
//!
//! One idle M sleeps on all the shards that have no keeper (`sched::keeper`), and on a control set with its waker and
//! its alarm. Only that M reads the control set, so nobody can eat a wake-up that was meant for it.
//! Where a sandbox refuses the alarm, that M sleeps with a timeout, and is interrupted whenever that changes.

mod members;
pub(crate) mod one_shot;
mod shard;
mod sleeper;
mod waiter;

pub(crate) use members::Membership;
pub(crate) use sleeper::ShardSleeper;
pub(crate) use waiter::{OTHERS_WAIT, Record, Waiter, call_wakers, join_batch};

use crate::clock::{self, NEVER, Nanos};
use crate::goroutine::{Claim, NOBODY, Runnable, Ticket};
use crate::shim::{Mutex, lock};
use crate::sys::fork::Process;
use crate::sys::{self, Alarm};
use crate::tuning;
use crossbeam_utils::CachePadded;
use mio::unix::SourceFd;
use mio::{Interest, Token};
use shard::{Selector, Shard, broken};
use std::io;
use std::io::ErrorKind::{PermissionDenied, Unsupported};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

pub(crate) struct Poller {
    /// A descriptor has been registered, so polling may find something.
    in_use: AtomicBool,
    /// A forked child shares the kernel's sets with this process.
    made_in: Process,
    shards: Box<[CachePadded<Shard>]>,
    control: CachePadded<Mutex<Selector>>,
    waker: mio::Waker,
    alarm: Option<Alarm>,
    alarm_is_refused: AtomicBool,
    /// When the alarm rings, or rang.
    alarm_time: CachePadded<Mutex<Nanos>>,
}

impl Poller {
    /// For `parallelism` Ps that can really run at once.
    pub(crate) fn new(parallelism: usize) -> io::Result<Self> {
        let control = Selector::new(2)?;
        let shards = (0..parallelism.min(tuning::MOST_SHARDS)).map(|_| Shard::new().map(CachePadded::new));
        Ok(Self {
            in_use: AtomicBool::new(false),
            made_in: Process::current(),
            shards: shards.collect::<io::Result<_>>()?,
            waker: mio::Waker::new(control.poll.registry(), Token(0))?,
            alarm: match Alarm::new(control.poll.registry(), Token(1)) {
                Err(error) if matches!(error.kind(), PermissionDenied | Unsupported) => None,
                result => Some(result?),
            },
            alarm_is_refused: AtomicBool::new(false),
            alarm_time: Mutex::new(NEVER).into(),
            control: Mutex::new(control).into(),
        })
    }

    #[inline]
    pub(crate) fn is_in_use(&self) -> bool {
        self.in_use.load(Relaxed)
    }

    /// Whether an event could wake a future. Unlike a goroutine's, its wait shows nowhere else.
    pub(crate) fn has_waiting_task(&self) -> bool {
        self.shards.iter().any(|shard| shard.members.has_waiting_task())
    }

    /// Adds a descriptor to the shard of P number `processor`.
    pub(crate) fn register(
        &self,
        fd: BorrowedFd<'_>,
        record: &Arc<Record>,
        processor: usize,
    ) -> io::Result<Membership> {
        if !self.made_in.is_current() {
            return Err(io::Error::new(Unsupported, "the runtime did not survive a fork"));
        }
        if !self.is_in_use() {
            self.in_use.store(true, Relaxed);
        }
        let index = processor % self.shards.len();
        self.shards[index].add(index, fd, record)
    }

    /// Lists an intercepted call's wait. With `moves`, its descriptor may follow it to the shard of `processor`.
    pub(crate) fn enlist_once(
        &self,
        (processor, moves): (usize, bool),
        waiter: (RawFd, one_shot::Want, Ticket),
        claims: &mut Vec<Claim>,
    ) -> io::Result<()> {
        if !self.is_in_use() {
            self.in_use.store(true, Relaxed);
        }
        let set = |index: usize| self.shards[index % self.shards.len()].one_shots();
        one_shot::enlist(set, (processor % self.shards.len(), moves), waiter, claims)
    }

    pub(crate) fn deregister(&self, fd: BorrowedFd<'_>, membership: &Membership) {
        self.shards[membership.shard].remove(fd);
    }

    /// Moves a descriptor to the P that runs on the CPU where its packets arrive, as long as that keeps
    /// the shards about even. Failing that, it follows its goroutine to P number `processor`.
    pub(crate) fn rebalance(
        &self,
        fd: BorrowedFd<'_>,
        record: &Arc<Record>,
        membership: &mut Membership,
        processor: usize,
    ) {
        if self.shards.len() == 1 {
            return;
        }
        let (own, now) = (processor % self.shards.len(), clock::now());
        let room = self.shards[own].len() * 9 / 8 + 2;
        let near = sys::incoming_cpu(fd).and_then(|cpu| {
            let is_near = |shard: &Shard| shard.cpu.load(Relaxed) == cpu && !is_neglected(shard, now);
            let suits = |&index: &usize| is_near(&self.shards[index]) && self.shards[index].len() <= room;
            std::iter::once(own).chain(0..self.shards.len()).find(suits)
        });
        let best = near.unwrap_or(own);
        // It joins the new shard first, so no event is lost. If it cannot, it stays.
        if best != membership.shard
            && let Ok(moved) = self.shards[best].add(best, fd, record)
        {
            self.deregister(fd, &std::mem::replace(membership, moved));
        }
    }

    /// Polls the shard of P number `processor`, for that P.
    pub(crate) fn poll_own(&self, processor: usize, now: Nanos, woken: &mut Vec<Runnable>) {
        if self.is_in_use() {
            let shard = &self.shards[processor % self.shards.len()];
            shard.cpu.store(sys::current_cpu().unwrap_or(usize::MAX), Relaxed);
            shard.poll(now, false, woken);
        }
    }

    /// Polls one of the shards that are not `processor`'s, a different one for each `turn`, unless it has a keeper.
    pub(crate) fn poll_other(&self, processor: usize, turn: usize, now: Nanos, woken: &mut Vec<Runnable>) {
        if self.is_in_use()
            && let Some(step) = turn.checked_rem(self.shards.len() - 1)
        {
            let shard = &self.shards[(processor + 1 + step) % self.shards.len()];
            if !is_kept(shard) {
                shard.poll(now, false, woken);
            }
        }
    }

    /// Takes the events that any shard has now.
    pub(crate) fn poll_all(&self, woken: &mut Vec<Runnable>) {
        self.shards
            .iter()
            .filter(|_| self.is_in_use())
            .for_each(|shard| shard.poll(clock::now(), true, woken));
    }

    pub(crate) fn poll_neglected(&self, now: Nanos, woken: &mut Vec<Runnable>) {
        for shard in self.shards.iter().filter(|shard| self.is_in_use() && is_neglected(shard, now)) {
            shard.poll(now, false, woken);
        }
    }

    /// Sleeps until there are events, the alarm rings or somebody interrupts. For one thread at a time.
    /// Returns the shards whose events have woken goroutines, a bit for each.
    pub(crate) fn sleep(&self, woken: &mut Vec<Runnable>) -> u32 {
        let mut control = lock(&self.control);
        let mut fds = [control.poll.as_raw_fd(); tuning::MOST_SHARDS + 1];
        for (fd, shard) in fds.iter_mut().zip(&self.shards) {
            *fd = if is_kept(shard) { -1 } else { shard.fd }; // `poll` passes over a negative one
        }
        let timeout =
            self.alarm_is_refused.load(SeqCst).then(|| time_until(*lock(&self.alarm_time))).flatten();
        let ready = match sys::poll::wait_readable(&fds, self.shards.len() + 1, timeout) {
            // `poll` takes no more descriptors than the limit on opening them, which may have been lowered.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                self.wait_in(&mut control, timeout).map(|()| [true; tuning::MOST_SHARDS + 1])
            }
            result => result,
        };
        let ready = ready.unwrap_or_else(|error| broken(&error));
        if ready[self.shards.len()] {
            control.ready();
        }
        let mut fruitful = 0;
        for index in (0..self.shards.len()).filter(|&index| ready[index]) {
            let before = woken.len();
            self.shards[index].poll(clock::now(), true, woken);
            fruitful |= u32::from(woken.len() > before) << index;
        }
        fruitful
    }

    #[inline]
    pub(crate) fn shard_of(&self, processor: usize) -> usize {
        processor % self.shards.len()
    }

    #[inline]
    pub(crate) fn is_kept_by(&self, shard: usize, machine: u32) -> bool {
        self.shards[shard].keeper.load(Relaxed) == machine
    }

    /// Whether there could be events that only [`sleep`](Self::sleep) would wait for.
    pub(crate) fn needs_sleeper(&self) -> bool {
        self.is_in_use() && !self.shards.iter().all(|shard| is_kept(shard))
    }

    /// Makes `machine` the shard's keeper, unless it has one.
    pub(crate) fn keep(&self, shard: usize, machine: u32) {
        self.change_keeper(shard, NOBODY, machine);
    }

    /// False unless `machine` was the shard's keeper.
    pub(crate) fn release(&self, shard: usize, machine: u32) -> bool {
        self.change_keeper(shard, machine, NOBODY)
    }

    fn change_keeper(&self, shard: usize, from: u32, to: u32) -> bool {
        let has_changed = self.shards[shard].keeper.compare_exchange(from, to, SeqCst, Relaxed).is_ok();
        if has_changed {
            self.interrupt();
        }
        has_changed
    }

    /// For a keeper: sleeps until its shard has events, or until [`wake`](Self::wake). May return early.
    pub(crate) fn sleep_in(&self, shard: usize, sleeper: &ShardSleeper, woken: &mut Vec<Runnable>) {
        self.shards[shard].sleep(shard, sleeper, woken);
        self.shards[shard].cpu.store(sys::current_cpu().unwrap_or(usize::MAX), Relaxed);
    }

    /// Ends the current [`sleep_in`](Self::sleep_in) of `sleeper`, or its next.
    pub(crate) fn wake(&self, sleeper: &ShardSleeper) {
        if let Some(shard) = sleeper.wake() {
            self.shards[shard].interrupt();
        }
    }

    /// Waits with the shards nested in the control set. Leaving them there would have every event take its lock.
    #[cold]
    fn wait_in(&self, control: &mut Selector, timeout: Option<Duration>) -> io::Result<()> {
        for shard in &self.shards {
            control.poll.registry().register(&mut SourceFd(&shard.fd), Token(2), Interest::READABLE)?;
        }
        control.wait(timeout);
        self.shards.iter().try_for_each(|shard| control.poll.registry().deregister(&mut SourceFd(&shard.fd)))
    }

    /// Ends the current [`sleep`](Self::sleep), or the next.
    pub(crate) fn interrupt(&self) {
        if let Err(error) = self.waker.wake() {
            broken(&error);
        }
    }

    /// Makes the alarm ring no later than `time`.
    pub(crate) fn advance_alarm(&self, time: Nanos) {
        let mut armed = lock(&self.alarm_time);
        if time < *armed {
            self.arm(&mut armed, time);
        }
    }

    /// Before sleeping: makes the alarm ring by `earliest()`, or returns false if that is past.
    /// It is evaluated under the lock, so that it cannot undo a concurrent `advance_alarm`.
    pub(crate) fn reset_alarm(&self, earliest: impl FnOnce() -> Nanos) -> bool {
        let mut armed = lock(&self.alarm_time);
        let (time, now) = (earliest(), clock::now());
        if time <= now {
            return false;
        }
        if *armed <= now {
            *armed = NEVER;
        }
        // An alarm that is too early costs one wake-up. Moving it would cost a call per request.
        if time < *armed || (time == NEVER && *armed != NEVER) {
            self.arm(&mut armed, time);
        }
        true
    }

    fn arm(&self, armed: &mut Nanos, time: Nanos) {
        *armed = time;
        if self.alarm.as_ref().is_none_or(|alarm| alarm.set(time_until(time)).is_err()) {
            self.alarm_is_refused.store(true, SeqCst);
            self.interrupt();
        }
    }
}

fn time_until(time: Nanos) -> Option<Duration> {
    (time != NEVER).then(|| clock::until(time))
}

fn is_kept(shard: &Shard) -> bool {
    shard.keeper.load(SeqCst) != NOBODY
}

fn is_neglected(shard: &Shard, now: Nanos) -> bool {
    now.saturating_sub(shard.polled_at.load(Relaxed)) >= tuning::POLL_MAX_INTERVAL
}
