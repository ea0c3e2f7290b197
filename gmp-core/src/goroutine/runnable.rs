//! Switching into and out of a goroutine.

use super::kind::Kind;
use super::reference::SlotRef;
use super::slot::{Callback, Coroutine, Request, Slot};
use super::undo::HookRef;
use crate::protocol::park::Round;
use crate::stack::{self, Stack};
use crate::sys::control_block::{BlockHint, ControlBlock};
use crate::sys::{arch, fault};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};

pub(super) type Yielder = stack::Yielder<Callback, Request>;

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
    pub(super) fn coroutine(&mut self) -> &mut Option<Coroutine> {
        // SAFETY: invariant 2.
        unsafe { &mut *self.0.coroutine.get() }
    }

    /// After [`Request::Exit`], the caller takes a virtual thread's out.
    #[inline]
    pub(crate) fn block(&mut self) -> &mut Option<ControlBlock> {
        // SAFETY: invariant 2.
        unsafe { &mut *self.0.block.get() }
    }

    #[inline]
    pub(crate) fn block_hint(&self) -> Option<BlockHint> {
        // SAFETY: invariant 2.
        unsafe { (*self.0.block.get()).as_ref().map(ControlBlock::hint) }
    }

    #[inline]
    pub(crate) fn has_started(&self) -> bool {
        self.0.has_stack()
    }

    /// Runs the goroutine until it suspends or ends. For an M, between two runs.
    ///
    /// A virtual thread's block is left again before this returns, and so before anybody else can get to run it.
    #[inline(always)]
    pub(crate) fn resume(&mut self) -> Request {
        self.switch(None)
    }

    #[inline(always)]
    pub(super) fn switch(&mut self, callback: Callback) -> Request {
        let unguarded = self.0.unguarded.load(Relaxed);
        if unguarded {
            self.set_guard(true);
        }
        let slot = self.0;
        let coroutine = self.coroutine().as_mut().expect("a goroutine with a stack");
        // A callback is the inspector's own code, and keeps the inspector's thread-locals.
        let result = if slot.kind() == Kind::Virtual && callback.is_none() {
            // SAFETY: invariant 2. `resume` only switches, a goroutine catches its panics, and an M is a real thread.
            unsafe {
                (*slot.block.get()).as_mut().expect("a virtual thread's block").run(|| coroutine.resume(None))
            }
        } else {
            arch::clear_saved_registers();
            coroutine.resume(callback)
        };
        slot.stack_pointer.store(coroutine.stack_pointer(), Relaxed);
        if unguarded {
            self.set_guard(false);
        }
        result.unwrap_or(Request::Exit)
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
        let stack = self.unbind();
        drop(SlotRef(self.0));
        stack
    }

    /// After [`Request::Exit`]: takes the stack away, which leaves a goroutine that has not started.
    #[inline]
    pub(crate) fn unbind(&mut self) -> Stack {
        let stack = self.coroutine().take().expect("a goroutine with a stack").into_stack();
        self.0.yielder.store(ptr::null_mut(), Relaxed);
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
}

/// Leaves the goroutine's stack, until the scheduler resumes it, perhaps on another thread.
///
/// After a switch the processor may mispredict the return from every frame, so the hot callers inline it all the way.
///
/// # Safety
/// The caller is the goroutine in `slot`, and is not a lean one that is unwinding.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(crate) unsafe fn suspend(slot: &Slot, request: Request, hook: HookRef<'_>) {
    slot.undo_hook.store(hook.0.cast_mut(), Relaxed);
    loop {
        // SAFETY: the goroutine stored it as it started, and it lives at the top of this stack.
        let yielder = unsafe { &*slot.yielder.load(Relaxed).cast::<Yielder>() };
        let Some(callback) = yielder.suspend(request) else { return };
        // SAFETY: `Inspection::run_inside` lends it for this one call.
        unsafe { run_callback(yielder, callback) };
    }
}

#[cold]
#[inline(never)]
unsafe fn run_callback(yielder: &Yielder, mut callback: NonNull<&'static mut (dyn FnMut() + Send)>) {
    // SAFETY: the caller's promise.
    yielder.on_parent_stack(unsafe { callback.as_mut() });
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
