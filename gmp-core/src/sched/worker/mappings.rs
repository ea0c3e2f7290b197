//! Finding the mappings for another thread, which matter more than the guards of parked goroutines.

use crate::goroutine::{Inspection, Slot, slab};
use crate::protocol::park::Seen;
use crate::sched::wake::schedule;
use crate::stack::{ThreadMappings, pool};
use std::io;

/// Each search for guards looks at every goroutine, so it takes enough for a few hundred threads.
const GUARDS_AT_ONCE: usize = 1024;

pub(super) fn take() -> io::Result<ThreadMappings> {
    ThreadMappings::take().or_else(|_| {
        crate::fiber::sweep_fresh(true);
        pool::sweep(true);
        take_guards();
        ThreadMappings::take()
    })
}

/// Those goroutines are guarded only while they run, from now on.
#[cold]
fn take_guards() {
    let gives_up_guard = |slot: &&'static Slot| {
        let Seen::Parked(round) = slot.park.look() else { return false };
        let Some(mut inspection) = Inspection::begin(slot, round) else { return false };
        let freed = inspection.give_up_guard();
        inspection.end().into_iter().for_each(schedule);
        freed
    };
    slab::all().filter(gives_up_guard).take(GUARDS_AT_ONCE).for_each(drop);
}
