//! The stack on which a thread's fault handler runs.

use super::signals::{self, Mask};
use super::stacks::{self, Bounds};
use super::{arch, check, memory, os};
use std::ops::Range;
use std::ptr;

/// std's is too small to format a message on, or for a second signal.
const SIZE: usize = 128 << 10;
/// A function may use this much below its stack pointer.
const RED_ZONE: usize = 128;

/// Runs `body` with the far end of the thread's own stack as its signal stack. That has a guard below it, and costs
/// no mapping. It is for a thread that spends its time on other stacks, and never goes deep on its own.
pub(crate) fn cover(body: impl FnOnce()) {
    struct Restore(libc::stack_t);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: puts back what the thread had.
            unsafe { libc::sigaltstack(&self.0, ptr::null_mut()) };
        }
    }
    signals::unblock_faults();
    let here = arch::stack_pointer();
    let bounds = os::stack_bounds().filter(|stack| (stack.start + 2 * SIZE..stack.end).contains(&here));
    let _restore = bounds.and_then(|stack| {
        let ours = libc::stack_t {
            ss_sp: (stack.start + memory::page_size()) as *mut _,
            ss_flags: 0,
            ss_size: SIZE,
        };
        let mut earlier = ours;
        // SAFETY: the thread's frames lie far above, and `Restore` takes it out of use before the thread ends.
        check(unsafe { libc::sigaltstack(&ours, &mut earlier) }).ok().map(|_| Restore(earlier))
    });
    body();
}

/// The signal stack, if the caller is on it and it has room for little more.
pub(super) fn current_if_small() -> Option<Range<usize>> {
    let mut current = libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: 0, ss_size: 0 };
    // SAFETY: a valid out-pointer.
    unsafe { libc::sigaltstack(ptr::null(), &mut current) };
    let is_small = current.ss_flags & libc::SS_ONSTACK != 0 && current.ss_size < SIZE / 2;
    is_small.then(|| current.ss_sp.addr()..current.ss_sp.addr() + current.ss_size)
}

/// From a handler on the signal stack, calls `body` on the stack that the signal has interrupted.
///
/// The kernel would then put another signal's frame on top of the handler's. So the signal stack is turned off
/// first, with every signal blocked until it is. The handler's return turns it on again.
///
/// # Safety
/// `interrupted` is the stack pointer in the running handler's context, and is not on the signal stack.
pub(super) unsafe fn leave_for(interrupted: usize, body: &mut dyn FnMut()) {
    let (mask, top) = (Mask::block_all(), interrupted - RED_ZONE);
    // SAFETY: by the caller's promise that stack is unused below its red zone, and it has whatever guard it had.
    stacks::call_on(unsafe { Bounds::new(top - SIZE..top) }, &mut || {
        let off = libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
        // SAFETY: a valid setting.
        unsafe { libc::sigaltstack(&off, ptr::null_mut()) };
        mask.restore();
        body();
    });
}
