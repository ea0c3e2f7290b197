//! An M's loop: pick a goroutine, run it, and see to why it stopped.

use super::state::Worker;
use crate::clock;
use crate::fiber::Request;
use crate::goroutine::{End, Priority, Runnable, Stop};
use crate::sched::machine::Held;
use crate::sched::preempt;
use crate::sched::wake::{abandon, refuse};
use crate::util::latency::ReadyStamp;
use std::sync::atomic::Ordering::Relaxed;

impl Worker<'_> {
    /// Returns when the thread is to end.
    pub(super) fn work(&mut self, held: &mut Held<'_>) {
        while !self.machine.hot.is_tainted.load(Relaxed)
            && let Some(goroutine) = self.pick(held)
        {
            let mut next = self.admit(goroutine, held);
            while let Some(goroutine) = next {
                next = self.run(goroutine, held);
            }
        }
        if let Some(local) = held.take().filter(|_| !self.scheduler.is_stopping()) {
            self.scheduler.idle.lock().pass_on(local);
        }
    }

    /// A rescuer's work: see `lifeguard`.
    pub(super) fn rescue(&mut self, held: &mut Held<'_>) {
        let (scheduler, machine) = (self.scheduler, self.machine);
        machine.alert(u64::MAX);
        while let Some(goroutine) =
            scheduler.queues.pop_interrupted(End::Back, self.host.random(u32::MAX) as usize)
        {
            if scheduler.is_stopping() {
                scheduler.queues.resumed.fetch_add(1, Relaxed);
                if !goroutine.slot().is_interrupted.load(Relaxed) {
                    held.outside(|| abandon(goroutine));
                    continue;
                }
            }
            let mut next = Some(goroutine);
            while let Some(goroutine) = next {
                _ = preempt::prepare() && machine.start_signals();
                next = self.run(goroutine, held);
            }
            if !scheduler.is_stopping() || machine.hot.is_tainted.load(Relaxed) {
                return;
            }
        }
    }

    /// The next goroutine, with a P to run it on. `None` means that the thread is to end.
    fn pick(&mut self, held: &mut Held<'_>) -> Option<Runnable> {
        while !self.scheduler.is_stopping() {
            let found = held.as_deref_mut().and_then(|local| match self.scheduler.schedule() {
                None => self.find(local),
                Some(schedule) => self.draw(local, schedule),
            });
            if found.is_some() {
                self.stop_spinning();
                return found;
            }
            **held = Some(self.sleep(held.take())?);
        }
        None
    }

    /// Makes a goroutine fit to run on this M, or disposes of it.
    fn admit(&mut self, mut goroutine: Runnable, held: &mut Held<'_>) -> Option<Runnable> {
        let mut local = held.take().expect("`pick` returns with a P");
        if goroutine.slot().is_pinned.load(Relaxed) {
            self.scheduler.idle.lock().hand_over(goroutine, local);
            return None;
        }
        // Taking a P that had no work counts as a hand-off only now, and only if its last M is still blocked.
        if let Some((index, run)) = local.taken_from.take()
            && self.scheduler.machines[index as usize].hot.run_id.get() == run
        {
            self.scheduler.totals.handoffs.fetch_add(1, Relaxed);
        }
        let fiber = (!goroutine.has_started()).then(|| local.fibers.take(goroutine.shape()));
        **held = Some(local);
        let fiber = fiber.map(|fiber| {
            let fiber = fiber?;
            // `resume` arms it again, which then changes nothing.
            match (!fiber.stack().is_guarded()).then(|| fiber.set_temporary_guard(true)) {
                Some(Err(error)) => (self.scheduler.fibers.keep(fiber), Err(error)).1,
                _ => Ok(fiber),
            }
        });
        match fiber.transpose() {
            Ok(fiber) => fiber.map_or((), |fiber| goroutine.bind(fiber)),
            Err(error) => {
                self.machine.hot.run_id.add(1);
                held.outside(|| refuse(goroutine, &error));
                return None;
            }
        }
        Some(goroutine)
    }

    /// Runs a goroutine, and those that follow it at once. Returns one that this M must run next.
    fn run(&mut self, goroutine: Runnable, held: &mut Held<'_>) -> Option<Runnable> {
        let (scheduler, machine) = (self.scheduler, self.machine);
        if scheduler.is_traced() && !machine.is_rescuer() {
            machine.record_run(goroutine.slot(), held.as_ref().map(|local| local.shared.index));
        }
        if self.chaos {
            self.host.budget.set(self.host.random(16) as i32);
        } else if !self.is_plain {
            machine.alert(machine.hot.run_id.get() + 1); // a seed decides at every yield point
        }
        let Stop { goroutine: mut stopped, fiber } = self.switch_until_listable(goroutine, held);
        machine.stop_signals();
        let has_overrun = machine.hot.overran.load(Relaxed) == machine.hot.run_id.get();
        let stop = stopped.as_ref().map(|(goroutine, request)| (*request, goroutine.slot().reason.load()));
        // It may hold the allocator's lock, so it is listed before anything can allocate.
        if let Some((goroutine, _)) = stopped.take_if(|(_, request)| *request == Request::Preempted) {
            self.list_interrupted(goroutine, true, has_overrun);
        }
        if scheduler.is_traced() && !machine.is_rescuer() {
            machine.record_stop(stop);
        }
        if held.is_none() && !machine.is_rescuer() {
            self.recover_processor(held);
        }
        match (fiber, held.as_deref_mut()) {
            (Some(fiber), Some(local)) => local.fibers.keep(fiber),
            (Some(fiber), None) => scheduler.fibers.keep(fiber),
            (None, _) => {}
        }
        machine.hot.is_leaving.store(false, Relaxed);
        if let Some((Request::Preempted, _)) = stop {
            scheduler.announce_work();
        }
        let (goroutine, request) = stopped?;
        let slot = goroutine.slot();
        // A future lets go of its thread with each poll.
        let is_pinned = slot.is_pinned.load(Relaxed) && goroutine.has_started();
        slot.is_pinned.store(is_pinned, Relaxed);
        if scheduler.is_stopping() {
            return self.stop_for_good(goroutine, request, held);
        }
        match request {
            Request::Park => {
                slot.parked_at.store(clock::now(), Relaxed);
                match (goroutine.commit(), held.as_deref_mut()) {
                    (Some(woken), Some(local)) => {
                        local.note_turn(&woken);
                        scheduler.push_next(local, woken)
                    }
                    (Some(woken), None) => scheduler.inject(woken),
                    (None, _) => {}
                }
            }
            _ if has_overrun && !is_pinned && goroutine.has_started() => {
                self.list_interrupted(goroutine, false, true);
                scheduler.announce_work();
            }
            _ => self.requeue(goroutine, request, held),
        }
        if is_pinned { self.await_pinned(held) } else { None }
    }

    /// Resumes a preempted goroutine at once if no other thread could: a pending signal has pinned it on its way out, or
    /// the runtime has stopped.
    fn switch_until_listable(&self, mut goroutine: Runnable, held: &mut Held<'_>) -> Stop {
        loop {
            let mut stop = self.switch(goroutine, held);
            let is_stranded = |(goroutine, request): &mut (Runnable, Request)| {
                *request == Request::Preempted
                    && (goroutine.slot().is_pinned.load(Relaxed)
                        || self.scheduler.is_stopping() && !self.machine.is_rescuer())
            };
            match stop.goroutine.take_if(is_stranded) {
                Some((stranded, _)) => goroutine = stranded,
                None => return stop,
            }
            self.machine.alert(self.machine.hot.run_id.get() + 1); // it is still to stop at its next yield point
        }
    }

    /// `is_anywhere` means that it is at no yield point.
    fn list_interrupted(&self, goroutine: Runnable, is_anywhere: bool, has_overrun: bool) {
        goroutine.slot().is_interrupted.store(is_anywhere, Relaxed);
        goroutine.slot().parked_at.store(ReadyStamp::now().0, Relaxed);
        let end = if self.machine.is_rescuer() { End::Front } else { End::Back };
        self.scheduler.queues.push_interrupted(goroutine, has_overrun || self.machine.is_rescuer(), end);
    }

    /// sysmon has taken this M's P. Takes one that has no M, if there is any.
    #[cold]
    fn recover_processor(&mut self, held: &mut Held<'_>) {
        self.machine.hot.run_id.add(1);
        let mut idle = self.scheduler.idle.lock();
        idle.lists.returns += 1;
        let local =
            (!self.scheduler.is_stopping()).then(|| idle.adopt_orphan().or_else(|| idle.take_dormant()));
        drop(idle);
        **held = local.flatten().map(|local| self.adopt(local));
    }

    /// In a runtime that is stopping. A goroutine that has been handed a message still gets to run until its next yield
    /// point.
    #[cold]
    fn stop_for_good(
        &mut self,
        goroutine: Runnable,
        request: Request,
        held: &mut Held<'_>,
    ) -> Option<Runnable> {
        let park = &goroutine.slot().park;
        let was_woken = request == Request::Park && !park.abandon_open(park.round());
        if was_woken && goroutine.has_started() {
            return Some(goroutine);
        }
        held.outside(|| abandon(goroutine));
        None
    }

    fn requeue(&mut self, goroutine: Runnable, request: Request, held: &mut Held<'_>) {
        let scheduler = self.scheduler;
        // Under chaos, a yield may also move the goroutine to the shared queue, and the P to another M.
        let stays =
            goroutine.slot().priority() == Priority::Normal && !(self.chaos && self.host.random(4) == 0);
        let Some(local) = held.as_deref_mut() else {
            goroutine.slot().parked_at.store(ReadyStamp::now().0, Relaxed);
            return scheduler.inject(goroutine);
        };
        if request == Request::Overrun
            || self.chaos
            || !local.has_work() && scheduler.queues.has_normal_work()
        {
            local.pace.expire();
        }
        local.sample_latency(goroutine.slot());
        if !stays {
            scheduler.inject(goroutine);
        } else if local.has_work() {
            scheduler.push_back(local, goroutine);
        } else if let Some(no_room) = local.push(goroutine) {
            scheduler.inject(no_room); // otherwise this P is about to run it, and no other need hear of it
        }
        if self.chaos
            && self.host.random(256) == 0
            && let Some(local) = held.take()
        {
            scheduler.idle.lock().pass_on(local);
        }
    }
}
