//! The one process in which calls are intercepted.

use crate::sys::fork::Process;
use std::sync::OnceLock;

/// It is set by the first runtime that intercepts.
pub(crate) static STARTED_IN: OnceLock<Process> = OnceLock::new();

/// Whether a goroutine of this process could be parked in a call. It is false in a forked child.
#[inline]
pub fn is_running() -> bool {
    STARTED_IN.get().is_some_and(|process| process.is_current())
}
