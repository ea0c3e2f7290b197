//! What an M keeps to itself, and its taking of a P.

use super::backoff::StealBackoff;
use crate::clock::{self, Nanos};
use crate::goroutine::Runnable;
use crate::machine::{Grant, Machine};
use crate::processor::Local;
use crate::scan::Survey;
use crate::sched::Scheduler;
use crate::sched::context::Context;
use crate::tuning;
use std::sync::atomic::Ordering::{Relaxed, Release};

/// What an M keeps to itself.
pub(super) struct Worker<'a> {
    pub scheduler: &'a Scheduler,
    pub machine: &'a Machine,
    pub context: &'a Context,
    pub spinning: bool,
    pub backoff: StealBackoff,
    pub acquired_at: Nanos,
    /// It was busy for long before it last slept, so it may be again.
    pub was_long_busy: bool,
    /// When it last found work after its P had run dry, and whether that came from its own shard.
    pub busy_since: Nanos,
    pub busy_with_own_events: bool,
    /// How many such periods there have been since a long one.
    pub short_periods: u32,
    /// As a keeper, it had to wait for its last events.
    pub expects_no_events: bool,
    /// Goroutines that this M has woken and has yet to queue.
    pub woken: Vec<Runnable>,
    /// The goroutine that it has just found came from the deferred queue.
    pub picked_deferred: bool,
    pub chaos: bool,
    pub survey: Survey,
}

impl Worker<'_> {
    /// Becomes the owner of a P.
    pub(super) fn accept(&mut self, grant: Grant) -> Box<Local> {
        let Grant { mut local, spinning } = grant;
        self.spinning = spinning;
        self.acquired_at = clock::now();
        self.busy_since = self.acquired_at;
        let shard = self.scheduler.poller.shard_of(local.shared.index);
        if self.scheduler.kept_shard(self.machine).is_some_and(|kept| kept != shard) {
            self.scheduler.release_shard(self.machine);
        }
        self.machine.inbox.away.store(false, Relaxed);
        local.shared.owner.store(self.machine.index, Release);
        local.last_owner = self.machine.index;
        local.pace.restart(self.acquired_at);
        self.context.sampler.renew(self.acquired_at);
        if local.has_work() || local.shared.timers.earliest() <= self.acquired_at {
            local.pace.expire(); // nobody has done this P's housekeeping for a while
        }
        // Taking a P that had no work counts as a hand-off only now, and only if its last M is still blocked.
        if let Some((index, run)) = local.taken_from.take()
            && self.scheduler.machines[index as usize].hot.run_id.get() == run
        {
            self.scheduler.totals.handoffs.fetch_add(1, Relaxed);
        }
        local
    }

    /// Whether this P is to retire, or is owed to another M.
    pub(super) fn must_release(&self, local: &Local) -> bool {
        local.shared.index >= self.scheduler.procs()
            || self.scheduler.processor_wanted.load(Relaxed)
                && (!self.machine.inbox.has_mail() || local.pace.now - self.acquired_at >= tuning::INBOX_TURN)
    }
}
