//! The mutexes and condition variables of `threads.h`, which are pthread's with other results.

use super::{condvar, mutex};
use libc::{c_int, pthread_cond_t, pthread_mutex_t, timespec};

/// `thrd_success`, `thrd_busy`, `thrd_error`, `thrd_nomem` or `thrd_timedout`.
fn translate(error: c_int) -> c_int {
    match error {
        0 => 0,
        libc::EBUSY => 1,
        libc::ENOMEM => 3,
        libc::ETIMEDOUT => 4,
        _ => 2,
    }
}

macro_rules! translated {
    ($($name:ident($($parameter:ident: $type:ty),*) = $function:path;)*) => {$(
        pub(in crate::sys) unsafe extern "C-unwind" fn $name($($parameter: $type),*) -> c_int {
            // SAFETY: invariant 1.
            translate(unsafe { $function($($parameter),*) })
        }
    )*};
}

translated! {
    mtx_lock(lock: *mut pthread_mutex_t) = mutex::lock;
    mtx_trylock(lock: *mut pthread_mutex_t) = mutex::trylock;
    mtx_timedlock(lock: *mut pthread_mutex_t, time: *const timespec) = mutex::timedlock;
    mtx_unlock(lock: *mut pthread_mutex_t) = mutex::unlock;
    cnd_wait(condition: *mut pthread_cond_t, lock: *mut pthread_mutex_t) = condvar::wait;
    cnd_timedwait(condition: *mut pthread_cond_t, lock: *mut pthread_mutex_t, time: *const timespec) = condvar::timedwait;
    cnd_signal(condition: *mut pthread_cond_t) = condvar::signal;
    cnd_broadcast(condition: *mut pthread_cond_t) = condvar::broadcast;
}
