//! One fiber, and the switches into and out of it.
//!
//! ```text
//!  low                                                high
//!  … │ guard │ … │ a goroutine's frames │ the loop │ Record │
//! ```
//!
//! Invariants:
//! 1. A [`Fiber`] owns its record, and with it the stack that the record lies on.
//! 2. While the coroutine runs, it uses only the record's `yielder`, which never changes, and `is_retired`.

use crate::stack::{self, Coroutine, SWITCH_FRAMES, Stack, Yielder};
use crate::sys::control_block::{ControlBlock, Mount};
use crate::sys::fault;
use crate::sys::stacks::Bounds;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};
use std::io;
use std::ops::Range;
use std::ptr::{self, NonNull};

/// The most that the frames of an idle fiber take.
const IDLE_FRAMES: usize = 2 * SWITCH_FRAMES;

/// Why a goroutine has left its stack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Request {
    Yield,
    /// It has been told to yield, or has spent its budget, and has come to a yield point.
    Overrun,
    /// It has been stopped where it did not expect to be, and may hold any lock.
    Preempted,
    Park,
    /// It is a future, and its poll is over. The fiber is free.
    Pause,
    /// It has ended. The fiber is free.
    Exit,
}

/// What a fiber is resumed for.
#[derive(Clone, Copy)]
enum Turn {
    /// To run, on the thread that this stands for.
    Run(NonNull<()>),
    /// To make this call, and suspend again.
    Call(NonNull<&'static mut (dyn FnMut() + Send)>),
}

/// Runs one goroutine, or one poll, on the thread that the argument stands for. It must not unwind.
pub(crate) type Body = unsafe fn(NonNull<()>) -> Request;

#[repr(align(16))]
struct Record {
    coroutine: Coroutine<Turn, Request>,
    yielder: *const Yielder<Turn, Request>,
    /// `None` where there are no control blocks. Only futures run on fibers there.
    block: Option<ControlBlock>,
    stack: Stack,
    is_pooled: bool,
    /// Its thread-locals are never to be destroyed or used again.
    is_retired: AtomicBool,
}

/// A fiber. Dropping it leaks it.
#[must_use]
pub(crate) struct Fiber(NonNull<Record>);

// SAFETY: what is on the stack is used only with the fiber's own thread-locals, and to that code it is one thread
// throughout. A fiber without a block is never suspended while a poll's frames are on it.
unsafe impl Send for Fiber {}

/// The address of a fiber, which is also the top of its frames.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct FiberRef(NonNull<Record>);

// SAFETY: only an address. The methods that follow it are unsafe.
unsafe impl Send for FiberRef {}

impl Fiber {
    /// Each turn of the fiber that finds it idle calls `body`.
    ///
    /// # Safety
    /// That call is sound for whatever is passed to [`FiberRef::resume`].
    pub(super) unsafe fn new(
        stack: Stack,
        mut block: Option<ControlBlock>,
        is_pooled: bool,
        body: Body,
    ) -> Self {
        let top = (stack.range().end - size_of::<Record>()) & !(align_of::<Record>() - 1);
        let (record, frames) = (ptr::with_exposed_provenance_mut::<Record>(top), stack.range().start..top);
        if let Some(block) = block.as_mut() {
            block.set_stack(frames.clone())
        }
        let serve = move |yielder: &Yielder<Turn, Request>| {
            // SAFETY: the record is complete before the first turn, and `new` does not read this field meanwhile.
            unsafe { (*record).yielder = yielder };
            let mut request = Request::Exit;
            loop {
                if let Turn::Run(thread) = yielder.suspend(request, &AtomicUsize::new(0)) {
                    // SAFETY: the promise of `new`'s caller.
                    request = unsafe { body(thread) };
                }
            }
        };
        // SAFETY: the stack is ours, and its top is writable. The first turn goes only as far as the loop.
        unsafe {
            let coroutine = Coroutine::new(Bounds::new(frames), serve);
            record.write(Record {
                coroutine,
                yielder: ptr::null(),
                block,
                stack,
                is_pooled,
                is_retired: false.into(),
            });
            (*record).coroutine.resume_slowly(Turn::Run(NonNull::dangling()));
            Self(NonNull::new_unchecked(record))
        }
    }

    /// Takes an idle fiber apart.
    pub(super) fn dismantle(self) -> (Stack, Option<ControlBlock>) {
        // SAFETY: invariant 1. The frames of an idle fiber own nothing.
        let Record { stack, block, .. } = unsafe { self.0.read() };
        (stack, block)
    }

    #[inline]
    fn record(&self) -> &Record {
        // SAFETY: invariant 1.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub(crate) fn stack(&self) -> &Stack {
        &self.record().stack
    }

    pub(crate) fn stack_mut(&mut self) -> &mut Stack {
        // SAFETY: invariant 1.
        unsafe { &mut (*self.0.as_ptr()).stack }
    }

    #[inline]
    pub(super) fn is_pooled(&self) -> bool {
        self.record().is_pooled
    }

    /// 0 if it has no control block.
    #[inline]
    pub(crate) fn block_address(&self) -> usize {
        self.record().block.as_ref().map_or(0, ControlBlock::address)
    }

    #[inline]
    pub(super) fn is_retired(&self) -> bool {
        self.record().is_retired.load(Relaxed)
    }

    /// Where its frames may lie while it is idle.
    pub(super) fn idle_frames(&self) -> Range<usize> {
        self.0.addr().get() - IDLE_FRAMES..self.0.addr().get()
    }

    /// Gives back the pages that the users of an idle fiber have touched.
    pub(super) fn shrink(&mut self) {
        // SAFETY: nothing lives below those frames, and the borrow keeps the fiber from running.
        unsafe { stack::release_below(self.stack().range().start, self.idle_frames().start) };
    }

    /// Hands it to a goroutine, which keeps its address.
    #[inline]
    pub(crate) fn into_ref(self) -> FiberRef {
        FiberRef(self.0)
    }

    /// Arms or disarms the guard of a stack that has no lasting one.
    #[cold]
    #[inline(never)]
    pub(crate) fn set_temporary_guard(&self, armed: bool) -> io::Result<()> {
        assert!(!self.stack().is_guarded());
        // SAFETY: invariant 1, and the stack has no lasting guard.
        unsafe { stack::set_temporary_guard(self.stack().range().start, armed) }
    }
}

impl FiberRef {
    /// Calls `body` with the fiber's thread-locals, for a signal handler that has found the real thread's.
    ///
    /// # Safety
    /// The calling thread is running the fiber, and is on its own control block.
    pub(crate) unsafe fn revisit(self, body: &mut dyn FnMut()) {
        // SAFETY: the caller's promise.
        unsafe {
            match &(*self.0.as_ptr()).block {
                Some(block) => block.revisit(body),
                None => body(),
            }
        }
    }

    /// # Safety
    /// The caller is running on the fiber.
    #[inline]
    pub(crate) unsafe fn is_retired(self) -> &'static AtomicBool {
        // SAFETY: invariant 2.
        unsafe { &(*self.0.as_ptr()).is_retired }
    }

    #[inline]
    pub(crate) fn top(self) -> usize {
        self.0.addr().get()
    }

    /// # Safety
    /// The caller owns the fiber for as long as it uses the result, and the fiber is not running.
    #[inline]
    pub(crate) unsafe fn assume_owned(self) -> Fiber {
        Fiber(self.0)
    }

    /// Runs the fiber until it suspends. For the one function of an M's loop: see [`Coroutine::resume`].
    ///
    /// # Safety
    /// The caller owns the fiber and has [mounted](Mounted) it, and `thread` is what its body expects.
    #[inline(always)]
    pub(crate) unsafe fn resume(self, thread: NonNull<()>) -> Request {
        // SAFETY: the caller's promise, and invariant 2.
        unsafe {
            if !(*self.0.as_ptr()).stack.is_guarded() {
                self.guard(true);
            }
            let request = (*self.0.as_ptr()).coroutine.resume(Turn::Run(thread));
            if !(*self.0.as_ptr()).stack.is_guarded() {
                self.guard(false);
            }
            request
        }
    }

    #[cold]
    #[inline(never)]
    unsafe fn guard(self, armed: bool) {
        // SAFETY: the caller owns the fiber.
        if let (Err(error), true) = (unsafe { self.assume_owned() }.set_temporary_guard(armed), armed) {
            fault::abort_with(format_args!("cannot resume a goroutine: {error}"));
        }
    }

    /// Calls `callback` on this thread's stack and with its thread-locals, but with the suspended goroutine's frames
    /// as its callers, so that it can take their backtrace. It must not wait, or panic.
    ///
    /// # Safety
    /// The caller owns the fiber, which is suspended in [`suspend`](Self::suspend).
    pub(crate) unsafe fn call_inside(self, mut callback: &mut (dyn FnMut() + Send)) {
        // SAFETY: the caller's promise. Only a few small frames are put on the fiber's stack, whose guard is still
        // reserved if it is not armed.
        unsafe {
            (*self.0.as_ptr()).coroutine.resume_slowly(Turn::Call(NonNull::from(&mut callback).cast()))
        };
    }

    /// Leaves the fiber's stack, until some thread resumes it. Returns what stands for that thread.
    ///
    /// # Safety
    /// The caller runs on this fiber, which has a control block.
    #[inline(always)]
    pub(crate) unsafe fn suspend(self, request: Request, left_at: &AtomicUsize) -> NonNull<()> {
        // SAFETY: the caller's promise, and invariant 2.
        let yielder = unsafe { &*(*self.0.as_ptr()).yielder };
        loop {
            match yielder.suspend(request, left_at) {
                Turn::Run(thread) => return thread,
                // SAFETY: `call_inside` lends it for this one call.
                Turn::Call(callback) => unsafe { run_callback(yielder, callback) },
            }
        }
    }
}

#[cold]
#[inline(never)]
unsafe fn run_callback(
    yielder: &Yielder<Turn, Request>,
    mut callback: NonNull<&'static mut (dyn FnMut() + Send)>,
) {
    // SAFETY: the caller's promise.
    yielder.on_parent_stack(unsafe { callback.as_mut() });
}

/// The fiber whose control block the thread register points at.
///
/// The compiler takes that register for a constant within a function. So a function that has one of these uses no
/// thread-local, except in calls that are never inlined. Those find the mounted block's.
pub(crate) struct Mounted(FiberRef, Option<Mount>);

impl Mounted {
    /// # Safety
    /// The caller is on a real thread's own block and keeps the rule above. It owns the fiber, and lets no other
    /// thread have it while it is mounted.
    #[inline(always)]
    pub(crate) unsafe fn enter(fiber: FiberRef) -> Self {
        // SAFETY: the caller's promise.
        Self(fiber, unsafe { (*fiber.0.as_ptr()).block.as_ref().map(|block| Mount::enter(block)) })
    }

    /// Mounts another fiber in place of this one, with at most one write of the register.
    ///
    /// # Safety
    /// As for [`enter`](Self::enter). In one runtime, either every fiber has a block or none has.
    #[inline(always)]
    pub(crate) unsafe fn switch_to(&mut self, fiber: FiberRef) {
        // SAFETY: the caller's promise.
        unsafe {
            if let (true, Some(mount), Some(block)) =
                (self.0 != fiber, &mut self.1, &(*fiber.0.as_ptr()).block)
            {
                mount.switch_to(block);
            }
        }
        self.0 = fiber;
    }

    /// Goes back to the real thread's own block.
    ///
    /// # Safety
    /// The caller keeps the rule above until it returns.
    #[inline(always)]
    pub(crate) unsafe fn leave(self) {
        if let Some(mount) = self.1 {
            // SAFETY: the caller's promise.
            unsafe { mount.leave() };
        }
    }
}
