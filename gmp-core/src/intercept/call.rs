//! One call to libc that gmp has taken over.

use crate::goroutine::Reason;
use crate::sched::context;
use crate::sched::signals::HELD;
use crate::sched::{self, Machine, Scheduler};
use crate::shim::Unintercepted;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::compiler_fence;
use std::cell::Cell;

/// The signal handlers that end a call's wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndedBy {
    /// The wait goes on after any.
    NoHandler = 0,
    /// Those without `SA_RESTART`.
    Unrestarted = 1,
    /// All of them.
    AnyHandler = 2,
    /// None of them, but the cancellation of the caller's thread, which ends the others' waits too.
    Cancellation = 8,
}

/// For a signal handler: whether it may have come during an intercepted call.
#[inline]
pub fn is_in_call() -> bool {
    Unintercepted::is_counted() && Unintercepted::is_held()
}

/// For the end of a handler that has come during a call. `restarts` says whether it has `SA_RESTART`.
pub fn note_handled(restarts: bool) {
    let context = context::current();
    let kinds = EndedBy::AnyHandler as u8 | if restarts { 0 } else { EndedBy::Unrestarted as u8 };
    context.signals.handled.fetch_or(kinds, Relaxed);
    if context.signals.ends_call.load(Relaxed) & kinds != 0 {
        context.goroutine().inspect(|slot| slot.park.cancel_open());
    }
}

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
    ended_by: Cell<EndedBy>,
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
        context.signals.handled.store(0, Relaxed);
        slot.park.token().is_some().then(|| Self {
            name,
            scheduler,
            was_slow: Cell::new(false),
            ended_by: Cell::new(EndedBy::NoHandler),
            _unintercepted: Unintercepted::enter(),
        })
    }

    /// Makes a call that cannot park, and lets sysmon know that it may block.
    /// If the call has cost the goroutine its P, it waits for another before it returns.
    pub fn hold<T>(&self, call: impl FnOnce() -> T) -> T {
        sched::await_thread();
        let context = context::current();
        let Some(machine) = context.machine(&self._unintercepted) else { return call() };
        let lacks_processor = |machine: &Machine| machine.is_alerted() && !context.has_processor();
        let had_processor = !lacks_processor(machine);
        machine.hot.call.store(Some(self.name));
        context.signals.ends_call.store(HELD, Relaxed);
        let result = sched::announced(call);
        context.signals.ends_call.store(0, Relaxed);
        // There is none in the child of a fork.
        let Some(machine) = context.machine(&self._unintercepted) else { return result };
        machine.hot.call.store(None);
        if lacks_processor(machine) {
            machine.hot.held_calls.add(had_processor.into());
            self.was_slow.set(true);
            crate::sys::keeping_errno(sched::regain_processor);
        }
        result
    }

    /// Whether a [`hold`](Self::hold) has really kept the thread waiting.
    pub fn was_slow(&self) -> bool {
        self.was_slow.get()
    }

    /// Says which handlers end the call's waits from now on, as their deadlines would.
    pub fn end_by(&self, handlers: EndedBy) {
        self.ended_by.set(handlers);
    }

    /// Whether such a handler has run during the call.
    pub fn is_interrupted(&self) -> bool {
        context::current().signals.handled.load(Relaxed) & self.ended_by.get() as u8 != 0
    }

    /// Forgets the handlers that have run during the call, if all of them have `SA_RESTART`. Returns whether they have.
    pub fn restart(&self) -> bool {
        context::current()
            .signals
            .handled
            .compare_exchange(EndedBy::AnyHandler as u8, 0, Relaxed, Relaxed)
            .is_ok()
    }

    /// Calls `park` for the caller's open wait, which a handler may then cancel.
    #[inline(always)]
    pub(super) fn heeding_signals<T>(&self, park: impl FnOnce() -> T) -> T {
        let (context, ended_by) = (context::current(), self.ended_by.get() as u8);
        context.signals.ends_call.store(ended_by, Relaxed);
        compiler_fence(SeqCst);
        if self.is_interrupted() {
            context.waiter().park.cancel_open();
        }
        let result = park();
        context.signals.ends_call.store(0, Relaxed);
        // A handler that has let this wait go on does not end a later one.
        if context.signals.handled.load(Relaxed) != 0 && self.ended_by.get() != EndedBy::AnyHandler {
            context.signals.handled.fetch_and(ended_by, Relaxed);
        }
        result
    }

    /// Parks until `deadline`, or for ever. Returns false if a handler has ended that.
    pub fn sleep(&self, deadline: Option<std::time::Instant>) -> bool {
        let wait = crate::parking::Wait::new();
        self.end_by(EndedBy::AnyHandler);
        self.heeding_signals(|| wait.park(self.name, deadline));
        !self.is_interrupted()
    }
}

impl std::fmt::Debug for Call {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Call").field("name", self.name).finish_non_exhaustive()
    }
}
