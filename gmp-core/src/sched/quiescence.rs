//! Telling when every goroutine of a runtime is waiting: it is then *quiescent*. That ends `settle`, and lets a fake
//! clock jump.
//!
//! Goroutines are not counted, which would tax every park and wake-up. Threads are. A runtime is quiescent when no
//! goroutine is queued and each of its threads is an idle M or is blocked in a wait of gmp's. A thread that is blocked
//! in anything else counts as running.
//!
//! The idle M that sleeps in the poller decides (`worker::advance`), since any other thread could miss the events
//! that it has in hand. Whoever may have been the last to run, by going idle, blocking or ending, interrupts it.
//!
//! Each thread notes the wait that blocks it in a record of its own, so blocking takes no shared lock. A look reads
//! those records, counts the threads that are not idle, and then finds as many of the waits still open. A wait never
//! opens again, so those were open at the count, and at that moment nobody ran.

use super::context;
use super::idle::IdleSnapshot;
use super::state::Scheduler;
use super::test_state::{BlockedIn, QuiescenceState};
use crate::goroutine::Ticket;
use crate::shim::Ordering::SeqCst;
use crate::shim::lock;
use crate::sys;
use std::os::fd::RawFd;
use std::sync::{Arc, Weak};

/// A moment of quiescence. Two equal ones mean that nobody ran in between.
#[derive(PartialEq, Eq)]
pub(crate) struct Quiescent(IdleSnapshot, u64, Vec<Ticket>);

impl Quiescent {
    /// A number that differs from one such moment to the next.
    pub(crate) fn number(&self) -> u64 {
        self.0.wakeups + self.1 + self.2.iter().map(|ticket| u64::from(ticket.round.number())).sum::<u64>()
    }
}

/// Counts a thread that is no M as working for a runtime, from before it starts until this is dropped.
pub(crate) struct OtherThread(Weak<Scheduler>);

impl Drop for OtherThread {
    fn drop(&mut self) {
        if let Some(scheduler) = self.0.upgrade() {
            scheduler.change_threads(|state| state.other_threads -= 1);
            scheduler.recheck_quiescence();
        }
    }
}

impl Scheduler {
    fn change_threads<T>(&self, change: impl FnOnce(&mut QuiescenceState) -> T) -> T {
        let mut state = lock(&self.quiescence.state);
        state.changes += 1;
        change(&mut state)
    }

    pub(crate) fn count_other_thread(&self) -> OtherThread {
        self.change_threads(|state| state.other_threads += 1);
        OtherThread(Arc::downgrade(&self.share()))
    }

    /// For one of the runtime's threads that is about to block in this wait.
    pub(super) fn note_blocked(&self, ticket: Ticket) {
        let register = || {
            let record = Arc::<BlockedIn>::default();
            let records = &mut lock(&self.quiescence.state).blocked_in;
            if records.len() == records.capacity() {
                records.retain(|record| record.strong_count() > 0);
                records.reserve(records.len());
            }
            records.push(Arc::downgrade(&record));
            record
        };
        *lock(context::current().blocked_in.get_or_init(register)) = Some(ticket);
        self.recheck_quiescence();
    }

    /// The latest wait that has blocked each thread, and a count that changes when other threads come and go.
    pub(crate) fn blocking_waits(&self) -> (Vec<Ticket>, u64) {
        let state = lock(&self.quiescence.state);
        let latest = |record: &Weak<BlockedIn>| *lock(&*record.upgrade()?);
        (state.blocked_in.iter().filter_map(latest).collect(), state.changes)
    }

    /// Has the poller look, if anybody cares.
    pub(crate) fn recheck_quiescence(&self) {
        if self.wants_quiescence() {
            self.lock_idle().ensure_poller(true);
            self.poller.interrupt();
        }
    }

    pub(crate) fn quiescent(&self) -> Option<Quiescent> {
        let (mut waits, _) = self.blocking_waits();
        let state = lock(&self.quiescence.state);
        let idle = self.idle_snapshot();
        waits.retain(|ticket| ticket.slot.park.is_open(ticket.round));
        let all_wait = idle.threads - idle.idle + state.other_threads == waits.len();
        (all_wait && !self.has_work()).then_some(Quiescent(idle, state.changes, waits))
    }

    /// Has `ticket` claimed once the runtime is quiescent.
    pub(crate) fn add_settler(&self, ticket: Ticket) {
        let mut state = lock(&self.quiescence.state);
        state.settlers.push(ticket);
        self.quiescence.wanted.store(true, SeqCst);
        drop(state);
        self.recheck_quiescence();
    }

    pub(crate) fn take_settlers(&self) -> Vec<Ticket> {
        let mut state = lock(&self.quiescence.state);
        self.quiescence.wanted.store(self.fake_clock().is_some(), SeqCst);
        std::mem::take(&mut state.settlers)
    }

    /// For a goroutine that is about to wait for `fd`: sees to it that bytes on their way to it arrive before the
    /// runtime counts as quiescent.
    #[inline]
    pub(crate) fn expect_bytes(&self, fd: RawFd) {
        #[cold]
        fn expect(scheduler: &Scheduler, fd: RawFd) {
            // Nagle's algorithm keeps a small write back until the one before it is acknowledged, in up to 200 ms.
            sys::acknowledge_now(fd);
            lock(&scheduler.quiescence.state).has_sockets = true;
        }
        if self.test.is_some() {
            expect(self, fd);
        }
    }
}
