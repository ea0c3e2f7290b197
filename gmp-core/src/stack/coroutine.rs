//! corosensei's coroutines, with switches that a profiler may interrupt. `sys::stacks` explains the danger.
//!
//! There are two hot switches: the one in an M's loop, and the one in [`Yielder::suspend`]. Both block signals until
//! each has seen that the compiler has inlined it. In an unoptimised build they always do.

use crate::sys::arch;
use crate::sys::signals::Mask;
use crate::sys::stacks::{self, Bounds, Canary};
use corosensei::CoroutineResult;
use std::convert::Infallible;
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicUsize};

/// The most that corosensei's own frames take below those of its caller.
pub(crate) const SWITCH_FRAMES: usize = 1024;

/// A bit for each hot switch that is known to be inlined.
static INLINED: AtomicU8 = AtomicU8::new(0);
const RESUME: u8 = 1;
const SUSPEND: u8 = 2;

struct Message<T> {
    value: T,
    /// The sender has blocked signals, and the receiver must restore this.
    mask: Option<Mask>,
}

/// A function that never returns. It takes an `In` at each resume, and gives an `Out` at each suspension. Dropping
/// it leaves its frames as they are.
pub(crate) struct Coroutine<In, Out>(
    ManuallyDrop<corosensei::Coroutine<Message<In>, Message<Out>, Infallible, Bounds>>,
);

/// The running function's way back to whoever resumed it.
#[repr(transparent)]
pub(crate) struct Yielder<In, Out>(corosensei::Yielder<Message<In>, Message<Out>>);

/// Sends `value` through `switch`, and returns the answer. `site` is the caller's bit in [`INLINED`].
#[inline(always)]
fn cross<A, B>(site: u8, value: A, switch: impl FnOnce(Message<A>) -> Message<B>) -> B {
    let (mut mask, mut canary) = (None, None);
    if INLINED.load(Relaxed) != RESUME | SUSPEND {
        stacks::keep_unwind_information();
        mask = Some(Mask::block_all());
        if !cfg!(debug_assertions) {
            canary = Some(Canary::lay());
        }
    }
    let answer = switch(Message { value, mask });
    if canary.is_some_and(|canary| canary.is_intact()) {
        INLINED.fetch_or(site, Relaxed);
    }
    if let Some(mask) = answer.mask {
        mask.restore();
    }
    answer.value
}

impl<In: 'static, Out: 'static> Coroutine<In, Out> {
    /// `body` starts at the first [`resume_slowly`](Self::resume_slowly), and must not unwind.
    pub(crate) fn new(stack: Bounds, body: impl FnOnce(&Yielder<In, Out>) -> Infallible + 'static) -> Self {
        /// The stack's outermost frame, as unwinders see it.
        #[inline(never)]
        fn root(body: impl FnOnce() -> Infallible) -> Infallible {
            stacks::end_backtraces();
            stacks::keep_unwind_information();
            body()
        }
        Self(ManuallyDrop::new(corosensei::Coroutine::with_stack(stack, |yielder, _| {
            // SAFETY: a `Yielder` is a transparent wrapper.
            root(|| body(unsafe { &*ptr::from_ref(yielder).cast() }))
        })))
    }

    /// Runs the function until it suspends. For the one function of an M's loop, which has called
    /// [`stacks::end_backtraces`].
    #[inline(always)]
    pub(crate) fn resume(&mut self, value: In) -> Out {
        cross(RESUME, value, |message| self.switch(message))
    }

    /// The same for any caller, with signals blocked throughout.
    #[inline(never)]
    pub(crate) fn resume_slowly(&mut self, value: In) -> Out {
        let mask = Mask::block_all();
        let answer = self.switch(Message { value, mask: None });
        mask.restore();
        answer.value
    }

    #[inline(always)]
    fn switch(&mut self, message: Message<In>) -> Message<Out> {
        let CoroutineResult::Yield(answer) = self.0.resume(message);
        answer
    }
}

impl<In, Out> Yielder<In, Out> {
    /// Ends the current resume with `value`, and returns the value of the next. `left_at` gets the stack pointer,
    /// below which only [`SWITCH_FRAMES`] bytes are in use.
    #[inline(never)]
    pub(crate) fn suspend(&self, value: Out, left_at: &AtomicUsize) -> In {
        stacks::end_backtraces();
        left_at.store(arch::stack_pointer(), Relaxed);
        cross(SUSPEND, value, |message| self.0.suspend(message))
    }

    /// Calls `body` on the resumer's stack, with this function's frames as its callers. It must not suspend. The
    /// resumer is in [`Coroutine::resume_slowly`].
    pub(crate) fn on_parent_stack(&self, body: &mut (dyn FnMut() + Send)) {
        self.0.on_parent_stack(body);
    }
}
