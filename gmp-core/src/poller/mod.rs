//! A runtime's poller.
//!
//! It is passive: it returns the goroutines that an event woke, and the scheduler queues them.
//!
//! Descriptors are spread over *shards*, one for each P. A P polls its own, and sleeps in it when it has nothing to
//! do. So a connection's goroutine and the kernel's state for it stay in one CPU's cache, and Ps share no lock. With a
//! single set, every event would go to whichever P polled next. Ps beyond the number of shards use the others'.

mod members;
pub(crate) mod one_shot;
mod shard;

mod waiter;

pub(crate) use members::Membership;
pub(crate) use shard::Wait;
pub(crate) use waiter::{OTHERS_WAIT, Record, Waiter, call_wakers, join_batch};

use crate::clock::{self, Nanos};
use crate::goroutine::{Claim, Runnable, Ticket};
use crate::sys::{self, fork::Process};
use crate::tuning;
use crossbeam_utils::CachePadded;
use shard::Shard;
use std::io;
use std::io::ErrorKind::Unsupported;
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) struct Poller {
    /// A descriptor has been registered, so polling may find something.
    in_use: AtomicBool,
    /// A forked child shares the kernel's sets with this process.
    made_in: Process,
    shards: Box<[CachePadded<Shard>]>,
}

impl Poller {
    /// For `parallelism` Ps that can really run at once.
    pub(crate) fn new(parallelism: usize) -> io::Result<Self> {
        let shards = (0..parallelism.min(tuning::MOST_SHARDS)).map(|_| Shard::new().map(CachePadded::new));
        Ok(Self {
            in_use: AtomicBool::new(false),
            made_in: Process::current(),
            shards: shards.collect::<io::Result<_>>()?,
        })
    }

    /// The shard that P number `processor` sleeps in, unless it is one of those that use another's.
    #[inline]
    pub(crate) fn own_shard(&self, processor: usize) -> Option<&Shard> {
        self.shards.get(processor).map(|shard| &**shard)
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
    ) -> io::Result<one_shot::Listing> {
        if !self.is_in_use() {
            self.in_use.store(true, Relaxed);
        }
        let set = |index: usize| self.shards[index % self.shards.len()].one_shots;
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
            let is_near = |shard: &Shard| shard.cpu.load(Relaxed) == cpu && !shard.is_neglected(now);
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
            shard.poll(now, woken);
        }
    }

    /// Whether any shard has events that nobody has taken.
    pub(crate) fn has_events(&self) -> bool {
        self.is_in_use() && self.shards.iter().any(|shard| shard.has_events())
    }

    pub(crate) fn interrupt_all(&self) {
        self.shards.iter().for_each(|shard| shard.interrupt());
    }
}
