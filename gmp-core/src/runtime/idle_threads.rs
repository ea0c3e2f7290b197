//! Ending the Ms that a burst of blocking calls has left behind.
//!
//! A thread's end destroys its thread-locals, so no goroutine may still have it as its home:
//!
//! 1. The scavenger notes the surplus Ms that have been asleep for [`tuning::END_IDLE_THREAD_AFTER`], and the run that each is at.
//! 2. It inspects every parked goroutine that last ran on one. If that is free to move, its home becomes the first
//!    M, which never ends. If it is not free, or not parked, the M stays.
//! 3. Under the idle lock, it asks each remaining M to end if that has run nothing since step 1. From then on
//!    nobody can give it work.
//! 4. The M ends, unless it has started a child process that is still there. Only the thread itself can ask that.

use crate::clock::{self, Nanos};
use crate::goroutine::{Inspection, Slot, slab};
use crate::protocol::park::Seen;
use crate::sched::{self, Scheduler, registry};
use crate::tuning;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const FIRST_MACHINE: u32 = 0;

/// The scavenger's notes.
#[derive(Default)]
pub(super) struct IdleThreads {
    attempted_at: Nanos,
    pause: Nanos,
    next_attempt: Option<Nanos>,
}

impl IdleThreads {
    /// How long the scavenger may sleep if nothing happens.
    pub(super) fn patience(&self) -> Option<Duration> {
        self.next_attempt.map(clock::until)
    }

    /// Ends those that are due. `active` means that goroutines have run since the last call.
    pub(super) fn tend(&mut self, active: bool) {
        let (schedulers, now) = (registry::all(), clock::now());
        self.pause =
            if active { tuning::END_THREADS_PAUSE } else { self.pause.max(tuning::END_THREADS_PAUSE) };
        let earliest = schedulers.iter().flat_map(|scheduler| surplus(scheduler)).map(|idle| idle.due).min();
        self.next_attempt = earliest.map(|due| due.max(self.attempted_at.saturating_add(self.pause)));
        if self.next_attempt.is_some_and(|time| time <= now) {
            schedulers.iter().for_each(|scheduler| end_surplus(scheduler, now));
            (self.attempted_at, self.pause) = (now, self.pause.saturating_mul(2));
            self.next_attempt = Some(now.saturating_add(self.pause));
        }
    }
}

struct Surplus {
    machine: u32,
    run: u64,
    due: Nanos,
}

fn surplus(scheduler: &Scheduler) -> Vec<Surplus> {
    let describe = |&index: &u32| {
        let machine = &scheduler.machines[index as usize];
        Surplus {
            machine: index,
            run: machine.hot.run_id.get(),
            due: machine.idle_since.load() + tuning::END_IDLE_THREAD_AFTER,
        }
    };
    let idle = scheduler.lock_idle();
    let sleepers = idle.surplus_sleepers(scheduler.procs() + tuning::SPARE_THREADS).iter();
    sleepers.filter(|&&index| index != FIRST_MACHINE).map(describe).collect()
}

fn end_surplus(scheduler: &Scheduler, now: Nanos) {
    let due = surplus(scheduler).into_iter().filter(|idle| idle.due <= now);
    let mut ending: BTreeMap<u32, u64> = due.map(|idle| (idle.machine, idle.run)).collect();
    if ending.is_empty() {
        return;
    }
    for slot in slab::all().filter(|slot| slot.runtime() == scheduler.id && slot.has_stack()) {
        let home = slot.home.load(Relaxed);
        if ending.contains_key(&home) && !move_home(scheduler, slot, home) {
            ending.remove(&home);
        }
    }
    for (index, run) in ending {
        scheduler.lock_idle().ask_to_end(&scheduler.machines[index as usize], run);
    }
}

/// False if the goroutine may still need the M `home`.
fn move_home(scheduler: &Scheduler, slot: &'static Slot, home: u32) -> bool {
    let Seen::Parked(round) = slot.park.look() else { return false };
    let Some(inspection) = Inspection::begin(slot, round) else { return false };
    // It may have run elsewhere, or the slot have been reused, before the inspection began.
    let is_free = (slot.runtime(), slot.home.load(Relaxed)) == (scheduler.id, home)
        && scheduler.scan.is_free(inspection.goroutine(), &scheduler.machines[home as usize].thread_locals);
    if is_free {
        slot.home.store(FIRST_MACHINE, Relaxed);
    }
    if let Some(woken) = inspection.end() {
        sched::schedule(woken);
    }
    is_free
}
