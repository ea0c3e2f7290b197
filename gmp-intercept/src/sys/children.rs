//! Waiting for a child process.
//!
//! A wait parks only if it is for the end of one process, which a pidfd tells of, and only while no child has stopped
//! (`stops`). Nothing tells of whichever child is next, so every other wait holds its thread.

use super::errno::{Outcome, check};
use super::{blocking, stops};
use gmp_core::intercept::{Call, Descriptor, EndedBy, Interest, Woke};
use libc::{POLLIN, WNOHANG, c_int, id_t, idtype_t, pid_t, rusage, siginfo_t};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

/// The options with which a wait may park.
const FOR_ENDS: c_int = libc::WEXITED | libc::WNOWAIT | libc::__WALL | libc::__WCLONE;

/// The one process that a wait is for.
#[derive(Clone, Copy)]
enum Child {
    Id(pid_t),
    Pidfd(c_int),
}

fn open_pidfd(pid: pid_t) -> Option<OwnedFd> {
    if !gmp_core::io::may_try_optional_call() {
        return None;
    }
    // SAFETY: it takes no pointer, and the descriptor is new.
    unsafe {
        check(libc::syscall(libc::SYS_pidfd_open, pid, 0)).ok().map(|fd| OwnedFd::from_raw_fd(fd as c_int))
    }
}

/// Parks until `reap` has a result. It gives up if the process has ended without one, as when a debugger has it.
fn park(call: &Call, child: Child, reap: impl Fn() -> Option<Outcome>) -> Option<Outcome> {
    let (pidfd, _opened) = match child {
        Child::Id(pid) => open_pidfd(pid).map(|opened| (opened.as_raw_fd(), Some(opened)))?,
        Child::Pidfd(pidfd) => (pidfd, None),
    };
    let interest = |fd| Interest { descriptor: Descriptor::new(fd), events: POLLIN };
    call.end_by(EndedBy::Unrestarted);
    loop {
        let has_ended = blocking::poll_now(pidfd, POLLIN) != 0;
        // Another thread may have reaped the child before the pidfd was opened, which is then some other process's.
        let outcome = reap();
        if outcome.is_some() || has_ended {
            return outcome;
        }
        let alarm = stops::alarm()?;
        match call.wait(&mut [pidfd, alarm.as_raw_fd()].map(interest), false, None) {
            Woke::Ready => {}
            Woke::Interrupted => return reap().or(Some(Err(libc::EINTR))),
            _ => return None,
        }
    }
}

/// `reap` is the call, with further options. It gives `None` if there is nothing to report yet.
fn wait(
    call: &Call,
    options: c_int,
    child: Option<Child>,
    reap: impl Fn(c_int) -> Option<Outcome>,
) -> Outcome {
    if options & WNOHANG != 0 {
        return reap(0).unwrap_or(Ok(0));
    }
    let child = child.filter(|_| options & !FOR_ENDS == 0);
    let finished = child.and_then(|child| reap(WNOHANG).or_else(|| park(call, child, || reap(WNOHANG))));
    finished.or_else(|| call.hold(|| reap(0))).unwrap_or(Ok(0))
}

pub(super) unsafe fn wait4(
    call: &Call,
    pid: pid_t,
    status: *mut c_int,
    options: c_int,
    usage: *mut rusage,
) -> Outcome {
    wait(call, options, (pid > 0).then_some(Child::Id(pid)), |more| {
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
    let blocks = |pidfd| blocking::flags(pidfd).is_some_and(|flags| flags & libc::O_NONBLOCK == 0);
    let child = match kind {
        _ if info.is_null() => None,
        libc::P_PID => Some(Child::Id(id as pid_t)),
        libc::P_PIDFD if blocks(id as c_int) => Some(Child::Pidfd(id as c_int)),
        _ => None,
    };
    // SAFETY: invariant 1. Linux writes a process id of 0 if there is nothing to report.
    wait(call, options, child, |more| unsafe {
        let outcome = check(libc::waitid(kind, id, info, options | more));
        (outcome.is_err() || more == 0 || (*info).si_pid() != 0).then_some(outcome)
    })
}
