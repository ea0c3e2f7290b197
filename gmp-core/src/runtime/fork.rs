//! What gmp does around `fork`.
//!
//! The child has copies of the parent's runtimes, and none of their threads. It shares their descriptors, so it
//! must not even stop them. They count as dropped there:
//!
//! | in the child | what happens |
//! |---|---|
//! | the forking goroutine | goes on as a plain thread would, and its end is the process's |
//! | a spawn on such a runtime, or a join of its goroutine | an error |
//! | a wait that only the parent's goroutines could end | an abort that says so |
//! | a new runtime | works, since the process-wide state that it needs is made afresh |

use super::scavenger;
use crate::goroutine::{finish_hook, slab};
use crate::sched::{context, panics, registry};
use crate::shim::Mutex;
use crate::stack;
use crate::sys::fork::{self, Handlers, OnlyThread};
use crate::util::activity;
use std::collections::HashSet;
use std::ops::Range;
use std::ptr;

/// Held while the default runtime starts. A child must find it free.
pub(super) static STARTING_DEFAULT: Mutex<()> = Mutex::new(());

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

    fn enter_child(self, only_thread: &OnlyThread) {
        self.stacks.enter_child();
        crate::fiber::enter_child(only_thread);
        slab::enter_child(only_thread);
        registry::enter_child(only_thread);
        finish_hook::enter_child(only_thread);
        panics::enter_child(only_thread);
        activity::enter_child(only_thread);
        scavenger::enter_child(only_thread);
        only_thread.reset(&STARTING_DEFAULT, Mutex::new(()));
        context::current().enter_child();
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
        .chain(crate::fiber::idle_frames())
        .collect()
}

/// The caller's live frames, which begin at `innermost`. Those on another library's stack are left out.
fn own_frames(mut innermost: usize) -> Vec<Range<usize>> {
    let context = context::current();
    let (caller, mut frames) = (context.existing_caller(), Vec::new());
    let mut add =
        |stack: Range<usize>, start| frames.extend(stack.contains(&start).then_some(start..stack.end));
    if let Some(caller) = caller {
        caller.for_each_segment(|segment, outer| add(segment, std::mem::replace(&mut innermost, outer)));
    }
    add(
        caller
            .and_then(|caller| caller.slot().own_stack())
            .unwrap_or_else(|| context::with_host(context::Host::stack)),
        innermost,
    );
    frames
}
