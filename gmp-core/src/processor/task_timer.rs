//! The timer of a future: a flag, and a waker to call when it is set.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Wake, Waker};

/// Shared by a wheel and the future that put it there.
pub(crate) struct TaskTimer {
    fired: AtomicBool,
    pub waker: Waker,
}

impl TaskTimer {
    pub(crate) fn new(waker: Waker) -> Self {
        Self { fired: AtomicBool::new(false), waker }
    }

    /// Whether it has left its wheel, because it was due or because its runtime has stopped.
    pub(crate) fn has_fired(&self) -> bool {
        self.fired.load(Acquire)
    }
}

/// Fires a timer that has left its wheel. This runs user code, so the caller holds no lock.
impl Wake for TaskTimer {
    fn wake(self: Arc<Self>) {
        self.fired.store(true, Release);
        self.waker.wake_by_ref();
    }
}
