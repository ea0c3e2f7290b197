//! `pthread_cancel` for threads that are goroutines. glibc's would signal a kernel thread that does not exist.
//!
//! The canceller marks the thread, and ends its parked call as a signal would. The thread looks at the mark as it
//! begins a call that is a cancellation point, and when such a call has been interrupted. It then calls `pthread_exit`.

use super::link::hidden_definitions;
use gmp_core::intercept::{Call, EndedBy, signals};
use libc::{c_int, c_void};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

/// `PTHREAD_CANCELED`
pub(super) const RESULT: usize = usize::MAX;

/// It is such a thread, and its start routine is running.
const POSSIBLE: u8 = 1;
const REQUESTED: u8 = 2;
const DISABLED: u8 = 4;
const DUE: u8 = POSSIBLE | REQUESTED;

/// The intercepted calls that POSIX does not allow to be cancellation points.
const NO_POINTS: [&str; 3] = ["sched_yield()", "pthread_barrier_wait()", "dlopen()"];

thread_local! {
    pub(super) static STATE: AtomicU8 = const { AtomicU8::new(0) };
}

hidden_definitions! {
    pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
    pthread_testcancel() -> ();
}

pub(super) fn start() {
    next::look_up_all();
}

fn set(flag: u8, is_set: bool) {
    STATE.with(|state| if is_set { state.fetch_or(flag, SeqCst) } else { state.fetch_and(!flag, SeqCst) });
}

/// For a thread that is a goroutine, around its start routine.
pub(super) fn allow(is_allowed: bool) {
    set(POSSIBLE, is_allowed);
}

/// `state` is the [`STATE`] of a live thread that is a goroutine.
pub(super) unsafe fn request(state: &AtomicU8) {
    if state.fetch_or(REQUESTED, SeqCst) == POSSIBLE {
        let distance = STATE.with(|own| (state.as_ptr() as isize).wrapping_sub(own.as_ptr() as isize));
        // SAFETY: the caller's promise.
        unsafe { signals::interrupt_call(distance) };
    }
}

/// Whether the caller must end in the call of this name. To miss no request, ask once that call has begun.
#[inline(always)]
pub(super) fn is_due(name: &str) -> bool {
    compiler_fence(SeqCst);
    STATE.with(|state| state.load(Relaxed)) == DUE && !NO_POINTS.contains(&name)
}

/// Lets a request end the waits of a call that no signal ends.
pub(super) fn heed(call: &Call) {
    if STATE.with(|state| state.load(Relaxed)) & POSSIBLE != 0 {
        call.end_by(EndedBy::Cancellation);
    }
}

/// Ends the calling thread. None of gmp's frames on its stack has a destructor left to run.
#[cold]
pub(super) fn act() -> ! {
    unsafe extern "C-unwind" {
        fn pthread_exit(result: *mut c_void) -> !;
    }
    // SAFETY: the program has asked for it, and its frames expect that at this point.
    unsafe { pthread_exit(RESULT as *mut c_void) }
}

/// `pthread_testcancel`
pub(super) unsafe extern "C-unwind" fn test() {
    if is_due("pthread_testcancel()") {
        act();
    }
    // SAFETY: invariant 1.
    unsafe { next::pthread_testcancel() }
}

/// `pthread_setcancelstate`
pub(super) unsafe extern "C-unwind" fn set_state(state: c_int, old: *mut c_int) -> c_int {
    // SAFETY: invariant 1.
    let error = unsafe { next::pthread_setcancelstate(state, old) };
    if error == 0 {
        set(DISABLED, state != 0);
    }
    error
}
