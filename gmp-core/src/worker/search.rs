//! Finding the next goroutine for a P.
//!
//! 1. `pick_near`: the priority queues, the M's inbox, `next`, and the P's two queues.
//! 2. `collect`: due timers, the global queue and the poller.
//! 3. The deferred queue.
//! 4. Other Ps, in `steal`. For this the M must count as spinning (see `protocol::spinning`).
//!
//! `search` repeats steps 2 to 4 for a moment, and then lets the P go idle.

use super::state::Worker;
use super::steal::{StealOutcome, spin_until};
use crate::clock::{self, MICRO, Nanos};
use crate::goroutine::{Priority, Runnable};
use crate::processor::Local;
use crate::tuning;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// The goroutine that was found has been deferred.
pub(super) struct TryAgain;

impl Worker<'_> {
    /// `None` means that the P should go idle.
    #[inline(always)]
    pub(super) fn find(&mut self, local: &mut Local) -> Option<Runnable> {
        self.pick_near(local).or_else(|| self.search(local))
    }

    /// Like [`find`](Self::find), while goroutines are being deferred. If it finds one at a slow point, it
    /// moves that to the deferred queue, and the caller must try again.
    #[cold]
    pub(super) fn find_or_defer(&mut self, local: &mut Local) -> Result<Option<Runnable>, TryAgain> {
        let scheduler = self.scheduler;
        if !scheduler.by_priority.is_used()
            && let Some(goroutine) = self.pick_deferred_in_turn(local)
        {
            return Ok(Some(goroutine));
        }
        let had_mail = self.machine.inbox.has_mail();
        self.picked_deferred = false;
        let Some(goroutine) = self.find(local) else { return Ok(None) };
        let (slot, paused) = (goroutine.slot(), scheduler.deferred.is_paused());
        // One from the inbox can run nowhere else. One with a priority is deferred only while too many threads compute.
        let exempt = self.picked_deferred
            || had_mail && slot.home.load(Relaxed) == self.machine.index
            || slot.priority() != Priority::Normal && !paused;
        if exempt || !scheduler.deferred.is_slow(goroutine.resume_point()) {
            return Ok(Some(goroutine));
        }
        scheduler.deferred.push(goroutine);
        scheduler.announce_deferred();
        Err(TryAgain)
    }

    /// Deferred goroutines count as `Normal`, and take turns with the other work of that priority.
    #[inline(never)]
    fn pick_deferred_in_turn(&mut self, local: &mut Local) -> Option<Runnable> {
        if !self.scheduler.deferred.has_work() {
            return None;
        }
        let now = clock::now();
        let goroutine = local.turns.is_deferred_turn(now).then(|| self.pick_deferred(local, now))??;
        if local.has_work() {
            self.scheduler.announce_work();
        }
        Some(goroutine)
    }

    fn pick_deferred(&mut self, local: &mut Local, now: Nanos) -> Option<Runnable> {
        let goroutine = self.scheduler.deferred.pop()?;
        local.turns.note_deferred(now);
        self.picked_deferred = true;
        Some(goroutine)
    }

    #[inline(never)]
    fn search(&mut self, local: &mut Local) -> Option<Runnable> {
        let scheduler = self.scheduler;
        local.measure_timer_density();
        let mut now = clock::now();
        self.end_busy_period(local, now);
        // A keeper waits for events in its sleep.
        let mut is_keeper = self.is_keeper();
        let mut give_up = if is_keeper { now } else { now + tuning::SPIN };
        let mut owed_nap = self.backoff.take_nap(now);
        let mut nap = owed_nap.unwrap_or(tuning::FIRST_NAP);
        self.expects_no_events &= is_keeper;
        loop {
            local.pace.restart(now);
            self.busy_since = now;
            if let Some(goroutine) =
                self.collect(local, now, is_keeper).or_else(|| self.pick_deferred(local, now))
            {
                return Some(goroutine);
            }
            if self.must_release(local) || scheduler.is_stopping() || !self.start_spinning() {
                return None;
            }
            // Nobody is woken for new work while a spinner naps, so another P must be there to find it.
            let backs_off = owed_nap.take().is_some() && self.others_running() > 0;
            let outcome = if backs_off { StealOutcome::OwnerKeepsUp } else { self.steal(local) };
            now = clock::now();
            match outcome {
                StealOutcome::Taken(goroutine) => return Some(goroutine),
                StealOutcome::OwnerKeepsUp => {
                    scheduler.release_shard(self.machine);
                    self.nap((now + nap).min(local.shared.timers.wake_time()));
                    (now, nap) = (clock::now(), (nap * 2).min(tuning::LONGEST_NAP));
                    (give_up, is_keeper, self.expects_no_events) = (now, false, false);
                }
                StealOutcome::Nothing
                    if now >= give_up || scheduler.cpus.load() == 1 || self.others_running() == 0 =>
                {
                    return None;
                }
                StealOutcome::Nothing => spin_until(now + MICRO / 2),
            }
        }
    }

    /// A goroutine from the queues that need no search.
    #[inline(always)]
    fn pick_near(&mut self, local: &mut Local) -> Option<Runnable> {
        let has_mail = self.machine.inbox.has_mail();
        if self.scheduler.by_priority.is_used()
            && let Some(goroutine) =
                self.scheduler.pick_by_priority(local, has_mail).or_else(|| self.pick_deferred_in_turn(local))
        {
            return Some(goroutine);
        }
        if has_mail && let Some(goroutine) = self.pick_mail(local) {
            return Some(goroutine);
        }
        local.pop()
    }

    /// The inbox takes turns with the P's queues.
    #[cold]
    fn pick_mail(&mut self, local: &Local) -> Option<Runnable> {
        if !local.has_work() {
            return self.machine.inbox.pop();
        }
        let goroutine = (self.context.random(2) == 0).then(|| self.machine.inbox.pop())??;
        self.scheduler.announce_work();
        Some(goroutine)
    }

    /// Takes work that needs no stealing: from the global queue, due timers and the poller.
    fn collect(&mut self, local: &mut Local, now: Nanos, is_keeper: bool) -> Option<Runnable> {
        let scheduler = self.scheduler;
        if local.shared.timers.wake_time() <= now {
            local.timers_fired += local.shared.timers.fire(now, &mut self.woken);
        }
        if self.spinning {
            local.timers_fired += scheduler.serve_unattended(self.machine, now, &mut self.woken);
        }
        let global = scheduler.pull_global(local);
        if self.woken.is_empty() && global.is_none() && !self.expects_no_events
            || local.pace.is_poll_overdue()
        {
            let before = self.woken.len();
            local.pace.note_poll(now);
            scheduler.poller.poll_own(local.shared.index, now, &mut self.woken);
            self.busy_with_own_events = self.woken.len() > before;
        }
        if self.woken.is_empty() && global.is_none() && self.spinning && !is_keeper {
            scheduler.poller.poll_other(
                local.shared.index,
                self.context.random(u32::MAX) as usize,
                now,
                &mut self.woken,
            );
        }
        local.visit_neglected(&scheduler.poller, &mut self.woken);
        if let Some(goroutine) = global {
            self.woken.extend(local.shared.hot.next.replace(goroutine));
        }
        if !self.woken.is_empty() {
            scheduler.push_batch(local, &mut self.woken);
        }
        self.pick_near(local)
    }

    /// How many other Ps are running goroutines.
    fn others_running(&self) -> usize {
        let idle_counts = &self.scheduler.idle_counts;
        self.scheduler.procs().saturating_sub(idle_counts.idle() + idle_counts.spinning().max(1))
    }

    fn start_spinning(&mut self) -> bool {
        if !self.spinning && self.scheduler.processors.len() > 1 {
            let at_most = self.others_running().min(self.scheduler.cpus.load()) / 2;
            self.spinning = self.scheduler.idle_counts.start_spinning(at_most);
        }
        self.spinning
    }

    #[inline(never)]
    pub(super) fn stop_spinning(&mut self) {
        self.spinning = false;
        self.scheduler.idle_counts.stop_spinning();
        self.scheduler.recheck_work();
        // As a spinner, this M has been standing in for the poller.
        if self.scheduler.idle_counts.is_unattended() && !self.scheduler.has_poller.load(Relaxed) {
            self.scheduler.lock_idle().ensure_poller(self.was_long_busy);
        }
    }

    /// Sleeps with the P, unless a goroutine arrives in the inbox.
    fn nap(&self, until: Nanos) {
        let inbox = &self.machine.inbox;
        inbox.away.store(true, SeqCst);
        if !inbox.has_mail() {
            self.machine.grants.sleep(until);
        }
        inbox.away.store(false, Relaxed);
    }
}
