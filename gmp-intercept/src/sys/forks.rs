//! Telling a child process, which has the thread-locals of the goroutine that made it but no scheduler.
//!
//! A child of `fork` is known from its fork handlers. `vfork`, `clone` and raw system calls run none, and the child
//! may share this very memory. So once a program has used one of those, its process id is compared at each call.

use super::arch::flag_and_jump;
use std::arch::naked_asm;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32};

static FORKS_UNSEEN: AtomicBool = AtomicBool::new(false);
/// The id of the process that `main` runs in, or of its latest child by `fork`.
static PROCESS: AtomicI32 = AtomicI32::new(0);

pub(super) fn start() {
    extern "C" fn record() {
        PROCESS.store(std::process::id() as i32, Relaxed);
    }
    record();
    // SAFETY: the handler is async-signal-safe.
    unsafe { libc::pthread_atfork(None, None, Some(record)) };
}

/// Before a fork that runs no handlers.
pub(super) fn expect_unseen() {
    FORKS_UNSEEN.store(true, Relaxed);
}

/// Whether the caller is the child of such a fork.
#[inline]
pub(super) fn is_unseen_child() -> bool {
    FORKS_UNSEEN.load(Relaxed) && std::process::id() as i32 != PROCESS.load(Relaxed)
}

/// Whether the caller is in the process whose goroutines may be parked in calls.
#[inline]
pub(super) fn has_scheduler() -> bool {
    gmp_core::intercept::is_running() && !is_unseen_child()
}

// glibc's other names for them.
unsafe extern "C" {
    fn __vfork();
    fn __clone();
}

/// It returns twice on one stack, so it can have no frame.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn vfork() {
    naked_asm!(flag_and_jump!(), flag = sym FORKS_UNSEEN, target = sym __vfork)
}

#[unsafe(naked)]
pub(super) unsafe extern "C" fn clone() {
    naked_asm!(flag_and_jump!(), flag = sym FORKS_UNSEEN, target = sym __clone)
}
