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
    preempt::survey(Hooks { may_switch, switch }, crate::sys::process::code_segments);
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
    let can_resume = !slot.is_pinned.load(Relaxed) && (!scheduler.is_stopping() || machine.is_rescuer());
    // Another mask means that the goroutine is in a signal's handler, or has changed its mask unseen.
    let is_safe =
        context.can_switch() && slot.park.token().is_some() && machine.hot.mask.load() == Some(mask);
    is_wanted
        && can_resume
        && is_safe
        && context.locate(frame.end).is_some_and(|(_, stack)| stack.start + MARGIN <= frame.start)
}

fn switch() {
    context::current().try_suspend(Request::Preempted, HookRef::NONE);
}
