//! Reporting a stack overflow. std does so only for the guards that it made itself.

use crate::sched::context;
use crate::sys::fault;

pub(crate) fn install_handler() {
    std::sync::LazyLock::force(&crate::stack::GUARD_SIZE);
    fault::intercept(examine);
}

/// Runs in a signal handler, on the thread that faulted.
fn examine(address: usize) {
    let Some(slot) = context::existing().and_then(context::Context::existing_waiter) else { return };
    // SAFETY: this thread runs as `slot`.
    let Some((size, is_segment)) = (unsafe { slot.overflowed_at(address) }) else { return };
    // SAFETY: as above, so the slot is referenced.
    let culprit = unsafe { slot.retain() };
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
