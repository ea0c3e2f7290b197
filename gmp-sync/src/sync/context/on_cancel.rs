//! Wakers and functions that a context's end sets off.

use super::tree::{ContextNode, EndListener};
use gmp_core::Spawner;
use gmp_core::parking::Wait;
use gmp_core::shim::{self, Mutex};
use std::fmt;
use std::sync::Arc;
use std::task::{Wake, Waker};

/// A waker that a context will wake when it is cancelled. Dropping this removes the waker, in constant time.
#[must_use = "dropping it removes the waker"]
pub struct CancelWaker(Option<(Arc<ContextNode>, usize)>);

impl CancelWaker {
    pub(super) fn new(node: Option<&Arc<ContextNode>>, waker: Waker) -> Self {
        Self(node.and_then(|node| Some((node.clone(), node.listen(EndListener::Waker(waker))?))))
    }

    /// Leaves the waker in place for good.
    fn detach(&mut self) {
        self.0 = None;
    }
}

impl Drop for CancelWaker {
    fn drop(&mut self) {
        if let Some((node, key)) = &self.0 {
            node.unlisten(*key);
        }
    }
}

type CancelFn = Box<dyn FnOnce() + Send>;

/// A function that has been neither started nor stopped. Whoever takes it out decides which happens.
struct PendingCall {
    function: Mutex<Option<CancelFn>>,
    spawner: Spawner,
    /// Ends the wait for the deadline, if there is one.
    timer: Option<Arc<ContextNode>>,
}

impl PendingCall {
    fn take(&self) -> Option<CancelFn> {
        let function = shim::lock(&self.function).take();
        if let Some(timer) = &self.timer {
            timer.cancel(None);
        }
        function
    }
}

impl Wake for PendingCall {
    fn wake(self: Arc<Self>) {
        if let Some(function) = self.take() {
            self.spawner.spawn(function);
        }
    }
}

/// A function that will run when a context ends. See [`Context::on_cancel`](super::Context::on_cancel).
///
/// Dropping this leaves the function in place.
pub struct OnCancel {
    pending: Arc<PendingCall>,
    waker: CancelWaker,
    node: Option<Arc<ContextNode>>,
}

impl OnCancel {
    #[track_caller]
    pub(super) fn new(node: Option<&Arc<ContextNode>>, function: CancelFn) -> Self {
        let timed = node.filter(|node| node.deadline().is_some() && node.outcome().is_none());
        let timer = timed.map(|_| ContextNode::new(None, None));
        let (function, spawner) = (Mutex::new(Some(function)), Spawner::current());
        let pending = Arc::new(PendingCall { function, spawner, timer: timer.clone() });
        let waker = CancelWaker::new(node, pending.clone().into());
        if let (Some(node), Some(timer)) = (timed.cloned(), timer) {
            // A context holds no timer. Looking at it after its deadline ends it, which wakes its listeners.
            gmp_core::spawn(move || {
                let wait = Wait::new();
                timer.listen(EndListener::Parked(wait.ticket(), 0));
                wait.park(&"Context::on_cancel", node.deadline());
                node.outcome();
            });
        }
        Self { pending, waker, node: node.cloned() }
    }

    /// Keeps the function from running, and says whether this call did that. `false` means that the context has
    /// ended and the function has been started; this does not wait for it.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// let (ctx, cancel) = gmp::sync::Context::background().with_cancel();
    /// let rollback = ctx.on_cancel(|| unreachable!());
    /// assert!(rollback.stop());
    /// cancel.cancel();
    /// ```
    pub fn stop(mut self) -> bool {
        if self.node.as_ref().is_some_and(|node| node.outcome().is_some()) {
            self.pending.clone().wake();
            return false;
        }
        self.waker = CancelWaker(None);
        self.pending.take().is_some()
    }
}

impl Drop for OnCancel {
    fn drop(&mut self) {
        self.waker.detach();
    }
}

// No panic can leave one half changed.
impl std::panic::UnwindSafe for OnCancel {}
impl std::panic::RefUnwindSafe for OnCancel {}

impl fmt::Debug for OnCancel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OnCancel").finish_non_exhaustive()
    }
}

impl fmt::Debug for CancelWaker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CancelWaker").finish_non_exhaustive()
    }
}
