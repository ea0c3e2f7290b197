//! Learning that some child process has stopped.
//!
//! A wait for a child's end also reports a stop if the child is traced, and a child can ask to be traced at any time.
//! No descriptor tells of that. So one thread waits for any child to stop, collects nothing, and rings an alarm that
//! the parked waits watch. It ends when it has rung, or when there are no children.

use super::errno::check;
use libc::c_int;
use std::mem;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError, Weak};

/// The alarm, while the thread runs. It is open only while some wait has it.
static ALARM: Mutex<Option<Weak<OwnedFd>>> = Mutex::new(None);

/// Whether a child has stopped, and nobody has collected that. It waits for one unless `options` has `WNOHANG`.
fn find_stop(options: c_int) -> bool {
    // SAFETY: all zeros is a `siginfo_t`, which the call writes.
    unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        libc::waitid(libc::P_ALL, 0, &mut info, libc::WSTOPPED | libc::WNOWAIT | libc::__WALL | options);
        info.si_pid() != 0
    }
}

/// A descriptor that becomes readable at the next stop, or sooner. It is `None` while a stop is waiting to be
/// collected, and for lack of a descriptor or a thread. The caller has a `Call`.
pub(super) fn alarm() -> Option<Arc<OwnedFd>> {
    if find_stop(libc::WNOHANG) {
        return None;
    }
    let mut shared = ALARM.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(alarm) = shared.as_ref().and_then(Weak::upgrade) {
        return Some(alarm);
    }
    // SAFETY: it takes no pointer, and the descriptor is new.
    let alarm = unsafe { OwnedFd::from_raw_fd(check(libc::eventfd(0, libc::EFD_CLOEXEC)).ok()? as c_int) };
    if shared.is_none() {
        gmp_core::intercept::start_watching_thread(watch).ok()?;
    }
    let alarm = Arc::new(alarm);
    *shared = Some(Arc::downgrade(&alarm));
    Some(alarm)
}

fn watch() {
    find_stop(0);
    let shared = ALARM.lock().unwrap_or_else(PoisonError::into_inner).take();
    if let Some(alarm) = shared.as_ref().and_then(Weak::upgrade) {
        // SAFETY: it takes no pointer.
        unsafe { libc::eventfd_write(alarm.as_raw_fd(), 1) };
    }
}
