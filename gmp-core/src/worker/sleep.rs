//! How an M without a P waits for one.

use super::state::Worker;
use crate::clock::{self, NEVER};
use crate::machine::{Grant, ThreadState};
use crate::processor::Local;
use crate::tuning;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// An idle M keeps room for this many woken goroutines.
const KEPT_WOKEN: usize = 1024;

impl Worker<'_> {
    /// Gives up `local`, if there is one, and sleeps until there is a P to have. `None` means that the
    /// thread is to end.
    pub(super) fn sleep(&mut self, local: Option<Box<Local>>) -> Option<Box<Local>> {
        let (scheduler, machine) = (self.scheduler, self.machine);
        let now = clock::now();
        self.was_long_busy = now - self.acquired_at > tuning::LONG_BUSY_PERIOD;
        machine.idle_since.store(now);
        self.woken.shrink_to(KEPT_WOKEN);
        let mut idle = scheduler.lock_idle();
        if let Some(local) = local {
            idle.put_processor(local, false);
        }
        if std::mem::take(&mut self.spinning) {
            scheduler.idle_counts.stop_spinning();
        }
        idle.add_idle_machine(machine);
        drop(idle);
        scheduler.recheck_work();

        let mut fired = 0;
        while !scheduler.is_stopping() {
            let mut grant = None;
            // Whoever clears `polling` has posted the grant first, and then wakes both the thread and the poller.
            if machine.polling.load(SeqCst) {
                fired = self.poll_until_needed();
                let mut idle = scheduler.lock_idle();
                if machine.polling.load(Relaxed) {
                    grant =
                        idle.take_processor_for(machine.index).map(|local| Grant { local, spinning: false });
                    idle.vacate_poller(machine);
                    if grant.is_none() {
                        idle.add_idle_machine(machine);
                    }
                }
            }
            if let Some(grant) = grant.or_else(|| machine.grants.take()) {
                let mut local = self.accept(grant);
                local.timers_fired += fired;
                if self.woken.len() > fired {
                    local.pace.note_poll(self.acquired_at); // this M has just polled
                }
                scheduler.push_batch(&mut local, &mut self.woken);
                scheduler.lock_idle().replace_poller(machine, self.was_long_busy);
                return Some(local);
            }
            scheduler.inject_batch(&mut self.woken);
            if machine.state.load() == ThreadState::AskedToEnd {
                if !self.context.borrowers.any() && !crate::sys::has_children() {
                    return None;
                }
                self.stay();
            } else if !machine.polling.load(SeqCst) {
                machine.grants.sleep(NEVER);
            }
        }
        scheduler.inject_batch(&mut self.woken);
        None
    }

    /// Declines to end, and becomes an idle M again.
    #[cold]
    fn stay(&self) {
        self.machine.state.store(ThreadState::Running);
        self.machine.idle_since.store(clock::now());
        self.scheduler.lock_idle().add_idle_machine(self.machine);
        self.scheduler.recheck_work();
    }

    /// Sleeps in the poller until goroutines wake or this M is called away. Returns how many timers fired.
    fn poll_until_needed(&mut self) -> usize {
        let scheduler = self.scheduler;
        let mut fired = 0;
        while self.woken.is_empty() && self.machine.polling.load(SeqCst) && !scheduler.is_stopping() {
            let come_back = self.advance_if_quiescent();
            if scheduler.poller.reset_alarm(|| scheduler.unattended_wake_time().min(come_back)) {
                scheduler.poller.sleep(&mut self.woken);
            } else {
                fired += scheduler.serve_unattended(self.machine, clock::now(), &mut self.woken);
            }
        }
        fired
    }
}
