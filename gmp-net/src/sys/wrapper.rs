//! What surrounds each system call.

use std::io;

/// Runs code whose system calls must be libc's own, even in a program that intercepts them. It is not preempted.
#[inline]
pub(crate) fn unintercepted<R>(call: impl FnOnce() -> R) -> R {
    let _unintercepted = gmp_core::shim::Unintercepted::enter();
    call()
}

/// Like [`unintercepted`], and repeats `call` while a signal interrupts it.
///
/// Even a call that never waits can give `EINTR`: `splice` does whenever a signal is pending.
#[inline]
pub(crate) fn call<R>(mut call: impl FnMut() -> io::Result<R>) -> io::Result<R> {
    unintercepted(|| {
        loop {
            match call() {
                Err(error) if error.raw_os_error() == Some(libc::EINTR) => {}
                result => return result,
            }
        }
    })
}

#[inline]
pub(super) fn checked(result: isize) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

#[inline]
pub(crate) fn would_block() -> io::Error {
    io::Error::from_raw_os_error(libc::EAGAIN)
}
