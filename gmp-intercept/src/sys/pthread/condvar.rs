//! Condition variables.
//!
//! Threads wait in glibc's, and goroutines beside it. A signal goes to one of each, which POSIX allows. A goroutine
//! joins the queue before it unlocks the mutex, so whoever locks that next sees it. It never touches the condition
//! variable again, which may therefore be destroyed right after a broadcast.

use super::mutex::Ordinary;
use super::waiting::{self, ALL, Name, key};
use super::{kernel_mutex, layout, next};
use crate::sys::time::Timeout;
use crate::sys::{caller, cancellation, errno};
use gmp_core::intercept::{Call, EndedBy, futex};
use libc::{c_int, clockid_t, pthread_cond_t, pthread_mutex_t, timespec};

fn park(call: &Call, condvar: *mut pthread_cond_t, mutex: Ordinary, timeout: Timeout) -> c_int {
    let key = key(condvar);
    let unlock = || {
        if mutex.release() {
            mutex.wake(Some(call));
        }
    };
    mutex.add_users(1);
    cancellation::heed(call);
    let is_woken =
        futex::wait_after(call, key, unlock, timeout.deadline(), || _ = waiting::wake(None, key, 1));
    call.end_by(EndedBy::NoHandler);
    let relocked = mutex.lock_in(call);
    mutex.add_users(-1);
    // If the wall clock has been set back, this is a spurious wake-up.
    if relocked == 0 && !is_woken && timeout.has_passed() { libc::ETIMEDOUT } else { relocked }
}

/// `timeout` is `None` if glibc will not wait for it.
unsafe fn wait_within(
    name: Name,
    (condvar, mutex): (*mut pthread_cond_t, *mut pthread_mutex_t),
    timeout: Option<Timeout>,
    glibc: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: invariant 1.
    let (ordinary, is_private) =
        unsafe { (Ordinary::new(mutex), layout::get().is_some_and(|it| !it.shared_condvar.is_set(condvar))) };
    let call = caller::may_be_parked().then(|| caller::begin_point(name)).flatten();
    let result = match (ordinary.filter(|mutex| mutex.may_unlock()), &call, timeout) {
        (Some(mutex), Some(call), Some(timeout)) if is_private => {
            errno::preserve(|| park(call, condvar, mutex, timeout))
        }
        (Some(mutex), ..) => mutex.lend(call.as_ref(), || waiting::hold(call.as_ref(), glibc)),
        // SAFETY: invariant 1.
        (None, ..) => waiting::hold(call.as_ref(), || unsafe { kernel_mutex::lend(mutex, glibc) }),
    };
    if call.is_some() && cancellation::is_due(name) {
        drop(call);
        waiting::wake_if_any(name, key(condvar), 1); // it must not use up a signal
        cancellation::act();
    }
    result
}

pub(in crate::sys) unsafe extern "C-unwind" fn wait(
    condvar: *mut pthread_cond_t,
    mutex: *mut pthread_mutex_t,
) -> c_int {
    // SAFETY: invariant 1.
    unsafe {
        let glibc = || next::pthread_cond_wait(condvar, mutex);
        wait_within(&"pthread_cond_wait()", (condvar, mutex), Some(Timeout::Never), glibc)
    }
}

pub(in crate::sys) unsafe extern "C-unwind" fn timedwait(
    condvar: *mut pthread_cond_t,
    mutex: *mut pthread_mutex_t,
    time: *const timespec,
) -> c_int {
    // SAFETY: invariant 1.
    unsafe {
        let is_monotonic = layout::get().is_some_and(|layout| layout.monotonic_condvar.is_set(condvar));
        let clock = if is_monotonic { libc::CLOCK_MONOTONIC } else { libc::CLOCK_REALTIME };
        let glibc = || next::pthread_cond_timedwait(condvar, mutex, time);
        wait_within(&"pthread_cond_timedwait()", (condvar, mutex), waiting::until(clock, time), glibc)
    }
}

pub(in crate::sys) unsafe extern "C-unwind" fn clockwait(
    condvar: *mut pthread_cond_t,
    mutex: *mut pthread_mutex_t,
    clock: clockid_t,
    time: *const timespec,
) -> c_int {
    // SAFETY: invariant 1.
    unsafe {
        let glibc = || next::pthread_cond_clockwait(condvar, mutex, clock, time);
        wait_within(&"pthread_cond_clockwait()", (condvar, mutex), waiting::until(clock, time), glibc)
    }
}

pub(in crate::sys) unsafe extern "C-unwind" fn signal(condvar: *mut pthread_cond_t) -> c_int {
    // SAFETY: invariant 1.
    let result = unsafe { next::pthread_cond_signal(condvar) };
    waiting::wake_if_any(&"pthread_cond_signal()", key(condvar), 1);
    result
}

pub(in crate::sys) unsafe extern "C-unwind" fn broadcast(condvar: *mut pthread_cond_t) -> c_int {
    // SAFETY: invariant 1.
    let result = unsafe { next::pthread_cond_broadcast(condvar) };
    waiting::wake_if_any(&"pthread_cond_broadcast()", key(condvar), ALL);
    result
}
