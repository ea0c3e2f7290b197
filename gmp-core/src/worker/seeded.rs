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
use crate::goroutine::Runnable;
use crate::machine::Held;
use crate::processor::Local;
use crate::sched::test_state::Schedule;
use crate::shim::{Mutex, lock};
use crate::util::steal::retry_steal;
use std::iter::from_fn;

/// A seed draws afresh at one pick in so many, and otherwise stays.
const DRAWS_ONCE_IN: [u32; 5] = [1, 2, 4, 12, 50];
/// A pick is among the first so many in the queue. The others' turn comes as the queue rotates.
const CANDIDATES: usize = 256;

impl Worker<'_> {
    /// Like `pick`.
    #[cold]
    #[inline(never)]
    pub(super) fn pick_seeded(
        &mut self,
        held: &mut Held<'_>,
        schedule: &Mutex<Schedule>,
    ) -> Option<Runnable> {
        self.chaos = false;
        while !self.scheduler.is_stopping() {
            if let Some(local) = held.as_deref_mut()
                && let Some(goroutine) = self.draw(local, schedule)
            {
                if self.spinning {
                    self.stop_spinning();
                }
                self.machine.alert(self.machine.hot.run_id.get() + 1);
                return Some(goroutine);
            }
            **held = Some(self.sleep(held.take())?);
        }
        None
    }

    fn draw(&mut self, local: &mut Local, schedule: &Mutex<Schedule>) -> Option<Runnable> {
        let mut candidates = self.candidates(local)?;
        let (mut schedule, context) = (lock(schedule), self.context);
        schedule.picks += 1;
        // The goroutine's own draws, as in `select!`, go on from here, whichever M this is.
        context.seed(schedule.seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ schedule.picks.rotate_left(32));
        let stays = context.random(DRAWS_ONCE_IN[(schedule.seed % DRAWS_ONCE_IN.len() as u64) as usize]) > 0;
        let last = candidates.iter().position(|goroutine| stays && goroutine.slot().id() == schedule.last);
        let chosen =
            candidates.remove(last.unwrap_or_else(|| context.random(candidates.len() as u32) as usize));
        schedule.last = chosen.slot().id();
        candidates.into_iter().for_each(|goroutine| local.queue.push(goroutine));
        Some(chosen)
    }

    /// Takes goroutines out of every queue. `None` means that this M is to give up its P.
    fn candidates(&mut self, local: &mut Local) -> Option<Vec<Runnable>> {
        let (scheduler, now) = (self.scheduler, clock::now());
        local.pace.restart(now);
        if self.must_release(local) {
            return None;
        }
        local.shared.timers.fire(now, &mut self.woken);
        scheduler.poller.poll_all(&mut self.woken);
        scheduler.push_batch(local, &mut self.woken);
        let mut candidates: Vec<_> = from_fn(|| local.pop()).take(CANDIDATES).collect();
        candidates.extend(from_fn(|| retry_steal(|| scheduler.global.steal())));
        candidates.extend(from_fn(|| scheduler.by_priority.pop_any()));
        candidates.extend(from_fn(|| self.machine.inbox.pop()));
        (!candidates.is_empty()).then_some(candidates)
    }
}
