//! Going from one goroutine straight to the next, with one write of the thread register.
//!
//! An M does not go back to its own thread-locals between two goroutines. It stays on the control block of the one
//! that has stopped until it has the next, and only after moving to that one's block does it park or queue the first.
//! A goroutine that starts on the fiber that the last one has just left needs no write at all.
//!
//! Invariants:
//! 1. All that is inlined into [`Worker::switch`] uses no thread-local (see [`Mounted`]), and does not allocate or
//!    change errno. What it calls out of line may find any goroutine's thread-locals, and leaves them as they were.
//! 2. No other thread can get at a fiber while it is mounted: its goroutine is in hand, or it is in this P's cache.
//!
//! Anything unusual ends the chain, and is left to `run`.

use super::state::Worker;
use crate::fiber::{Mounted, Request};
use crate::goroutine::{NOBODY, Priority, Runnable, Slot, Stop};
use crate::sched::machine::Held;
use crate::sched::processor::Local;
use crate::sys::stacks;
use crate::util::latency::ReadyStamp;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

impl Worker<'_> {
    /// Runs a goroutine that has a fiber, and then as many of the P's as follow without ado. Returns the last stop.
    #[inline(never)]
    pub(super) fn switch(&self, mut goroutine: Runnable, held: &mut Held<'_>) -> Stop {
        stacks::end_backtraces();
        // SAFETY: an M's loop runs on its real thread's block, and invariants 1 and 2 hold.
        let mut mounted = unsafe { Mounted::enter(goroutine.fiber()) };
        loop {
            self.begin_run(goroutine.slot(), held.as_deref());
            // SAFETY: the fiber is mounted, and its body is `life::live`, which expects this M's `Host`.
            let mut stop = held.outside(move || unsafe { goroutine.resume(NonNull::from(self.host).cast()) });
            self.machine.hot.current.store(None);
            let Some((next, local)) =
                held.as_deref_mut().and_then(|local| Some((self.follow(&mut stop, local)?, local)))
            else {
                // SAFETY: invariant 1.
                unsafe { mounted.leave() };
                return stop;
            };
            // SAFETY: invariants 1 and 2.
            unsafe { mounted.switch_to(next.fiber()) };
            if let Some((stopped, request)) = stop.goroutine {
                self.file(stopped, request, local);
            }
            goroutine = next;
        }
    }

    #[inline(always)]
    fn begin_run(&self, slot: &'static Slot, local: Option<&Local>) {
        let (hot, last_machine) = (&self.machine.hot, slot.last_machine.load(Relaxed));
        hot.run_id.add(1);
        hot.current.store(Some(slot));
        if let Some(local) = local {
            local.shared.hot.runs.add(1);
        }
        if last_machine != self.machine.index {
            hot.migrations.add(u64::from(last_machine != NOBODY));
            slot.last_machine.store(self.machine.index, Relaxed);
        }
        if let Some(stamp) = ReadyStamp::from_word(slot.parked_at.load(Relaxed)) {
            self.machine.record_latency(slot, stamp);
        }
    }

    /// The goroutine to go on with, if the P's own queues have one and nothing else needs attention. A fiber that
    /// `stop` has left free is then in the P's cache.
    #[inline(always)]
    fn follow(&self, stop: &mut Stop, local: &mut Local) -> Option<Runnable> {
        let (scheduler, hot) = (self.scheduler, &self.machine.hot);
        let is_usual = |(goroutine, request): &(Runnable, Request)| {
            *request != Request::Preempted
                && !goroutine.slot().is_pinned.load(Relaxed)
                && goroutine.slot().priority() == Priority::Normal
        };
        let needs_attention = self.machine.is_alerted()
            | hot.housekeeping_due.load(Relaxed)
            | hot.is_tainted.load(Relaxed)
            | scheduler.is_stopping()
            | scheduler.is_traced()
            | scheduler.queues.is_ranked();
        if needs_attention
            || !self.is_plain
            || !stop.goroutine.as_ref().is_none_or(is_usual)
            || local.pace.tick()
        {
            return None;
        }
        if let Some(fiber) = stop.fiber.take() {
            stop.fiber = local.fibers.try_keep(fiber);
            if stop.fiber.is_some() {
                return None;
            }
            hot.is_leaving.store(false, Relaxed);
        }
        let Some(mut next) = local.pop() else {
            let goes_on = |(goroutine, request): &mut (Runnable, _)| {
                *request == Request::Yield && goroutine.has_started()
            };
            return stop
                .goroutine
                .take_if(|stopped| goes_on(stopped) && !scheduler.queues.has_normal_work())
                .map(|(alone, _)| alone);
        };
        if !next.has_started()
            && let Some(fiber) = local.fibers.take_cached(next.shape())
        {
            next.bind(fiber);
        }
        if next.has_started() && !next.slot().is_pinned.load(Relaxed) {
            return Some(next);
        }
        // Nobody but this M fills `next`, and it was empty.
        _ = local.shared.hot.next.replace(next);
        None
    }

    /// Parks or queues a `Normal` goroutine that has stopped at a yield point, and is not mounted.
    #[inline(always)]
    pub(super) fn file(&self, goroutine: Runnable, request: Request, local: &mut Local) {
        goroutine.slot().parked_at.store(local.pace.now, Relaxed);
        if request == Request::Park {
            if let Some(woken) = goroutine.commit() {
                local.note_turn(&woken);
                self.scheduler.push_next(local, woken);
            }
        } else {
            local.sample_latency(goroutine.slot());
            self.scheduler.push_back(local, goroutine);
        }
    }
}
