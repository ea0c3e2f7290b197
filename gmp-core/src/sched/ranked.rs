//! Priorities. Each level other than `Normal` has one queue that all Ps share, so that the order holds
//! across Ps. Until one of them is used, the scheduler pays a single test of a flag that never changes.

use super::processor::Local;
use super::{Scheduler, persist};
use crate::clock::{MILLI, Nanos};
use crate::task::{Priority, Runnable};
use crossbeam_deque::Injector;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

const LEVELS: usize = Priority::Max as usize + 1;
const NORMAL: usize = Priority::Normal as usize;

/// A waiting level gets a turn after this many picks of higher ones, or after this long.
const PATIENCE: (u32, Nanos) = (128, 25 * MILLI);

#[derive(Default)]
pub(super) struct Queues {
    used: AtomicBool,
    /// By level; `Normal`'s stays empty.
    levels: [Injector<Runnable>; LEVELS],
}

/// For each level, how often and since when a P has passed it over.
#[derive(Default)]
pub(super) struct Aging([(u32, Nanos); LEVELS]);

impl Queues {
    #[inline]
    pub(super) fn is_used(&self) -> bool {
        self.used.load(Relaxed)
    }

    pub(super) fn has_work(&self) -> bool {
        self.is_used() && self.levels.iter().any(|queue| !queue.is_empty())
    }

    pub(super) fn len(&self) -> usize {
        self.levels.iter().map(Injector::len).sum()
    }

    pub(super) fn pop_any(&self) -> Option<Runnable> {
        self.levels.iter().find_map(|queue| persist(|| queue.steal()))
    }
}

impl Scheduler {
    #[cold]
    pub(super) fn push_ranked(&self, goroutine: Runnable) {
        let priority = goroutine.slot().priority();
        if !self.ranked.is_used() {
            self.ranked.used.store(true, Relaxed);
        }
        self.ranked.levels[priority as usize].push(goroutine);
        if priority > Priority::Normal && self.seekers.idle() + self.seekers.spinning() == 0 {
            self.make_room(priority);
        }
    }

    /// Tells the least urgent running goroutine below `priority` to yield.
    fn make_room(&self, priority: Priority) {
        let running = self.processors.iter().filter_map(|processor| {
            let machine = &self.machines[processor.owner()?];
            let (run, level) = (machine.hot.run.get(), machine.hot.current.load()?.priority());
            (level < priority && !machine.is_alerted()).then_some((level, machine, run))
        });
        if let Some((_, machine, run)) = running.min_by_key(|&(level, ..)| level) {
            machine.alert(run);
        }
    }

    /// The goroutine to run, or `None` if it is `Normal`'s turn. `has_mail` is about the M's inbox.
    pub(super) fn pick_ranked(&self, local: &mut Local, has_mail: bool) -> Option<Runnable> {
        loop {
            let mut waiting = self.ranked.levels.each_ref().map(|queue| !queue.is_empty());
            waiting[NORMAL] = has_mail
                || local.has_work()
                || !self.global.is_empty()
                || waiting[..NORMAL].contains(&true) && self.processors.iter().any(|other| other.has_work());
            let top = waiting.iter().rposition(|&waiting| waiting)?;
            let (now, mut chosen) = (local.pace.now, top);
            for (level, (passes, since)) in local.aging.0.iter_mut().enumerate() {
                if !waiting[level] {
                    *passes = 0;
                } else if level < top {
                    *since = if *passes == 0 { now } else { *since };
                    *passes += 1;
                    if *passes > PATIENCE.0 || now - *since > PATIENCE.1 {
                        chosen = chosen.min(level);
                    }
                }
            }
            local.aging.0[chosen].0 = 0;
            if chosen == NORMAL {
                return None;
            }
            if let Some(goroutine) = persist(|| self.ranked.levels[chosen].steal()) {
                // What this P would otherwise have run now waits.
                if local.has_work() {
                    self.announce_work();
                }
                return Some(goroutine);
            }
        }
    }
}
