//! Putting goroutines in run queues. Every way in ends with the producer's half of the spinning protocol.

use super::Scheduler;
use super::processor::Local;
use crate::task::{Priority, Runnable};

/// At this length a P's queue moves its older half to the global queue.
const SPILL_AT: usize = 256;
/// From this length of the queue on, new goroutines wait in the nursery.
const NURSE_FROM: usize = 32;
/// The most that one visit takes from the global queue or from another P.
pub(super) const BATCH: usize = SPILL_AT / 2;

impl Scheduler {
    /// Has `goroutine` run next on this P.
    #[inline]
    pub(super) fn push_next(&self, local: &Local, goroutine: Runnable) {
        if goroutine.slot().priority() != Priority::Normal {
            return self.inject(goroutine);
        }
        let recruited = match local.shared.hot.next.replace(goroutine) {
            None => self.seekers.recruit_after_swap(),
            Some(displaced) => {
                if !displaced.has_started() && (!local.nursery.is_empty() || local.queue.len() >= NURSE_FROM)
                {
                    local.nursery.push(displaced);
                } else {
                    self.append(local, displaced);
                }
                self.seekers.recruit()
            }
        };
        if recruited {
            self.start_spinner();
        }
    }

    /// Queues the goroutines that this P's own M has woken, between two runs.
    pub(super) fn push_batch(&self, local: &mut Local, batch: &mut Vec<Runnable>) {
        self.send_strangers_away(batch);
        self.note_polled(batch);
        // A single one is about to run here, and needs no other P.
        let surplus = batch.len() > usize::from(!local.has_work());
        for goroutine in batch.drain(..) {
            match goroutine.slot().priority() {
                Priority::Normal => local.push_cold(goroutine),
                _ => self.inject(goroutine),
            }
        }
        local.warm();
        if surplus {
            self.announce_work();
        }
    }

    /// Queues a goroutine for any P.
    pub(super) fn inject(&self, goroutine: Runnable) {
        self.push_shared(goroutine);
        self.announce_work();
    }

    pub(super) fn inject_batch(&self, batch: &mut Vec<Runnable>) {
        self.send_strangers_away(batch);
        self.note_polled(batch);
        if !batch.is_empty() {
            batch.drain(..).for_each(|goroutine| self.push_shared(goroutine));
            self.announce_work();
        }
    }

    /// An event on a shared descriptor also wakes the goroutines of other runtimes.
    fn send_strangers_away(&self, batch: &mut Vec<Runnable>) {
        batch
            .extract_if(.., |goroutine| goroutine.slot().runtime() != self.id)
            .for_each(super::calls::schedule);
    }

    fn push_shared(&self, goroutine: Runnable) {
        match goroutine.slot().priority() {
            Priority::Normal => self.global.push(goroutine),
            _ => self.push_ranked(goroutine),
        }
    }

    #[inline]
    fn append(&self, local: &Local, goroutine: Runnable) {
        // Only on the way up. A queue that stays longer is all runnable goroutines taking turns, and
        // passing those through the global queue would make every P write to it at every switch.
        if local.queue.len() == SPILL_AT {
            self.spill(local);
        }
        local.queue.push(goroutine);
    }

    #[cold]
    fn spill(&self, local: &Local) {
        std::iter::from_fn(|| local.queue.pop())
            .take(BATCH)
            .for_each(|goroutine| self.global.push(goroutine));
    }

    /// Takes the oldest goroutine of the global queue, and moves a share of the rest to this P.
    pub(super) fn pull_global(&self, local: &mut Local) -> Option<Runnable> {
        if self.global.is_empty() {
            return None;
        }
        let share = (self.global.len() / self.procs() + 1).min(BATCH);
        let first = local.import(|queue| self.global.steal_batch_with_limit_and_pop(queue, share))?;
        if local.has_work() {
            self.announce_work();
        }
        Some(first)
    }

    /// Wakes an idle P for work that has just been queued, unless one is looking already.
    #[inline]
    pub(super) fn announce_work(&self) {
        if self.seekers.recruit() {
            self.start_spinner();
        }
    }

    /// The other half of the spinning protocol, after a P has gone idle or has stopped spinning.
    pub(super) fn recheck_work(&self) {
        if self.seekers.is_unattended() && self.has_work() {
            self.announce_work();
        }
    }

    pub(super) fn has_shared_work(&self) -> bool {
        !self.global.is_empty() || self.ranked.has_work()
    }

    pub(super) fn has_work(&self) -> bool {
        self.has_shared_work() || self.processors.iter().any(|processor| processor.has_work())
    }

    /// How many goroutines wait in the queues that all Ps share.
    pub(crate) fn shared_queued(&self) -> usize {
        self.global.len() + self.ranked.len()
    }
}
