//! How an M without a P waits for one.

use super::state::Worker;
use crate::clock::{self, NEVER};
use crate::machine::{Grant, ThreadState};
use crate::processor::Local;
use crate::sched::IdleGuard;
use crate::tuning;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// An idle M keeps room for this many woken goroutines.
const KEPT_WOKEN: usize = 1024;

/// What has woken the goroutines that an M wakes up with.
#[derive(Default)]
struct Causes {
    timers: usize,
    /// A bit for each.
    shards: u32,
}

impl Worker<'_> {
    /// Gives up `local`, if there is one, and sleeps until there is a P to have. `None` means that the
    /// thread is to end.
    pub(super) fn sleep(&mut self, local: Option<Box<Local>>) -> Option<Box<Local>> {
        let (scheduler, machine) = (self.scheduler, self.machine);
        self.become_idle(local);
        while !scheduler.is_stopping() {
            if let Some(grant) = machine.grants.take() {
                return Some(self.wake_up(grant, &Causes::default()));
            }
            // Whoever clears `polling` has posted the grant first, and then wakes both the thread and the poller.
            let local = if machine.polling.load(SeqCst) {
                self.sleep_as_poller()
            } else if machine.state.load() == ThreadState::AskedToEnd {
                scheduler.release_shard(machine);
                if !self.context.borrowers.any() && !crate::sys::has_children() {
                    return None;
                }
                self.stay();
                None
            } else if let Some(shard) = scheduler.kept_shard(machine) {
                self.sleep_as_keeper(shard)
            } else {
                machine.grants.sleep(NEVER);
                None
            };
            if local.is_some() {
                return local;
            }
            scheduler.inject_batch(&mut self.woken);
        }
        None
    }

    fn become_idle(&mut self, local: Option<Box<Local>>) {
        let (scheduler, machine, now) = (self.scheduler, self.machine, clock::now());
        self.was_long_busy = now - self.acquired_at > tuning::LONG_BUSY_PERIOD;
        machine.idle_since.store(now);
        self.woken.shrink_to(KEPT_WOKEN);
        let mut idle = scheduler.lock_idle();
        if let Some(local) = local {
            idle.put_processor(local, self.is_keeper());
        }
        if std::mem::take(&mut self.spinning) {
            scheduler.idle_counts.stop_spinning();
        }
        idle.add_idle_machine(machine);
        drop(idle);
        scheduler.recheck_work();
    }

    fn sleep_as_poller(&mut self) -> Option<Box<Local>> {
        let (scheduler, machine) = (self.scheduler, self.machine);
        scheduler.release_shard(machine);
        let causes = self.poll_until_needed();
        let mut idle = scheduler.lock_idle();
        let mut grant = None;
        if machine.polling.load(Relaxed) {
            idle.vacate_poller(machine);
            grant = self.take_processor_or_stay_idle(&mut idle);
        }
        drop(idle);
        grant.or_else(|| machine.grants.take()).map(|grant| self.wake_up(grant, &causes))
    }

    fn sleep_as_keeper(&mut self, shard: usize) -> Option<Box<Local>> {
        let (scheduler, machine) = (self.scheduler, self.machine);
        machine.takes_events.store(true, SeqCst);
        let local = if scheduler.wants_quiescence() { None } else { self.sleep_in(shard) };
        scheduler.inject_batch(&mut self.woken);
        machine.takes_events.store(false, SeqCst);
        if scheduler.wants_quiescence() {
            scheduler.release_shard(machine);
            scheduler.recheck_quiescence();
        }
        local
    }

    fn sleep_in(&mut self, shard: usize) -> Option<Box<Local>> {
        let (scheduler, machine) = (self.scheduler, self.machine);
        scheduler.poller.sleep_in(shard, &machine.shard_sleeper, &mut self.woken);
        if self.woken.is_empty() {
            return None;
        }
        let causes = Causes { timers: 0, shards: 1 << shard };
        let mut idle = scheduler.lock_idle();
        let own = idle.remove_sleeper(machine.index).then(|| self.take_processor_or_stay_idle(&mut idle));
        drop(idle);
        let local = match (own.flatten(), machine.grants.take()) {
            (Some(grant), _) => self.resume(grant, &causes),
            (None, Some(grant)) => self.wake_up(grant, &causes),
            (None, None) => {
                scheduler.release_shard(machine); // the Ps are busy, and poll for themselves
                return None;
            }
        };
        self.expects_no_events = self.acquired_at - machine.idle_since.load() > tuning::BRIEF_SLEEP;
        Some(local)
    }

    /// For an M that is on no list.
    fn take_processor_or_stay_idle(&self, idle: &mut IdleGuard<'_>) -> Option<Grant> {
        let local = idle.take_processor_for(self.machine.index);
        if local.is_none() {
            idle.add_idle_machine(self.machine);
        }
        local.map(|local| Grant { local, spinning: false })
    }

    /// [`resume`](Self::resume), for an M that may have been the poller.
    fn wake_up(&mut self, grant: Grant, causes: &Causes) -> Box<Local> {
        let local = self.resume(grant, causes);
        self.scheduler.lock_idle().replace_poller(self.machine, self.was_long_busy);
        local
    }

    /// Takes the P, and queues the goroutines that this M has woken.
    fn resume(&mut self, grant: Grant, causes: &Causes) -> Box<Local> {
        let mut local = self.accept(grant);
        local.timers_fired += causes.timers;
        if causes.shards != 0 {
            local.pace.note_poll(self.acquired_at); // this M has just polled
        }
        self.busy_with_own_events =
            causes.shards >> self.scheduler.poller.shard_of(local.shared.index) & 1 == 1;
        self.scheduler.push_batch(&mut local, &mut self.woken);
        local
    }

    /// Declines to end, and becomes an idle M again.
    #[cold]
    fn stay(&self) {
        self.machine.state.store(ThreadState::Running);
        self.machine.idle_since.store(clock::now());
        self.scheduler.lock_idle().add_idle_machine(self.machine);
        self.scheduler.recheck_work();
    }

    /// Sleeps in the poller until goroutines wake or this M is called away.
    fn poll_until_needed(&mut self) -> Causes {
        let scheduler = self.scheduler;
        let mut causes = Causes::default();
        while self.woken.is_empty() && self.machine.polling.load(SeqCst) && !scheduler.is_stopping() {
            let come_back = self.advance_if_quiescent();
            if scheduler.poller.reset_alarm(|| scheduler.unattended_wake_time().min(come_back)) {
                causes.shards = scheduler.poller.sleep(&mut self.woken);
            } else {
                causes.timers += scheduler.serve_unattended(self.machine, clock::now(), &mut self.woken);
            }
        }
        causes
    }
}
