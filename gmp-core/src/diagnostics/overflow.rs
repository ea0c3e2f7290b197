//! Faults on goroutines' stacks. std reports an overflow only for the guards that it made itself.

use super::core_file;
use crate::goroutine::Caller;
use crate::intercept::signals::as_interrupted;
use crate::sched::context;
use crate::stack;
use crate::sys::fault::{self, Fault, Hooks};

pub(crate) fn install_handler() {
    std::sync::LazyLock::force(&stack::GUARD_SIZE);
    fault::intercept(Hooks { examine, before_core_dump: core_file::include_frames });
}

/// Runs in a signal handler, on the thread that faulted. A goroutine may have been using that thread's own
/// thread-locals, as it does inside `compat::Allocator`.
fn examine(fault: Fault) -> bool {
    let mut is_mended = false;
    as_interrupted(&mut || is_mended = examine_as_caller(fault));
    is_mended
}

fn examine_as_caller(fault: Fault) -> bool {
    let address = match fault {
        Fault::Access(address) => address,
        Fault::Unexplained { stack_pointer } => stack_pointer.wrapping_sub(stack::SIGNAL_FRAME),
    };
    if stack::is_withheld(address) {
        fault::abort_with(format_args!(
            "a forked child has used the stack of another goroutine, which the fork did not copy. \
             It may have borrowed from that one, or used a channel or a lock that it waits for"
        ));
    }
    let Some(caller) = context::current().existing_caller() else { return false };
    // SAFETY: this thread runs on that stack.
    if caller.slot().own_stack().is_some_and(|own| unsafe { stack::commit_for(fault, own) }) {
        return true;
    }
    abort_if_overflowed(caller, address);
    false
}

fn abort_if_overflowed(caller: Caller, address: usize) {
    let Some((size, is_segment)) = caller.overflowed_at(address) else { return };
    let culprit = caller.retain();
    let (what, advice) = match is_segment {
        true => ("a stack segment from gmp::grow", "Ask gmp::grow for more, or call it again further down"),
        false => (
            "its stack",
            "Raise the limit with GMP_STACK_SIZE, the runtime's stack_size or Builder::stack_size, \
             or wrap the deep call in gmp::grow",
        ),
    };
    let (culprit, kib) = (culprit.describe(), size >> 10);
    let (amount, unit) = if kib % 1024 == 0 { (kib >> 10, "MiB") } else { (kib, "KiB") };
    fault::abort_with(format_args!(
        "stack overflow: {culprit} has overflowed {what}, whose limit is {amount} {unit} ({size} bytes).\n{advice}."
    ));
}
