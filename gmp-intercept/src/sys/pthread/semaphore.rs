//! Semaphores. A goroutine takes from one only by `sem_trywait`, and parks in between. Each post wakes one.

use super::waiting::{self, Name, key};
use super::{layout, next};
use crate::sys::time::Timeout;
use crate::sys::{caller, errno};
use gmp_core::intercept::Call;
use libc::{c_int, clockid_t, sem_t, timespec};

/// `timeout` is `None` if glibc will not wait for it.
#[inline(always)]
unsafe fn wait_within(
    name: Name,
    semaphore: *mut sem_t,
    timeout: Option<Timeout>,
    glibc: impl FnOnce() -> c_int,
) -> c_int {
    let Some(timeout) = timeout.filter(|_| caller::may_be_parked()) else { return glibc() };
    // SAFETY: invariant 1.
    let attempt = || (unsafe { libc::sem_trywait(semaphore) } == 0).then_some(0);
    if errno::preserve(attempt).is_some() {
        return 0;
    }
    // SAFETY: invariant 1.
    if layout::get().is_none_or(|layout| unsafe { layout.shared_semaphore.is_set(semaphore) }) {
        return caller::hold(name, glibc);
    }
    let park = |call: &Call| {
        call.end_by(timeout.ended_by());
        let taken = waiting::park_until(call, key(semaphore), timeout, attempt);
        taken.ok_or(if call.is_interrupted() { libc::EINTR } else { libc::ETIMEDOUT })
    };
    caller::run(name, park).map_or_else(glibc, |result| result as c_int)
}

pub(in crate::sys) unsafe extern "C-unwind" fn wait(semaphore: *mut sem_t) -> c_int {
    // SAFETY: invariant 1.
    unsafe { wait_within(&"sem_wait()", semaphore, Some(Timeout::Never), || next::sem_wait(semaphore)) }
}

pub(in crate::sys) unsafe extern "C-unwind" fn timedwait(
    semaphore: *mut sem_t,
    time: *const timespec,
) -> c_int {
    // SAFETY: invariant 1.
    unsafe {
        let timeout = waiting::until(libc::CLOCK_REALTIME, time);
        wait_within(&"sem_timedwait()", semaphore, timeout, || next::sem_timedwait(semaphore, time))
    }
}

pub(in crate::sys) unsafe extern "C-unwind" fn clockwait(
    semaphore: *mut sem_t,
    clock: clockid_t,
    time: *const timespec,
) -> c_int {
    // SAFETY: invariant 1.
    unsafe {
        let glibc = || next::sem_clockwait(semaphore, clock, time);
        wait_within(&"sem_clockwait()", semaphore, waiting::until(clock, time), glibc)
    }
}

/// A signal handler may call it.
pub(in crate::sys) unsafe extern "C-unwind" fn post(semaphore: *mut sem_t) -> c_int {
    // SAFETY: invariant 1.
    let result = unsafe { next::sem_post(semaphore) };
    waiting::wake_if_any(&"sem_post()", key(semaphore), 1);
    result
}
