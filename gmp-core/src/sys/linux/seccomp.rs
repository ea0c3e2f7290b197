//! Which optional system calls are safe to try.
//!
//! A seccomp filter may answer a call by killing the process, as systemd's do, and a process cannot read its own
//! filter. So under a filter, gmp does without the calls that only make it faster. The exception is the one
//! filter that a container's engine puts on all of its processes: such a profile allows what common language
//! runtimes use, and answers the rest with an error.
//!
//! A program may install a filter at any time, so the question is asked before each such call.

use std::sync::OnceLock;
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
    static IS_THE_CONTAINERS: OnceLock<bool> = OnceLock::new();
    allows_rare_calls()
        || *IS_THE_CONTAINERS
            .get_or_init(|| ["1", "thread-self"].into_iter().all(|task| filters(task) == Some(1)))
}

/// How many filters a task has. Linux before 5.9 tells only whether it has any.
fn filters(task: &str) -> Option<usize> {
    let status = format!("/proc/{task}/status");
    super::proc::field(&status, "Seccomp_filters")
        .or_else(|| Some(super::proc::field(&status, "Seccomp")?.min(1)))
}
