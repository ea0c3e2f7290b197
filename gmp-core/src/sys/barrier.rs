//! A pair of fences that together act as two sequentially consistent ones, where one side is nearly
//! free and the other pays for both by interrupting every running thread of the process.

use super::os;
use std::sync::atomic::{AtomicBool, Ordering, compiler_fence, fence};

/// Settled before any thread that uses the pair starts.
static LOPSIDED: AtomicBool = AtomicBool::new(false);

pub(super) fn init() {
    LOPSIDED.store(os::register_process_barrier(), Ordering::Relaxed);
}

#[inline(always)]
pub(crate) fn light() {
    if LOPSIDED.load(Ordering::Relaxed) { compiler_fence(Ordering::SeqCst) } else { fence(Ordering::SeqCst) }
}

/// Returns false if the kernel refused, as it may for lack of memory. Nothing is then ordered.
pub(crate) fn heavy() -> bool {
    fence(Ordering::SeqCst);
    !LOPSIDED.load(Ordering::Relaxed) || os::process_barrier()
}
