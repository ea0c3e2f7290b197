//! An M's loop: pick a goroutine, run it, and see to why it stopped.

use super::backoff::StealBackoff;
use super::state::Worker;
use crate::clock::NEVER;
use crate::goroutine::{Kind, NOBODY, Priority, Request, Runnable, Ticket};
use crate::machine::{Grant, Held, Machine};
use crate::processor::Local;
use crate::scan::{Admission, Survey};
use crate::sched::{self, Scheduler, SchedulerHost, context};
use crate::stack::pool;
use crate::tuning;
use crate::util::latency::ReadyStamp;
use std::io;
use std::sync::atomic::Ordering::Relaxed;

/// The scan takes the thread's stack above `first_frame` for thread-local memory. A new goroutine may save registers
/// that point to this function's variables, so those must lie below that, and it is never inlined.
#[inline(never)]
pub(super) fn work(scheduler: &Scheduler, machine: &Machine, grant: Option<Grant>, first_frame: usize) {
    let context = context::current();
    let mut held = context.enter().expect("a new M is outside the runtime");
    let mut worker = Worker {
        scheduler,
        machine,
        context,
        spinning: false,
        backoff: StealBackoff::default(),
        acquired_at: 0,
        was_long_busy: false,
        busy_since: 0,
        busy_with_own_events: false,
        short_periods: 0,
        expects_no_events: false,
        woken: Vec::new(),
        picked_deferred: false,
        chaos: scheduler.settings.debug.chaos.is_some(),
        survey: Survey::new(&machine.thread_locals, first_frame),
    };
    *held = grant.map(|grant| worker.accept(grant));
    let schedule = scheduler.schedule();
    while let Some(goroutine) = match schedule {
        None => worker.pick(&mut held),
        Some(schedule) => worker.pick_seeded(&mut held, schedule),
    } {
        let mut next = worker.admit(goroutine, &mut held);
        while let Some(goroutine) = next {
            next = worker.run(goroutine, &mut held);
        }
    }
    *held = None;
}

/// Gives a goroutine that has not started its stack, and a virtual thread its control block too.
#[inline(always)]
fn equip(goroutine: &mut Runnable, local: &mut Local) -> io::Result<()> {
    let slot = goroutine.slot();
    let block = (slot.kind() == Kind::Virtual).then(|| local.blocks.take()).transpose()?;
    let bound = local.take_stack(slot.stack_size()).and_then(|stack| {
        let range = stack.range();
        goroutine.bind::<SchedulerHost>(stack).map(|()| range).map_err(|(stack, error)| {
            pool::give([stack]);
            error
        })
    });
    match (block, &bound) {
        (Some(block), Ok(stack)) => goroutine.attach(block, stack.clone()),
        (Some(block), Err(_)) => local.blocks.keep(block),
        (None, _) => {}
    }
    bound.map(drop)
}

impl Worker<'_> {
    /// The next goroutine, with a P to run it on. `None` means that the thread is to end.
    #[inline(always)]
    fn pick(&mut self, held: &mut Held<'_>) -> Option<Runnable> {
        let (scheduler, machine) = (self.scheduler, self.machine);
        while !scheduler.is_stopping() {
            if let Some(local) = held.as_deref_mut() {
                let due = local.pace.tick() || machine.hot.housekeeping_due.load(Relaxed);
                if !due || self.housekeeping(local) {
                    let found = if scheduler.deferred.is_active() {
                        let Ok(found) = self.find_or_defer(local) else { continue };
                        found
                    } else {
                        self.find(local)
                    };
                    if found.is_some() {
                        if self.spinning {
                            self.stop_spinning();
                        }
                        return found;
                    }
                }
            }
            **held = Some(self.sleep(held.take())?);
        }
        None
    }

    /// Makes a goroutine fit to run on this M, or disposes of it.
    #[inline(always)]
    fn admit(&mut self, mut goroutine: Runnable, held: &mut Held<'_>) -> Option<Runnable> {
        let slot = goroutine.slot();
        if slot.home.load(Relaxed) == self.machine.index {
            return Some(goroutine);
        }
        if goroutine.has_started() {
            goroutine = self.migrate(goroutine)?;
        } else {
            let local = held.as_deref_mut().expect("`pick` returns with a P");
            if let Err(error) = equip(&mut goroutine, local) {
                self.refuse(goroutine, &error, held);
                return None;
            }
            self.scheduler.scan.started(&self.context.borrowers);
        }
        slot.home.store(self.machine.index, Relaxed);
        Some(goroutine)
    }

    /// Lets a goroutine that last ran on another M move here, or else sends it back there.
    #[inline(never)]
    fn migrate(&self, goroutine: Runnable) -> Option<Runnable> {
        let (scheduler, hot) = (self.scheduler, &self.machine.hot);
        let home = &scheduler.machines[goroutine.slot().home.load(Relaxed) as usize];
        match scheduler.scan.admit(
            goroutine,
            &home.thread_locals,
            &home.inbox,
            &home.hot.run_id,
            &hot.held_back,
        ) {
            Admission::Moves(goroutine) => {
                hot.migrations.add(1);
                return Some(goroutine);
            }
            Admission::SentHome { wake: true } => scheduler.wake_for_inbox(home),
            Admission::SentHome { wake: false } => {}
        }
        None
    }

    #[cold]
    fn refuse(&mut self, goroutine: Runnable, error: &io::Error, held: &mut Held<'_>) {
        self.machine.hot.run_id.add(1);
        held.outside(|| sched::refuse(goroutine, error));
    }

    /// Runs a goroutine until it stops. Returns it if it must run again at once.
    #[inline(always)]
    fn run(&mut self, mut goroutine: Runnable, held: &mut Held<'_>) -> Option<Runnable> {
        let (context, hot, slot) = (self.context, &self.machine.hot, goroutine.slot());
        hot.run_id.add(1);
        hot.current.store(Some(slot));
        if let Some(local) = &**held {
            local.shared.hot.runs.add(1);
        }
        if self.scheduler.is_traced() {
            self.machine.record_run(slot, held.as_ref().map(|local| local.shared.index));
        }
        if let Some(stamp) = ReadyStamp::from_word(slot.parked_at.load(Relaxed)) {
            self.machine.record_latency(slot, stamp);
        }
        context.set_budget(if self.chaos { context.random(16) as i32 } else { tuning::YIELD_BUDGET });
        context.goroutine.set(Some(slot));
        context.switchable.set(context.machine());
        let request = held.outside(|| goroutine.resume());
        context.switchable.set(None);
        context.goroutine.set(None);
        hot.current.store(None);
        if self.scheduler.is_traced() {
            self.machine.record_stop(slot, request);
        }

        self.survey.refresh(&self.machine.thread_locals);
        if held.is_none() {
            self.recover_processor(held);
        }
        match request {
            Request::Park => return self.commit_park(goroutine, held),
            Request::Exit => {
                let block = (slot.kind() == Kind::Virtual).then(|| goroutine.block().take()).flatten();
                let (mut stack, paused) = match slot.between_polls.load() {
                    None => (goroutine.retire(), None),
                    Some(request) => (goroutine.unbind(), Some((goroutine, request))),
                };
                let fast_switching =
                    held.as_ref().is_some_and(|local| local.shared.fast_switching.load(Relaxed));
                self.scheduler.scan.finished(
                    &context.borrowers,
                    &mut stack,
                    fast_switching || block.is_some(),
                );
                match held.as_deref_mut() {
                    Some(local) => local.keep_stack(stack),
                    None => pool::give([stack]),
                }
                match (block, held.as_deref_mut()) {
                    (Some(block), Some(local)) => local.blocks.keep(block),
                    (Some(block), None) => self.scheduler.block_pool.keep([block]),
                    (None, _) => {}
                }
                if let Some((future, request)) = paused {
                    self.pause(future, request, held);
                }
            }
            Request::Yield | Request::Overrun => self.requeue(goroutine, request, held),
        }
        None
    }

    /// Parks or queues a future that has given its stack back.
    #[inline(never)]
    fn pause(&mut self, future: Runnable, request: Request, held: &mut Held<'_>) {
        future.slot().home.store(NOBODY, Relaxed);
        let runnable = if request == Request::Park { self.commit_park(future, held) } else { Some(future) };
        if let Some(future) = runnable {
            self.requeue(future, Request::Yield, held);
        }
    }

    /// sysmon has taken this M's P. Takes an idle one, if there is any.
    #[cold]
    fn recover_processor(&mut self, held: &mut Held<'_>) {
        self.machine.hot.run_id.add(1);
        if !self.scheduler.is_stopping() {
            let local = self.scheduler.lock_idle().take_processor();
            **held = local.map(|local| self.accept(Grant { local, spinning: false }));
        }
    }

    /// The M's half of `sched::park`: sets the timer, and leaves the goroutine to its wakers.
    #[inline(always)]
    fn commit_park(&mut self, goroutine: Runnable, held: &mut Held<'_>) -> Option<Runnable> {
        let (slot, local) = (goroutine.slot(), held.as_deref());
        let ticket = Ticket { slot, round: slot.park.round() };
        // The P's own clock is out of date after a run long enough for sysmon to have looked.
        let recent = local.filter(|_| !self.machine.hot.housekeeping_due.load(Relaxed));
        slot.parked_at.store(recent.map_or_else(crate::clock::now, |local| local.pace.now), Relaxed);
        let deadline = slot.deadline.load(Relaxed);
        if deadline != NEVER {
            self.scheduler.add_timer(local, ticket, deadline);
        }
        if self.scheduler.is_stopping() {
            return self.park_for_good(goroutine, ticket, held);
        }
        let woken = goroutine.commit(ticket.round)?;
        match local {
            Some(local) => _ = self.scheduler.push_next(local, woken),
            None => self.scheduler.inject(woken),
        }
        None
    }

    /// A goroutine that has been handed a message still gets to run until its next yield point.
    #[cold]
    fn park_for_good(
        &mut self,
        goroutine: Runnable,
        ticket: Ticket,
        held: &mut Held<'_>,
    ) -> Option<Runnable> {
        if !ticket.slot.park.abandon_open(ticket.round) {
            return Some(goroutine);
        }
        held.outside(|| sched::abandon(goroutine));
        None
    }

    #[inline(always)]
    fn requeue(&mut self, goroutine: Runnable, request: Request, held: &mut Held<'_>) {
        let scheduler = self.scheduler;
        self.context.sample_latency(goroutine.slot());
        let usual = goroutine.slot().priority() == Priority::Normal && !self.chaos;
        let Some(local) = held.as_deref_mut().filter(|_| usual) else {
            return self.requeue_elsewhere(goroutine, held);
        };
        let queued = local.queue.len();
        let alone = queued == 0 && !local.has_work();
        // Far back in a long queue, it will have left the caches before its turn.
        if queued > tuning::PREFETCH_YIELDS_FROM {
            local.push_cold(goroutine)
        } else {
            local.queue.push(goroutine)
        }
        // The fence is spared if older work keeps the queue from being empty: a P that goes idle now sees that.
        if !alone && (local.queue.len() < 2 || scheduler.idle_counts.idle() > 0) {
            scheduler.announce_work();
        }
        if request == Request::Overrun || alone && !scheduler.global.is_empty() {
            local.pace.expire();
        }
    }

    /// Under chaos, a yield may also move the goroutine to the global queue, and the P to another M.
    #[cold]
    fn requeue_elsewhere(&mut self, goroutine: Runnable, held: &mut Held<'_>) {
        let normal = goroutine.slot().priority() == Priority::Normal;
        match held.as_deref_mut() {
            Some(local) if normal && self.context.random(4) > 0 => {
                local.queue.push(goroutine);
                self.scheduler.announce_work();
            }
            Some(local) => self.scheduler.inject_near(local, goroutine),
            None => self.scheduler.inject(goroutine),
        }
        if let Some(local) = held.as_deref_mut() {
            local.pace.expire();
        }
        if self.chaos
            && self.context.random(256) == 0
            && let Some(local) = held.take()
        {
            self.scheduler.release(local, false);
        }
    }
}
