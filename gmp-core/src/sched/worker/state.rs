//! What an M keeps to itself, and its taking of a P.

use crate::clock;
use crate::goroutine::Runnable;
use crate::sched::context::Host;
use crate::sched::machine::{Grant, Machine};
use crate::sched::processor::Local;
use crate::sched::scheduler::Scheduler;
use crate::sched::wake::schedule;
use crate::tuning;
use std::sync::atomic::Ordering::Release;

pub(super) struct Worker<'a> {
    pub scheduler: &'a Scheduler,
    pub machine: &'a Machine,
    pub host: &'a Host,
    pub spinning: bool,
    /// Goroutines that this M has woken and has yet to queue.
    pub woken: Vec<Runnable>,
    /// Yields, steals and hand-offs are random, for `GMP_DEBUG=chaos`.
    pub chaos: bool,
    /// Neither chaos nor a seed has a say in the order of goroutines.
    pub is_plain: bool,
}

impl<'a> Worker<'a> {
    pub(super) fn new(scheduler: &'a Scheduler, machine: &'a Machine, host: &'a Host) -> Self {
        let (seed, is_seeded) = (scheduler.settings.debug.chaos, scheduler.schedule().is_some());
        if let Some(seed) = seed {
            host.seed(seed ^ u64::from(machine.index) << 48)
        }
        host.budget.set(tuning::YIELD_BUDGET);
        let (chaos, is_plain) = (seed.is_some() && !is_seeded, seed.is_none() && !is_seeded);
        Self { scheduler, machine, host, spinning: false, woken: Vec::new(), chaos, is_plain }
    }

    /// Becomes the owner of a P. Also returns the pinned goroutine that has come with it.
    pub(super) fn accept(
        &mut self,
        Grant { mut local, spinning, pinned }: Grant,
    ) -> (Box<Local>, Option<Runnable>) {
        let now = clock::now();
        self.spinning = spinning;
        local.is_started = true;
        local.shared.owner.store(self.machine.index, Release);
        local.pace.restart(now);
        local.sampler.renew(now);
        if local.has_work() || local.shared.timers.earliest() <= now {
            local.pace.expire(); // nobody has done this P's housekeeping for a while
        }
        (local, pinned)
    }

    pub(super) fn adopt(&mut self, local: Box<Local>) -> Box<Local> {
        self.accept(Grant { local, spinning: false, pinned: None }).0
    }

    pub(super) fn is_retired(&self, local: &Local) -> bool {
        local.shared.index >= self.scheduler.procs()
    }

    /// Queues the goroutines that this M has woken.
    pub(super) fn queue_woken(&mut self, local: Option<&mut Local>) {
        if !self.woken.is_empty() {
            let local = local.filter(|local| !self.is_retired(local));
            self.scheduler.push_woken(local, &mut self.woken, schedule);
        }
    }

    /// For a spinner that has found work, or gives up its P.
    #[inline]
    pub(super) fn stop_spinning(&mut self) {
        if std::mem::take(&mut self.spinning) {
            self.scheduler.idle.counts.stop_spinning();
            self.scheduler.recheck_work();
        }
    }
}
