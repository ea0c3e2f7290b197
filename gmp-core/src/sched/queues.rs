//! Putting goroutines in run queues. Every way in ends with the producer's half of the spinning protocol.

use super::state::Scheduler;
use super::virtual_threads::on_host_thread;
use crate::goroutine::{Priority, Runnable};
use crate::processor::Local;
use crate::tuning;
use crossbeam_deque::Worker as Deque;

impl Scheduler {
    /// Has `goroutine` run next on this P.
    #[inline(always)]
    pub(crate) fn push_next(&self, local: &Local, goroutine: Runnable) {
        if goroutine.slot().priority() != Priority::Normal {
            return self.inject(goroutine);
        }
        let added_spinner = match local.shared.hot.next.replace(goroutine) {
            None => self.idle_counts.try_add_spinner_after_swap(),
            Some(displaced) => {
                if !displaced.has_started()
                    && !displaced.slot().is_between_polls()
                    && (!local.spawn_queue.is_empty() || local.queue.len() >= tuning::SPAWN_QUEUE_FROM)
                {
                    push(&local.spawn_queue, displaced);
                } else {
                    self.append(local, displaced);
                }
                self.idle_counts.try_add_spinner()
            }
        };
        if added_spinner {
            self.start_spinner();
        }
    }

    /// Queues a goroutine for any P.
    pub(crate) fn inject(&self, goroutine: Runnable) {
        self.push_shared(goroutine);
        self.announce_work();
    }

    pub(super) fn push_shared(&self, goroutine: Runnable) {
        match goroutine.slot().priority() {
            Priority::Normal => self.global.push(goroutine),
            _ => self.push_by_priority(goroutine),
        }
    }

    #[inline]
    fn append(&self, local: &Local, goroutine: Runnable) {
        // Only as it passes this length. Yields and batches can make it longer, and spilling such a queue
        // at every push would send all those goroutines through the global queue at every turn.
        if local.queue.len() == tuning::SPILL_AT {
            self.spill(local);
        }
        push(&local.queue, goroutine);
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
#[inline]
fn push(queue: &Deque<Runnable>, goroutine: Runnable) {
    #[cold]
    fn push_and_grow(queue: &Deque<Runnable>, goroutine: Runnable) {
        on_host_thread(|| queue.push(goroutine));
    }
    let len = queue.len();
    if len >= 64 && len.is_power_of_two() { push_and_grow(queue, goroutine) } else { queue.push(goroutine) }
}
