//! One call to libc that gmp has taken over.

use crate::goroutine::Reason;
use crate::sched::context;
use crate::sched::{self, Scheduler};
use crate::shim::Unintercepted;
use std::cell::Cell;

/// Whether the caller is a virtual thread whose calls could be taken over. A signal handler may call this.
///
/// One that is a real thread gains nothing by that, except under fake time, which must know of its waits.
#[inline(never)]
pub fn may_be_parked() -> bool {
    Unintercepted::is_counted()
}

/// Proof that the caller may be parked. While it lives, the caller's further calls are libc's own.
pub struct Call {
    /// As dumps show it, with `()` at its end.
    pub(super) name: Reason,
    pub(super) scheduler: &'static Scheduler,
    was_slow: Cell<bool>,
    _unintercepted: Unintercepted,
}

impl Call {
    /// `None` unless the caller is a virtual thread of a runtime that intercepts, and is outside `blocking` and
    /// gmp's own code. The caller knows that it is neither a signal handler nor a child process.
    #[inline]
    pub fn begin(name: &'static &'static str) -> Option<Self> {
        if !Unintercepted::is_counted() || Unintercepted::is_held() {
            return None;
        }
        let context = context::current();
        let slot = context.goroutine().filter(|_| !context.is_announced())?;
        let scheduler = context.scheduler().filter(|scheduler| scheduler.settings.intercept)?;
        slot.park.token().is_some().then(|| Self {
            name,
            scheduler,
            was_slow: Cell::new(false),
            _unintercepted: Unintercepted::enter(),
        })
    }

    /// Makes a call that cannot park, and lets sysmon know that it may block.
    /// If the call has cost the goroutine its P, it waits for another before it returns.
    pub fn hold<T>(&self, call: impl FnOnce() -> T) -> T {
        sched::await_thread();
        let context = context::current();
        let Some(machine) = context.machine(&self._unintercepted) else { return call() };
        machine.hot.call.store(Some(self.name));
        let result = sched::announced(call);
        // There is none in the child of a fork.
        let Some(machine) = context.machine(&self._unintercepted) else { return result };
        machine.hot.call.store(None);
        if machine.is_alerted() && !context.has_processor() {
            machine.hot.held_calls.add(1);
            self.was_slow.set(true);
            crate::sys::keeping_errno(sched::regain_processor);
        }
        result
    }

    /// Whether a [`hold`](Self::hold) has really kept the thread waiting.
    pub fn was_slow(&self) -> bool {
        self.was_slow.get()
    }

    /// Parks until `deadline`, or for ever.
    pub fn sleep(&self, deadline: Option<std::time::Instant>) {
        crate::parking::Wait::new().park(self.name, deadline);
    }
}

impl std::fmt::Debug for Call {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Call").field("name", self.name).finish_non_exhaustive()
    }
}
