//! Looking for work, for a P whose own queues are empty.
//!
//! Moving a goroutine to another CPU costs a few cache misses, and many more if it keeps talking to
//! the goroutines it left. So a thief takes only work that would really wait: before it takes `next`,
//! or a few goroutines from a fast-switching P, it watches for a moment whether that P gets to them itself.
//!
//! While a P keeps doing so, the thief stays on as its *watcher*. It still counts as spinning, so that
//! P's wake-ups need no system call, but it naps between looks. A goroutine that is woken by one that
//! then computes for long is thus stolen within one nap.

use super::state::Worker;
use crate::clock::{self, MICRO, Nanos};
use crate::goroutine::{Priority, Runnable};
use crate::processor::pace::SHORT_RUN;
use crate::processor::{Local, Processor};
use crate::sched::BATCH;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// How long a P looks in vain before it goes idle, if other Ps are busy and may yet make work.
const SPIN: Nanos = 30 * MICRO;
/// How long a thief watches a P that is not fast-switching.
const WATCH: Nanos = 2 * MICRO;
/// A queue this long is stolen from at once.
const LONG_QUEUE: usize = 16;
/// A watcher's first and longest nap.
const NAPS: (Nanos, Nanos) = (20 * MICRO, 250 * MICRO);

/// The goroutine that was found has been deferred.
pub(super) struct TryAgain;

enum StealOutcome {
    Taken(Runnable),
    /// There is work, but its own P keeps up with it.
    OwnerKeepsUp,
    Nothing,
}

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
        // One from the inbox would only be sent back here. A priority gives way only to the limit on threads.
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
        local.pace_timers();
        let mut now = clock::now();
        let (mut give_up, mut nap) = (now + SPIN, NAPS.0);
        loop {
            local.pace.restart(now);
            if let Some(goroutine) = self.collect(local, now).or_else(|| self.pick_deferred(local, now)) {
                return Some(goroutine);
            }
            if self.must_release(local) || scheduler.is_stopping() || !self.start_spinning() {
                return None;
            }
            let outcome = self.steal(local);
            now = clock::now();
            match outcome {
                StealOutcome::Taken(goroutine) => return Some(goroutine),
                StealOutcome::OwnerKeepsUp => {
                    self.nap((now + nap).min(local.shared.timers.wake_time()));
                    (now, nap) = (clock::now(), (nap * 2).min(NAPS.1));
                    give_up = now;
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

    /// A goroutine from the queues that this M and its P answer for.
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

    /// Takes work that is no other P's: from the global queue, due timers and the poller.
    fn collect(&mut self, local: &mut Local, now: Nanos) -> Option<Runnable> {
        let scheduler = self.scheduler;
        if local.shared.timers.wake_time() <= now {
            local.fired.0 += local.shared.timers.fire(now, &mut self.woken);
        }
        if self.spinning {
            local.fired.0 += scheduler.serve_unattended(self.machine, now, &mut self.woken);
        }
        let global = scheduler.pull_global(local);
        if self.woken.is_empty() && global.is_none() || local.pace.is_poll_overdue() {
            local.pace.polled = (0, now);
            scheduler.poller.poll_own(local.shared.index, now, &mut self.woken);
        }
        if self.woken.is_empty() && global.is_none() && self.spinning {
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
            self.scheduler.lock_idle().ensure_poller(self.slow);
        }
    }

    /// Visits every other P once, from a random start.
    fn steal(&mut self, local: &mut Local) -> StealOutcome {
        let processors = &self.scheduler.processors;
        let count = processors.len();
        let start = self.context.random(count as u32) as usize;
        let mut outcome = StealOutcome::Nothing;
        for victim in (start..count).chain(0..start).map(|index| &processors[index]) {
            if victim.index != local.shared.index {
                match self.steal_from(victim, local) {
                    StealOutcome::Taken(goroutine) => {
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

    fn steal_from(&self, victim: &Processor, local: &mut Local) -> StealOutcome {
        let fast_switching = victim.fast_switching.load(Relaxed) && victim.is_owned();
        let (runs, queued) = (victim.hot.runs.get(), victim.queued());
        if queued == 0 && !fast_switching {
            return StealOutcome::Nothing;
        }
        let long = if fast_switching { LONG_QUEUE.max(victim.hot.batch.load(Relaxed) as usize) } else { 2 };
        if !self.chaos && victim.is_owned() && queued < long {
            let end = clock::now() + if fast_switching { 2 * SHORT_RUN } else { WATCH };
            while clock::now() < end {
                spin_until(clock::now() + WATCH / 2);
                match victim.hot.runs.get() - runs {
                    0 => {}
                    _ if !fast_switching => return StealOutcome::Nothing,
                    1 if queued == 0 => {}
                    _ => return StealOutcome::OwnerKeepsUp,
                }
            }
        }
        let mut half = |queue: &crossbeam_deque::Stealer<Runnable>| {
            (!queue.is_empty())
                .then(|| local.import(|own| queue.steal_batch_with_limit_and_pop(own, BATCH)))?
        };
        let taken = half(&victim.spawn_queue).or_else(|| half(&victim.queue));
        let next = || (queued > 0).then(|| victim.hot.next.take())?;
        taken.or_else(next).map_or(StealOutcome::Nothing, StealOutcome::Taken)
    }

    fn nap(&self, until: Nanos) {
        let inbox = &self.machine.inbox;
        inbox.away.store(true, SeqCst);
        if !inbox.has_mail() {
            self.machine.grants.sleep(until);
        }
        inbox.away.store(false, Relaxed);
    }
}

fn spin_until(end: Nanos) {
    while clock::now() < end {
        std::hint::spin_loop();
    }
}
