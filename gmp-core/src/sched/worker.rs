//! An M's loop: pick a goroutine, run it, and see to why it stopped.

use super::Scheduler;
use super::calls::Runtime;
use super::context::{self, Context};
use super::machine::{Grant, Machine};
use super::processor::Local;
use crate::clock::{NEVER, Nanos};
use crate::protocol::lease::Inside;
use crate::stack::pool;
use crate::sys::{ThreadProbe, arch, tls};
use crate::task::{Priority, Request, Runnable, Ticket};
use std::io::Write;
use std::sync::atomic::Ordering::{Relaxed, Release};

/// How many yield points a goroutine may pass without waiting, before it has to yield.
const BUDGET: i32 = 512;

/// A queue of so many goroutines outgrows the TLB.
const COLD_FROM: usize = 1024;

/// This M's stay in the runtime, with its P if it has one.
pub(super) type Held<'a> = Inside<'a, Box<Local>>;

/// What an M keeps to itself.
pub(super) struct Worker<'a> {
    pub scheduler: &'a Scheduler,
    pub machine: &'a Machine,
    pub context: &'a Context,
    pub spinning: bool,
    pub acquired_at: Nanos,
    /// Its last spell of work was long, so its next one may be.
    pub slow: bool,
    /// Goroutines that this M has woken and has yet to queue.
    pub woken: Vec<Runnable>,
    pub chaos: bool,
    first_frame: usize,
    thread_locals: tls::Stamp,
}

/// The body of an M's thread.
pub(super) fn main(scheduler: &Scheduler, machine: &Machine, grant: Option<Grant>) {
    machine.grants.move_in();
    machine.probe.get_or_init(ThreadProbe::current);
    crate::sys::thread::sharpen_timers(false); // the setting is inherited from sysmon
    // A first steal sets up crossbeam's thread-local. On a goroutine's stack that would leave its address there.
    _ = crossbeam_deque::Worker::<()>::new_fifo().stealer().steal();
    let context = context::current();
    if let Some(seed) = scheduler.settings.debug.chaos {
        context.seed(seed ^ u64::from(machine.index) << 48);
    }
    let first_frame = arch::stack_pointer();
    let work = || {
        work(scheduler, machine, grant, first_frame);
        scheduler.lobby().idle.threads -= 1;
        scheduler.settle();
    };
    // SAFETY: each `Machine` is given to one thread, and this is not a goroutine's stack.
    unsafe { context.serve(scheduler, Some(machine), work) }
}

/// Not inlined: what lies above `first_frame` counts as thread-local, and pointers to this function's
/// variables end up in the registers that a new goroutine saves.
#[inline(never)]
fn work(scheduler: &Scheduler, machine: &Machine, grant: Option<Grant>, first_frame: usize) {
    let context = context::current();
    let mut held = context.enter().expect("a new M is outside the runtime");
    let mut worker = Worker {
        scheduler,
        machine,
        context,
        spinning: false,
        acquired_at: 0,
        slow: false,
        woken: Vec::new(),
        chaos: scheduler.settings.debug.chaos.is_some(),
        first_frame,
        thread_locals: machine.survey_thread_locals(first_frame),
    };
    *held = grant.map(|grant| worker.accept(grant));
    while let Some(goroutine) = worker.pick(&mut held) {
        let mut next = worker.admit(goroutine, &mut held);
        while let Some(goroutine) = next {
            next = worker.run(goroutine, &mut held);
        }
    }
    *held = None;
    machine.exited.store(!context.has_borrowers(), Release);
}

impl Worker<'_> {
    /// The next goroutine, with a P to run it on. `None` means stop.
    #[inline(always)]
    fn pick(&mut self, held: &mut Held<'_>) -> Option<Runnable> {
        let (scheduler, machine) = (self.scheduler, self.machine);
        while !scheduler.is_stopping() {
            if let Some(local) = held.as_deref_mut() {
                let due = local.pace.tick() || machine.hot.nudged.load(Relaxed);
                if !due || self.keep_house(local) {
                    let found = self.pick_near(local).or_else(|| self.search(local));
                    if found.is_some() {
                        if self.spinning {
                            self.stop_spinning();
                        }
                        return found;
                    }
                }
            }
            **held = self.sleep(held.take());
        }
        None
    }

    /// A goroutine from the queues that this M and its P answer for.
    #[inline(always)]
    pub(super) fn pick_near(&mut self, local: &mut Local) -> Option<Runnable> {
        let has_mail = self.machine.inbox.has_mail();
        if self.scheduler.ranked.is_used()
            && let Some(goroutine) = self.scheduler.pick_ranked(local, has_mail)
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

    /// Makes a goroutine fit to run on this M, or disposes of it.
    #[inline(always)]
    fn admit(&mut self, mut goroutine: Runnable, held: &mut Held<'_>) -> Option<Runnable> {
        let slot = goroutine.slot();
        if slot.home.load(Relaxed) == self.machine.index {
            return Some(goroutine);
        }
        if goroutine.has_started() {
            goroutine = self.scheduler.migrate(goroutine, self.machine)?;
        } else {
            let local = held.as_deref_mut().expect("`pick` returns with a P");
            let bound = local.take_stack(slot.stack_size()).and_then(|stack| {
                goroutine.bind::<Runtime>(stack).map_err(|(stack, error)| {
                    pool::give([stack]);
                    error
                })
            });
            if let Err(error) = bound {
                self.refuse(goroutine, &error, held);
                return None;
            }
            self.count_unless_migrating(1);
        }
        slot.home.store(self.machine.index, Relaxed);
        Some(goroutine)
    }

    #[inline(always)]
    fn count_unless_migrating(&self, change: isize) {
        if !self.scheduler.settings.migrate {
            self.context.count_borrower(change);
        }
    }

    #[cold]
    fn refuse(&mut self, goroutine: Runnable, error: &std::io::Error, held: &mut Held<'_>) {
        let why = format!("goroutine {} could not start: {error}", goroutine.slot().id());
        self.machine.hot.run.add(1);
        held.outside(|| {
            _ = writeln!(std::io::stderr(), "gmp: {why}");
            goroutine.abandon::<Runtime>(why);
        });
    }

    /// Runs a goroutine until it stops. Returns it if it must run again at once.
    #[inline(always)]
    fn run(&mut self, mut goroutine: Runnable, held: &mut Held<'_>) -> Option<Runnable> {
        let (context, hot, slot) = (self.context, &self.machine.hot, goroutine.slot());
        hot.run.add(1);
        hot.current.store(Some(slot));
        if let Some(local) = &**held {
            local.shared.hot.runs.add(1);
        }
        if self.scheduler.is_traced() {
            self.machine.record_run(slot, held.as_ref().map(|local| local.shared.index));
        }
        context.budget.set(if self.chaos { context.random(16) as i32 } else { BUDGET });
        context.goroutine.set(Some(slot));
        context.switchable.set(context.machine());
        let request = held.outside(|| goroutine.resume());
        context.switchable.set(None);
        context.goroutine.set(None);
        hot.current.store(None);
        if self.scheduler.is_traced() {
            self.machine.record_stop(slot, request);
        }

        if !self.thread_locals.is_current() {
            self.thread_locals = self.machine.survey_thread_locals(self.first_frame);
        }
        if held.is_none() {
            self.recover_processor(held);
        }
        match request {
            Request::Park => return self.park(goroutine, held),
            Request::Exit => {
                self.count_unless_migrating(-1);
                let mut stack = goroutine.retire();
                if self.scheduler.should_scrub(held.as_deref()) {
                    stack.scrub();
                }
                match held.as_deref_mut() {
                    Some(local) => local.keep_stack(stack),
                    None => pool::give([stack]),
                }
            }
            Request::Yield | Request::Overrun => self.requeue(goroutine, request, held),
        }
        None
    }

    /// sysmon has taken this M's P. Takes an idle one, if there is any.
    #[cold]
    fn recover_processor(&mut self, held: &mut Held<'_>) {
        self.machine.hot.run.add(1);
        if !self.scheduler.is_stopping() {
            let local = self.scheduler.lobby().take_processor();
            **held = local.map(|local| self.accept(Grant { local, spinning: false }));
        }
    }

    #[inline(always)]
    fn park(&mut self, goroutine: Runnable, held: &mut Held<'_>) -> Option<Runnable> {
        let (slot, local) = (goroutine.slot(), held.as_deref());
        let ticket = Ticket { slot, round: slot.park.round() };
        // The P's own clock is out of date after a run long enough for sysmon to have looked.
        let recent = local.filter(|_| !self.machine.hot.nudged.load(Relaxed));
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
            Some(local) => self.scheduler.push_next(local, woken),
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
        held.outside(|| goroutine.abandon::<Runtime>(String::new()));
        None
    }

    #[inline(always)]
    fn requeue(&mut self, goroutine: Runnable, request: Request, held: &mut Held<'_>) {
        let scheduler = self.scheduler;
        let usual = goroutine.slot().priority() == Priority::Normal && !self.chaos;
        let Some(local) = held.as_deref_mut().filter(|_| usual) else {
            return self.requeue_elsewhere(goroutine, held);
        };
        let alone = !local.has_work();
        // Far back in a long queue, it will have left the caches before its turn.
        if local.queue.len() > COLD_FROM {
            local.push_cold(goroutine)
        } else {
            local.queue.push(goroutine)
        }
        if !alone {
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
            _ => self.scheduler.inject(goroutine),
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
