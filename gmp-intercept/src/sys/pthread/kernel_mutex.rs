//! Mutexes whose owner the kernel must know: robust ones, and those with a priority protocol.
//!
//! A goroutine takes such a mutex in the name of its kernel thread, and keeps that thread to itself until it unlocks.
//! So the kernel lends priority to the right thread, and recovers the mutex if the process dies. If the goroutine ends
//! as the owner, its thread ends too, and the kernel recovers the mutex then.

use super::layout;
use super::waiting::{self, Name};
use gmp_core::intercept::threads;
use gmp_core::parking;
use libc::{c_int, pthread_mutex_t};

/// The bits of a mutex's kind for robustness, priority inheritance and a priority ceiling.
const KNOWN_TO_KERNEL: c_int = 16 | 32 | 64;

/// Whether the caller, who may be of any kind, has to use the mutex in its kernel thread's name.
unsafe fn needs_thread(mutex: *mut pthread_mutex_t) -> bool {
    // SAFETY: invariant 1.
    (unsafe { layout::kind_of(mutex) }) & KNOWN_TO_KERNEL != 0 && parking::on_virtual_thread()
}

fn as_kernel_thread(glibc: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: it is one call of glibc's, which takes only its thread's id and list of robust mutexes from there.
    unsafe { parking::on_host_thread(glibc) }
}

/// Makes `glibc`, which locks a mutex that is not ordinary.
#[inline(never)]
pub(super) unsafe fn lock(name: Name, mutex: *mut pthread_mutex_t, glibc: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: invariant 1.
    if !unsafe { needs_thread(mutex) } {
        return waiting::hold(waiting::begin(name).as_ref(), glibc);
    }
    threads::pin();
    let result = waiting::hold(waiting::begin(name).as_ref(), || as_kernel_thread(glibc));
    if !matches!(result, 0 | libc::EOWNERDEAD) {
        threads::unpin();
    }
    result
}

/// Makes `glibc`, which unlocks such a mutex.
#[inline(never)]
pub(super) unsafe fn unlock(mutex: *mut pthread_mutex_t, glibc: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: invariant 1.
    if !unsafe { needs_thread(mutex) } {
        return glibc();
    }
    let result = as_kernel_thread(glibc);
    // The second is for an inner level of a recursive mutex that has not been made consistent.
    if matches!(result, 0 | libc::ENOTRECOVERABLE) {
        threads::unpin();
    }
    result
}

/// Makes `glibc`, which unlocks such a mutex, waits, and locks it again.
pub(super) unsafe fn lend(mutex: *mut pthread_mutex_t, glibc: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: invariant 1.
    if !unsafe { needs_thread(mutex) } {
        return glibc();
    }
    let result = as_kernel_thread(glibc);
    if result == libc::ENOTRECOVERABLE {
        threads::unpin();
    }
    result
}

/// glibc writes its caller's id into the mutex here too.
pub(in crate::sys) unsafe extern "C-unwind" fn consistent(mutex: *mut pthread_mutex_t) -> c_int {
    // SAFETY: invariant 1.
    unsafe {
        let glibc = || super::next::pthread_mutex_consistent(mutex);
        if needs_thread(mutex) { as_kernel_thread(glibc) } else { glibc() }
    }
}
