//! sysmon: the thread that notices Ps that are stuck in one goroutine.
//!
//! | the goroutine | loses its P |
//! |---|---|
//! | is inside `blocking` | at the second look, if work waits; else once that has lasted [`QUIET_CALL`] |
//! | sleeps in the kernel without saying so | at the third look, if work waits; else after [`QUIET_SLEEP`] |
//! | computes past its time slice | is told to yield; if it computes on for [`GRACE`] and work waits |
//!
//! Taking a P that nobody needs yet lets sysmon, and the whole runtime, go to sleep. sysmon also fires
//! the timers and visits the poller for stuck Ps, and makes the runtime's threads.

use crate::clock::{self, MICRO, MILLI, NEVER, Nanos};
use crate::goroutine::Runnable;
use crate::machine::Machine;
use crate::processor::Processor;
use crate::sched::{Order, Scheduler};
use crate::util::activity;
use crate::{sys, worker};
use std::sync::atomic::Ordering::Relaxed;

/// The pause between looks doubles from the first to the second while nothing happens.
const PAUSES: (Nanos, Nanos) = (25 * MICRO, 2 * MILLI);
/// From this pause on, `blocking` wakes sysmon.
const BACKED_OFF: Nanos = 200 * MICRO;
const QUIET_CALL: Nanos = 200 * MICRO;
const QUIET_SLEEP: Nanos = 10 * MILLI;
/// In the thread's own CPU time, so that it is not blamed for waiting for a CPU.
const GRACE: Nanos = 300 * MICRO;
/// A timer this late suggests that its P is stuck.
const OVERDUE: Nanos = 200 * MICRO;
/// How soon to try again after the system has refused a thread.
const RETRY_THREAD: Nanos = 20 * MILLI;

/// What sysmon remembers of the run that one P is in.
#[derive(Clone, Copy, Default)]
struct Watch {
    /// The M and its run.
    run: (u32, u64),
    since: Nanos,
    /// The count of announcements, and since when it has been that.
    announced: (u64, Nanos),
    /// When the thread's CPU time was last read, and what it was.
    cpu: Option<(Nanos, Nanos)>,
    /// The thread's CPU time when it was told to yield.
    alerted_at: Option<Nanos>,
    was_asleep: bool,
}

struct Sysmon<'a> {
    scheduler: &'a Scheduler,
    watches: Vec<Watch>,
    /// The runs that lost their P for computing too long.
    computing: Vec<(u32, u64)>,
    woken: Vec<Runnable>,
    pause: Nanos,
    next_look: Nanos,
    wakeups: u64,
    retry_thread_at: Nanos,
}

pub(crate) fn main(scheduler: &Scheduler) {
    let link = &scheduler.sysmon;
    link.orders.set_owner();
    sys::thread::sharpen_timers(true);
    sys::thread::ask_for_prompt_wakeups();
    let mut sysmon = Sysmon {
        scheduler,
        watches: Vec::new(),
        computing: Vec::new(),
        woken: Vec::new(),
        pause: PAUSES.1,
        next_look: 0,
        wakeups: 0,
        retry_thread_at: NEVER,
    };
    while !scheduler.is_stopping() {
        while let Some(Order::StartThread(grant)) = link.orders.take() {
            if worker::start_ordered_thread(scheduler, grant) {
                sysmon.retry_thread_at = clock::now() + RETRY_THREAD;
            }
        }
        sysmon.look();
        let backed_off = sysmon.pause >= BACKED_OFF;
        link.backed_off.store(backed_off, Relaxed);
        if !scheduler.is_stopping() {
            link.orders.sleep(sysmon.next_look.min(sysmon.retry_thread_at));
        }
        let was_woken = backed_off && !link.backed_off.swap(false, Relaxed);
        sysmon.pause = if was_woken { PAUSES.0 } else { (sysmon.pause * 2).min(PAUSES.1) };
    }
}

impl<'a> Sysmon<'a> {
    fn look(&mut self) {
        let (scheduler, now) = (self.scheduler, clock::now());
        self.pause = self.pause.min((scheduler.settings.time_slice / 2).max(PAUSES.0));
        self.next_look = now + self.pause;
        self.watches.resize(scheduler.processors.len(), Watch::default());
        self.computing.retain(|&(machine, run)| scheduler.machines[machine as usize].hot.run.get() == run);
        let mut polled = false;
        for processor in scheduler.processors.iter().take(self.watches.len()) {
            let stuck = self.track(processor, now);
            if processor.timers.wake_time().saturating_add(if stuck.is_some() { 0 } else { OVERDUE }) <= now
                && processor.timers.fire(now, &mut self.woken) > 0
            {
                self.look_by(now + 2 * PAUSES.0);
            }
            if let Some(machine) = stuck {
                self.look_by(processor.timers.wake_time().max(now + PAUSES.0));
                machine.inbox.evict(self.watches[processor.index].run.1, &mut self.woken);
                if !std::mem::replace(&mut polled, true) {
                    scheduler.poller.poll_neglected(now, &mut self.woken);
                }
            }
            scheduler.inject_batch(&mut self.woken);
            if let Some(machine) = stuck {
                self.judge(processor, machine, now);
            }
        }
        self.tend_idle(now);
    }

    fn look_by(&mut self, time: Nanos) {
        self.next_look = self.next_look.min(time);
    }

    /// Returns the P's M if it is in the same run of user code as at the last look.
    fn track(&mut self, processor: &Processor, now: Nanos) -> Option<&'a Machine> {
        let machine: &Machine = &self.scheduler.machines[processor.owner()?];
        machine.hot.housekeeping_due.store(true, Relaxed);
        let (run, announcements) = ((machine.index, machine.hot.run.get()), machine.hot.announcements.get());
        let watch = &mut self.watches[processor.index];
        if watch.announced.0 != announcements {
            watch.announced = (announcements, now);
        }
        let between_runs = machine.hot.lease.is_inside() && machine.hot.current.load().is_none();
        if watch.run != run || between_runs {
            *watch = Watch { run, since: now, announced: (announcements, now), ..Watch::default() };
            if announcements % 2 == 1 && self.work_waits(processor) {
                self.look_by(now + PAUSES.0);
            }
            return None;
        }
        Some(machine)
    }

    /// Whether goroutines wait that nobody is coming for. An idle P that had a thread would be spinning.
    fn work_waits(&self, processor: &Processor) -> bool {
        let scheduler = self.scheduler;
        scheduler.idle_counts.spinning() == 0
            && (processor.has_work()
                || scheduler.has_shared_work()
                || scheduler.processor_wanted.load(Relaxed))
    }

    fn judge(&mut self, processor: &Processor, machine: &Machine, now: Nanos) {
        let work_waits = self.work_waits(processor) || processor.index >= self.scheduler.procs();
        let mut watch = self.watches[processor.index];
        let blocked_for = if watch.announced.0 % 2 == 1 {
            Some((now - watch.announced.1, QUIET_CALL))
        } else {
            let was_asleep = std::mem::replace(&mut watch.was_asleep, false);
            watch.was_asleep = watch.sample(machine, now);
            watch.was_asleep.then_some((if was_asleep { now - watch.since } else { 0 }, QUIET_SLEEP))
        };
        let slice_end = watch.since.saturating_add(self.scheduler.settings.time_slice);
        match blocked_for {
            Some((lasted, quiet)) if lasted >= quiet || lasted >= PAUSES.0 && work_waits => {
                self.take(processor, machine, work_waits);
            }
            Some(_) if work_waits => self.look_by(now + 2 * PAUSES.0),
            // It is asleep at most looks, but may never be for long enough to lose its P.
            _ if now >= slice_end && (blocked_for.is_none() || watch.announced.1 > watch.since) => {
                self.preempt(processor, machine, &mut watch, work_waits, now);
            }
            _ => self.look_by(slice_end.max(now + self.pause / 2)),
        }
        self.watches[processor.index] = watch;
    }

    fn preempt(
        &mut self,
        processor: &Processor,
        machine: &Machine,
        watch: &mut Watch,
        work_waits: bool,
        now: Nanos,
    ) {
        let cpu = watch.cpu.map_or(now, |(_, cpu)| cpu);
        let alerted_at = *watch.alerted_at.get_or_insert_with(|| {
            self.scheduler.totals.preemptions.fetch_add(1, Relaxed);
            self.scheduler.note_preemption(processor, machine);
            machine.alert(watch.run.1);
            cpu
        });
        if !work_waits || self.computing.len() >= (4 * self.scheduler.procs()).max(16) {
            return;
        }
        if cpu.abs_diff(alerted_at) < GRACE {
            self.look_by(now + GRACE + PAUSES.0);
        } else if self.take(processor, machine, true) {
            self.computing.push(watch.run);
        }
    }

    /// Takes the P, unless its M has moved on or is inside the runtime just now.
    fn take(&mut self, processor: &Processor, machine: &Machine, work_waits: bool) -> bool {
        let (scheduler, run) = (self.scheduler, self.watches[processor.index].run);
        // The alert comes first: once the P is gone, the goroutine must not run past a yield point.
        let still_stuck = || {
            machine.hot.run.get() == run.1 && {
                machine.alert(run.1);
                true
            }
        };
        let Ok(Some(mut local)) = machine.hot.lease.revoke(still_stuck) else { return false };
        if work_waits {
            scheduler.totals.handoffs.fetch_add(1, Relaxed);
            self.pause = PAUSES.0;
            self.look_by(clock::now() + 2 * PAUSES.0);
        } else {
            local.taken_from = Some(run);
        }
        scheduler.note_handoff(processor, machine, work_waits);
        scheduler.release(local, !work_waits);
        true
    }

    /// Sees to the poller and to refused threads, and decides whether to look again at all.
    fn tend_idle(&mut self, now: Nanos) {
        let mut idle = self.scheduler.lock_idle();
        let retry = self.retry_thread_at <= now;
        if retry {
            (self.retry_thread_at, idle.lists.refused) = (NEVER, false);
        }
        idle.ensure_poller(true);
        let wakeups = std::mem::replace(&mut self.wakeups, idle.lists.wakeups);
        idle.lists.sysmon_asleep = idle.lists.busy == 0 && wakeups == self.wakeups;
        if idle.lists.sysmon_asleep {
            (self.next_look, self.pause) = (NEVER, PAUSES.1);
        }
        drop(idle);
        activity::report();
        if retry {
            self.scheduler.recheck_work();
        }
    }
}

impl Watch {
    /// Whether the thread sleeps in the kernel. One that has been using its CPU is not asked about.
    fn sample(&mut self, machine: &Machine, now: Nanos) -> bool {
        let Some(probe) = machine.probe.get() else { return false };
        let cpu = probe.cpu_time();
        let used = self.cpu.zip(cpu).map(|((then, before), cpu)| (cpu - before, now - then));
        self.cpu = cpu.map(|cpu| (now, cpu));
        match used {
            Some((used, passed)) if used > passed / 2 => false,
            _ => probe.is_asleep().unwrap_or(used.is_some()),
        }
    }
}
