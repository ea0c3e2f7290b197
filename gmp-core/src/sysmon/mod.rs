//! sysmon: the thread that notices Ps that are stuck in one goroutine.
//!
//! | the goroutine | loses its P |
//! |---|---|
//! | is inside `blocking` | at the second look, if work waits; else once that has lasted [`tuning::RETAKE_ANNOUNCED_AFTER`] |
//! | sleeps in the kernel without saying so | at the third look, if work waits; else after [`tuning::RETAKE_SILENT_AFTER`] |
//! | computes past its time slice | is told to yield; if it computes on for [`tuning::PREEMPTION_GRACE`] and work waits |
//!
//! `computing` limits the last row. Runs that keep work waiting are noted in `slow_points`, so that others
//! like them are deferred.
//!
//! Taking a P that nobody needs yet lets sysmon, and the whole runtime, go to sleep. sysmon also fires
//! the timers and visits the poller for stuck Ps, and makes the runtime's threads.

mod computing;
mod slow_points;

use crate::clock::{self, NEVER, Nanos};
use crate::goroutine::{ResumePoint, Runnable};
use crate::machine::Machine;
use crate::processor::Processor;
use crate::sched::{Order, Scheduler};
use crate::sys::{self, ThreadProbe};
use crate::tuning;
use crate::util::activity;
use crate::worker;
use computing::{Computing, Run};
use slow_points::SlowPoints;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// What sysmon remembers of the run that one P is in.
#[derive(Clone, Copy, Default)]
struct Watch {
    /// The M and its run.
    run: (u32, u64),
    since: Nanos,
    /// The M's count of the starts and ends of `blocking` calls, and when that last changed.
    announcements: u64,
    announced_at: Nanos,
    /// When the thread's CPU time was last read, and what it was.
    cpu: Option<(Nanos, Nanos)>,
    /// The thread's CPU time when it was told to yield.
    alerted_at: Option<Nanos>,
    noted_as_slow: bool,
    was_asleep: bool,
    /// The thread's CPU time when it was first read.
    first_cpu: Option<Nanos>,
    /// The kernel would not say whether the thread sleeps, so `was_asleep` is a guess.
    guessed: bool,
}

/// Why a run loses its P.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    Blocked { is_guess: bool },
    Computes,
}

struct Sysmon<'a> {
    scheduler: &'a Scheduler,
    watches: Vec<Watch>,
    computing: Computing,
    slow_points: SlowPoints,
    requeue_at: Nanos,
    woken: Vec<Runnable>,
    pause: Nanos,
    next_look: Nanos,
    wakeups: u64,
    retry_thread_at: Nanos,
}

pub(crate) fn main(scheduler: &Scheduler) {
    let link = &scheduler.sysmon;
    link.orders.set_owner();
    link.probe.store(Some(ThreadProbe::current()));
    sys::thread::sharpen_timers(true);
    sys::thread::ask_for_prompt_wakeups();
    let mut sysmon = Sysmon {
        scheduler,
        watches: Vec::new(),
        computing: Computing::default(),
        slow_points: SlowPoints::default(),
        requeue_at: 0,
        woken: Vec::new(),
        pause: tuning::SYSMON_MAX_PAUSE,
        next_look: 0,
        wakeups: 0,
        retry_thread_at: NEVER,
    };
    while !scheduler.is_stopping() {
        while let Some(Order::StartThread(grant)) = link.orders.take() {
            if worker::start_ordered_thread(scheduler, grant) {
                sysmon.retry_thread_at = clock::now() + tuning::RETRY_THREAD_AFTER;
            }
        }
        sysmon.look();
        let backed_off = sysmon.pause >= tuning::SYSMON_BACKED_OFF;
        link.backed_off.store(backed_off, Relaxed);
        if !scheduler.is_stopping() {
            link.orders.sleep(sysmon.next_look.min(sysmon.retry_thread_at));
        }
        let was_woken = backed_off && !link.backed_off.swap(false, Relaxed);
        sysmon.pause = if was_woken {
            tuning::SYSMON_MIN_PAUSE
        } else {
            (sysmon.pause * 2).min(tuning::SYSMON_MAX_PAUSE)
        };
    }
}

impl<'a> Sysmon<'a> {
    /// Goes over every P once.
    fn look(&mut self) {
        let (scheduler, now) = (self.scheduler, clock::now());
        self.pause = self.pause.min((scheduler.settings.time_slice / 2).max(tuning::SYSMON_MIN_PAUSE));
        self.next_look = now + self.pause;
        self.watches.resize(scheduler.processors.len(), Watch::default());
        self.computing.update(scheduler, now);
        self.steer_deferral(now);
        let mut polled = false;
        for processor in scheduler.processors.iter().take(self.watches.len()) {
            let stuck = self.track(processor, now);
            // The goroutines that it is about to wake are in no queue for a moment.
            let _waking = stuck.map(|_| scheduler.count_other_thread());
            let grace = if stuck.is_some() { 0 } else { tuning::TIMER_OVERDUE };
            if processor.timers.wake_time().saturating_add(grace) <= now
                && processor.timers.fire(now, &mut self.woken) > 0
            {
                self.look_by(now + 2 * tuning::SYSMON_MIN_PAUSE);
            }
            // By the next deadline, the thread that would see to it may be blocked.
            let overdue = processor.timers.wake_time().saturating_add(tuning::TIMER_OVERDUE);
            self.look_by(overdue.max(now + tuning::SYSMON_TIMER_PAUSE));
            if let Some(machine) = stuck {
                self.look_by(processor.timers.wake_time().max(now + tuning::SYSMON_MIN_PAUSE));
                scheduler.revoke_shard(machine);
                machine.inbox.evict(self.watches[processor.index].run.1, &mut self.woken);
                if !std::mem::replace(&mut polled, true) {
                    scheduler.poller.poll_neglected(now, &mut self.woken);
                }
            }
            scheduler.inject_batch(&mut self.woken);
            if let Some(machine) = stuck.filter(|machine| !self.keeps_seeded_order(processor, machine, now)) {
                self.judge(processor, machine, now);
            }
        }
        self.tend_idle(now);
    }

    /// A hand-off would make a seeded schedule depend on timing. So it is put off for as long as the goroutine may
    /// just be slow, and not be waiting for another.
    fn keeps_seeded_order(&self, processor: &Processor, machine: &Machine, now: Nanos) -> bool {
        let lasted = now - self.watches[processor.index].since;
        let waits_on_gmp = || machine.hot.current.load().is_some_and(|slot| slot.park.token().is_none());
        self.scheduler.schedule().is_some()
            && lasted < tuning::SEEDED_RUN
            && (lasted < tuning::SEEDED_SLEEP && !waits_on_gmp() || !machine.is_asleep())
    }

    /// Has the next look come no later than `time`.
    fn look_by(&mut self, time: Nanos) {
        self.next_look = self.next_look.min(time);
    }

    /// Returns the P's M if it is in the same run of user code as at the last look.
    fn track(&mut self, processor: &Processor, now: Nanos) -> Option<&'a Machine> {
        let machine: &Machine = &self.scheduler.machines[processor.owner()?];
        machine.hot.housekeeping_due.store(true, Relaxed);
        let (run, announcements) =
            ((machine.index, machine.hot.run_id.get()), machine.hot.announcements.get());
        let watch = &mut self.watches[processor.index];
        if watch.announcements != announcements {
            (watch.announcements, watch.announced_at) = (announcements, now);
        }
        let between_runs = machine.hot.lease.is_inside() && machine.hot.current.load().is_none();
        if watch.run != run || between_runs {
            *watch = Watch { run, since: now, announcements, announced_at: now, ..Watch::default() };
            if watch.is_in_blocking_call() && self.work_waits(processor) {
                self.look_by(now + tuning::SYSMON_MIN_PAUSE);
            }
            return None;
        }
        Some(machine)
    }

    /// Whether goroutines are queued that no spinning M will find.
    fn work_waits(&self, processor: &Processor) -> bool {
        let scheduler = self.scheduler;
        scheduler.idle_counts.spinning() == 0
            && (processor.has_work()
                || scheduler.has_shared_work()
                || scheduler.processor_wanted.load(Relaxed))
    }

    /// Decides what to do about a P that is stuck in one run: see the table above.
    fn judge(&mut self, processor: &Processor, machine: &Machine, now: Nanos) {
        let work_waits = self.work_waits(processor) || processor.index >= self.scheduler.procs();
        let mut watch = self.watches[processor.index];
        let blocked_for = if watch.is_in_blocking_call() {
            Some((now - watch.announced_at, tuning::RETAKE_ANNOUNCED_AFTER))
        } else {
            let was_asleep = std::mem::replace(&mut watch.was_asleep, false);
            watch.was_asleep = watch.sample(machine, now);
            watch
                .was_asleep
                .then_some((if was_asleep { now - watch.since } else { 0 }, tuning::RETAKE_SILENT_AFTER))
        };
        let slice_end = watch.since.saturating_add(self.scheduler.settings.time_slice);
        match blocked_for {
            Some((lasted, quiet)) if lasted >= quiet || lasted >= tuning::SYSMON_MIN_PAUSE && work_waits => {
                let is_guess = watch.guessed && !watch.is_in_blocking_call();
                self.hand_off(processor, machine, &watch, work_waits, Cause::Blocked { is_guess });
            }
            Some(_) if work_waits => self.look_by(now + 2 * tuning::SYSMON_MIN_PAUSE),
            // It computes, or it makes one short blocking call after another. Either way its slice is over.
            _ if now >= slice_end && (blocked_for.is_none() || watch.announced_at > watch.since) => {
                self.preempt(processor, machine, &mut watch, work_waits, now);
            }
            _ => self.look_by(slice_end.max(now + self.pause / 2)),
        }
        self.watches[processor.index] = watch;
    }

    /// Tells a run whose slice is over to yield, and takes its P at a later look if it has not.
    fn preempt(
        &mut self,
        processor: &Processor,
        machine: &Machine,
        watch: &mut Watch,
        work_waits: bool,
        now: Nanos,
    ) {
        let (scheduler, cpu) = (self.scheduler, watch.cpu.map_or(now, |(_, cpu)| cpu));
        // A thread that has only waited for a CPU says nothing about the code that it runs.
        let has_computed = watch.first_cpu != Some(cpu);
        if work_waits
            && has_computed
            && !std::mem::replace(&mut watch.noted_as_slow, true)
            && let Some((point, goroutine)) = resume_point(machine)
        {
            self.slow_points.note(point, goroutine, now - watch.since, now);
            self.steer_deferral(now);
        }
        let alerted_at = *watch.alerted_at.get_or_insert_with(|| {
            scheduler.totals.preemptions.fetch_add(1, Relaxed);
            scheduler.note_preemption(processor, machine);
            machine.alert(watch.run.1);
            cpu
        });
        let is_stuck = |(other, watch): (&Arc<Processor>, &Watch)| {
            other.index == processor.index
                || other.owner().is_some_and(|owner| watch.is_overrun_by(&scheduler.machines[owner]))
        };
        let all_are_stuck =
            || scheduler.processors.iter().zip(&self.watches).take(scheduler.procs()).all(is_stuck);
        if !work_waits || !self.computing.has_room(scheduler.procs(), all_are_stuck) {
            return;
        }
        if cpu.abs_diff(alerted_at) < tuning::PREEMPTION_GRACE {
            self.look_by(now + tuning::PREEMPTION_GRACE + tuning::SYSMON_MIN_PAUSE);
        } else {
            self.hand_off(processor, machine, watch, true, Cause::Computes);
        }
    }

    /// Takes the P, unless its M has moved on or is inside the runtime just now.
    fn hand_off(
        &mut self,
        processor: &Processor,
        machine: &Machine,
        watch: &Watch,
        work_waits: bool,
        cause: Cause,
    ) {
        let (scheduler, run, point) = (self.scheduler, watch.run, resume_point(machine));
        // The alert comes first: once the P is gone, the goroutine must not run past a yield point.
        let still_stuck = || {
            machine.hot.run_id.get() == run.1 && {
                machine.alert(run.1);
                true
            }
        };
        let Ok(Some(mut local)) = machine.hot.lease.revoke(still_stuck) else { return };
        let now = clock::now();
        if work_waits {
            scheduler.totals.handoffs.fetch_add(1, Relaxed);
            self.pause = tuning::SYSMON_MIN_PAUSE;
            self.look_by(now + 2 * tuning::SYSMON_MIN_PAUSE);
        } else {
            local.taken_from = Some(run);
        }
        // `preempt` has noted a run that computes.
        if let (Cause::Blocked { .. }, Some((point, goroutine)), true) = (cause, point, work_waits) {
            self.slow_points.note(point, goroutine, now - watch.since, now);
        }
        if cause != (Cause::Blocked { is_guess: false }) {
            let (cpu, computes) = (watch.first_cpu, cause == Cause::Computes);
            let point = point.map(|(point, _)| point);
            self.computing.add(Run { machine: run.0, run: run.1, point, cpu, computes, seen_at: now });
        }
        self.steer_deferral(now);
        scheduler.note_handoff(processor, machine, work_waits);
        // This is the hand-off: the P becomes idle, and if there is work, that wakes or starts an M for it.
        scheduler.release(local, !work_waits);
    }

    /// Tells the Ms which goroutines to defer, and whether to run those.
    fn steer_deferral(&mut self, now: Nanos) {
        let (scheduler, deferred) = (self.scheduler, &self.scheduler.deferred);
        let paused = self.computing.is_over_limit(scheduler.procs());
        let mut points = Vec::new();
        // A paused queue is not served, so only goroutines at the computing ones' points may be put there.
        if paused {
            points.extend(self.computing.points());
            points.sort_unstable_by_key(|point| point.0);
            points.dedup();
        } else {
            points.extend(self.slow_points.current(now));
        }
        deferred.publish(points.into_iter());
        if paused != deferred.is_paused() {
            deferred.set_paused(paused);
            scheduler.announce_work();
        }
        // Some may have been deferred for another reason than the pause's.
        if paused && now >= self.requeue_at {
            let count = scheduler.requeue_deferred() as Nanos;
            self.requeue_at = now + tuning::REQUEUE_MIN_INTERVAL.max(count * tuning::REQUEUE_INTERVAL_EACH);
        }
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
        idle.lists.sysmon_asleep = idle.lists.busy == 0
            && wakeups == self.wakeups
            && !self.scheduler.deferred.is_active()
            && !self.scheduler.deferred.is_paused();
        if idle.lists.sysmon_asleep {
            (self.next_look, self.pause) = (NEVER, tuning::SYSMON_MAX_PAUSE);
        }
        drop(idle);
        activity::report();
        if retry {
            self.scheduler.recheck_work();
        }
    }
}

/// Where the M's current run began, and its goroutine's id.
fn resume_point(machine: &Machine) -> Option<(ResumePoint, u64)> {
    let goroutine = machine.hot.current.load()?.try_retain()?;
    Some((goroutine.resume_point(), goroutine.slot().id()))
}

impl Watch {
    fn is_in_blocking_call(&self) -> bool {
        self.announcements % 2 == 1
    }

    /// Whether `machine` is still in the run that has been told to yield.
    fn is_overrun_by(&self, machine: &Machine) -> bool {
        self.alerted_at.is_some() && self.run == (machine.index, machine.hot.run_id.get())
    }

    /// Whether the thread sleeps in the kernel. One that has been using its CPU is not asked about.
    fn sample(&mut self, machine: &Machine, now: Nanos) -> bool {
        let Some(probe) = machine.probe.load() else { return false };
        let cpu = probe.cpu_time();
        let used = self.cpu.zip(cpu).map(|((then, before), cpu)| (cpu - before, now - then));
        self.cpu = cpu.map(|cpu| (now, cpu));
        self.first_cpu = self.first_cpu.or(cpu);
        match used {
            Some((used, passed)) if used > passed / 2 => false,
            _ => {
                let asleep = probe.is_asleep();
                self.guessed = asleep.is_none();
                asleep.unwrap_or(used.is_some())
            }
        }
    }
}
