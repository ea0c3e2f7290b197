//! Telling when every goroutine of a runtime is waiting: it is then *quiescent*. That ends `settle`, and lets a fake
//! clock jump.
//!
//! Goroutines are not counted, which would tax every park and wake-up. Threads are. A runtime is quiescent when no
//! goroutine is queued and each of its threads is an idle M or is blocked in a wait of gmp's. A thread that is blocked
//! in anything else counts as running.
//!
//! An M that goes to sleep with its P decides (`worker::advance`). Any other thread that may have been the last to
//! run, by going idle, blocking or ending, wakes such an M.
//!
//! Each thread notes the wait that blocks it in a record of its own, so blocking takes no shared lock. A look reads
//! those records, counts the threads that are not idle, and then finds as many of the waits still open. A wait never
//! opens again, so those were open at the count, and at that moment nobody ran.

use super::context;
use super::idle::IdleSnapshot;
use super::scheduler::Scheduler;
use super::test_state::{BlockedIn, QuiescenceState};
use crate::goroutine::Ticket;
use crate::shim::Ordering::SeqCst;
use crate::shim::lock;
use std::sync::{Arc, Weak};

/// A moment of quiescence. Two equal ones mean that nobody ran in between.
#[derive(PartialEq, Eq)]
pub(crate) struct Quiescent(IdleSnapshot, u64, Vec<Ticket>);

impl Quiescent {
    /// `None` if somebody runs, or could.
    pub(crate) fn observe(scheduler: &Scheduler) -> Option<Self> {
        let (mut waits, _) = blocking_waits(scheduler);
        let state = lock(&scheduler.quiescence.state);
        let (has_work, idle) = (scheduler.has_work(), scheduler.idle.snapshot());
        waits.retain(|ticket| ticket.slot.park.is_open(ticket.round));
        let running = idle.threads + state.other_threads + scheduler.rescuers.load(SeqCst);
        (running == idle.idle + waits.len() && !has_work && !scheduler.has_work()).then_some(Self(
            idle,
            state.changes,
            waits,
        ))
    }

    /// A number that differs from one such moment to the next.
    pub(super) fn number(&self) -> u64 {
        self.0.wakeups + self.1 + self.2.iter().map(|ticket| u64::from(ticket.round.number())).sum::<u64>()
    }
}

/// Counts a thread that is no M as working for a runtime, from before it starts until this is dropped.
pub(crate) struct OtherThread(Weak<Scheduler>);

impl OtherThread {
    pub(crate) fn count(scheduler: &Scheduler) -> Self {
        change_threads(scheduler, |state| state.other_threads += 1);
        Self(Arc::downgrade(&scheduler.share()))
    }
}

impl Drop for OtherThread {
    fn drop(&mut self) {
        if let Some(scheduler) = self.0.upgrade() {
            change_threads(&scheduler, |state| state.other_threads -= 1);
            recheck(&scheduler);
        }
    }
}

fn change_threads(scheduler: &Scheduler, change: impl FnOnce(&mut QuiescenceState)) {
    let mut state = lock(&scheduler.quiescence.state);
    state.changes += 1;
    change(&mut state);
}

/// For one of the runtime's threads that is about to block in this wait.
pub(super) fn note_blocked(scheduler: &Scheduler, ticket: Ticket) {
    let register = || {
        let record = Arc::<BlockedIn>::default();
        let records = &mut lock(&scheduler.quiescence.state).blocked_in;
        if records.len() == records.capacity() {
            records.retain(|record| record.strong_count() > 0);
            records.reserve(records.len());
        }
        records.push(Arc::downgrade(&record));
        record
    };
    context::with_host(|host| *lock(host.blocked_in.get_or_init(register)) = Some(ticket));
    recheck(scheduler);
}

/// The latest wait that has blocked each thread, and a count that changes when other threads come and go.
pub(crate) fn blocking_waits(scheduler: &Scheduler) -> (Vec<Ticket>, u64) {
    let state = lock(&scheduler.quiescence.state);
    let latest = |record: &Weak<BlockedIn>| *lock(&*record.upgrade()?);
    (state.blocked_in.iter().filter_map(latest).collect(), state.changes)
}

/// Has an M look, if anybody cares.
pub(crate) fn recheck(scheduler: &Scheduler) {
    if scheduler.quiescence.is_wanted() {
        scheduler.idle.lock().wake_sleepers(1);
    }
}

/// Has `ticket` claimed once the runtime is quiescent.
pub(crate) fn add_settler(scheduler: &Scheduler, ticket: Ticket) {
    let mut state = lock(&scheduler.quiescence.state);
    state.settlers.push(ticket);
    // Those that fell asleep before this would take events while they still count as idle.
    let mut idle = scheduler.idle.lock();
    let was_wanted = scheduler.quiescence.wanted.swap(true, SeqCst);
    idle.wake_sleepers(if was_wanted { 1 } else { usize::MAX });
}

pub(super) fn take_settlers(scheduler: &Scheduler) -> Vec<Ticket> {
    let mut state = lock(&scheduler.quiescence.state);
    scheduler.quiescence.wanted.store(scheduler.fake_clock().is_some(), SeqCst);
    std::mem::take(&mut state.settlers)
}
