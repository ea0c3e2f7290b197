//! Read-write locks.
//!
//! A goroutine takes one only by glibc's `try` calls, and parks between them. Each unlock wakes all parked readers
//! and one writer. So does a thread's wait that times out, since a waiting writer keeps others out too.
//!
//! A lock that prefers writers holds readers back only for a writer that glibc knows of. So there one of the
//! goroutines that want to write waits in glibc, with its thread, and the others park.

use super::waiting::{self, ALL, Name, key};
use super::{layout, next};
use crate::sys::time::Timeout;
use crate::sys::{errno, link, thread_id};
use gmp_core::intercept::Call;
use gmp_core::intercept::futex::Key;
use libc::{CLOCK_REALTIME, EBUSY, c_int, clockid_t, pthread_rwlock_t, timespec};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicU32};

/// `PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP`, the one kind that glibc treats differently.
const PREFERS_WRITERS: u32 = 2;

/// `pthread_rwlock_t`, as `bits/struct_rwlock.h` has it.
#[repr(C)]
struct RwLock {
    _state: [AtomicU32; 4],
    /// In the place of padding: 1 while a goroutine waits in glibc to write.
    has_spokesman: AtomicU32,
    _padding: AtomicU32,
    writer: AtomicI32,
    is_shared: AtomicU32,
    _unused: [AtomicU32; 4],
    kind: AtomicU32,
}

/// The value is the bit that such a waiter has in its key.
#[derive(Clone, Copy, PartialEq)]
enum Access {
    Read = 1,
    Write = 2,
}

impl Access {
    fn key(self, lock: *mut pthread_rwlock_t) -> Key {
        Key { bits: self as u32, ..key(lock) }
    }

    #[inline(always)]
    unsafe fn attempt(self, lock: *mut pthread_rwlock_t) -> Option<c_int> {
        // SAFETY: invariant 1.
        let result = unsafe {
            match self {
                Self::Read => libc::pthread_rwlock_tryrdlock(lock),
                Self::Write => libc::pthread_rwlock_trywrlock(lock),
            }
        };
        (result != EBUSY).then_some(result)
    }

    /// `timeout` is `None` if glibc will not wait for it.
    #[inline(always)]
    unsafe fn lock(
        self,
        name: Name,
        lock: *mut pthread_rwlock_t,
        timeout: Option<Timeout>,
        glibc: impl FnOnce() -> c_int,
    ) -> c_int {
        // SAFETY: invariant 1.
        unsafe {
            timeout.and_then(|_| self.attempt(lock)).unwrap_or_else(|| self.wait(name, lock, timeout, glibc))
        }
    }

    #[inline(never)]
    unsafe fn wait(
        self,
        name: Name,
        lock: *mut pthread_rwlock_t,
        timeout: Option<Timeout>,
        glibc: impl FnOnce() -> c_int,
    ) -> c_int {
        // SAFETY: invariant 1.
        let (fields, call) = (unsafe { &*lock.cast::<RwLock>() }, waiting::begin(name));
        // glibc refuses the writer itself.
        let can_park = layout::get().is_some()
            && fields.writer.load(Relaxed) != thread_id::own()
            && fields.is_shared.load(Relaxed) == 0;
        let mut is_spokesman = false;
        if let (Some(call), Some(timeout), true) = (&call, timeout, can_park) {
            let needs_spokesman = self == Self::Write && fields.kind.load(Relaxed) == PREFERS_WRITERS;
            // SAFETY: invariant 1.
            let attempt = || match unsafe { self.attempt(lock) } {
                None => (needs_spokesman && fields.has_spokesman.swap(1, SeqCst) == 0).then_some(None),
                result => Some(result),
            };
            let park = || waiting::park_until(call, self.key(lock), timeout, attempt);
            match call.wait_for_lock(|| link::is_static(lock.addr()), || false, park) {
                Some(Some(result)) => return result,
                Some(None) => is_spokesman = true,
                None => return libc::ETIMEDOUT,
            }
        }
        let result = waiting::hold(call.as_ref(), glibc);
        if is_spokesman {
            fields.has_spokesman.swap(0, SeqCst);
        }
        if (is_spokesman || result == libc::ETIMEDOUT) && waiting::has_goroutines(key(lock)) {
            wake(call.as_ref(), lock);
        }
        result
    }
}

/// Returns whether it has woken a reader. The readers come first, since the first that is woken runs first.
fn wake(call: Option<&Call>, lock: *mut pthread_rwlock_t) -> bool {
    let readers = waiting::wake(call, Access::Read.key(lock), ALL);
    waiting::wake(call, Access::Write.key(lock), 1);
    readers > 0
}

pub(in crate::sys) unsafe extern "C-unwind" fn unlock(lock: *mut pthread_rwlock_t) -> c_int {
    #[inline(never)]
    fn hand_over(lock: *mut pthread_rwlock_t) {
        let call = waiting::begin(&"pthread_rwlock_unlock()");
        // glibc lets waiting readers in before the writer can lock again.
        if wake(call.as_ref(), lock) && call.is_some() {
            errno::preserve(gmp_core::yield_now);
        }
    }
    // SAFETY: invariant 1.
    let result = unsafe { next::pthread_rwlock_unlock(lock) };
    if waiting::has_goroutines(key(lock)) {
        hand_over(lock);
    }
    result
}

macro_rules! locking_calls {
    ($access:expr, $plain:ident = $a:ident, $timed:ident = $b:ident, $clocked:ident = $c:ident) => {
        pub(in crate::sys) unsafe extern "C-unwind" fn $plain(lock: *mut pthread_rwlock_t) -> c_int {
            // SAFETY: invariant 1.
            unsafe {
                $access.lock(&concat!(stringify!($a), "()"), lock, Some(Timeout::Never), || next::$a(lock))
            }
        }

        pub(in crate::sys) unsafe extern "C-unwind" fn $timed(
            lock: *mut pthread_rwlock_t,
            time: *const timespec,
        ) -> c_int {
            let name = &concat!(stringify!($b), "()");
            // SAFETY: invariant 1.
            unsafe { $access.lock(name, lock, waiting::until(CLOCK_REALTIME, time), || next::$b(lock, time)) }
        }

        pub(in crate::sys) unsafe extern "C-unwind" fn $clocked(
            lock: *mut pthread_rwlock_t,
            clock: clockid_t,
            time: *const timespec,
        ) -> c_int {
            let name = &concat!(stringify!($c), "()");
            // SAFETY: invariant 1.
            unsafe { $access.lock(name, lock, waiting::until(clock, time), || next::$c(lock, clock, time)) }
        }
    };
}

locking_calls!(
    Access::Read,
    rdlock = pthread_rwlock_rdlock,
    timedrdlock = pthread_rwlock_timedrdlock,
    clockrdlock = pthread_rwlock_clockrdlock
);
locking_calls!(
    Access::Write,
    wrlock = pthread_rwlock_wrlock,
    timedwrlock = pthread_rwlock_timedwrlock,
    clockwrlock = pthread_rwlock_clockwrlock
);
