//! How an M waits: with its P for work, without one for a P, or for the goroutine that is pinned to it.

use super::state::Worker;
use crate::clock::{self, NEVER, Nanos};
use crate::goroutine::Runnable;
use crate::poller::Wait;
use crate::sched::machine::{Grant, Held};
use crate::sched::processor::Local;
use crate::sched::{quiescence, signals};
use crate::tuning;

/// An idle M keeps room for this many woken goroutines.
const KEPT_WOKEN: usize = 1024;

impl Worker<'_> {
    /// Sleeps until there may be work, and returns the P to do it with. `None` means that the thread is to end.
    pub(super) fn sleep(&mut self, local: Option<Box<Local>>) -> Option<Box<Local>> {
        self.woken.shrink_to(KEPT_WOKEN);
        let mut local = local.and_then(|local| self.sleep_with(local)).or_else(|| self.await_processor())?;
        self.queue_woken(Some(&mut local));
        Some(local)
    }

    /// `None` if the P is no longer this M's.
    fn sleep_with(&mut self, mut local: Box<Local>) -> Option<Box<Local>> {
        let (scheduler, machine) = (self.scheduler, self.machine);
        let (index, timers) = (local.shared.index, &scheduler.processors[local.shared.index].timers);
        if self.is_retired(&local) {
            std::iter::from_fn(|| local.pop()).for_each(|goroutine| scheduler.inject(goroutine));
            local.surrender_fibers();
        }
        let mut idle = scheduler.idle.lock();
        let (is_asleep, is_watched) = (idle.put_to_sleep(local, machine), scheduler.quiescence.is_wanted());
        if std::mem::take(&mut self.spinning) {
            scheduler.idle.counts.stop_spinning();
        }
        drop(idle);
        scheduler.recheck_work();
        // Whoever looks for quiescence must see each event: either still in its shard, or with a busy P.
        let how = if is_watched { Wait::LeavingEvents } else { Wait::TakingEvents };
        let mut has_events = false;
        while is_asleep && !scheduler.is_stopping() {
            let is_due = has_events || !self.woken.is_empty() || timers.earliest() <= clock::now();
            let own = is_due.then(|| scheduler.idle.lock().reclaim(machine)).flatten();
            let own = own.map(|local| Grant { local, spinning: false, pinned: None });
            if let Some(grant) = own.or_else(|| machine.take_grant()) {
                return Some(self.wake_up(grant, has_events));
            }
            let look_again = match is_watched.then(|| self.advance_if_quiescent()) {
                Some(Ok(local)) => return Some(self.adopt(local)),
                Some(Err(time)) => time,
                None => NEVER,
            };
            let until = || {
                if machine.has_grant() || scheduler.is_stopping() {
                    0
                } else {
                    timers.earliest().min(look_again)
                }
            };
            has_events = self.wait(index, how, until);
        }
        None
    }

    /// The one way in which an M sleeps with a P. Returns whether it has left events in the P's shard.
    fn wait(&mut self, processor: usize, how: Wait, until: impl FnOnce() -> Nanos) -> bool {
        signals::rest(self.machine);
        match self.scheduler.poller.own_shard(processor) {
            Some(shard) => shard.sleep(how, until, &mut self.woken),
            None => (self.machine.sleep(until()), false).1,
        }
    }

    /// Sleeps for a moment, with a P that stays busy.
    pub(super) fn nap(&mut self, local: &mut Local, until: Nanos) {
        let timers = &local.shared.timers;
        self.wait(local.shared.index, Wait::TakingEvents, || until.min(timers.earliest()));
        self.queue_woken(Some(local));
    }

    fn wake_up(&mut self, grant: Grant, has_events: bool) -> Box<Local> {
        let (scheduler, (mut local, _)) = (self.scheduler, self.accept(grant));
        if has_events {
            scheduler
                .poller
                .own_shard(local.shared.index)
                .inspect(|shard| shard.poll(local.pace.now, &mut self.woken));
        }
        if !self.woken.is_empty() {
            local.pace.note_poll();
        }
        local
    }

    /// Waits as a spare. `None` means that the thread is to end.
    fn await_processor(&mut self) -> Option<Box<Local>> {
        let (scheduler, machine) = (self.scheduler, self.machine);
        self.queue_woken(None);
        let mut idle = (!scheduler.is_stopping()).then(|| scheduler.idle.lock())?;
        if let Some(orphan) = idle.adopt_orphan() {
            drop(idle);
            return Some(self.adopt(orphan));
        }
        let is_surplus = idle.add_spare(machine)? > tuning::SPARE_THREADS;
        drop(idle);
        scheduler.recheck_work();
        quiescence::recheck(scheduler);
        let mut patience = if is_surplus { tuning::END_SPARE_THREAD_AFTER } else { NEVER };
        loop {
            if let Some(grant) = self.await_grant(clock::now().saturating_add(patience)) {
                return Some(self.accept(grant).0);
            }
            // A child process may have asked for a signal at the end of the thread that started it.
            let has_children = crate::sys::has_children();
            if scheduler.is_stopping()
                || !has_children && scheduler.idle.lock().dismiss_spare(machine, tuning::SPARE_THREADS)
            {
                return None;
            }
            patience = if has_children { patience } else { NEVER };
        }
    }

    /// Passes the P on, and waits until another M finds this one's pinned goroutine in a run queue.
    pub(super) fn await_pinned(&mut self, held: &mut Held<'_>) -> Option<Runnable> {
        let (scheduler, mut idle) = (self.scheduler, self.scheduler.idle.lock());
        if let Some(local) = held.take() {
            idle.pass_on(local)
        }
        idle.add_pinned();
        drop(idle);
        scheduler.recheck_work();
        quiescence::recheck(scheduler);
        let grant = self.await_grant(NEVER)?;
        let (local, goroutine) = self.accept(grant);
        **held = Some(local);
        goroutine
    }

    /// `None` at `deadline`, or if the runtime stops.
    fn await_grant(&self, deadline: Nanos) -> Option<Grant> {
        loop {
            let (is_over, grant) =
                (self.scheduler.is_stopping() || clock::now() >= deadline, self.machine.take_grant());
            if is_over || grant.is_some() {
                return grant;
            }
            signals::rest(self.machine);
            self.machine.sleep(deadline);
        }
    }
}
