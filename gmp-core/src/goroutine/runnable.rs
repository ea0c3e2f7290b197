//! The right to run a goroutine, and the switches into and out of it.

use super::caller::Caller;
use super::slot::Slot;
use super::undo::HookRef;
use crate::fiber::{Fiber, FiberRef, Request, Shape};
use crate::protocol::park::Round;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

/// The right to run a goroutine (invariant 2). Dropping it leaks the goroutine.
#[must_use]
pub(crate) struct Runnable(&'static Slot);

/// What a run has left in the hands of its M.
pub(crate) struct Stop {
    /// The goroutine and what it asks for, unless it has ended.
    pub goroutine: Option<(Runnable, Request)>,
    /// Its fiber, if it has ended, or is a future whose poll has.
    pub fiber: Option<Fiber>,
}

impl Runnable {
    /// # Safety
    /// The caller has the right to run the goroutine in `slot`, and gives it up.
    #[inline]
    pub(super) unsafe fn assume(slot: &'static Slot) -> Self {
        Self(slot)
    }

    #[inline]
    pub(crate) fn slot(&self) -> &'static Slot {
        self.0
    }

    /// Whether it has frames. A future between two polls has none.
    #[inline]
    pub(crate) fn has_started(&self) -> bool {
        self.0.fiber().is_some()
    }

    /// Whether it has never run.
    #[inline]
    pub(crate) fn is_new(&self) -> bool {
        !self.has_started() && !self.0.is_between_polls()
    }

    #[inline]
    pub(crate) fn shape(&self) -> Shape {
        Shape { stack_size: self.0.stack_size(), is_pooled: self.0.kind() == super::Kind::Pooled }
    }

    /// Gives a goroutine that has not started a fiber of its [`shape`](Self::shape).
    #[inline]
    pub(crate) fn bind(&mut self, fiber: Fiber) {
        self.0.stack_pointer.store(0, Relaxed);
        self.0.block.store(fiber.block_address(), Relaxed);
        self.0.stack_limit.store(fiber.stack().range().start, Relaxed);
        self.0.fiber.store(Some(fiber.into_ref()));
    }

    /// The fiber of a goroutine that has one.
    #[inline(always)]
    pub(crate) fn fiber(&self) -> FiberRef {
        self.0.fiber().expect("a goroutine with a fiber")
    }

    /// Runs the goroutine until it suspends or ends.
    ///
    /// # Safety
    /// As for [`FiberRef::resume`]. The fiber's body ends each goroutine with [`Caller::release`].
    #[inline(always)]
    pub(crate) unsafe fn resume(self, thread: NonNull<()>) -> Stop {
        let fiber = self.fiber();
        // SAFETY: the caller's promise, and invariant 2. After the last two requests the goroutine has no frames.
        unsafe {
            match fiber.resume(thread) {
                Request::Exit => Stop { goroutine: None, fiber: Some(fiber.assume_owned()) },
                Request::Pause => {
                    self.0.fiber.store(None);
                    let request = self.0.between_polls.load().unwrap_or(Request::Yield);
                    Stop { goroutine: Some((self, request)), fiber: Some(fiber.assume_owned()) }
                }
                request => Stop { goroutine: Some((self, request)), fiber: None },
            }
        }
    }

    /// After [`Request::Park`]: leaves the goroutine to its wakers, unless one has come already.
    #[inline]
    pub(crate) fn commit(self) -> Option<Self> {
        (!self.0.park.commit(self.0.park.round())).then_some(self)
    }

    /// Takes a parked goroutine to run it once, with its wait still open.
    pub(crate) fn borrow(slot: &'static Slot, round: Round) -> Option<Self> {
        (slot.fiber().is_some() && slot.park.reopen(round)).then_some(Self(slot))
    }

    /// Takes a goroutine out of its wait for good, as its runtime stops.
    pub(crate) fn seize(slot: &'static Slot, round: Round) -> Option<Self> {
        slot.park.abandon_parked(round).then_some(Self(slot))
    }
}

impl Caller {
    /// Leaves the goroutine's stack, until an M resumes it. Returns what that M has passed to [`Runnable::resume`].
    ///
    /// After a switch the processor mispredicts the return from every frame, so the hot callers inline it all the way.
    ///
    /// # Safety
    /// The caller is a goroutine on a fiber with a control block, and the thread register points at that.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) unsafe fn suspend(self, request: Request, hook: HookRef<'_>) -> NonNull<()> {
        let slot = self.slot();
        slot.undo_hook.store(hook.0.cast_mut(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { slot.fiber().unwrap_unchecked().suspend(request, &slot.stack_pointer) }
    }
}
