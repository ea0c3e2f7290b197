//! sysmon: the thread that notices Ps that are stuck in one goroutine.
//!
//! | the goroutine | what sysmon does |
//! |---|---|
//! | is inside `blocking` | takes its P at the second look, if work waits; else after [`tuning::RETAKE_ANNOUNCED_AFTER`] |
//! | sleeps in the kernel without saying so | takes its P at the third look, if work waits; else after [`tuning::RETAKE_SILENT_AFTER`] |
//! | computes past its time slice | tells it to yield, and if work waits, has its thread signalled |
//! | computes on where no signal can switch it out | takes its P. The signals go on, until it waits for another |
//!
//! Taking a P that has no work lets sysmon, and the whole runtime, go to sleep. sysmon also fires the timers and
//! polls the sockets of Ps that are stuck or have no M, and starts the runtime's threads.

use super::machine::Machine;
use super::processor::Processor;
use super::recorder::Event;
use super::scheduler::Scheduler;
use super::wake::{schedule, wake};
use super::{lifeguard, preempt, quiescence, worker};
use crate::clock::{self, NEVER, Nanos};
use crate::goroutine::{Runnable, Slot};
use crate::sys::preempt::CpuTimer;
use crate::sys::{self, ThreadProbe};
use crate::tuning;
use crate::util::{activity, intercepting};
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
    was_asleep: bool,
    is_past_slice: bool,
    /// When it began to be forced out, its thread's CPU time then, and how much more it may use before it loses its P.
    forced: Option<(Nanos, Nanos, Nanos)>,
}

struct Sysmon<'a> {
    scheduler: &'a Scheduler,
    watches: Vec<Watch>,
    woken: Vec<Runnable>,
    /// The Ms and runs that have lost their Ps without a word, and when. They have yet to be signalled.
    silent: Vec<(&'a Machine, u64, Nanos)>,
    pause: Nanos,
    next_look: Nanos,
    wakeups: u64,
    retry_thread_at: Nanos,
    /// While goroutines wait for a thread: the count of calls that have returned, and since when it has stood.
    starved: Option<(u64, Nanos)>,
}

pub(crate) fn main(scheduler: &Scheduler) {
    let link = &scheduler.idle.sysmon;
    link.orders.set_owner();
    link.probe.store(Some(ThreadProbe::current()));
    sys::thread::sharpen_timers(true);
    sys::thread::ask_for_prompt_wakeups();
    let mut sysmon = Sysmon {
        scheduler,
        watches: Vec::new(),
        woken: Vec::new(),
        silent: Vec::new(),
        pause: tuning::SYSMON_MAX_PAUSE,
        next_look: 0,
        wakeups: 0,
        retry_thread_at: NEVER,
        starved: None,
    };
    while !scheduler.is_stopping() {
        link.awake_since.store(clock::now(), Relaxed);
        sysmon.start_threads();
        sysmon.look();
        if scheduler.queues.interrupted() > 0 {
            drop(std::hint::black_box(Box::new(0u8))); // the lifeguard sees if this hangs
        }
        link.awake_since.store(NEVER, Relaxed);
        // Below this pause, the next look comes about as soon as a wake-up would.
        let backed_off = sysmon.pause >= tuning::RETAKE_ANNOUNCED_AFTER;
        link.backed_off.store(backed_off, Relaxed);
        if !scheduler.is_stopping() {
            link.orders.sleep(sysmon.next_look.min(sysmon.retry_thread_at));
        }
        let was_woken = backed_off && !link.backed_off.swap(false, Relaxed);
        sysmon.pause = if was_woken {
            tuning::SYSMON_MIN_PAUSE
        } else {
            (2 * sysmon.pause).min(tuning::SYSMON_MAX_PAUSE)
        };
    }
}

impl<'a> Sysmon<'a> {
    fn start_threads(&mut self) {
        while let Some(grant) = self.scheduler.idle.sysmon.orders.take() {
            if !worker::start_ordered_thread(self.scheduler, grant) {
                self.retry_thread_at = clock::now() + tuning::RETRY_THREAD_AFTER;
            }
        }
    }

    /// Goes over every P once.
    fn look(&mut self) {
        let (scheduler, now) = (self.scheduler, clock::now());
        self.pause = self.pause.min((scheduler.settings.time_slice / 2).max(tuning::SYSMON_MIN_PAUSE));
        self.next_look = now + self.pause;
        self.watches.resize(scheduler.processors.len(), Watch::default());
        for processor in scheduler.processors.iter().take(self.watches.len()) {
            if let Some(machine) = self.track(processor, now) {
                self.serve(processor, now);
                scheduler.recheck_work(); // a future wakes no P for the goroutine that it hands over to
                if !self.keeps_seeded_order(processor, machine, now) {
                    self.judge(processor, machine, now);
                }
            } else {
                self.await_timers(processor, now);
            }
        }
        let orphans = scheduler.idle.lock().orphans();
        orphans.into_iter().for_each(|index| self.serve(&scheduler.processors[index], now));
        self.tend_threads(now);
        // No call tells gmp when a silent one returns. A signal comes once it computes. Preparing one takes many system
        // calls, so that is put off until the hand-offs that may follow have been made.
        let due = self.silent.partition_point(|&(.., since)| now >= since + tuning::SYSMON_MAX_PAUSE);
        for (machine, run, _) in self.silent.drain(..due).collect::<Vec<_>>() {
            _ = machine.hot.run_id.get() == run && self.signal(machine);
        }
        self.look_by(self.silent.first().map_or(NEVER, |&(.., since)| since + tuning::SYSMON_MAX_PAUSE));
    }

    /// A timer that stays overdue is the first sign that a P is stuck, so sysmon looks soon after each deadline, though
    /// at most twice as often as it would anyway.
    fn await_timers(&mut self, processor: &Processor, now: Nanos) {
        let overdue_at = processor.timers.earliest().saturating_add(tuning::RETAKE_ANNOUNCED_AFTER);
        self.look_by(match overdue_at <= now && processor.owner().is_some() {
            true => now + 2 * tuning::SYSMON_MIN_PAUSE,
            false => overdue_at.max(now + tuning::SYSMON_MAX_PAUSE / 2),
        });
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

    /// Fires the timers and polls the sockets of a P whose M cannot.
    fn serve(&mut self, processor: &Processor, now: Nanos) {
        let scheduler = self.scheduler;
        let shard = scheduler.poller.own_shard(processor.index).filter(|_| scheduler.poller.is_in_use());
        let shard = shard.filter(|shard| shard.is_neglected(now));
        if shard.is_some() || processor.timers.earliest() <= now {
            // The goroutines that it is about to wake are in no queue for a moment.
            let _waking = quiescence::OtherThread::count(scheduler);
            processor.timers.fire(now, &mut self.woken);
            shard.inspect(|shard| shard.poll(now, &mut self.woken));
            if !self.woken.is_empty() {
                self.look_by(now + 2 * tuning::SYSMON_MIN_PAUSE);
                scheduler.push_woken(None, &mut self.woken, schedule);
            }
        }
        self.look_by(processor.timers.earliest().max(now + tuning::SYSMON_MIN_PAUSE));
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

    /// Whether goroutines are queued that no spinning M will find.
    fn work_waits(&self, processor: &Processor) -> bool {
        let scheduler = self.scheduler;
        scheduler.idle.counts.spinning() == 0 && (processor.queued() > 0 || scheduler.queues.has_work())
    }

    /// Decides what to do about a P that is stuck in one run: see the table above.
    fn judge(&mut self, processor: &Processor, machine: &'a Machine, now: Nanos) {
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
                self.hand_off(processor, machine, &watch, work_waits);
            }
            Some(_) if work_waits => self.look_by(now + 2 * tuning::SYSMON_MIN_PAUSE),
            // It computes, or it makes one short blocking call after another.
            _ if blocked_for.is_none() || watch.announced_at > watch.since => {
                if now < slice_end {
                    self.look_by(slice_end);
                } else {
                    self.end_slice(processor, machine, &mut watch, work_waits);
                }
                // The turn that a lower rank has earned by waiting ends here, if a more urgent goroutine is still queued.
                if machine
                    .hot
                    .current
                    .load()
                    .is_some_and(|slot| self.scheduler.queues.has_work_above(slot.priority()))
                {
                    machine.alert(watch.run.1);
                }
                if work_waits && machine.is_alerted() {
                    self.force_out(processor, machine, &mut watch, now);
                }
            }
            _ => {}
        }
        self.watches[processor.index] = watch;
    }

    fn end_slice(&self, processor: &Processor, machine: &Machine, watch: &mut Watch, work_waits: bool) {
        if work_waits {
            machine.hot.overran.store(watch.run.1, Relaxed);
        }
        if !std::mem::replace(&mut watch.is_past_slice, true) {
            self.scheduler.totals.preemptions.fetch_add(1, Relaxed);
            let goroutine = machine.hot.current.load().map_or(0, Slot::id);
            self.scheduler.note(None, || Event::Preempt { processor: processor.index as u32, goroutine });
            machine.alert(watch.run.1);
        }
    }

    /// Signals a run that has been told to yield, and takes its P at a later look if that has not helped.
    fn force_out(&mut self, processor: &Processor, machine: &'a Machine, watch: &mut Watch, now: Nanos) {
        let cpu = watch.cpu.map_or(now, |(_, cpu)| cpu);
        let grace = || if self.signal(machine) { tuning::SIGNAL_PATIENCE } else { tuning::PREEMPTION_GRACE };
        let (since, cpu_then, grace) = *watch.forced.get_or_insert_with(|| (now, cpu, grace()));
        // Waiting for a CPU does not count, but a thread that keeps giving its CPU away may never see a tick.
        let used = cpu.saturating_sub(cpu_then);
        if used >= grace || used >= tuning::PREEMPTION_GRACE && now - since >= 2 * grace {
            self.hand_off(processor, machine, watch, true);
        } else {
            self.look_by(now + grace - used + tuning::SYSMON_MIN_PAUSE);
        }
    }

    /// Has the M's thread signalled while it computes. False if that could not switch its goroutine out.
    fn signal(&self, machine: &Machine) -> bool {
        self.scheduler.control_blocks.is_ok()
            && machine.hot.current.load().is_some_and(|slot| !slot.is_pinned.load(Relaxed))
            && lifeguard::start(self.scheduler)
            && preempt::prepare()
            && machine.probe.load().is_some_and(|probe| !CpuTimer::is_blocked_by(probe))
            && machine.start_signals()
    }

    /// Takes the P, unless its M has moved on or is inside the runtime just now.
    fn hand_off(&mut self, processor: &Processor, machine: &'a Machine, watch: &Watch, work_waits: bool) {
        let (scheduler, run) = (self.scheduler, watch.run);
        // An intercepted call waits for a P as it returns, and is interrupted meanwhile.
        if intercepting::is_running() {
            lifeguard::start(scheduler);
        }
        // The alert comes first: once the P is gone, the goroutine must not run past a yield point.
        let still_stuck = || {
            machine.hot.run_id.get() == run.1 && {
                machine.alert(run.1);
                true
            }
        };
        let Ok(Some(mut local)) = machine.hot.lease.revoke(still_stuck) else { return };
        if work_waits {
            scheduler.totals.handoffs.fetch_add(1, Relaxed);
            self.pause = tuning::SYSMON_MIN_PAUSE;
            self.look_by(clock::now() + 2 * tuning::SYSMON_MIN_PAUSE);
        } else {
            local.taken_from = Some(run);
        }
        // Before the P is passed on, so that this comes ahead of the next run on it.
        let index = processor.index as u32;
        scheduler.note(None, || Event::Handoff {
            processor: index,
            machine: machine.index,
            needed: work_waits,
        });
        scheduler.idle.lock().pass_on(local);
        scheduler.recheck_work();
        self.start_threads();
        if watch.was_asleep && !watch.is_in_blocking_call() {
            self.silent.push((machine, run.1, clock::now()));
        }
    }

    /// Sees to refused threads and to goroutines that wait for one, and decides whether to look again at all.
    fn tend_threads(&mut self, now: Nanos) {
        let (scheduler, mut idle) = (self.scheduler, self.scheduler.idle.lock());
        let mut has_more = self.retry_thread_at <= now;
        if has_more {
            (self.retry_thread_at, idle.lists.refused) = (NEVER, false);
            idle.staff_orphans();
        }
        // If no call returns, those that hold the threads may be waiting for a goroutine that has none.
        let is_starved = scheduler.idle.is_out_of_threads()
            && (!idle.lists.callers.is_empty() || !idle.is_staffed() && scheduler.has_work());
        self.starved.take_if(|(returns, _)| !is_starved || *returns != idle.lists.returns);
        if is_starved
            && now - self.starved.get_or_insert((idle.lists.returns, now)).1 >= tuning::EXCEED_THREADS_AFTER
        {
            (self.starved, has_more) = (None, true);
            idle.raise_limit();
        }
        let caller =
            (has_more || !scheduler.idle.is_out_of_threads()).then(|| idle.lists.callers.pop_front());
        let wakeups = std::mem::replace(&mut self.wakeups, idle.lists.wakeups);
        idle.lists.sysmon_asleep =
            idle.all_are_idle() && wakeups == self.wakeups && idle.lists.callers.is_empty();
        if idle.lists.sysmon_asleep {
            (self.next_look, self.pause) = (NEVER, tuning::SYSMON_MAX_PAUSE);
        }
        drop(idle);
        if let Some(a) = caller.flatten().and_then(|caller| caller.claim(0)) {
            wake(a)
        }
        activity::report();
        if has_more {
            scheduler.recheck_work();
        }
    }
}

impl Watch {
    fn is_in_blocking_call(&self) -> bool {
        self.announcements % 2 == 1
    }

    /// Whether the thread sleeps in the kernel. One that has been using its CPU is not asked about.
    fn sample(&mut self, machine: &Machine, now: Nanos) -> bool {
        let Some(probe) = machine.probe.load() else { return false };
        let cpu = probe.cpu_time();
        let used = self.cpu.zip(cpu).map(|((then, before), cpu)| (cpu.saturating_sub(before), now - then));
        self.cpu = cpu.map(|cpu| (now, cpu));
        match used {
            Some((used, passed)) if used > passed / 2 => false,
            _ => probe.is_asleep().unwrap_or(used.is_some()),
        }
    }
}
