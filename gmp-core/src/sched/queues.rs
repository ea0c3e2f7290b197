//! Putting goroutines in run queues. Every way in ends with the producer's half of the spinning protocol.

use super::state::Scheduler;
use super::virtual_threads::on_host_thread;
use crate::goroutine::{Priority, Runnable};
use crate::processor::Local;
use crate::tuning;
use crossbeam_deque::Worker as Deque;

impl Scheduler {
    /// Has `goroutine` run next on this P. If another has to make way, returns how long the queue was.
    #[inline(always)]
    pub(crate) fn push_next(&self, local: &Local, goroutine: Runnable) -> usize {
        if goroutine.slot().priority() != Priority::Normal {
            self.inject_near(local, goroutine);
            return 0;
        }
        match local.shared.hot.next.replace(goroutine) {
            Some(displaced) => self.push_displaced(local, displaced),
            None => {
                self.announce_work_after_swap();
                0
            }
        }
    }

    #[inline(never)]
    fn push_displaced(&self, local: &Local, goroutine: Runnable) -> usize {
        let queued = local.queue.len();
        if !goroutine.has_started()
            && !goroutine.slot().is_between_polls()
            && (queued >= tuning::SPAWN_QUEUE_FROM || !local.spawn_queue.is_empty())
        {
            push(&local.spawn_queue, local.spawn_queue.len(), goroutine);
        } else if queued == tuning::SPILL_AT {
            // Only as it passes this length. Yields and batches can make it longer, and spilling such a queue
            // at every push would send all those goroutines through the global queue at every turn.
            self.spill(local);
            push(&local.queue, local.queue.len(), goroutine);
        } else {
            push(&local.queue, queued, goroutine);
        }
        // The swap has announced `next` and the older ones. Only if thieves take all those could this one go unseen.
        if local.queue.len() > tuning::UNFENCED_FROM && queued != tuning::SPILL_AT {
            self.announce_work_after_swap()
        } else {
            self.announce_work()
        }
        queued
    }

    /// Queues a goroutine for any P.
    pub(crate) fn inject(&self, goroutine: Runnable) {
        self.push_shared(goroutine);
        self.announce_work();
    }

    /// The same, but one with a priority stays with this P unless another has nothing as urgent.
    pub(crate) fn inject_near(&self, local: &Local, goroutine: Runnable) {
        match goroutine.slot().priority() {
            Priority::Normal => self.global.push(goroutine),
            _ => self.push_by_priority(local.shared.index, goroutine),
        }
        self.announce_work();
    }

    pub(super) fn push_shared(&self, goroutine: Runnable) {
        match goroutine.slot().priority() {
            Priority::Normal => self.global.push(goroutine),
            _ => self.push_by_priority(0, goroutine),
        }
    }

    #[cold]
    fn spill(&self, local: &Local) {
        let older_half = std::iter::from_fn(|| local.queue.pop()).take(tuning::STEAL_BATCH);
        on_host_thread(|| older_half.for_each(|goroutine| self.global.push(goroutine)));
    }

    /// Has the Ms look at every deferred goroutine again. Returns how many there were.
    pub(crate) fn requeue_deferred(&self) -> usize {
        let deferred = std::iter::from_fn(|| self.deferred.pop_even_if_paused()).take(self.deferred.len());
        let count = deferred.map(|goroutine| self.push_shared(goroutine)).count();
        if count > 0 {
            self.announce_work();
        }
        count
    }

    /// Takes the oldest goroutine of the global queue, and moves a share of the rest to this P.
    pub(crate) fn pull_global(&self, local: &mut Local) -> Option<Runnable> {
        if self.global.is_empty() {
            return None;
        }
        let share = (self.global.len() / self.procs() + 1).min(tuning::STEAL_BATCH);
        let first = local.import(|queue| self.global.steal_batch_with_limit_and_pop(queue, share))?;
        if local.has_work() {
            self.announce_work();
        }
        Some(first)
    }
}

/// A queue that is resized registers the thread with crossbeam-epoch, whose work grows with their number. So that
/// must be the M, never a virtual thread. A queue grows only at a length that is a power of two, from 64 on.
/// `len` is its length lately.
#[inline]
fn push(queue: &Deque<Runnable>, len: usize, goroutine: Runnable) {
    #[cold]
    fn push_and_grow(queue: &Deque<Runnable>, goroutine: Runnable) {
        on_host_thread(|| queue.push(goroutine));
    }
    if len >= 64 && len.is_power_of_two() { push_and_grow(queue, goroutine) } else { queue.push(goroutine) }
}
