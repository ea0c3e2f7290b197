//! Zeroing the stack below the caller, where finished calls have left the addresses of thread-locals.
//! Later frames would cover those words without writing them, and the scan would find them.

use crate::sys::arch;
pub(crate) use crate::sys::arch::scrub_dead_stack as after_call;

/// After a call that went deep, such as panicking, printing or starting a thread.
#[inline(always)]
pub(crate) fn after_deep_call() {
    arch::scrub::<4096>();
}

/// Keeps the addresses of the thread-locals that `f` uses, errno for one, out of the caller's frame, and
/// out of the stack just below it.
#[inline(always)]
pub(crate) fn out_of_line<T>(f: impl FnOnce() -> T) -> T {
    #[inline(never)]
    fn call<T>(f: impl FnOnce() -> T) -> T {
        f()
    }
    let result = call(f);
    if cfg!(debug_assertions) {
        after_call()
    } else {
        arch::scrub::<512>()
    }
    result
}

/// Like [`out_of_line`], for a call that is slow and deep, such as starting a thread.
#[inline(always)]
pub(crate) fn far_out_of_line<T>(f: impl FnOnce() -> T) -> T {
    let result = out_of_line(f);
    after_deep_call();
    result
}
