//! Deciding whose call is taken over, and returning from it as libc would.

use super::errno::{self, Outcome};
use super::{cancellation, forks, loader_lock, signals};
use gmp_core::intercept::{self, Call};

/// All that a plain thread's call costs.
#[inline(always)]
pub(super) fn may_be_parked() -> bool {
    gmp_core::intercept::may_be_parked()
}

/// Only after [`may_be_parked`].
#[inline]
pub(super) fn begin(name: &'static &'static str) -> Option<Call> {
    Call::begin(name)
        .filter(|_| !signals::is_in_handler() && forks::has_scheduler() && !loader_lock::is_own())
}

/// Like [`begin`], for a call in which a thread that has been cancelled ends.
#[inline]
pub(super) fn begin_point(name: &'static &'static str) -> Option<Call> {
    let call = begin(name)?;
    if cancellation::is_due(name) {
        drop(call);
        cancellation::act();
    }
    Some(call)
}

/// The call's return value, or `None` if it is libc's to make. Only a failure changes `errno`.
#[inline(never)]
pub(super) fn run(name: &'static &'static str, body: impl FnOnce(&Call) -> Outcome) -> Option<isize> {
    let call = begin_point(name)?;
    let before = errno::get();
    let outcome = body(&call);
    // What a call has done must not be lost. `sleep` alone reports an interruption as a success.
    if cancellation::is_due(name) && call.is_interrupted() && (outcome.is_err() || name.contains("sleep")) {
        drop(call);
        cancellation::act();
    }
    if outcome == Err(libc::EPIPE) {
        intercept::signals::doubt_mask(); // it may block the `SIGPIPE` that has come with that
    }
    errno::set(outcome.err().unwrap_or(before));
    Some(outcome.map_or(-1, |result| result as isize))
}

/// Makes `function`, announced if the caller is one that could be parked.
#[inline(never)]
pub(super) fn hold<T>(name: &'static &'static str, function: impl FnOnce() -> T) -> T {
    let Some(call) = begin_point(name) else { return function() };
    let before = errno::get();
    let (result, after) = call.hold(|| {
        errno::set(before);
        (function(), errno::get())
    });
    errno::set(after);
    result
}

/// Makes `call`, which may change the caller's signal mask if `changes`, or raise a signal that it blocks.
pub(super) fn with_mask<T>(changes: bool, call: impl FnOnce() -> T) -> T {
    if !changes {
        return call();
    }
    // A handler that the call lets in may never return, and the caller may be preempted on either side of the call.
    intercept::signals::doubt_mask();
    let result = call();
    intercept::signals::doubt_mask();
    if is_ordinary() {
        errno::preserve(intercept::signals::note_mask);
    }
    result
}

/// Whether the caller may take gmp's locks, as far as can be told.
pub(super) fn is_ordinary() -> bool {
    forks::has_scheduler() && !signals::is_in_handler()
}
