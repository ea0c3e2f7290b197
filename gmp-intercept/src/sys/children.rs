//! Waiting for a child process.
//!
//! A pidfd becomes readable when its process ends. Nothing but `SIGCHLD` tells of a stop, or of whichever child is
//! next, so those waits hold their thread.

use super::blocking;
use super::errno::{Outcome, check};
use gmp_core::intercept::{Call, Descriptor, Interest, Woke};
use libc::{WNOHANG, c_int, id_t, idtype_t, pid_t, rusage, siginfo_t};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

const NOT_ENDS: c_int = libc::WSTOPPED | libc::WCONTINUED;

fn open_pidfd(pid: pid_t) -> Option<OwnedFd> {
    if !gmp_core::io::may_try_optional_call() {
        return None;
    }
    // SAFETY: it takes no pointer, and the descriptor is new.
    unsafe {
        check(libc::syscall(libc::SYS_pidfd_open, pid, 0)).ok().map(|fd| OwnedFd::from_raw_fd(fd as c_int))
    }
}

/// Parks until the process has ended. The caller's wait is then over at once, unless a debugger has the child.
fn park_until_exit(call: &Call, pidfd: c_int) {
    let mut interest = [Interest { descriptor: Descriptor::new(pidfd), events: libc::POLLIN }];
    while blocking::poll_now(interest[0].descriptor.number(), libc::POLLIN) == 0
        && call.wait(&mut interest, false, None) == Woke::Ready
    {}
}

/// `reap` is the call, with further options. It gives `None` if the child is still running.
fn wait(
    call: &Call,
    options: c_int,
    park: Option<impl FnOnce()>,
    reap: impl Fn(c_int) -> Option<Outcome>,
) -> Outcome {
    let finished = match park.filter(|_| options & NOT_ENDS == 0) {
        _ if options & WNOHANG != 0 => return reap(0).unwrap_or(Ok(0)),
        Some(park) => reap(WNOHANG).or_else(|| {
            park();
            reap(WNOHANG)
        }),
        None => None,
    };
    finished.or_else(|| call.hold(|| reap(0))).unwrap_or(Ok(0))
}

fn park_for(call: &Call, pid: pid_t) {
    if let Some(pidfd) = open_pidfd(pid) {
        park_until_exit(call, pidfd.as_raw_fd());
    }
}

pub(super) unsafe fn wait4(
    call: &Call,
    pid: pid_t,
    status: *mut c_int,
    options: c_int,
    usage: *mut rusage,
) -> Outcome {
    wait(call, options, (pid > 0).then_some(|| park_for(call, pid)), |more| {
        // SAFETY: invariant 1.
        Some(check(unsafe { libc::wait4(pid, status, options | more, usage) }))
            .filter(|&outcome| outcome != Ok(0))
    })
}

pub(super) unsafe fn waitid(
    call: &Call,
    kind: idtype_t,
    id: id_t,
    info: *mut siginfo_t,
    options: c_int,
) -> Outcome {
    let is_blocking_pidfd = kind == libc::P_PIDFD
        && blocking::flags(id as c_int).is_some_and(|flags| flags & libc::O_NONBLOCK == 0);
    let park =
        || if is_blocking_pidfd { park_until_exit(call, id as c_int) } else { park_for(call, id as pid_t) };
    // SAFETY: invariant 1. Linux writes a process id of 0 if there is nothing to report.
    wait(
        call,
        options,
        (!info.is_null() && (kind == libc::P_PID || is_blocking_pidfd)).then_some(park),
        |more| unsafe {
            let outcome = check(libc::waitid(kind, id, info, options | more));
            (outcome.is_err() || more == 0 || (*info).si_pid() != 0).then_some(outcome)
        },
    )
}
