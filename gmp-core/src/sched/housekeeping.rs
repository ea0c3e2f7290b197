//! What a busy P does now and then, so that nothing outside its own queue starves.

use super::persist;
use super::processor::Local;
use super::queues::BATCH;
use super::worker::Worker;
use crate::clock::{self, MICRO, MILLI, Nanos};
use crate::poller::Poller;
use crate::task::Runnable;
use std::sync::atomic::Ordering::Relaxed;

/// The most runs between two rounds. Reading the clock costs as much as a switch.
const LONGEST_STRIDE: u32 = 61;
/// How far apart rounds should be, and so how late a busy P notices a timer.
const INTERVAL: Nanos = 25 * MICRO;
/// A P whose runs are shorter than this on average is brisk.
pub(super) const BRISK_RUN: Nanos = 4 * MICRO;
/// The poller is visited every `LONGEST_STRIDE` runs, but within these bounds of time.
const POLL_EVERY: (Nanos, Nanos) = (50 * MICRO, MILLI);
const OLDEST_EVERY: Nanos = 250 * MICRO;
const BALANCE_EVERY: Nanos = MILLI;
/// How long an M with mail keeps a P that another M wants.
const TURN: Nanos = MILLI;

/// Fits the number of runs between rounds to how long they take.
#[derive(Default)]
pub(super) struct Pace {
    runs: u32,
    stride: u32,
    /// The time at the last round.
    pub now: Nanos,
    /// Runs since the poller was last visited, and when that was.
    pub polled: (u32, Nanos),
    polled_others: Nanos,
    served_oldest: Nanos,
    balanced: Nanos,
}

impl Pace {
    /// Counts a run. True if a round is due.
    #[inline]
    pub(super) fn tick(&mut self) -> bool {
        self.runs += 1;
        self.runs >= self.stride
    }

    #[inline]
    pub(super) fn expire(&mut self) {
        self.stride = 0;
    }

    /// After time in which the P ran nothing.
    pub(super) fn restart(&mut self, now: Nanos) {
        (self.now, self.runs, self.stride) = (now, 0, self.stride.max(2));
    }

    /// Whether the poller has waited as long as it may, however few runs there have been.
    pub(super) fn is_poll_overdue(&self) -> bool {
        self.now.saturating_sub(self.polled.1) >= POLL_EVERY.1
    }

    /// Starts a round. Returns the mean length of the runs since the last one, if they were brisk.
    fn advance(&mut self) -> Option<Nanos> {
        let now = clock::now();
        let mean = (now - self.now) / Nanos::from(self.runs.max(1));
        let brisk = mean < BRISK_RUN && self.runs > 2;
        // One short run says little about the next, so the stride grows by steps.
        let longest = (2 * self.stride.max(self.runs) + 1).min(LONGEST_STRIDE);
        self.stride = (INTERVAL / mean.max(1)).clamp(1, longest.into()) as u32;
        self.polled.0 = self.polled.0.saturating_add(self.runs);
        (self.now, self.runs) = (now, 0);
        brisk.then_some(mean)
    }
}

/// Whether `every` has passed since `last`, which is then moved to `now`.
fn is_due(last: &mut Nanos, every: Nanos, now: Nanos) -> bool {
    let due = now - *last >= every;
    *last = if due { now } else { *last };
    due
}

impl Local {
    /// Now and then, polls for Ps that are idle, stuck or retired.
    pub(super) fn visit_neglected(&mut self, poller: &Poller, woken: &mut Vec<Runnable>) {
        if is_due(&mut self.pace.polled_others, POLL_EVERY.1, self.pace.now) {
            poller.poll_neglected(self.pace.now, woken);
        }
    }
}

impl Worker<'_> {
    /// One round. False if this M must give up its P.
    #[inline(never)]
    pub(super) fn keep_house(&mut self, local: &mut Local) -> bool {
        let scheduler = self.scheduler;
        self.machine.hot.nudged.store(false, Relaxed);
        let brisk_run = local.pace.advance();
        let batch = brisk_run.map_or(0, |run| local.shared.timers.batch_size(local.pace.now, run));
        local.shared.hot.batch.store(batch, Relaxed);
        let brisk = brisk_run.is_some();
        if local.shared.brisk.load(Relaxed) != brisk {
            local.shared.brisk.store(brisk, Relaxed);
        }
        if self.must_release(local) {
            return false;
        }
        if local.shared.stacks_recalled.load(Relaxed) {
            local.surrender_stacks();
        }
        let now = local.pace.now;
        if local.shared.timers.earliest() <= now {
            local.fired.0 += local.shared.timers.fire(now, &mut self.woken);
        }
        let (runs, polled) = local.pace.polled;
        if local.pace.is_poll_overdue() || runs >= LONGEST_STRIDE && now - polled >= POLL_EVERY.0 {
            local.pace.polled = (0, now);
            scheduler.poller.poll_own(local.shared.index, now, &mut self.woken);
        }
        local.visit_neglected(&scheduler.poller, &mut self.woken);
        if !self.woken.is_empty() {
            scheduler.push_batch(local, &mut self.woken);
        }
        if is_due(&mut local.pace.balanced, BALANCE_EVERY, now) {
            self.balance(local);
        }
        self.rotate(local);
        local.warm();
        true
    }

    /// Whether this P is to retire, or is owed to another M.
    pub(super) fn must_release(&self, local: &Local) -> bool {
        local.shared.index >= self.scheduler.procs()
            || self.scheduler.processor_wanted.load(Relaxed)
                && (!self.machine.inbox.has_mail() || local.pace.now - self.acquired_at >= TURN)
    }

    /// Lets the queue and those who wait outside it go first by turns, ahead of `next`. So a chain
    /// of goroutines that wake each other holds the P for two rounds at most.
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

    fn pull_overdue(&self, local: &mut Local) -> Option<Runnable> {
        let now = local.pace.now;
        let oldest = (!local.nursery.is_empty() && is_due(&mut local.pace.served_oldest, OLDEST_EVERY, now))
            .then(|| persist(|| local.shared.nursery.steal()))
            .flatten();
        match (self.scheduler.pull_global(local), oldest) {
            (Some(global), Some(oldest)) => {
                local.queue.push(oldest);
                Some(global)
            }
            (global, oldest) => global.or(oldest),
        }
    }

    /// Evens out this P's queue with another's. Stealing alone does nothing while every P is busy, and
    /// a goroutine's share of time would then depend on which queue it happened to land in.
    fn balance(&self, local: &mut Local) {
        let processors = &self.scheduler.processors;
        let other = &processors[self.context.random(processors.len() as u32) as usize];
        let (ours, theirs) = (local.shared.queued(), other.queued());
        if theirs > ours + ours / 8 + 1 {
            let share = ((theirs - ours) / 2).min(4 * BATCH);
            let source = if other.queue.len() >= other.nursery.len() { &other.queue } else { &other.nursery };
            if local.import(|queue| source.steal_batch_with_limit(queue, share)).is_some() {
                local.shared.hot.steals.add(1);
                self.scheduler.note_steal(&local.shared, other);
                self.scheduler.announce_work();
            }
        }
    }
}
