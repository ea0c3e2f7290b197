//! Abandoning the goroutines of a runtime that is stopping.

use super::state::Scheduler;
use super::wake::abandon;
use crate::goroutine::{Runnable, Slot, slab};
use crate::protocol::park::Seen;
use crate::shim::Ordering::{Relaxed, SeqCst};
use crate::shim::{self, MutexGuard, lock};
use crate::util::steal::retry_steal;

impl Scheduler {
    /// Abandons every goroutine that is parked or queued. No M may park or start one any more.
    pub(crate) fn abandon_all(&self, settling: MutexGuard<'_, ()>) {
        let (parked, futures): (Vec<_>, Vec<_>) =
            slab::all().filter_map(|slot| self.seize(slot)).partition(Runnable::has_started);
        parked.into_iter().for_each(abandon);
        self.abandon_real_threads();
        self.abandon_queued(settling);
        futures.into_iter().for_each(abandon);
        self.release_task_timers();
    }

    fn seize(&self, slot: &'static Slot) -> Option<Runnable> {
        loop {
            let Seen::Parked(round) = slot.park.look() else { return None };
            if slot.runtime() != self.id {
                return None;
            }
            match Runnable::seize(slot, round) {
                None => shim::yield_thread(), // it is being inspected, or has just been woken
                seized => return seized,
            }
        }
    }

    /// For an M on its way out. It waits for `stop`, since the goroutines that are being abandoned may
    /// have borrowed its thread-locals, and then sees to any that it has queued since.
    ///
    /// A drain looks at every M's inbox, so Ms that wait here together share one. The two fences make any drain that
    /// is counted after this call's look see what the caller has queued.
    pub(crate) fn settle(&self) {
        shim::fence(SeqCst);
        let begun = self.drains.load(Relaxed);
        let settling = lock(&self.settling);
        if self.drains.load(Relaxed) == begun {
            self.abandon_queued(settling);
        }
    }

    /// Empties the run queues of a runtime that is stopping. This runs destructors.
    fn abandon_queued(&self, settling: MutexGuard<'_, ()>) {
        self.drains.fetch_add(1, Relaxed);
        shim::fence(SeqCst);
        let mut queued = Vec::new();
        let mut drain = |pop: &dyn Fn() -> Option<Runnable>| queued.extend(std::iter::from_fn(pop));
        drain(&|| retry_steal(|| self.global.steal()).or_else(|| self.by_priority.pop_any()));
        drain(&|| self.deferred.pop_even_if_paused());
        for processor in self.processors.iter() {
            drain(&|| processor.hot.next.take());
            drain(&|| {
                retry_steal(|| processor.queue.steal())
                    .or_else(|| retry_steal(|| processor.spawn_queue.steal()))
            });
        }
        self.machines.iter().for_each(|machine| drain(&|| machine.inbox.pop()));
        // Those with destructors go last, in case one waits for another goroutine's end.
        let (started, unstarted): (Vec<_>, Vec<_>) = queued.into_iter().partition(Runnable::has_started);
        started.into_iter().for_each(abandon);
        drop(settling);
        unstarted.into_iter().for_each(abandon);
    }
}
