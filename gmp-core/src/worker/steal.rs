//! The stealing policy: when a P with nothing to run takes goroutines from another.
//!
//! Moving a goroutine to another CPU costs a few cache misses, and many more if it keeps talking to the goroutines
//! that it has left. So a thief takes only work that would really wait. It takes half of a long queue at once. Before
//! it takes from a short one, it watches for a moment whether the victim gets to those goroutines itself.
//!
//! Ps that are all busy never steal. `housekeeping::balance` evens out their queues.
//!
//! While the victims keep up, the thief naps between looks (see `search`). It still counts as spinning, so their
//! wake-ups need no system call. If one of them then computes for long, its goroutines are stolen within one nap.

use super::state::Worker;
use crate::clock::{self, Nanos};
use crate::goroutine::Runnable;
use crate::processor::{Local, Processor};
use crate::tuning;
use crossbeam_deque::Stealer;
use std::sync::atomic::Ordering::Relaxed;

pub(super) enum StealOutcome {
    Taken(Runnable),
    /// There is work, but its own P keeps up with it.
    OwnerKeepsUp,
    Nothing,
}

impl Worker<'_> {
    /// Visits every other P once, from a random start.
    pub(super) fn steal(&mut self, local: &mut Local) -> StealOutcome {
        let processors = &self.scheduler.processors;
        let count = processors.len();
        let start = self.context.random(count as u32) as usize;
        let mut outcome = StealOutcome::Nothing;
        for victim in (start..count).chain(0..start).map(|index| &processors[index]) {
            if victim.index != local.shared.index {
                match self.steal_from(victim, local) {
                    StealOutcome::Taken(goroutine) => {
                        self.backoff.note_steal(local.queue.len() + 1, clock::now());
                        local.shared.hot.steals.add(1);
                        self.scheduler.note_steal(&local.shared, victim);
                        return StealOutcome::Taken(goroutine);
                    }
                    StealOutcome::OwnerKeepsUp => outcome = StealOutcome::OwnerKeepsUp,
                    StealOutcome::Nothing => {}
                }
            }
        }
        outcome
    }

    /// | the victim | is stolen from at once with | with fewer, is watched for | and if it moves on |
    /// |---|---|---|---|
    /// | has no M | any goroutine | | |
    /// | is fast-switching | `STEAL_AT_ONCE_FROM_FAST` | two short runs | the thief naps |
    /// | has longer runs | `STEAL_AT_ONCE_FROM_SLOW` | `STEAL_WATCH` | the thief looks on |
    fn steal_from(&self, victim: &Processor, local: &mut Local) -> StealOutcome {
        let fast_switching = victim.fast_switching.load(Relaxed) && victim.is_owned();
        let (runs, queued) = (victim.hot.runs.get(), victim.queued());
        if queued == 0 && !fast_switching {
            return StealOutcome::Nothing;
        }
        let at_once_from = match fast_switching {
            true => tuning::STEAL_AT_ONCE_FROM_FAST.max(victim.hot.batch.load(Relaxed) as usize),
            false => tuning::STEAL_AT_ONCE_FROM_SLOW,
        };
        if !self.chaos && victim.is_owned() && queued < at_once_from {
            // With nothing queued, a single switch does not show that the victim has work for a thief to wait for.
            let enough = runs + if queued == 0 { 2 } else { 1 };
            if fast_switching && reaches_run(victim, enough, 2 * tuning::SHORT_RUN) {
                return StealOutcome::OwnerKeepsUp;
            }
            if !fast_switching && reaches_run(victim, enough, tuning::STEAL_WATCH) {
                return StealOutcome::Nothing;
            }
        }
        let taken = take_half(&victim.spawn_queue, local).or_else(|| take_half(&victim.queue, local));
        let next = || (queued > 0).then(|| victim.hot.next.take())?;
        taken.or_else(next).map_or(StealOutcome::Nothing, StealOutcome::Taken)
    }
}

/// Watches `victim` for `time` at most, and tells whether its count of runs has reached `runs`.
fn reaches_run(victim: &Processor, runs: u64, time: Nanos) -> bool {
    let end = clock::now() + time;
    while clock::now() < end {
        // Each look takes a cache line away from the victim.
        spin_until(clock::now() + tuning::STEAL_WATCH / 2);
        if victim.hot.runs.get() >= runs {
            return true;
        }
    }
    false
}

/// Moves half of `queue` to the thief's own, and returns the first of those. Half leaves both Ps equally busy.
fn take_half(queue: &Stealer<Runnable>, thief: &mut Local) -> Option<Runnable> {
    if queue.is_empty() {
        return None;
    }
    // crossbeam takes half, rounded up, or else this limit. That counts the one it returns, and must not be 0.
    thief.import(|own| queue.steal_batch_with_limit_and_pop(own, tuning::STEAL_BATCH))
}

pub(super) fn spin_until(end: Nanos) {
    while clock::now() < end {
        std::hint::spin_loop();
    }
}
