//! What only `#[gmp::test]` defines, so that other programs read the time as fast as ever: the clocks, for fake
//! time, and `abort`, for the sake of captured output.

use super::link::{Entry, hidden_definitions};
use super::{arch, caller, errno, time};
use gmp_core::intercept::in_test::{self, Clock};
use libc::{STDERR_FILENO, STDOUT_FILENO, c_int, c_long, c_void, clockid_t, time_t, timespec, timeval};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// The names are in the order of [`TEST_TABLE`].
#[doc(hidden)]
#[macro_export]
macro_rules! __define_test_symbols {
    () => {
        $crate::__define_symbols!(
            gmp_test_start,
            $crate::sys::TEST_TABLE,
            ",clock_gettime,gettimeofday,time,abort"
        );
    };
}

/// What the stubs jump to.
pub static TEST_TABLE: [Entry; 5] = [
    Entry(start as _),
    Entry(clock_gettime as _),
    Entry(gettimeofday as _),
    Entry(time as _),
    Entry(abort as _),
];

hidden_definitions! {
    clock_gettime(clock: clockid_t, now: *mut timespec) -> c_int;
    gettimeofday(now: *mut timeval, zone: *mut c_void) -> c_int;
    time(now: *mut time_t) -> time_t;
    abort() -> ();
}

/// The program has a `#[gmp::test]`.
static IS_TEST: AtomicBool = AtomicBool::new(false);

extern "C" fn start() {
    IS_TEST.store(true, Relaxed);
    next::look_up_all();
}

#[inline(never)]
fn fake(clock: Clock) -> Option<Duration> {
    clock.intercept(|| caller::may_be_parked() && caller::begin(&"clock_gettime()").is_some())
}

unsafe extern "C" fn clock_gettime(clock: clockid_t, now: *mut timespec) -> c_int {
    // SAFETY: invariant 1.
    unsafe {
        let Some((time, place)) = time::kind_of(clock).and_then(fake).zip(now.as_mut()) else {
            return next::clock_gettime(clock, now);
        };
        *place = timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos().into() };
        0
    }
}

unsafe extern "C" fn gettimeofday(now: *mut timeval, zone: *mut c_void) -> c_int {
    // SAFETY: invariant 1.
    unsafe {
        let result = next::gettimeofday(now, zone);
        if let Some((time, place)) = fake(Clock::Wall).zip(now.as_mut()) {
            *place = timeval { tv_sec: time.as_secs() as _, tv_usec: time.subsec_micros().into() };
        }
        result
    }
}

unsafe extern "C" fn time(now: *mut time_t) -> time_t {
    // SAFETY: invariant 1.
    unsafe {
        let Some(time) = fake(Clock::Wall) else { return next::time(now) };
        if let Some(place) = now.as_mut() {
            *place = time.as_secs() as _;
        }
        time.as_secs() as _
    }
}

unsafe extern "C" fn abort() {
    // SAFETY: it reads those bytes. `abort` takes nothing.
    unsafe {
        let show = |text: &[u8]| {
            let arguments = [STDERR_FILENO.into(), text.as_ptr() as c_long, text.len() as c_long, 0, 0, 0];
            arch::syscall(libc::SYS_write, arguments);
        };
        if caller::is_ordinary() {
            in_test::show_captured(show);
        }
        next::abort();
    }
}

/// The result of a `write`, if the caller's test has kept the bytes.
#[inline(always)]
pub(super) unsafe fn capture(fd: c_int, buffer: *const c_void, length: usize) -> Option<isize> {
    #[cold]
    #[inline(never)]
    unsafe fn keep(buffer: *const c_void, length: usize) -> Option<isize> {
        let count = isize::try_from(length).ok().filter(|_| !buffer.is_null() && caller::is_ordinary())?;
        // SAFETY: invariant 1.
        let bytes = unsafe { std::slice::from_raw_parts(buffer.cast(), length) };
        errno::preserve(|| in_test::capture(bytes)).then_some(count)
    }
    let is_output = matches!(fd, STDOUT_FILENO | STDERR_FILENO) && IS_TEST.load(Relaxed);
    // SAFETY: invariant 1.
    if is_output { unsafe { keep(buffer, length) } } else { None }
}
