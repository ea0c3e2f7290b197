//! When the preemption signal may switch a goroutine out. `sys::preempt` says how that is done.

use super::context;
use crate::fiber::Request;
use crate::goroutine::HookRef;
use crate::shim::Unintercepted;
use crate::sys::control_block;
use crate::sys::preempt::{self, Hooks};
use crate::sys::signals::Mask;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

/// The stack that the switch needs below the signal's frame, with room for another signal's.
const MARGIN: usize = 24 << 10;

pub(super) use preempt::prepare;

/// For a runtime that is starting.
pub(crate) fn survey() {
    let hooks = Hooks { may_switch, switch, is_fatal: crate::sys::fault::is_watched };
    preempt::survey(hooks, crate::sys::process::code_segments);
}

fn may_switch(frame: Range<usize>, mask: Mask) -> bool {
    if !control_block::can_leave_host() || Unintercepted::is_held() {
        return false;
    }
    let (context, stays) = (context::current(), Unintercepted::enter());
    let (Some(slot), Some(scheduler), Some(machine)) =
        (context.goroutine(), context.scheduler(), context.machine(&stays))
    else {
        return false;
    };
    let is_wanted = machine.is_alerted() || scheduler.settings.debug.preempt.is_some();
    // After a stop only rescuers are left to resume it.
    let can_resume = !slot.is_pinned.load(Relaxed)
        && scheduler.queues.lifeguard.get().is_some()
        && (!scheduler.is_stopping() || machine.is_rescuer());
    // A handler of the program's must return on its own thread, or two threads would share a signal stack. Another mask
    // shows that one is running. While the goroutine changes its mask, a handler's may equal the old one.
    let is_in_no_handler =
        context.signals.known_mask() == Some(mask) && machine.hot.mask.load() == Some(mask);
    let is_safe = context.can_switch() && slot.park.token().is_some() && is_in_no_handler;
    is_wanted
        && can_resume
        && is_safe
        && context.locate(frame.end).is_some_and(|(_, stack)| stack.start + MARGIN <= frame.start)
}

fn switch() {
    context::current().try_suspend(Request::Preempted, HookRef::NONE);
}
