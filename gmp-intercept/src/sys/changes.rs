//! Calls by any caller that change a descriptor which a goroutine may be waiting for.

use super::{caller, errno, kinds};
use gmp_core::intercept;
use libc::{c_int, c_long, c_uint};

/// Before `fd` is closed or replaced.
#[inline]
pub(super) fn before_close(fd: c_int) {
    #[cold]
    #[inline(never)]
    fn move_waiters(fd: c_int) {
        if caller::is_ordinary() {
            errno::preserve(|| intercept::before_close(fd));
        }
    }
    kinds::forget(fd);
    if intercept::is_waited_for(fd) {
        move_waiters(fd);
    }
}

/// Before glibc closes or replaces the descriptor of a stream.
pub(super) unsafe fn before_close_stream(stream: *mut libc::FILE) {
    // SAFETY: invariant 1.
    before_close(errno::preserve(|| unsafe { libc::fileno(stream) }));
}

/// Before `close_range`.
pub(super) fn before_close_range(first: c_uint, last: c_uint, flags: c_uint) {
    if flags & libc::CLOSE_RANGE_CLOEXEC == 0 && caller::is_ordinary() {
        let [first, last] = [first, last].map(|number| number.try_into().unwrap_or(c_int::MAX));
        errno::preserve(|| intercept::before_close_range(first..=last));
    }
}

/// Makes `control`, which is an `epoll_ctl` with this operation for the member `fd`.
#[inline]
pub(super) fn epoll_ctl<T>(operation: c_int, fd: c_int, control: impl FnOnce() -> T) -> T {
    if operation != libc::EPOLL_CTL_ADD || !caller::is_ordinary() {
        return control();
    }
    let distrust = errno::preserve(|| intercept::before_joining_set(fd));
    let result = control();
    errno::preserve(|| drop(distrust));
    result
}

/// Makes `call`, which is the system call with this number and these arguments.
#[inline]
pub(super) fn system_call(
    number: c_long,
    [a, b, c, ..]: [c_long; 6],
    call: impl FnOnce() -> c_long,
) -> c_long {
    match number {
        libc::SYS_close => before_close(a as c_int),
        libc::SYS_dup3 => before_close(b as c_int),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_dup2 => before_close(b as c_int),
        libc::SYS_close_range => before_close_range(a as c_uint, b as c_uint, c as c_uint),
        libc::SYS_setsockopt => kinds::note_option(b as c_int, c as c_int),
        libc::SYS_rt_sigprocmask => return caller::with_mask(b != 0, call),
        libc::SYS_epoll_ctl => return epoll_ctl(b as c_int, c as c_int, call),
        _ => {}
    }
    call()
}
