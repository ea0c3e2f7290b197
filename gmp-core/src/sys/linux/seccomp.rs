//! Which optional system calls are safe to try.
//!
//! A seccomp filter may answer a call by killing the process, as systemd's do, and a process cannot read its own
//! filter. So under a filter, gmp does without the calls that only make it faster. The exception is the one
//! filter that a container's engine puts on all of its processes: such a profile allows what common language
//! runtimes use, and answers the rest with an error.
//!
//! A program may install a filter at any time, so the question is asked before each such call. Asking does not
//! allocate.

use crate::sys::memo::Memo;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

static TRUSTED: AtomicBool = AtomicBool::new(false);

/// Takes the user's word that no filter kills the process for an optional call.
pub(crate) fn trust_filters() {
    TRUSTED.store(true, Relaxed);
}

/// For calls that a profile may well leave out: `sched_setattr`, `process_madvise`.
pub(super) fn allows_rare_calls() -> bool {
    // SAFETY: a call without pointers. std makes it too, to name a thread.
    let mode = super::check(unsafe { libc::prctl(libc::PR_GET_SECCOMP) });
    // EINVAL comes from a kernel without seccomp.
    mode.map_or_else(|error| error.raw_os_error() == Some(libc::EINVAL), |mode| mode == 0)
        || TRUSTED.load(Relaxed)
}

/// For calls that every container's profile allows: `membarrier`, `splice`, `PR_SET_TIMERSLACK`.
pub(crate) fn allows_common_calls() -> bool {
    allows_rare_calls() || has_only_the_containers_filter()
}

/// In a container this reads `/proc`, which takes some 20 µs.
fn has_only_the_containers_filter() -> bool {
    static FILTERS_OF_INIT: Memo = Memo::new(|| filters("/proc/1/status").unwrap_or(0));
    /// It stands for an answer while no descriptor is free.
    static LAST_ANSWER: AtomicBool = AtomicBool::new(false);
    if FILTERS_OF_INIT.get() == 1
        && let Some(own) = filters("/proc/thread-self/status")
    {
        LAST_ANSWER.store(own == 1, Relaxed);
    }
    LAST_ANSWER.load(Relaxed)
}

/// How many filters the task with this status file has. Linux before 5.9 tells only whether it has any.
fn filters(status: &str) -> Option<usize> {
    super::proc::field(status, "Seccomp_filters")
        .or_else(|| Some(super::proc::field(status, "Seccomp")?.min(1)))
}
