//! Starting, joining and detaching threads, whether they are real ones or goroutines.

use super::attributes::{Attributes, stack_of_goroutine};
use super::goroutine::{self, Thread};
use super::waiting::{self, Name};
use super::{Routine, layout, next, real_thread};
use crate::sys::time::Timeout;
use crate::sys::{caller, errno, loader_lock};
use gmp_core::intercept::in_test::PlainThread;
use gmp_core::intercept::threads::Starter;
use libc::{c_int, c_void, clockid_t, pthread_attr_t, pthread_t, timespec};

pub(in crate::sys) unsafe extern "C-unwind" fn create(
    thread: *mut pthread_t,
    settings: *const pthread_attr_t,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: invariant 1.
    unsafe {
        let attributes = Attributes::read(settings);
        let may_wait = layout::get().is_some() && caller::is_ordinary() && !loader_lock::is_own();
        if let Some(starter) = may_wait.then(|| Starter::new(|| stack_of_goroutine(settings))).flatten() {
            let start = || goroutine::create(starter, thread, (routine, argument), attributes.is_detached);
            return if errno::preserve(start) { 0 } else { libc::EAGAIN };
        }
        let call = waiting::begin(&"pthread_create()");
        let test = caller::is_ordinary().then(|| PlainThread::new(call.is_some())).flatten();
        // gmp learns what a new control block holds from a thread with a stack of its own, so that must stay untouched.
        let announces = !attributes.is_detached && !attributes.has_own_stack;
        real_thread::create((thread, settings), (routine, argument), announces, test)
    }
}

unsafe fn join_goroutine(name: Name, thread: Thread, result: *mut *mut c_void, timeout: Timeout) -> c_int {
    let value = match thread.join(name, timeout) {
        Ok(value) => value,
        Err(error) => return error,
    };
    if !result.is_null() {
        // SAFETY: invariant 1.
        unsafe { result.write(value) };
    }
    0
}

/// `time` is null if there is no deadline.
unsafe fn join_within(
    name: Name,
    (thread, result): (pthread_t, *mut *mut c_void),
    (clock, time): (clockid_t, *const timespec),
    glibc: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: invariant 1.
    unsafe {
        let timeout = waiting::until(clock, time);
        if let Some(thread) = Thread::find(thread) {
            // glibc takes a negative time for one that is past.
            let past = (waiting::is_known(clock) && time.as_ref().is_some_and(|time| time.tv_sec < 0))
                .then_some(Timeout::At(clock, Default::default()));
            return timeout
                .or(past)
                .map_or(libc::EINVAL, |timeout| join_goroutine(name, thread, result, timeout));
        }
        let Some((call, timeout)) = waiting::begin(name).zip(timeout) else { return glibc() };
        match thread == libc::pthread_self() || real_thread::await_end(&call, thread, timeout) {
            true => waiting::hold(Some(&call), glibc),
            false => libc::ETIMEDOUT,
        }
    }
}

pub(in crate::sys) unsafe extern "C-unwind" fn join(thread: pthread_t, result: *mut *mut c_void) -> c_int {
    let never = (libc::CLOCK_REALTIME, std::ptr::null());
    // SAFETY: invariant 1.
    unsafe { join_within(&"pthread_join()", (thread, result), never, || next::pthread_join(thread, result)) }
}

pub(in crate::sys) unsafe extern "C-unwind" fn timedjoin(
    thread: pthread_t,
    result: *mut *mut c_void,
    time: *const timespec,
) -> c_int {
    // SAFETY: invariant 1.
    unsafe {
        let glibc = || next::pthread_timedjoin_np(thread, result, time);
        join_within(&"pthread_timedjoin_np()", (thread, result), (libc::CLOCK_REALTIME, time), glibc)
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
        join_within(&"pthread_clockjoin_np()", (thread, result), (clock, time), glibc)
    }
}

pub(in crate::sys) unsafe extern "C-unwind" fn tryjoin(thread: pthread_t, result: *mut *mut c_void) -> c_int {
    // SAFETY: invariant 1.
    unsafe {
        match Thread::find(thread) {
            Some(thread) if !thread.has_ended() => libc::EBUSY,
            Some(thread) => join_goroutine(&"pthread_tryjoin_np()", thread, result, Timeout::Never),
            None => next::pthread_tryjoin_np(thread, result),
        }
    }
}

pub(in crate::sys) unsafe extern "C-unwind" fn detach(thread: pthread_t) -> c_int {
    // SAFETY: invariant 1.
    unsafe {
        if let Some(thread) = Thread::find(thread) {
            return thread.detach().err().unwrap_or(0);
        }
        real_thread::before_detach(thread);
        next::pthread_detach(thread)
    }
}

pub(in crate::sys) unsafe extern "C-unwind" fn exit(result: *mut c_void) {
    goroutine::set_result(result);
    // SAFETY: invariant 1.
    unsafe { next::pthread_exit(result) }
}

pub(in crate::sys) unsafe extern "C-unwind" fn cancel(thread: pthread_t) -> c_int {
    // SAFETY: invariant 1.
    unsafe { Thread::find(thread).map(Thread::cancel).map_or_else(|| next::pthread_cancel(thread), |()| 0) }
}
