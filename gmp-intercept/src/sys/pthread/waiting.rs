//! Parking on an object's address, and waking those who do.
//!
//! A waiter makes its last attempt under the queue's lock, after its fence. A waker releases the object, passes a
//! fence, and looks at the queue. So the attempt succeeds, or the waker sees the waiter.

use crate::sys::time::{self, Timeout};
use crate::sys::{arch, caller, errno};
use gmp_core::intercept::Call;
use gmp_core::intercept::futex::{self, Key};
use libc::{clockid_t, timespec};
use std::sync::atomic::{AtomicU32, Ordering};

/// A call's name, as dumps show it.
pub(super) type Name = &'static &'static str;

pub(super) const ALL: usize = i32::MAX as usize;

pub(super) fn key<T>(object: *const T) -> Key {
    Key { address: object.addr(), bits: u32::MAX }
}

/// `None` if glibc refuses the clock or the time, or takes it for past. It then does not wait.
pub(super) unsafe fn until(clock: clockid_t, time: *const timespec) -> Option<Timeout> {
    // SAFETY: invariant 1.
    let Some(time) = (unsafe { time.as_ref() }) else { return Some(Timeout::Never) };
    time::duration(time).filter(|_| is_known(clock)).map(|time| Timeout::At(clock, time))
}

/// Whether pthread's waits take deadlines on this clock.
pub(super) fn is_known(clock: clockid_t) -> bool {
    matches!(clock, libc::CLOCK_REALTIME | libc::CLOCK_MONOTONIC)
}

/// The call, if the caller may be parked.
#[inline]
pub(super) fn begin(name: Name) -> Option<Call> {
    caller::may_be_parked().then(|| caller::begin(name))?
}

/// Waits in glibc, announced if the caller has a `call`.
pub(super) fn hold<T>(call: Option<&Call>, glibc: impl FnOnce() -> T) -> T {
    match call {
        Some(call) => errno::preserve(|| call.hold(glibc)),
        None => glibc(),
    }
}

/// Parks until `attempt`, which must not block, gives a result. It is made at least once after each wake-up, also at
/// the timeout, so that no wake-up is wasted.
pub(super) fn park_until<T>(
    call: &Call,
    key: Key,
    timeout: Timeout,
    mut attempt: impl FnMut() -> Option<T>,
) -> Option<T> {
    errno::preserve(|| {
        loop {
            let mut result = None;
            let must_wait = || {
                result = attempt();
                result.is_none()
            };
            let woken = futex::wait(call, key, must_wait, timeout.deadline(), || _ = wake(None, key, 1));
            let result = result.or_else(&mut attempt);
            // The wall clock may have been set back.
            if result.is_some() || woken == Some(false) && (timeout.has_passed() || call.is_interrupted()) {
                return result;
            }
        }
    })
}

/// Whether a goroutine may be parked on an object that the caller has just released with an atomic operation.
#[inline(always)]
pub(super) fn has_goroutines(key: Key) -> bool {
    // On x86-64 that operation was a fence.
    if cfg!(not(target_arch = "x86_64")) {
        std::sync::atomic::fence(Ordering::SeqCst);
    }
    futex::may_have_goroutines(key.address)
}

/// Wakes up to `most` goroutines, and returns how many.
pub(super) fn wake(call: Option<&Call>, key: Key, most: usize) -> usize {
    crate::sys::futex::wake_in(call, key, most, &mut || ())
}

/// Like [`wake`], for an object that the caller has just released, outside any call.
#[inline(always)]
pub(super) fn wake_if_any(name: Name, key: Key, most: usize) {
    #[inline(never)]
    fn slow(name: Name, key: Key, most: usize) {
        wake(begin(name).as_ref(), key, most);
    }
    if has_goroutines(key) {
        slow(name, key, most);
    }
}

/// Wakes goroutines, and also the threads that sleep in the kernel on that word.
pub(super) fn wake_with_threads(call: Option<&Call>, key: Key, most: usize) {
    let operation = libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG;
    let arguments = [key.address as _, operation.into(), most as _, 0, 0, 0];
    // SAFETY: a wake-up does not touch the word.
    let mut wake_threads = || _ = unsafe { arch::syscall(libc::SYS_futex, arguments) };
    crate::sys::futex::wake_in(call, key, most, &mut wake_threads);
}

/// Waits, as a goroutine or as a thread, until `is_reached` holds of a word. [`wake_with_threads`] ends it. Returns
/// false at the timeout.
pub(super) fn wait_for_word(
    name: Name,
    word: &AtomicU32,
    timeout: Timeout,
    is_reached: impl Fn(u32) -> bool,
) -> bool {
    let mut seen = word.load(Ordering::Acquire);
    if !is_reached(seen)
        && let Some(call) = begin(name)
    {
        return park_until(&call, key(word), timeout, || {
            is_reached(word.load(Ordering::Acquire)).then_some(())
        })
        .is_some();
    }
    let (flag, time) = match timeout {
        Timeout::At(clock, time) => (
            if clock == libc::CLOCK_REALTIME { libc::FUTEX_CLOCK_REALTIME } else { 0 },
            Some(timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos().into() }),
        ),
        _ => (0, None),
    };
    let operation = libc::FUTEX_WAIT_BITSET | libc::FUTEX_PRIVATE_FLAG | flag;
    let time = time.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    while !is_reached(seen) {
        futex::before_kernel_wait(word.as_ptr().addr());
        let arguments = [word.as_ptr() as _, operation.into(), seen.into(), time as _, 0, u32::MAX.into()];
        // SAFETY: the kernel only reads the word and the time.
        if unsafe { arch::syscall(libc::SYS_futex, arguments) } == (-libc::ETIMEDOUT).into() {
            return false;
        }
        seen = word.load(Ordering::Acquire);
    }
    true
}
