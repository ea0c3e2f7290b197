//! pthread's calls. glibc waits in them with system calls of its own, which `futex` never sees.
//!
//! The objects stay glibc's, and a caller that cannot park waits in glibc as ever. A goroutine instead parks in the
//! futex queue of the object's address, and every call that releases an object looks there, whoever makes it. It
//! looks only at the address, since the object may be gone by then. Another process would not look, so a wait for an
//! object that is shared between processes holds the thread.
//!
//! | file | job |
//! |---|---|
//! | `layout` | what is known of glibc's objects |
//! | `waiting` | parking on an address, and waking those who do |
//! | `kernel_mutex` | robust mutexes, and those with a priority protocol |
//! | `mutex`, `condvar`, `rwlock`, `semaphore`, `barrier` | the objects |
//! | `c11` | the same, under the names of `threads.h` |
//! | `attributes`, `real_thread`, `goroutine` | what a new thread asks for, and the two kinds that it can be |
//! | `threads` | starting, joining and detaching threads |
//! | `start` | taking the calls over, before `main` |

mod layout;
mod waiting;

pub(super) mod kernel_mutex;

pub(super) mod barrier;
pub(super) mod mutex;
pub(super) mod rwlock;
pub(super) mod semaphore;

pub(super) mod condvar;

pub(super) mod c11;

mod attributes;
mod real_thread;

mod goroutine;

mod start;
pub(super) mod threads;

pub(super) use start::start;

use super::link::hidden_definitions;
use libc::{c_int, c_uint, c_void, clockid_t, timespec};
use libc::{pthread_attr_t, pthread_barrier_t, pthread_barrierattr_t, pthread_cond_t, pthread_mutex_t};
use libc::{pthread_rwlock_t, pthread_t, sem_t};

/// A thread's start routine. It may unwind, as `pthread_exit` does.
type Routine = unsafe extern "C-unwind" fn(*mut c_void) -> *mut c_void;

hidden_definitions! {
    pthread_mutex_lock(mutex: *mut pthread_mutex_t) -> c_int;
    pthread_mutex_trylock(mutex: *mut pthread_mutex_t) -> c_int;
    pthread_mutex_timedlock(mutex: *mut pthread_mutex_t, time: *const timespec) -> c_int;
    pthread_mutex_clocklock(mutex: *mut pthread_mutex_t, clock: clockid_t, time: *const timespec) -> c_int;
    pthread_mutex_unlock(mutex: *mut pthread_mutex_t) -> c_int;
    pthread_mutex_consistent(mutex: *mut pthread_mutex_t) -> c_int;

    pthread_cond_wait(condvar: *mut pthread_cond_t, mutex: *mut pthread_mutex_t) -> c_int;
    pthread_cond_timedwait(condvar: *mut pthread_cond_t, mutex: *mut pthread_mutex_t, time: *const timespec) -> c_int;
    pthread_cond_clockwait(
        condvar: *mut pthread_cond_t, mutex: *mut pthread_mutex_t, clock: clockid_t, time: *const timespec
    ) -> c_int;
    pthread_cond_signal(condvar: *mut pthread_cond_t) -> c_int;
    pthread_cond_broadcast(condvar: *mut pthread_cond_t) -> c_int;

    pthread_rwlock_rdlock(lock: *mut pthread_rwlock_t) -> c_int;
    pthread_rwlock_timedrdlock(lock: *mut pthread_rwlock_t, time: *const timespec) -> c_int;
    pthread_rwlock_clockrdlock(lock: *mut pthread_rwlock_t, clock: clockid_t, time: *const timespec) -> c_int;
    pthread_rwlock_wrlock(lock: *mut pthread_rwlock_t) -> c_int;
    pthread_rwlock_timedwrlock(lock: *mut pthread_rwlock_t, time: *const timespec) -> c_int;
    pthread_rwlock_clockwrlock(lock: *mut pthread_rwlock_t, clock: clockid_t, time: *const timespec) -> c_int;
    pthread_rwlock_unlock(lock: *mut pthread_rwlock_t) -> c_int;

    sem_wait(semaphore: *mut sem_t) -> c_int;
    sem_timedwait(semaphore: *mut sem_t, time: *const timespec) -> c_int;
    sem_clockwait(semaphore: *mut sem_t, clock: clockid_t, time: *const timespec) -> c_int;
    sem_post(semaphore: *mut sem_t) -> c_int;

    pthread_barrier_init(barrier: *mut pthread_barrier_t, settings: *const pthread_barrierattr_t, count: c_uint) -> c_int;
    pthread_barrier_wait(barrier: *mut pthread_barrier_t) -> c_int;
    pthread_barrier_destroy(barrier: *mut pthread_barrier_t) -> c_int;

    pthread_create(thread: *mut pthread_t, settings: *const pthread_attr_t, routine: Routine, argument: *mut c_void)
        -> c_int;
    pthread_join(thread: pthread_t, result: *mut *mut c_void) -> c_int;
    pthread_timedjoin_np(thread: pthread_t, result: *mut *mut c_void, time: *const timespec) -> c_int;
    pthread_clockjoin_np(thread: pthread_t, result: *mut *mut c_void, clock: clockid_t, time: *const timespec) -> c_int;
    pthread_tryjoin_np(thread: pthread_t, result: *mut *mut c_void) -> c_int;
    pthread_detach(thread: pthread_t) -> c_int;
    pthread_cancel(thread: pthread_t) -> c_int;
    pthread_exit(result: *mut c_void) -> ();
    pthread_attr_getsigmask_np(settings: *const pthread_attr_t, mask: *mut libc::sigset_t) -> c_int;
}
