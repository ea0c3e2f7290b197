//! Putting goroutines' frames in a core file.
//!
//! A core file has a hole for every page that was never touched, and a pipe or a copy fills the holes in. So the
//! stacks' reservations are left out of it, apart from the first few, and the parts in use are put back as the process dies.
//! That takes two mappings for each goroutine, so the most telling come first.

use crate::goroutine::slab;
use crate::sched::{context, registry};
use crate::stack::dump_frames;

/// It is unknown how deep a running goroutine is. So many get their whole stacks, and the rest this much.
const WHOLE_STACKS: usize = 16;
const TOP: usize = 256 << 10;

/// Runs in a signal handler.
pub(super) fn include_frames() {
    if let Some(caller) = context::current().existing_caller() {
        caller.for_each_segment(|segment, _| _ = dump_frames(segment));
        caller.slot().own_stack().map(dump_frames);
    }
    let mut running = 0;
    registry::try_for_each(|scheduler| {
        for stack in
            scheduler.machines.iter().filter_map(|machine| machine.hot.current.load()?.recent_stack())
        {
            running += 1;
            dump_frames(if running <= WHOLE_STACKS {
                stack
            } else {
                stack.start.max(stack.end - TOP)..stack.end
            });
        }
    });
    let mut has_room = true;
    slab::try_for_each(|slot| has_room = has_room && slot.recent_frames().is_none_or(dump_frames));
}
