//! What gmp does around `fork`.

use crate::goroutine::slab;
use crate::sched::{context, registry};
use crate::stack;
use crate::sys::fork::{self, Handlers};
use std::collections::HashSet;
use std::ops::Range;
use std::ptr;

/// Has the steps below taken at every fork from now on.
pub(super) fn watch() {
    fork::watch::<Fork>();
}

struct Fork {
    stacks: stack::Fork,
}

impl Handlers for Fork {
    fn prepare() -> Self {
        // SAFETY: both lists come from the bounds of stacks.
        Self { stacks: unsafe { stack::Fork::prepare(frames_not_lent, own_frames) } }
    }

    fn enter_child(self) {
        self.stacks.enter_child();
    }
}

/// One that is on a thread may be lending by other means than gmp's, such as `std::thread::scope`.
fn frames_not_lent() -> Vec<Range<usize>> {
    let mut on_threads = HashSet::new();
    for scheduler in registry::all() {
        on_threads.extend(
            scheduler.machines.iter().filter_map(|machine| machine.hot.current.load().map(ptr::from_ref)),
        );
    }
    let suspended =
        slab::all().filter(|&slot| !slot.lends()).filter_map(|slot| Some((slot, slot.recent_frames()?)));
    suspended
        .filter(|&(slot, _)| !on_threads.contains(&ptr::from_ref(slot)))
        .map(|(_, frames)| frames)
        .collect()
}

/// The caller's live frames, which begin at `innermost`. Those on another library's stack are left out.
fn own_frames(mut innermost: usize) -> Vec<Range<usize>> {
    let context = context::current();
    let (slot, mut frames) = (context.existing_waiter(), Vec::new());
    let mut add =
        |stack: Range<usize>, start| frames.extend(stack.contains(&start).then_some(start..stack.end));
    // SAFETY: the caller runs as `slot`.
    for (segment, outer) in slot.into_iter().flat_map(|slot| unsafe { slot.segments() }) {
        add(segment, std::mem::replace(&mut innermost, outer));
    }
    add(slot.and_then(|slot| slot.own_stack()).unwrap_or_else(|| context.thread_stack()), innermost);
    frames
}
