//! Waking an idle P when there is work for it: the two halves of `protocol::spinning`.

use super::state::Scheduler;
use crate::processor::Local;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

impl Scheduler {
    /// Wakes an idle P for work that has just been queued, unless one is looking already.
    #[inline]
    pub(crate) fn announce_work(&self) {
        if self.idle_counts.try_add_spinner() {
            self.start_spinner();
        }
    }

    /// The same, where a `SeqCst` swap has queued the work.
    #[inline(always)]
    pub(super) fn announce_work_after_swap(&self) {
        if self.idle_counts.try_add_spinner_after_swap() {
            self.start_spinner();
        }
    }

    /// [`announce_work`](Self::announce_work) for the deferred queue, which is no work while it is paused.
    pub(crate) fn announce_deferred(&self) {
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst); // with the one that follows the end of a pause
        if !self.deferred.is_paused() {
            self.announce_work();
        }
    }

    /// The other half of the spinning protocol, after a P has gone idle or has stopped spinning.
    pub(crate) fn recheck_work(&self) {
        if self.idle_counts.is_unattended() && self.has_work() {
            self.announce_work();
        }
    }

    /// Gives up a P. It is the first to be used again, or with `reuse_last` the last.
    pub(crate) fn release(&self, local: Box<Local>, reuse_last: bool) {
        self.lock_idle().put_processor(local, reuse_last);
        self.recheck_work();
    }

    /// Busy Ps beyond the new number retire at their next housekeeping.
    pub(crate) fn set_procs(&self, procs: usize) {
        let mut idle = self.lock_idle();
        self.procs.store(procs, Relaxed);
        let mut unowned: Vec<_> = std::iter::from_fn(|| idle.take_processor()).collect();
        let listed = unowned.len();
        unowned.extend(idle.lists.retired.drain(..));
        while self.processors.len() < procs {
            let local = Local::new(self.processors.len(), &self.block_pool);
            self.processors.push(Arc::clone(&local.shared));
            unowned.push(local);
        }
        idle.lists.busy += unowned.len() - listed;
        unowned.into_iter().for_each(|local| idle.put_processor(local, true));
        drop(idle);
        self.recheck_work();
    }
}
