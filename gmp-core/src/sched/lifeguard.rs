//! The thread that sees to it that an interrupted goroutine always runs again.
//!
//! A goroutine that a signal has switched out may hold a lock that the runtime needs in order to resume it. The
//! likeliest is that of the program's allocator, which gmp can neither see nor avoid. So one thread, which never
//! allocates, watches while any goroutine is interrupted. If no P resumes one, and sysmon is stuck or long has passed,
//! it starts a *rescuer*: a thread that runs one of them without a P, until its next switch.
//!
//! A rescuer takes the goroutine that was interrupted last, which is the likely holder, and puts it back first in line.
//! If the rescuer gets stuck too, the lifeguard starts another. After its runtime's end, a rescuer goes on until each
//! interrupted goroutine has come to a yield point, and has been abandoned there.

use super::machine::{Machine, RESCUER};
use super::scheduler::Scheduler;
use super::{preempt, quiescence, worker};
use crate::clock::{self, Nanos};
use crate::shim::lock;
use crate::sys::thread::{BareThread, spawn_bare};
use crate::tuning;
use crate::util::observer;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::thread::{self, Thread};
use std::time::Duration;

/// Starts the lifeguard if it has not been. False if the system refuses, and no goroutine may be signalled.
pub(super) fn start(scheduler: &Scheduler) -> bool {
    let mut handle = lock(&scheduler.lifeguard);
    if handle.is_none() {
        let shared = scheduler.share();
        *handle = observer::spawn("gmp-lifeguard", move || watch(&shared)).ok();
    }
    handle.is_some()
}

/// For `GMP_DEBUG=preempt`, whose signals do not come from sysmon.
pub(crate) fn start_for_debugging(scheduler: &Scheduler) -> bool {
    preempt::prepare() && start(scheduler)
}

fn watch(scheduler: &Arc<Scheduler>) {
    let (queues, mut progress): (_, Option<(u64, Nanos)>) = (&scheduler.queues, None);
    let mut sysmons_look = None;
    // A new thread allocates as it starts, so signals switch no goroutine out before this.
    queues.lifeguard.get_or_init(thread::current);
    fence(SeqCst); // whoever lists the first goroutine either sees the thread, or is seen by it
    loop {
        let has_rescuers = scheduler.rescuers.load(SeqCst) > 0;
        if queues.interrupted() == 0 {
            // `stop` takes the handle once no M can add another.
            if !has_rescuers
                && scheduler.is_stopping()
                && lock(&scheduler.lifeguard).is_none()
                && queues.interrupted() == 0
            {
                return;
            }
            progress = None;
            thread::park();
            continue;
        }
        let (now, resumed) = (clock::now(), queues.resumed.load(Relaxed));
        progress.take_if(|(before, _)| *before != resumed);
        let waited = now - progress.get_or_insert((resumed, now)).1;
        let is_stalled = waited > 0 && sysmon_is_stuck(scheduler, now, &mut sysmons_look)
            || waited
                > tuning::RESCUE_AFTER
                    .saturating_add(scheduler.settings.time_slice.min(tuning::RESCUE_AFTER));
        if is_stalled || scheduler.is_stopping() && !has_rescuers {
            progress = Some((resumed, now));
            scheduler.rescuers.fetch_add(1, SeqCst);
            if !spawn_bare::<_, Rescuer>(Arc::clone(scheduler)) {
                scheduler.rescuers.fetch_sub(1, SeqCst);
            }
        }
        thread::sleep(Duration::from_nanos(tuning::SYSMON_MAX_PAUSE));
    }
}

/// Whether sysmon's look has lasted long because it waits or spins for a lock, and not just for a CPU. `look` keeps when
/// that look began, and sysmon's CPU time when it was first seen to be long.
fn sysmon_is_stuck(scheduler: &Scheduler, now: Nanos, look: &mut Option<(Nanos, Nanos)>) -> bool {
    let (sysmon, long) = (&scheduler.idle.sysmon, tuning::SYSMON_MAX_PAUSE);
    let since = sysmon.awake_since.load(Relaxed);
    let Some(probe) = sysmon.probe.load().filter(|_| now.saturating_sub(since) > long) else { return false };
    let cpu = probe.cpu_time().unwrap_or(0);
    look.take_if(|(began, _)| *began != since);
    cpu.saturating_sub(look.get_or_insert((since, cpu)).1) > long / 2 || probe.is_asleep() != Some(false)
}

struct Rescuer;

impl BareThread<Scheduler> for Rescuer {
    const STACK: usize = worker::THREAD_STACK;

    fn main(scheduler: Arc<Scheduler>) {
        worker::rescue(&scheduler, &Machine::new(RESCUER));
        scheduler.rescuers.fetch_sub(1, SeqCst);
        scheduler.queues.lifeguard.get().map(Thread::unpark);
        quiescence::recheck(&scheduler);
    }
}
