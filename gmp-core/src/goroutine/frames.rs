//! The frames of a goroutine: a stack and the segments that `grow` has chained to it.

use super::runnable::Runnable;
use super::slot::{LockState, Slot};
use crate::fiber::Fiber;
use crate::protocol::park::Round;
use crate::stack::{self, SWITCH_FRAMES};
use crate::sys::arch;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

/// One stack or segment of a suspended goroutine.
pub(crate) struct Part {
    limit: usize,
    live: Range<usize>,
}

impl Part {
    fn is_known(&self) -> bool {
        (self.limit..=self.live.end).contains(&self.live.start)
    }
}

impl Slot {
    /// The stack that gmp has given it; `None` for a plain thread, and for a goroutine that is a real one.
    pub(crate) fn own_stack(&self) -> Option<Range<usize>> {
        self.fiber().map(|fiber| self.stack_limit()..fiber.top())
    }

    /// 0 for a plain thread.
    pub(super) fn stack_limit(&self) -> usize {
        self.stack_limit.load(Relaxed)
    }
}

impl Runnable {
    /// The parts of a goroutine, innermost first, if it uses no other stack.
    fn claimed_parts(&self) -> impl Iterator<Item = Part> {
        let slot = self.slot();
        let mut next =
            self.has_started().then(|| (slot.stack_pointer.load(Relaxed), slot.segment.load(Relaxed)));
        std::iter::from_fn(move || {
            let (frames, segment) = next.take()?;
            // SAFETY: invariant 2. The goroutine is suspended, so the frames that hold its segments stay.
            Some(match unsafe { segment.as_ref() } {
                Some(segment) => {
                    next = Some((segment.outer_frames, segment.outer));
                    Part { limit: segment.range.start, live: frames..segment.range.end }
                }
                None => Part { limit: slot.stack_limit(), live: frames..self.fiber().top() },
            })
        })
    }

    /// Only the parts whose live frames are known.
    fn parts(&self) -> impl Iterator<Item = Part> {
        self.claimed_parts().filter(Part::is_known)
    }

    /// Whether `test` holds for any word of its live frames.
    #[inline]
    pub(crate) fn any_word(&self, mut test: impl FnMut(usize) -> bool) -> bool {
        // SAFETY: the range is aligned, and within a stack that this goroutine owns.
        self.parts()
            .any(|part| part.live.step_by(size_of::<usize>()).any(|at| test(unsafe { arch::peek(at) })))
    }
}

/// A parked goroutine that cannot be resumed for now (invariant 2).
#[must_use]
pub(crate) struct Inspection {
    goroutine: Runnable,
    round: Round,
}

impl Inspection {
    /// Fails unless the goroutine is still parked in `round`, and not being inspected.
    pub(crate) fn begin(slot: &'static Slot, round: Round) -> Option<Self> {
        // SAFETY: that took the right to run out of the park word.
        slot.park.inspect(round).then(|| Self { goroutine: unsafe { Runnable::assume(slot) }, round })
    }

    pub(crate) fn goroutine(&self) -> &Runnable {
        &self.goroutine
    }

    /// The lock that it waits for, if any.
    pub(crate) fn awaited_lock(&self) -> Option<LockState> {
        // SAFETY: the inspection keeps it parked. A future between polls has no frames, and so no hook.
        self.goroutine.has_started().then(|| unsafe { self.goroutine.slot().awaited_lock() })?
    }

    /// Gives back the pages below its live frames.
    pub(crate) fn shrink(&mut self) {
        for part in self.goroutine.parts() {
            // SAFETY: nothing lives below, and the inspection keeps the goroutine from running.
            unsafe { stack::release_below(part.limit, part.live.start - SWITCH_FRAMES) };
        }
    }

    /// The fiber, which the result must not outlive. A future between polls has none.
    fn fiber(&mut self) -> Option<Fiber> {
        // SAFETY: invariant 2.
        self.goroutine.slot().fiber().map(|fiber| unsafe { fiber.assume_owned() })
    }

    /// Frees the mappings of its stack's lasting guard, if that has any.
    pub(crate) fn give_up_guard(&mut self) -> bool {
        self.fiber().is_some_and(|mut fiber| fiber.stack_mut().give_up_guard())
    }

    /// Calls `callback` on this thread's stack, but with the goroutine's frames as its callers, so that
    /// it can take their backtrace. It must not wait, or panic. A future between polls has no frames: no call is made.
    pub(crate) fn run_inside(&mut self, callback: &mut (dyn FnMut() + Send)) {
        let innermost = self.goroutine.slot().stack_pointer.load(Relaxed);
        if let Some(fiber) = self.fiber().filter(|fiber| fiber.stack().commit_below(innermost).is_ok()) {
            // SAFETY: the inspection keeps the goroutine suspended.
            unsafe { fiber.into_ref().call_inside(callback) };
        }
    }

    /// Returns the goroutine if it was woken meanwhile. The caller must then queue it.
    #[must_use]
    pub(crate) fn end(self) -> Option<Runnable> {
        (!self.goroutine.slot().park.end_inspection(self.round)).then_some(self.goroutine)
    }
}
