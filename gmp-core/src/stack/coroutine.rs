//! Running a function on a stack of its own, so that it can be suspended.
//!
//! ```text
//!  low                                                  high
//!  … │ switch's record │ live frames │ closure │ Yielder │
//!    ▲ stack pointer, while suspended                    ▲ top
//! ```
//!
//! Invariant: `stack_pointer` is what the last switch out of the stack gave, or else what prepared it for the
//! first. It is [`RETURNED`] once the function has returned.

use super::layout::Stack;
use crate::sys::sanitizer::{FakeStack, Fiber};
use crate::sys::switch;
use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::num::NonZeroUsize;
use std::ops::Range;

const RETURNED: NonZeroUsize = NonZeroUsize::MIN;

/// A function that takes an `In` at each resume, and gives an `Out` at each suspension. Both fit a register.
/// Dropping it leaks the stack and all on it. A panic that leaves the function aborts.
pub(crate) struct Coroutine<In, Out> {
    stack: Stack,
    stack_pointer: NonZeroUsize,
    messages: PhantomData<fn(In) -> Out>,
}

/// The running function's way back to whoever resumed it.
#[repr(C, align(16))]
pub(crate) struct Yielder<In, Out> {
    /// The resumer's stack pointer.
    link: Cell<usize>,
    resumer: Cell<Fiber>,
    messages: PhantomData<fn(Out) -> In>,
}

/// Any value of at most one word, in a register. `T` has no padding.
#[inline(always)]
fn pack<T: Copy>(value: T) -> usize {
    const { assert!(size_of::<T>() <= size_of::<usize>() && align_of::<T>() <= align_of::<usize>()) };
    let mut word = MaybeUninit::<usize>::zeroed();
    // SAFETY: it fits, and leaves every byte initialised.
    unsafe {
        word.as_mut_ptr().cast::<T>().write(value);
        word.assume_init()
    }
}

/// # Safety
/// `word` is a packed `T`.
#[inline(always)]
unsafe fn unpack<T: Copy>(word: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { (&raw const word).cast::<T>().read() }
}

impl<In: Copy, Out: Copy> Coroutine<In, Out> {
    /// `body` is small, and starts at the first resume.
    #[inline]
    pub(crate) fn with_stack<F: FnOnce(&Yielder<In, Out>, In) + 'static>(stack: Stack, body: F) -> Self {
        unsafe extern "C" fn entry<In: Copy, Out: Copy, F: FnOnce(&Yielder<In, Out>, In)>(
            first: usize,
            link: *mut usize,
            body: usize,
        ) -> ! {
            // SAFETY: `resume` passes the yielder and an `In`, and the closure lies just above the frames.
            unsafe {
                let yielder = &*link.cast::<Yielder<In, Out>>();
                yielder.resumer.set(Fiber::arrive(FakeStack::default()));
                (body as *mut F).read()(yielder, unpack(first));
                yielder.resumer.get().depart_for();
                switch::leave(0, link, true);
                std::hint::unreachable_unchecked() // by the invariant, it is never resumed
            }
        }
        const { assert!(size_of::<F>() <= 64 && align_of::<F>() <= 16) };
        let frames = (Self::yielder(&stack) - size_of::<F>()) & !15;
        // SAFETY: the top of a stack that is ours.
        let stack_pointer = unsafe {
            (frames as *mut F).write(body);
            switch::prepare(frames, entry::<In, Out, F>)
        };
        Self {
            stack,
            stack_pointer: NonZeroUsize::new(stack_pointer).unwrap_or(RETURNED),
            messages: PhantomData,
        }
    }

    #[inline(always)]
    fn yielder(stack: &Stack) -> usize {
        stack.range().end - size_of::<Yielder<In, Out>>()
    }

    /// Runs the function until it suspends, or gives `None` if it returns. Its stack must be guarded meanwhile.
    #[inline(always)]
    pub(crate) fn resume(&mut self, value: In) -> Option<Out> {
        assert!(self.stack_pointer != RETURNED, "a coroutine that has returned");
        let fake_stack = Fiber::of(self.stack.range()).depart_for();
        let link = Self::yielder(&self.stack) as *mut usize;
        // SAFETY: by the invariant, and a yielder begins with its link.
        let left = unsafe { switch::enter(pack(value), link, self.stack_pointer.get()) };
        Fiber::arrive(fake_stack);
        self.stack_pointer =
            NonZeroUsize::new(left.stack_pointer).filter(|_| !left.is_final).unwrap_or(RETURNED);
        // SAFETY: only `suspend` leaves without being final.
        (!left.is_final).then(|| unsafe { unpack(left.value) })
    }

    /// Where its saved registers and live frames begin, while it is suspended. 0 once it has returned.
    #[inline(always)]
    pub(crate) fn stack_pointer(&self) -> usize {
        self.stack_pointer.get() & !RETURNED.get()
    }

    /// Its stack, of which nothing may be overwritten.
    pub(crate) fn stack(&mut self) -> &mut Stack {
        &mut self.stack
    }

    /// Treats it as having returned, so that a model can reuse its stack.
    ///
    /// # Safety
    /// Nothing refers to its frames.
    #[cfg(loom)]
    pub(crate) unsafe fn force_reset(&mut self) {
        self.stack_pointer = RETURNED;
    }

    /// # Panics
    /// Unless the function has returned.
    #[inline]
    pub(crate) fn into_stack(self) -> Stack {
        assert!(self.stack_pointer == RETURNED, "a coroutine that has not returned");
        Fiber::of(self.stack.range()).recycle();
        self.stack
    }
}

impl<In: Copy, Out: Copy> Yielder<In, Out> {
    /// Ends the current resume with `value`, and returns the value of the next.
    #[inline(always)]
    pub(crate) fn suspend(&self, value: Out) -> In {
        let fake_stack = self.resumer.get().depart_for();
        // SAFETY: only the running function has the yielder, and `resume` passes an `In`.
        let next = unsafe { unpack(switch::leave(pack(value), self.link.as_ptr(), false)) };
        self.resumer.set(Fiber::arrive(fake_stack));
        next
    }

    /// Calls `body` on the resumer's stack, with this function's frames as its callers. It must not suspend.
    pub(crate) fn on_parent_stack(&self, body: &mut dyn FnMut()) {
        // SAFETY: the resumer is in a call, so its stack is unused below the link.
        unsafe { call(self.resumer.get(), self.link.get() & !15, &Cell::new(0), body) }
    }
}

/// Calls `body` on `stack`, having stored in `left_at` where the live frames of the caller's stack begin.
/// A panic that leaves `body` aborts.
///
/// # Safety
/// `stack` is the range of a guarded [`Stack`] that nothing else uses.
#[inline(always)]
pub(crate) unsafe fn on_stack(stack: Range<usize>, left_at: &Cell<usize>, body: &mut dyn FnMut()) {
    // SAFETY: the caller's promise.
    unsafe { call(Fiber::of(stack.clone()), stack.end, left_at, body) }
}

#[inline(always)]
unsafe fn call(fiber: Fiber, top: usize, left_at: &Cell<usize>, mut body: &mut dyn FnMut()) {
    unsafe extern "C" fn run_on_stack(body: *mut ()) {
        let outer = Fiber::arrive(FakeStack::default());
        // SAFETY: it is the reference passed below.
        unsafe { (*body.cast::<&mut dyn FnMut()>())() };
        outer.depart_for();
    }
    let fake_stack = fiber.depart_for();
    // SAFETY: the callers promise an unused stack below `top`.
    unsafe { switch::call_on((&raw mut body).cast(), run_on_stack, top, left_at.as_ptr()) };
    Fiber::arrive(fake_stack);
}
