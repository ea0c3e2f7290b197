//! Priorities. Each level other than `Normal` has queues that all Ps serve, so that the order holds
//! across Ps. Until one of them is used, the scheduler pays a single test of a flag that never changes.

use super::state::Scheduler;
use crate::goroutine::{Priority, Runnable};
use crate::processor::Local;
use crate::tuning;

const NORMAL: usize = Priority::Normal as usize;

impl Scheduler {
    #[cold]
    pub(crate) fn push_by_priority(&self, processor: usize, goroutine: Runnable) {
        let priority = goroutine.slot().priority();
        self.by_priority.push(processor, goroutine);
        if priority > Priority::Normal && self.idle_counts.idle() + self.idle_counts.spinning() == 0 {
            self.make_room(priority);
        }
    }

    /// Tells the least urgent running goroutine below `priority` to yield.
    fn make_room(&self, priority: Priority) {
        let running = self.processors.iter().filter_map(|processor| {
            let machine = &self.machines[processor.owner()?];
            let (run, level) = (machine.hot.run_id.get(), machine.hot.current.load()?.priority());
            (level < priority && !machine.is_alerted()).then_some((level, machine, run))
        });
        if let Some((_, machine, run)) = running.min_by_key(|&(level, ..)| level) {
            machine.alert(run);
        }
    }

    /// A busy P's share of the balancing, for each level.
    pub(crate) fn balance_priorities(&self, local: &Local, random: usize) {
        for level in &self.by_priority.levels {
            if level.balance(local.shared.index, random, local.pace.now) > 0 {
                self.announce_work(); // those that moved were in no queue for a moment
            }
        }
    }

    /// The goroutine to run, or `None` if it is `Normal`'s turn. `has_mail` is about the M's inbox.
    pub(crate) fn pick_by_priority(&self, local: &mut Local, has_mail: bool) -> Option<Runnable> {
        loop {
            let mut waiting =
                self.by_priority.levels.each_ref().map(|level| level.has_work(local.shared.index));
            waiting[NORMAL] = has_mail
                || local.has_work()
                || !self.global.is_empty()
                || self.deferred.has_work()
                || waiting[..NORMAL].contains(&true) && self.processors.iter().any(|other| other.has_work());
            let top = waiting.iter().rposition(|&waiting| waiting)?;
            let (now, mut chosen) = (local.pace.now, top);
            for (level, (passes, since)) in local.aging.iter_mut().enumerate() {
                if !waiting[level] {
                    *passes = 0;
                } else if level < top {
                    *since = if *passes == 0 { now } else { *since };
                    *passes += 1;
                    if *passes > tuning::PRIORITY_MAX_PASSES || now - *since > tuning::PRIORITY_MAX_WAIT {
                        chosen = chosen.min(level);
                    }
                }
            }
            local.aging[chosen].0 = 0;
            if chosen == NORMAL {
                return None;
            }
            if let Some(goroutine) = self.by_priority.levels[chosen].pop(local.shared.index, now) {
                // What this P would otherwise have run now waits.
                if local.has_work() {
                    self.announce_work();
                }
                return Some(goroutine);
            }
        }
    }
}
