//! What a `pthread_attr_t` asks for.

use super::next;
use libc::{c_int, pthread_attr_t};
use std::mem::zeroed;

/// What `pthread_attr_getsigmask_np` returns if there is no mask. So does a glibc that lacks the function.
const NO_MASK: c_int = -1;

unsafe extern "C" {
    fn pthread_attr_getdetachstate(settings: *const pthread_attr_t, state: *mut c_int) -> c_int;
    fn pthread_getattr_default_np(settings: *mut pthread_attr_t) -> c_int;
}

pub(super) struct Attributes {
    pub is_detached: bool,
    pub has_own_stack: bool,
}

impl Attributes {
    pub(super) unsafe fn read(settings: *const pthread_attr_t) -> Self {
        let (mut state, mut stack, mut size) = (libc::PTHREAD_CREATE_JOINABLE, std::ptr::null_mut(), 0);
        if !settings.is_null() {
            // SAFETY: invariant 1, and the results are locals.
            unsafe {
                pthread_attr_getdetachstate(settings, &mut state);
                libc::pthread_attr_getstack(settings, &mut stack, &mut size);
            }
        }
        // glibc records the top of the stack, which is null unless the caller has given one.
        let has_own_stack = stack.addr().wrapping_add(size) != 0;
        Self { is_detached: state == libc::PTHREAD_CREATE_DETACHED, has_own_stack }
    }
}

/// The sizes of the stack and of its guard, unless the thread is to have something that only a real one can.
pub(super) unsafe fn stack_of_goroutine(settings: *const pthread_attr_t) -> Option<(usize, usize)> {
    // SAFETY: invariant 1, and the results are locals that are made of numbers.
    unsafe {
        if settings.is_null() {
            let mut defaults = zeroed();
            (pthread_getattr_default_np(&mut defaults) == 0).then_some(())?;
            let stack = stack_of_goroutine(&defaults);
            libc::pthread_attr_destroy(&mut defaults);
            return stack;
        }
        let (mut size, mut guard, mut inherits, mut policy, mut cpus) = (0, 0, 0, 0, [0u64; 16]);
        libc::pthread_attr_getstacksize(settings, &mut size);
        libc::pthread_attr_getguardsize(settings, &mut guard);
        libc::pthread_attr_getinheritsched(settings, &mut inherits);
        libc::pthread_attr_getschedpolicy(settings, &mut policy);
        libc::pthread_attr_getaffinity_np(settings, size_of_val(&cpus), cpus.as_mut_ptr().cast());
        let is_plain = (inherits == libc::PTHREAD_INHERIT_SCHED || policy == libc::SCHED_OTHER)
            && cpus == [u64::MAX; 16]
            && next::pthread_attr_getsigmask_np(settings, &mut zeroed()) == NO_MASK
            && !Attributes::read(settings).has_own_stack;
        is_plain.then_some((size, guard))
    }
}
