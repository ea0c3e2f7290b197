//! Telling a deadlock from a long wait, in a process that other tests share.
//!
//! A test whose goroutines all wait with no deadline may yet be woken: by a thread that it has started, or by another
//! test that holds a static lock. So the proof covers the process. It takes two equal looks in which every thread
//!
//! - waits for another thread with no timeout, or
//! - is an M that sleeps in the poller of a runtime that has no timer and waits for no I/O, or
//! - wakes nobody: the harness's main thread, a supervisor such as the caller, or gmp's scavenger.
//!
//! While other tests run, the proof has to wait for them. And a background thread that some test has left behind
//! would prevent it for ever. So after [`PATIENCE`] the test also fails if only threads from before its start or after
//! its last step are in the way. One that it may have started itself is waited for, as is I/O, up to `run`'s limit.

use crate::clock::NEVER;
use crate::diagnostics::deadlock::{may_end_by_itself, reason_of};
use crate::goroutine::{Slot, Ticket, slab};
use crate::intercept::futex;
use crate::protocol::park::Seen;
use crate::sched::quiescence::{self, Quiescent};
use crate::sched::{Scheduler, registry};
use crate::shim::Ordering::Relaxed;
use crate::shim::{Mutex, lock};
use crate::sys::threads::{self, Activity, Thread, ThreadId};
use std::time::{Duration, Instant};

pub(super) const PATIENCE: Duration = Duration::from_secs(10);

/// The threads that are supervising a test, each with whether that test has stalled.
static SUPERVISORS: Mutex<Vec<(Option<ThreadId>, u32, bool)>> = Mutex::new(Vec::new());

pub(super) enum Stall {
    /// Nothing can end it.
    Proven,
    /// It has lasted [`PATIENCE`], and only these threads, which the test has not started, could end it.
    Presumed(Vec<String>),
    /// It has lasted [`PATIENCE`], but I/O or a thread that may be the test's own could end it.
    Long,
}

pub(super) struct Watch<'a> {
    scheduler: &'a Scheduler,
    threads_at_start: Vec<ThreadId>,
    /// What changes whenever a goroutine takes a step.
    steps: (u64, (Vec<Ticket>, u64)),
    /// When `steps` was first seen unchanged, and the threads that there were then.
    still: Option<(Instant, Vec<ThreadId>)>,
    /// The last look, if nobody in it could wake anybody.
    inert: Option<Vec<Thread>>,
}

impl<'a> Watch<'a> {
    pub(super) fn new(scheduler: &'a Scheduler, threads_at_start: Vec<ThreadId>) -> Self {
        lock(&SUPERVISORS).push((threads::current(), scheduler.id, false));
        Self { scheduler, threads_at_start, steps: Default::default(), still: None, inert: None }
    }

    /// How long no goroutine has taken a step.
    pub(super) fn still_for(&self) -> Duration {
        self.still.as_ref().map_or(Duration::ZERO, |(since, _)| since.elapsed())
    }

    /// For calling every few tens of milliseconds.
    pub(super) fn look(&mut self) -> Option<Stall> {
        let scheduler = self.scheduler;
        let runs = scheduler.machines.iter().map(|machine| machine.hot.run_id.get()).sum();
        let steps = (runs, quiescence::blocking_waits(scheduler));
        let is_still = std::mem::replace(&mut self.steps, steps) == self.steps && !scheduler.has_timers();
        let others_go_on = {
            let mut supervisors = lock(&SUPERVISORS);
            supervisors
                .iter_mut()
                .filter(|entry| entry.1 == scheduler.id)
                .for_each(|entry| entry.2 = is_still);
            supervisors.iter().any(|&(_, _, has_stalled)| !has_stalled)
        };
        if !is_still {
            (self.still, self.inert) = (None, None);
            return None;
        }
        let (since, threads_then) =
            self.still.get_or_insert_with(|| (Instant::now(), threads::ids().unwrap_or_default()));
        let is_long = since.elapsed() >= PATIENCE;
        if waits_for_outside(scheduler) {
            return is_long.then_some(Stall::Long);
        }
        let Some((inert, active)) = sort_threads() else {
            // Without a list of threads, the runtime's own word has to do.
            let is_presumed =
                threads::ids().is_none() && Quiescent::observe(scheduler).is_some() && !others_go_on;
            return is_long.then(|| if is_presumed { Stall::Presumed(Vec::new()) } else { Stall::Long });
        };
        let previous = std::mem::replace(&mut self.inert, active.is_empty().then_some(inert));
        if active.is_empty() {
            return match (previous == self.inert, waits_for_signal(scheduler)) {
                (true, false) => Some(Stall::Proven),
                _ => is_long.then(|| Stall::Presumed(vec!["a signal handler".into()])),
            };
        }
        let may_be_own = |thread: &Thread| {
            threads_then.contains(&thread.id) && !self.threads_at_start.contains(&thread.id)
        };
        match others_go_on || active.iter().any(may_be_own) {
            true => is_long.then_some(Stall::Long),
            false => is_long.then(|| Stall::Presumed(active.into_iter().map(|thread| thread.name).collect())),
        }
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        lock(&SUPERVISORS).retain(|entry| entry.1 != self.scheduler.id);
    }
}

fn waiting(scheduler: &Scheduler) -> impl Iterator<Item = &'static Slot> {
    let waits = |slot: &&Slot| matches!(slot.park.look(), Seen::Parked(_) | Seen::Blocked(_));
    slab::all().filter(waits).filter(|slot| slot.runtime() == scheduler.id)
}

fn is_on_futex_for_ever(slot: &Slot) -> bool {
    reason_of(slot).is_some_and(|reason| *reason == futex::REASON) && slot.deadline.load(Relaxed) == NEVER
}

/// Whether one of its goroutines or futures waits for I/O, or with a deadline on the real clock.
fn waits_for_outside(scheduler: &Scheduler) -> bool {
    scheduler.poller.has_waiting_task()
        || scheduler.has_timers()
        || waiting(scheduler).any(|slot| may_end_by_itself(slot) && !is_on_futex_for_ever(slot))
}

/// Whether a signal handler could end a wait, if no other outsider can.
fn waits_for_signal(scheduler: &Scheduler) -> bool {
    waiting(scheduler).any(may_end_by_itself)
}

/// Whether a goroutine waits for a lock of `gmp::sync`.
pub(super) fn waits_for_lock(scheduler: &Scheduler) -> bool {
    let is_lock = |reason: &&str| reason.starts_with("Mutex::") || reason.starts_with("RwLock::");
    waiting(scheduler).any(|slot| slot.reason.load().is_some_and(is_lock))
}

/// Whether a goroutine waits with a deadline on the real clock.
pub(super) fn has_deadline(scheduler: &Scheduler) -> bool {
    scheduler.has_timers() || waiting(scheduler).any(|slot| slot.deadline.load(Relaxed) != NEVER)
}

/// The threads that cannot wake anybody unless they are woken, and those that may. Watchers are in neither.
fn sort_threads() -> Option<(Vec<Thread>, Vec<Thread>)> {
    let mut idle_pollers = Vec::new();
    for scheduler in registry::all().iter().filter(|scheduler| !waits_for_outside(scheduler)) {
        let pollers = scheduler.idle.sleepers().into_iter();
        idle_pollers.extend(pollers.filter_map(|machine| machine.probe.load()?.number()));
    }
    let mut all = threads::all()?;
    let supervisors = lock(&SUPERVISORS).clone();
    all.retain(|thread| {
        let is_supervisor = supervisors.iter().any(|entry| entry.0 == Some(thread.id));
        !(is_supervisor || thread.is_main() || WATCHERS.contains(&&*thread.name))
    });
    Some(all.into_iter().partition(|thread| match thread.activity {
        Activity::WaitingForThread => true,
        Activity::Sleeping => idle_pollers.contains(&thread.id),
        Activity::Running => false,
    }))
}

/// gmp's own threads that wake up by themselves, and wake no goroutine.
const WATCHERS: [&str; 4] = ["gmp-janitor", "gmp-schedtrace", "gmp-sigquit", "gmp-trace"];
