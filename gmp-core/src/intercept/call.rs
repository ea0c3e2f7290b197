//! One call to libc that gmp has taken over.

use crate::clock::{self, MICRO, Nanos};
use crate::goroutine::Reason;
use crate::sched::context::{self, Context};
use crate::sched::{self, Scheduler};
use crate::shim::Unintercepted;
use std::cell::Cell;

/// About how long a call lasts before sysmon takes its P.
const SLOW: Nanos = 200 * MICRO;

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
        let context = context::existing()?;
        let slot = context.goroutine.get()?;
        let has_lease = match context.switchable.get() {
            Some(machine) => machine.hot.lease.is_inside(),
            None if context.machine().is_none() => false, // a real thread
            None => return None,
        };
        let scheduler = context.scheduler().filter(|scheduler| scheduler.settings.intercept)?;
        let is_inside_gmp = has_lease || slot.park.token().is_none();
        (!is_inside_gmp).then(|| Self {
            name,
            scheduler,
            was_slow: Cell::new(false),
            _unintercepted: Unintercepted::enter(),
        })
    }

    /// Makes a call that cannot park, and lets sysmon know that it may block.
    ///
    /// Unlike `blocking`, this does not yield afterwards. The caller may be an allocator that reads a file under
    /// its lock, which the scheduler would then wait for.
    pub fn hold<T>(&self, call: impl FnOnce() -> T) -> T {
        let context = context::current();
        let Some(machine) = context.machine() else { return call() };
        // With a P, losing it tells that the call was slow, at no cost.
        let began = (!has_processor(context)).then(clock::now);
        machine.hot.call.store(Some(self.name));
        let result = sched::announced(call);
        machine.hot.call.store(None);
        if began.map_or_else(|| !has_processor(context), |began| clock::now() - began >= SLOW) {
            machine.hot.held_calls.add(1);
            self.was_slow.set(true);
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

fn has_processor(context: &Context) -> bool {
    context.enter().is_some_and(|held| held.is_some())
}

impl std::fmt::Debug for Call {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Call").field("name", self.name).finish_non_exhaustive()
    }
}
