//! Tells the scavenger that there may be something to clean up, so that it can sleep when there is not.

use crate::sys::fork::OnlyThread;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::thread::Thread;

static ACTIVE: AtomicBool = AtomicBool::new(false);
/// The scavenger, while it sleeps for lack of activity.
static SLEEPER: Mutex<Option<Thread>> = Mutex::new(None);

#[inline]
pub(crate) fn report() {
    if !ACTIVE.load(Relaxed)
        && !ACTIVE.swap(true, AcqRel)
        && let Some(scavenger) = &*crate::shim::lock(&SLEEPER)
    {
        scavenger.unpark();
    }
}

/// Whether there has been activity since the last call.
pub(crate) fn take() -> bool {
    ACTIVE.swap(false, AcqRel)
}

/// Sleeps until there is activity, the thread is unparked, or `timeout` has passed.
pub(crate) fn wait(timeout: Option<std::time::Duration>) {
    *crate::shim::lock(&SLEEPER) = Some(std::thread::current());
    if !ACTIVE.load(Relaxed) {
        timeout.map_or_else(std::thread::park, std::thread::park_timeout);
    }
    *crate::shim::lock(&SLEEPER) = None;
}

pub(crate) fn enter_child(only_thread: &OnlyThread) {
    only_thread.reset(&SLEEPER, Mutex::new(None));
}
