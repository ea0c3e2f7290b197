//! Switching into and out of a goroutine.

use super::{Host, Slot, SlotRef, payload};
use crate::protocol::park::{Round, UNCLAIMED};
use crate::stack::{self, Stack};
use crate::sys::{arch, fault};
use corosensei::CoroutineResult;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};

/// What a resumed goroutine is to do in place of going on: call this, and suspend again.
pub(super) type Errand = Option<NonNull<&'static mut (dyn FnMut() + Send)>>;
pub(super) type Coroutine = corosensei::Coroutine<Errand, Request, (), Stack>;
type Yielder = corosensei::Yielder<Errand, Request>;

/// The first field of a `parking::Rescue`. It is called with its own address and a claim's token.
pub(crate) struct Hook(pub unsafe fn(*const Hook, u32));

/// Why a goroutine left its stack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Request {
    Yield,
    /// It yields because its budget or its time slice is spent, or its P is gone.
    Overrun,
    Park,
    Exit,
}

/// The right to run a goroutine (invariant 2). Dropping it leaks the goroutine.
#[must_use]
pub(crate) struct Runnable(&'static Slot);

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

    #[inline]
    fn coroutine(&mut self) -> &mut Option<Coroutine> {
        // SAFETY: invariant 2.
        unsafe { &mut *self.0.coroutine.get() }
    }

    #[inline]
    pub(crate) fn has_started(&self) -> bool {
        !self.0.yielder.load(Relaxed).is_null()
    }

    /// Gives a goroutine that has not started its stack. On failure the stack comes back.
    #[inline]
    pub(crate) fn bind<H: Host>(&mut self, stack: Stack) -> Result<(), (Stack, std::io::Error)> {
        let (slot, limit) = (self.0, stack.range().start);
        if !stack.is_guarded()
        // SAFETY: the stack is ours. `resume` arms it again, which then changes nothing.
            && let Err(error) = unsafe { stack::set_temporary_guard(limit, true) }
        {
            return Err((stack, error));
        }
        slot.unguarded.store(!stack.is_guarded(), Relaxed);
        slot.stack_limit.store(limit, Relaxed);
        let coroutine = Coroutine::with_stack(stack, move |yielder: &Yielder, _| {
            slot.yielder.store(ptr::from_ref(yielder).cast_mut().cast(), Relaxed);
            // SAFETY: this is the goroutine, and it starts once.
            unsafe { payload::conclude::<H>(slot, None) }
        });
        assert!(self.coroutine().replace(coroutine).is_none());
        Ok(())
    }

    /// Runs the goroutine until it suspends or ends.
    #[inline(always)]
    pub(crate) fn resume(&mut self) -> Request {
        self.switch(None)
    }

    #[inline(always)]
    pub(super) fn switch(&mut self, errand: Errand) -> Request {
        let unguarded = self.0.unguarded.load(Relaxed);
        if unguarded {
            self.set_guard(true);
        }
        let coroutine = self.coroutine().as_mut().expect("a goroutine with a stack");
        arch::clear_saved_registers();
        let result = coroutine.resume(errand);
        if unguarded {
            self.set_guard(false);
        }
        match result {
            CoroutineResult::Yield(request) => request,
            CoroutineResult::Return(()) => Request::Exit,
        }
    }

    #[cold]
    fn set_guard(&self, armed: bool) {
        // SAFETY: invariant 2, and `unguarded` says that this stack has no lasting guard.
        let result = unsafe { stack::set_temporary_guard(self.0.stack_limit.load(Relaxed), armed) };
        if let (Err(error), true) = (result, armed) {
            fault::abort_with(format_args!("cannot resume goroutine {}: {error}", self.0.id()));
        }
    }

    /// After [`Request::Exit`]: lets go of the slot, and returns the stack.
    #[inline]
    pub(crate) fn retire(mut self) -> Stack {
        let stack = self.coroutine().take().expect("a goroutine with a stack").into_stack();
        self.0.yielder.store(ptr::null_mut(), Relaxed);
        drop(SlotRef(self.0));
        stack
    }

    /// After [`Request::Park`]: leaves the goroutine to its wakers, unless one has come already.
    #[inline]
    pub(crate) fn commit(self, round: Round) -> Option<Self> {
        (!self.0.park.commit(round)).then_some(self)
    }

    /// Takes a goroutine out of its wait for good, as its runtime stops.
    pub(crate) fn seize(slot: &'static Slot, round: Round) -> Option<Self> {
        slot.park.abandon_parked(round).then_some(Self(slot))
    }

    /// The hook of the wait in which it is suspended, and the token, if that wait was claimed.
    fn rescue(&self) -> Option<(NonNull<Hook>, u32)> {
        let hook = NonNull::new(self.0.rescue.load(Relaxed)).filter(|_| self.has_started())?;
        Some(hook).zip(self.0.park.token().filter(|&token| token != UNCLAIMED))
    }

    /// Whether abandoning it would pass a wake-up on.
    pub(crate) fn needs_rescue(&self) -> bool {
        self.rescue().is_some()
    }

    /// Ends a goroutine that will never run (again). One that has started is leaked with its stack.
    /// One that has not drops its closure, here.
    pub(crate) fn abandon<H: Host>(self, why: String) {
        if self.has_started() {
            if let Some((hook, token)) = self.rescue() {
                // SAFETY: invariant 7, and the frames stay suspended for ever. So does what they borrow: the
                // thread-locals of an M with such a borrower are never destroyed (see `Context::borrowers`).
                payload::contain(|| unsafe { (hook.as_ref().0)(hook.as_ptr(), token) });
            }
            payload::write_off::<H>(self.0);
        } else {
            // SAFETY: invariant 3. It has not started, and now never will.
            unsafe { payload::conclude::<H>(self.0, Some(Box::new(why))) };
            drop(SlotRef(self.0));
        }
    }
}

/// Leaves the goroutine's stack, until the scheduler resumes it, perhaps on another thread.
///
/// The processor predicts returns from a stack of calls. A switch keeps that in step only if it is made
/// from the very frame that goes on afterwards, so the hot callers inline it all the way.
///
/// # Safety
/// The caller is the goroutine in `slot`, and is not unwinding. `rescue` is null, or may be called from any
/// thread until this returns.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(crate) unsafe fn suspend(slot: &Slot, request: Request, rescue: *const Hook) {
    slot.rescue.store(rescue.cast_mut(), Relaxed);
    loop {
        // SAFETY: the goroutine stored it as it started, and it lives at the top of this stack.
        let yielder = unsafe { &*slot.yielder.load(Relaxed).cast::<Yielder>() };
        slot.stack_pointer.store(arch::stack_pointer() - arch::SWITCH_FRAME, Relaxed);
        let Some(errand) = yielder.suspend(request) else { return };
        // SAFETY: `Inspection::run_inside` lends it for this one call.
        unsafe { run_errand(yielder, errand) };
    }
}

#[cold]
#[inline(never)]
unsafe fn run_errand(yielder: &Yielder, mut errand: NonNull<&'static mut (dyn FnMut() + Send)>) {
    // SAFETY: the caller's promise.
    yielder.on_parent_stack(unsafe { errand.as_mut() });
}

/// Room for one [`Runnable`], which any thread may take.
#[derive(Default)]
pub(crate) struct RunnableCell(AtomicPtr<Slot>);

impl RunnableCell {
    /// Sequentially consistent, so that it can serve as the spinning protocol's fence.
    #[inline]
    pub(crate) fn replace(&self, goroutine: Runnable) -> Option<Runnable> {
        Self::own(self.0.swap(ptr::from_ref(goroutine.0).cast_mut(), SeqCst))
    }

    #[inline]
    pub(crate) fn take(&self) -> Option<Runnable> {
        if self.is_empty() { None } else { Self::own(self.0.swap(ptr::null_mut(), AcqRel)) }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.load(Acquire).is_null()
    }

    #[inline]
    fn own(slot: *mut Slot) -> Option<Runnable> {
        // SAFETY: only `replace` puts a pointer in, and each swap takes it out once.
        unsafe { slot.as_ref() }.map(Runnable)
    }
}
