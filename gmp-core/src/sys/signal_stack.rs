//! The stack on which a thread's fault handler runs.

use super::{arch, check, memory, os, switch};
use std::ops::Range;
use std::{mem, ptr};

/// std's is too small to format a message on, or for a second signal.
const SIZE: usize = 128 << 10;
/// A function may use this much below its stack pointer.
const RED_ZONE: usize = 128;

/// A new thread may have inherited a mask that blocks them, and a blocked fault kills without a report.
pub(crate) fn unblock_faults() {
    // SAFETY: a valid set.
    unsafe {
        let mut faults = mem::zeroed();
        libc::sigaddset(&mut faults, libc::SIGSEGV);
        libc::sigaddset(&mut faults, libc::SIGBUS);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &faults, ptr::null_mut());
    }
}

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
    unblock_faults();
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
    struct Call<'a>(libc::sigset_t, &'a mut dyn FnMut());
    unsafe extern "C" fn run(call: *mut ()) {
        let off = libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
        // SAFETY: it is the `Call` below, and the arguments are valid.
        unsafe {
            let Call(mask, body) = &mut *call.cast();
            libc::sigaltstack(&off, ptr::null_mut());
            libc::pthread_sigmask(libc::SIG_SETMASK, mask, ptr::null_mut());
            body();
        }
    }
    // SAFETY: valid sets, and by the caller's promise that stack is unused below its red zone.
    unsafe {
        let (mut all, mut call) = (mem::zeroed(), Call(mem::zeroed(), body));
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut call.0);
        switch::call_on((&raw mut call).cast(), run, (interrupted - RED_ZONE) & !15, &mut 0);
    }
}
