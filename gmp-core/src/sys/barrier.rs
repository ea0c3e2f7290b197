//! A pair of fences that together act as two sequentially consistent ones, where one side is nearly
//! free and the other pays for both by interrupting every running thread of the process.
//!
//! Where the kernel does not offer that, both sides use a real fence. It may also stop offering it, when the
//! program installs a seccomp filter. The heavy side then clears `ASYMMETRIC`, and once waits out the light sides
//! that read it too early. Such a thread had executed its store before that read, so the store only has to leave
//! its processor's store buffer. That takes nanoseconds, and at the latest the next interrupt or context switch.

use super::os;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence, fence};
use std::time::Duration;

/// Two ticks of the slowest kernel timer.
const STORES_DRAINED: Duration = Duration::from_millis(20);

/// Set before any thread that uses the pair starts, and cleared at most once.
static ASYMMETRIC: AtomicBool = AtomicBool::new(false);
/// Every light side is a real fence. Nobody waits for another thread to set it, since a fork may leave that behind.
static SYMMETRIC: AtomicBool = AtomicBool::new(true);

pub(super) fn init() {
    if os::register_process_barrier() {
        SYMMETRIC.store(false, Relaxed);
        ASYMMETRIC.store(true, Relaxed);
    }
}

#[inline(always)]
pub(crate) fn light() {
    compiler_fence(SeqCst);
    if !ASYMMETRIC.load(Relaxed) {
        fence(SeqCst);
    }
}

pub(crate) fn heavy() {
    fence(SeqCst);
    if !(ASYMMETRIC.load(Relaxed) && os::process_barrier() || SYMMETRIC.load(SeqCst)) {
        ASYMMETRIC.store(false, SeqCst);
        std::thread::sleep(STORES_DRAINED);
        SYMMETRIC.store(true, SeqCst);
    }
    fence(SeqCst);
}
