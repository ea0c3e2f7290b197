//! What a sleeping M does when every goroutine waits: it ends `settle`, or else has the fake clock jump.
//! `sched::quiescence` says how it knows.

use super::state::Worker;
use crate::clock::{self, MICRO, MILLI, NEVER, Nanos};
use crate::goroutine::{Claim, Ticket};
use crate::poller::call_wakers;
use crate::protocol::park::UNCLAIMED;
use crate::sched::processor::Local;
use crate::sched::quiescence::{self, Quiescent};
use crate::sched::test_state::{RELAYED, Sleeper};
use crate::shim::lock;
use crate::sys::threads;

/// How long loopback may take to deliver. Linux does so within the call that sends, unless it is overloaded.
const DELIVERY: Nanos = if cfg!(target_os = "linux") { 200 * MICRO } else { 5 * MILLI };
/// A plain thread that has run for so long is taken to be in the background, and no longer waited for.
const THREAD_PATIENCE: Nanos = 1000 * MILLI;

impl Worker<'_> {
    /// For an M that is listed as asleep. If it has woken goroutines, it has taken its P back. Otherwise the error says
    /// when to look again, unless the M is woken.
    #[cold]
    pub(super) fn advance_if_quiescent(&mut self) -> Result<Box<Local>, Nanos> {
        let scheduler = self.scheduler;
        let deciding = lock(&scheduler.quiescence.deciding);
        let fake = scheduler.fake_clock().filter(|fake| fake.can_jump());
        if fake.is_none() && lock(&scheduler.quiescence.state).settlers.is_empty() {
            return Err(NEVER);
        }
        let before = Quiescent::observe(scheduler).ok_or(NEVER)?;
        self.expected_from_outside(&before).map_or(Ok(()), Err)?;
        // Whoever takes those events looks again afterwards.
        if scheduler.poller.has_events() {
            return Err(NEVER);
        }
        if Quiescent::observe(scheduler) != Some(before) {
            return Err(0);
        }
        let local = scheduler.idle.lock().reclaim(self.machine).ok_or(NEVER)?;
        drop(deciding);
        lock(&scheduler.quiescence.state).quiet_since = None;
        let settlers = quiescence::take_settlers(scheduler);
        match fake.filter(|_| settlers.is_empty()) {
            Some(fake) => self.fire(fake.jump()),
            None => settlers.into_iter().for_each(|settler| self.end_wait(settler, 0)),
        }
        Ok(local)
    }

    /// When to look again, if a goroutine waits for something that is about to come by itself.
    fn expected_from_outside(&self, moment: &Quiescent) -> Option<Nanos> {
        let (mut state, now) = (lock(&self.scheduler.quiescence.state), clock::now());
        state.quiet_since.take_if(|(number, _)| *number != moment.number());
        let since = state.quiet_since.get_or_insert((moment.number(), now)).1;
        if state.has_sockets && now < since + DELIVERY {
            return Some(since + DELIVERY);
        }
        let mut one_runs = false;
        state.plain_threads.retain(|thread| {
            let Some(runs) = thread.get().map_or(Some(true), |id| id.and_then(threads::is_running)) else {
                return false;
            };
            let is_awaited = runs && now < since + THREAD_PATIENCE;
            one_runs |= is_awaited;
            is_awaited || !runs
        });
        if one_runs {
            return Some(now + 200 * MICRO);
        }
        if RELAYED.any() {
            return Some(now + 50 * MICRO);
        }
        state.shared_lock_waits.retain(|_, until| now < *until);
        // If no thread runs, the lock's holder waits too, and may well be waiting for this clock.
        if !state.shared_lock_waits.is_empty() && !threads::is_any_other_running() {
            state.shared_lock_waits.clear();
        }
        (!state.shared_lock_waits.is_empty()).then_some(now + MILLI)
    }

    fn fire(&mut self, due: Vec<Sleeper>) {
        let mut wakers = Vec::new();
        for sleeper in due {
            match sleeper {
                Sleeper::Wait(ticket) => self.end_wait(ticket, UNCLAIMED),
                Sleeper::Task(waker) => wakers.push(waker),
            }
        }
        if !wakers.is_empty() {
            call_wakers(wakers, &mut self.woken);
        }
    }

    fn end_wait(&mut self, ticket: Ticket, token: u32) {
        self.woken.extend(ticket.claim(token).and_then(Claim::into_runnable));
    }
}
