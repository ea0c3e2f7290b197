//! Starting, joining and detaching threads.

use super::waiting::{self, Name};
use super::{Routine, next, real_thread};
use crate::sys::time::Timeout;
use crate::sys::{caller, errno};
use gmp_core::intercept::in_test::PlainThread;
use libc::{c_int, c_void, clockid_t, pthread_attr_t, pthread_t, timespec};

unsafe extern "C" {
    fn pthread_attr_getdetachstate(settings: *const pthread_attr_t, state: *mut c_int) -> c_int;
}

/// What a `pthread_attr_t` asks for.
#[derive(Default)]
struct Attributes {
    is_detached: bool,
    has_own_stack: bool,
}

impl Attributes {
    unsafe fn read(settings: *const pthread_attr_t) -> Self {
        if settings.is_null() {
            return Self::default();
        }
        let (mut state, mut stack, mut size) = (0, std::ptr::null_mut(), 0);
        // SAFETY: invariant 1, and the results are locals.
        unsafe {
            pthread_attr_getdetachstate(settings, &mut state);
            libc::pthread_attr_getstack(settings, &mut stack, &mut size);
        }
        // glibc records the top of the stack, which is null unless the caller has given one.
        let has_own_stack = stack.addr().wrapping_add(size) != 0;
        Self { is_detached: state == libc::PTHREAD_CREATE_DETACHED, has_own_stack }
    }
}

pub(in crate::sys) unsafe extern "C-unwind" fn create(
    thread: *mut pthread_t,
    settings: *const pthread_attr_t,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: invariant 1.
    unsafe {
        let (attributes, call) = (Attributes::read(settings), waiting::begin(&"pthread_create()"));
        let test = caller::is_ordinary().then(|| PlainThread::new(call.is_some())).flatten();
        // gmp learns what a new control block holds from a thread with a stack of its own, so that must stay untouched.
        let announces = !attributes.is_detached && !attributes.has_own_stack;
        real_thread::create((thread, settings), (routine, argument), announces, test)
    }
}

/// `timeout` is `None` if glibc will not wait for it.
unsafe fn join_within(
    name: Name,
    thread: pthread_t,
    timeout: Option<Timeout>,
    glibc: impl FnOnce() -> c_int,
) -> c_int {
    let Some((call, timeout)) = waiting::begin(name).zip(timeout) else { return glibc() };
    // SAFETY: invariant 1.
    match unsafe { thread == libc::pthread_self() || real_thread::await_end(&call, thread, timeout) } {
        true => errno::preserve(|| call.hold(glibc)),
        false => libc::ETIMEDOUT,
    }
}

pub(in crate::sys) unsafe extern "C-unwind" fn join(thread: pthread_t, result: *mut *mut c_void) -> c_int {
    // SAFETY: invariant 1.
    unsafe {
        join_within(&"pthread_join()", thread, Some(Timeout::Never), || next::pthread_join(thread, result))
    }
}

pub(in crate::sys) unsafe extern "C-unwind" fn timedjoin(
    thread: pthread_t,
    result: *mut *mut c_void,
    time: *const timespec,
) -> c_int {
    // SAFETY: invariant 1.
    unsafe {
        let glibc = || next::pthread_timedjoin_np(thread, result, time);
        join_within(&"pthread_timedjoin_np()", thread, waiting::until(libc::CLOCK_REALTIME, time), glibc)
    }
}

pub(in crate::sys) unsafe extern "C-unwind" fn clockjoin(
    thread: pthread_t,
    result: *mut *mut c_void,
    clock: clockid_t,
    time: *const timespec,
) -> c_int {
    // SAFETY: invariant 1.
    unsafe {
        let glibc = || next::pthread_clockjoin_np(thread, result, clock, time);
        join_within(&"pthread_clockjoin_np()", thread, waiting::until(clock, time), glibc)
    }
}

pub(in crate::sys) unsafe extern "C-unwind" fn detach(thread: pthread_t) -> c_int {
    // SAFETY: invariant 1.
    unsafe {
        real_thread::before_detach(thread);
        next::pthread_detach(thread)
    }
}
