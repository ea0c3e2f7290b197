//! C's way of failing, and Rust's.

use libc::c_int;

/// What a call returns, or the `errno` with which it fails.
pub(super) type Outcome = Result<usize, c_int>;

#[inline]
pub(super) fn get() -> c_int {
    // SAFETY: every thread has one.
    unsafe { *libc::__errno_location() }
}

#[inline]
pub(super) fn set(error: c_int) {
    // SAFETY: every thread has one.
    unsafe { *libc::__errno_location() = error };
}

/// For the result of a call that has just returned.
#[inline]
pub(super) fn check<T>(result: T) -> Outcome
where
    usize: TryFrom<T>,
{
    usize::try_from(result).map_err(|_| get())
}

/// Runs `body`, and leaves `errno` as it was.
#[inline]
pub(super) fn preserve<T>(body: impl FnOnce() -> T) -> T {
    let before = get();
    let result = body();
    set(before);
    result
}
