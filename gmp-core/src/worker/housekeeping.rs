//! What a busy P does now and then, so that nothing outside its own queue starves.

use super::state::Worker;
use crate::goroutine::Runnable;
use crate::processor::Local;
use crate::processor::pace::is_due;
use crate::tuning;
use crate::util::steal::retry_steal;
use std::sync::atomic::Ordering::Relaxed;

impl Worker<'_> {
    /// One round. False if this M must give up its P.
    #[inline(never)]
    pub(super) fn housekeeping(&mut self, local: &mut Local) -> bool {
        let scheduler = self.scheduler;
        self.machine.hot.housekeeping_due.store(false, Relaxed);
        let short_run = local.pace.advance();
        let batch = short_run.map_or(0, |run| local.shared.timers.batch_size(local.pace.now, run));
        local.shared.hot.batch.store(batch, Relaxed);
        let fast_switching = short_run.is_some();
        if local.shared.fast_switching.load(Relaxed) != fast_switching {
            local.shared.fast_switching.store(fast_switching, Relaxed);
        }
        if self.must_release(local) {
            return false;
        }
        if local.shared.stacks_recalled.load(Relaxed) {
            local.surrender_stacks();
        }
        let now = local.pace.now;
        self.release_if_long_busy(now);
        self.context.sampler.renew(now);
        if local.shared.timers.earliest() <= now {
            local.timers_fired += local.shared.timers.fire(now, &mut self.woken);
        }
        if local.pace.is_poll_due() {
            local.pace.note_poll(now);
            scheduler.poller.poll_own(local.shared.index, now, &mut self.woken);
        }
        local.visit_neglected(&scheduler.poller, &mut self.woken);
        if !self.woken.is_empty() {
            scheduler.push_batch(local, &mut self.woken);
        }
        if is_due(&mut local.pace.balanced_at, tuning::BALANCE_EVERY, now) {
            self.balance(local);
        }
        self.rotate(local);
        local.warm();
        true
    }

    /// Keeps goroutines that wake each other through `next` from holding the P for more than two rounds.
    ///
    /// If the queue has had no turn since the last round, `next` goes to its back. Otherwise a goroutine from the
    /// global queue, or the spawn queue's oldest, takes the place of `next`.
    fn rotate(&mut self, local: &mut Local) {
        let overdue = match std::mem::take(&mut local.served_queue) {
            false if local.has_backlog() => None,
            _ => match self.pull_overdue(local) {
                None => return,
                overdue => overdue,
            },
        };
        let next = &local.shared.hot.next;
        if let Some(displaced) = overdue.map_or_else(|| next.take(), |overdue| next.replace(overdue)) {
            local.queue.push(displaced);
        }
        self.scheduler.announce_work();
    }

    /// A goroutine from the places that a busy P would otherwise never get to.
    fn pull_overdue(&self, local: &mut Local) -> Option<Runnable> {
        let now = local.pace.now;
        let oldest = (!local.spawn_queue.is_empty()
            && is_due(&mut local.pace.served_oldest_at, tuning::SERVE_OLDEST_EVERY, now))
        .then(|| retry_steal(|| local.shared.spawn_queue.steal()))
        .flatten();
        match (self.scheduler.pull_global(local), oldest) {
            (Some(global), Some(oldest)) => {
                local.queue.push(oldest);
                Some(global)
            }
            (global, oldest) => global.or(oldest),
        }
    }

    /// Evens out this P's queue with another's. `steal` does nothing while every P is busy, and
    /// a goroutine's share of time would then depend on which queue it happened to land in.
    fn balance(&self, local: &mut Local) {
        if self.scheduler.by_priority.is_used() {
            self.scheduler.balance_priorities(local, self.context.random(u32::MAX) as usize);
        }
        let processors = &self.scheduler.processors;
        let other = &processors[self.context.random(processors.len() as u32) as usize];
        let (ours, theirs) = (local.shared.queued(), other.queued());
        if theirs > ours + ours / 8 + 1 {
            let share = ((theirs - ours) / 2).min(tuning::BALANCE_BATCH);
            let source =
                if other.queue.len() >= other.spawn_queue.len() { &other.queue } else { &other.spawn_queue };
            if local.import(|queue| source.steal_batch_with_limit(queue, share)).is_some() {
                local.shared.hot.steals.add(1);
                self.scheduler.note_steal(&local.shared, other);
                self.scheduler.announce_work();
            }
        }
    }
}
