//! Whether this process intercepts.

use super::{futex, signals};
use crate::goroutine::Reason;
use crate::sched::Scheduler;
use crate::util::intercepting::{STARTED_IN, is_running};

use crate::sys::fork::Process;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use std::io;
use std::sync::OnceLock;

/// Set before `main` in a program that has asked for interception: why it cannot work, if it cannot.
static INSTALLED: OnceLock<Result<(), &'static str>> = OnceLock::new();
/// A bit for each signal that has a handler of the program's.
static HANDLED_SIGNALS: AtomicU64 = AtomicU64::new(0);

/// Whether the blocking calls of std and other libraries park a runtime's virtual threads. The results are the
/// same either way, but without it each such call holds a thread.
///
/// ```
/// # use gmp_core::Interception;
/// # use gmp_core as gmp;
/// if let Interception::Unavailable { reason, .. } = gmp::stats().interception {
///     eprintln!("each blocking call takes a thread, since {reason}");
/// }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interception {
    /// The program has neither `#[gmp::main]` nor `gmp::intercept!()`.
    #[default]
    Absent,
    /// The builder or `GMP_INTERCEPT` has turned it off.
    Off,
    /// They park.
    On,
    /// The program has asked for it, but it cannot work here.
    #[non_exhaustive]
    Unavailable {
        /// Why, for people to read.
        reason: &'static str,
    },
}

impl Interception {
    pub(crate) fn of(scheduler: &Scheduler) -> Self {
        let reason = match (INSTALLED.get(), scheduler.control_blocks) {
            _ if !scheduler.settings.intercept => return Self::Off,
            (None, _) => return Self::Absent,
            (Some(Err(reason)), _) => reason,
            (_, Err(_)) if scheduler.fake_clock().is_none() => "virtual threads are real threads",
            _ if !is_running() => "the process was forked from one with a runtime",
            _ => return Self::On,
        };
        Self::Unavailable { reason }
    }
}

/// Records that the program has asked for interception, and whether it has got libc's calls.
pub fn install(outcome: Result<(), &'static str>) {
    _ = INSTALLED.set(outcome);
}

/// For each runtime that would intercept, before it starts.
pub(crate) fn start() -> io::Result<()> {
    if INSTALLED.get() == Some(&Ok(())) && STARTED_IN.get_or_init(Process::current).is_current() {
        futex::start_relay(signals::nudge_marked)?;
        _ = crate::sys::sending::ROUTE.set(signals::route);
    }
    Ok(())
}

/// Whether the caller's calls into libc park it just now.
pub(crate) fn is_intercepted() -> bool {
    is_running() && super::Call::begin(&futex::REASON).is_some()
}

/// Records the program's new action for a signal that others can send. A handler may wake a futex, unless it is the
/// one with which a dump reads a thread's stack, or the one that preempts.
pub fn note_signal_handler(signal: i32, address: usize) {
    let bit = 1 << (signal as u32 % u64::BITS);
    match address > libc::SIG_IGN && !signals::is_own_handler(address) {
        true => HANDLED_SIGNALS.fetch_or(bit, Relaxed),
        false => HANDLED_SIGNALS.fetch_and(!bit, Relaxed),
    };
}

/// Whether this is an intercepted call's wait that something other than a thread of this process could end.
pub(crate) fn may_end_from_outside(reason: Reason) -> bool {
    // A thread that has ended waits there to be joined.
    reason.ends_with("()")
        && *reason != "pthread_exit()"
        && (*reason != futex::REASON || HANDLED_SIGNALS.load(Relaxed) != 0)
}
