//! Picking goroutines by a seed, for `#[gmp::test(schedules = N)]`.
//!
//! There is one P, and each goroutine is told to yield as it starts to run, so every call that may switch comes
//! back here. The pick depends only on the seed and on the picks before it: no clock, priority or habit of the usual
//! scheduler takes part.
//!
//! Some faults need a switch at one particular call, and others need one goroutine to get far ahead. So seeds
//! differ in how long they stay with the goroutine that ran last.

use super::state::Worker;
use crate::clock;
use crate::goroutine::{End, Runnable};
use crate::sched::processor::Local;
use crate::sched::test_state::Schedule;
use crate::shim::{Mutex, lock};
use std::iter::from_fn;
use std::sync::atomic::Ordering::Relaxed;

/// A seed draws afresh at one pick in so many, and otherwise stays.
const DRAWS_ONCE_IN: [u32; 5] = [1, 2, 4, 12, 50];
/// A pick is among the first so many in the queue. The others' turn comes as the queue rotates.
const CANDIDATES: usize = 256;

impl Worker<'_> {
    /// Like `find`.
    #[cold]
    pub(super) fn draw(&mut self, local: &mut Local, schedule: &Mutex<Schedule>) -> Option<Runnable> {
        let mut candidates = self.candidates(local)?;
        // Interrupted goroutines stay where the lifeguard can find them, until nothing else can run or they are due a turn.
        let queues = &self.scheduler.queues;
        if queues.interrupted() > 0 && (candidates.is_empty() || local.pace.take_fair_turn()) {
            candidates.into_iter().for_each(|goroutine| self.scheduler.push_back(local, goroutine));
            self.settle(local);
            queues.resumed.fetch_add(1, Relaxed);
            return queues.pop_interrupted(End::Front, local.pace.now as usize);
        }
        if candidates.is_empty() {
            return None;
        }
        let (mut schedule, host) = (lock(schedule), self.host);
        schedule.picks += 1;
        // The goroutine's own draws, as in `select!`, go on from here, whichever M this is.
        host.seed(schedule.seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ schedule.picks.rotate_left(32));
        let stays = host.random(DRAWS_ONCE_IN[(schedule.seed % DRAWS_ONCE_IN.len() as u64) as usize]) > 0;
        let last = candidates.iter().position(|goroutine| stays && goroutine.slot().id() == schedule.last);
        let chosen = candidates.remove(last.unwrap_or_else(|| host.random(candidates.len() as u32) as usize));
        schedule.last = chosen.slot().id();
        let overflow = candidates.into_iter().filter_map(|goroutine| local.queue.push(goroutine, usize::MAX));
        overflow.for_each(|goroutine| self.scheduler.queues.push(goroutine));
        Some(chosen)
    }

    /// Takes goroutines out of every queue. `None` means that this M is to give up its P.
    fn candidates(&mut self, local: &mut Local) -> Option<Vec<Runnable>> {
        let (scheduler, now) = (self.scheduler, clock::now());
        local.pace.restart(now);
        if self.is_retired(local) {
            return None;
        }
        local.shared.timers.fire(now, &mut self.woken);
        scheduler.poller.poll_own(local.shared.index, now, &mut self.woken);
        self.queue_woken(Some(local));
        let mut candidates: Vec<_> = from_fn(|| local.pop()).take(CANDIDATES).collect();
        candidates.extend(from_fn(|| scheduler.queues.pop_any()).take(CANDIDATES));
        Some(candidates)
    }
}
