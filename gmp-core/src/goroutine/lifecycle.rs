//! The steps of a goroutine's state: it is created, bound to a stack, and then either finishes or is abandoned.

use super::future::Wakeups;
use super::join::Join;
use super::kind::Kind;
use super::payload::{self, Panic, Payload, contain};
use super::priority::Priority;
use super::reference::SlotRef;
use super::runnable::{Runnable, Yielder};
use super::slab;
use super::slot::{Children, Coroutine, Joiner, NOBODY, Slot, Ticket, UndoFn};
use super::ticket::Claim;
use crate::protocol::join::{AfterFinish, Progress};
use crate::protocol::park::UNCLAIMED;
use crate::stack::{self, Stack};
use crate::sys::control_block::ControlBlock;
use std::any::Any;
use std::panic::Location;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// What a goroutine's end needs from the scheduler.
pub(crate) trait Host: 'static {
    /// `scope` is the address of the `Children` that it is among.
    fn report_panic(goroutine: &SlotRef, scope: Option<usize>, panic: &(dyn Any + Send));
    /// Called before anybody can see that the goroutine has finished.
    fn count_finished(slot: &Slot);
    fn wake(claim: Claim);
}

/// How to spawn a goroutine.
pub(crate) struct Plan {
    pub runtime: u32,
    pub kind: Kind,
    pub stack_size: usize,
    pub priority: Priority,
    pub name: Option<String>,
    pub children: Option<Arc<Children>>,
    pub site: &'static Location<'static>,
}

/// Makes a goroutine that borrows nothing.
#[inline]
pub(crate) fn create_owned<T: Send + 'static>(
    plan: Plan,
    closure: impl FnOnce() -> T + Send + 'static,
) -> (Runnable, Join<T>) {
    // SAFETY: nothing is borrowed.
    unsafe { create(plan, closure) }
}

/// Makes a goroutine.
///
/// # Safety
/// What `F` and `T` borrow outlives the goroutine, up to the drop of its result.
#[inline]
pub(crate) unsafe fn create<F, T>(plan: Plan, closure: F) -> (Runnable, Join<T>)
where
    F: FnOnce() -> T + Send,
    T: Send,
{
    // SAFETY: the caller's promise, and the result is a `T`.
    unsafe { create_with(plan, |payload| payload.fill(closure)) }
}

/// Makes a goroutine whose body is a future. It must not be a real thread.
pub(crate) fn create_future<F>(plan: Plan, future: F, wakeups: Wakeups) -> (Runnable, Join<F::Output>)
where
    F: Future<Output: Send> + Send + 'static,
{
    assert!(plan.kind != Kind::RealThread);
    // SAFETY: nothing is borrowed, and the result is the future's output.
    unsafe { create_with(plan, |payload| payload.fill_with_future(future, wakeups)) }
}

/// # Safety
/// As for [`create`], and `fill` stores a body that is `Send` and gives a `T`.
#[inline(always)]
unsafe fn create_with<T: Send>(plan: Plan, fill: impl FnOnce(&mut Payload)) -> (Runnable, Join<T>) {
    let (slot, id) = slab::take();
    slot.runtime.store(plan.runtime, Relaxed);
    slot.home.store(NOBODY, Relaxed);
    slot.kind.store(plan.kind);
    slot.priority.store(plan.priority as u8, Relaxed);
    slot.id.store(id, Relaxed);
    slot.site.store(Some(plan.site));
    slot.stack_units.store((plan.stack_size / crate::stack::SIZE_UNIT) as u16, Relaxed);
    // SAFETY: invariant 1. The `Runnable` and the `Join` each get one of the two references.
    unsafe {
        if let Some(name) = plan.name {
            *slot.name.get() = Some(Box::new(name.into()));
        }
        if let Some(children) = plan.children {
            children.enter();
            *slot.children.get() = Some(children);
        }
        fill(&mut *slot.payload.get());
        slot.state.begin(2);
        (Runnable::assume(slot), Join::assume(SlotRef(slot)))
    }
}

impl Runnable {
    /// Gives a goroutine that has not started its stack. On failure the stack comes back.
    #[inline]
    pub(crate) fn bind<H: Host>(&mut self, stack: Stack) -> Result<(), (Stack, std::io::Error)> {
        let (slot, limit) = (self.slot(), stack.range().start);
        if !stack.is_guarded()
        // SAFETY: the stack is ours. `resume` arms it again, which then changes nothing.
            && let Err(error) = unsafe { stack::set_temporary_guard(limit, true) }
        {
            return Err((stack, error));
        }
        slot.stack_pointer.store(0, Relaxed);
        slot.unguarded.store(!stack.is_guarded(), Relaxed);
        slot.stack_limit.store(limit, Relaxed);
        let coroutine = Coroutine::with_stack(stack, move |yielder: &Yielder, _| {
            slot.yielder.store(ptr::from_ref(yielder).cast_mut().cast(), Relaxed);
            // SAFETY: this is the goroutine, and no coroutine is made for it after one has concluded.
            unsafe {
                if !slot.pauses() {
                    run_or_fail::<H>(slot, None);
                }
            }
        });
        assert!(self.coroutine().replace(coroutine).is_none());
        Ok(())
    }

    /// Gives a virtual thread that has just been bound to `stack` its thread-locals.
    #[inline]
    pub(crate) fn attach(&mut self, mut block: ControlBlock, stack: std::ops::Range<usize>) {
        block.set_stack(stack);
        *self.block() = Some(block);
    }

    /// Runs a goroutine that has not started to its end, on the caller's stack, which reaches down to `limit`.
    /// Returns the reference that this right had.
    pub(crate) fn run_here<H: Host>(self, limit: usize) -> SlotRef {
        assert!(!self.has_started());
        self.slot().stack_limit.store(limit, Relaxed);
        // SAFETY: invariant 3. It has not started, and this uses up the right to run it.
        unsafe { run_or_fail::<H>(self.slot(), None) };
        SlotRef(self.slot())
    }

    /// The hook of the wait in which it is suspended, and the token, if that wait was claimed.
    fn undo_hook(&self) -> Option<(NonNull<UndoFn>, Option<u32>)> {
        let hook = NonNull::new(self.slot().undo_hook.load(Relaxed)).filter(|_| self.has_started())?;
        let hook = Some(hook).filter(|hook| !stack::is_withheld(hook.addr().get()))?;
        Some((hook, self.slot().park.token().filter(|&token| token != UNCLAIMED)))
    }

    /// Whether abandoning it may wake others.
    pub(crate) fn needs_undo(&self) -> bool {
        self.undo_hook().is_some()
    }

    /// Ends a goroutine that will never run (again). One that has started is leaked with its stack.
    /// One that has not drops its closure, here, and so does a future between two polls.
    pub(crate) fn abandon<H: Host>(self, why: String) {
        if self.has_started() {
            if let Some((hook, token)) = self.undo_hook() {
                // SAFETY: invariant 7, and the frames stay suspended for ever. So does what they borrow: the
                // thread-locals of an M with such a borrower are never destroyed (see `scan::Borrowers`).
                contain(|| unsafe { (hook.as_ref().0.undo)(hook.as_ptr(), token) });
            }
            mark_abandoned::<H>(self.slot());
        } else {
            self.slot().between_polls.store(None);
            self.slot().parked_at.store(0, Relaxed); // the slot's next goroutine must find no stamp
            // SAFETY: invariant 3. It has not started, and now never will.
            unsafe { run_or_fail::<H>(self.slot(), Some(Box::new(why))) };
            self.slot().park.end_abandoned();
            drop(SlotRef(self.slot()));
        }
    }
}

impl Ticket {
    /// Ends this wait of a goroutine that is a real thread for good, unless it has been claimed. The thread wakes,
    /// and must not go on.
    pub(crate) fn abandon_blocked<H: Host>(self) {
        if self.slot.park.abandon_blocked(self.round) {
            if let Some(hook) = NonNull::new(self.slot.undo_hook.load(Relaxed)) {
                // SAFETY: invariant 7, and the thread never leaves an abandoned wait.
                contain(|| unsafe { (hook.as_ref().0.undo)(hook.as_ptr(), None) });
            }
            mark_abandoned::<H>(self.slot);
            H::wake(Claim::Blocked(self.slot));
        }
    }
}

/// The whole life of a goroutine: runs its closure, or fails with `failure`, and hands the result on.
///
/// # Safety
/// The caller has the right to the payload (invariant 3), which still holds the closure.
#[cfg_attr(not(debug_assertions), inline(always))]
unsafe fn run_or_fail<H: Host>(slot: &'static Slot, failure: Option<Panic>) {
    let runs = failure.is_none();
    // SAFETY: the caller's promise, and then `finish` says what is still ours (invariants 3, 4, 6).
    unsafe {
        let (operations, space) = payload::open(slot.payload.get());
        let failure = (operations.call)(space, failure);
        if let (Some(panic), true) = (failure, runs) {
            let scope = (*slot.children.get()).as_ref().map(|children| Arc::as_ptr(children).addr());
            H::report_panic(&slot.retain(), scope, &*panic);
        }
        slot.drop_locals();
        let children = (*slot.children.get()).take();
        if let (Some(children), Some(_)) = (&children, failure) {
            children.add_failure();
        }
        H::count_finished(slot);
        let remaining = slot.state.finish(false);
        slot.call_finish_hook();
        match remaining {
            AfterFinish::Nothing => {}
            AfterFinish::WakeJoiner => wake_joiner::<H>(slot),
            AfterFinish::DropResult => {
                slot.drops_result.store(true, Relaxed);
                contain(|| (operations.drop_result)(space));
                slot.drop_locals();
                slot.drops_result.store(false, Relaxed);
            }
        }
        slot.drop_locals();
        if let Some(claim) = children.and_then(|children| children.leave()) {
            H::wake(claim);
        }
    }
}

/// Tells the joiner of a started goroutine that it will never finish. Its scope waits for ever,
/// because other threads may still be using what it borrowed.
fn mark_abandoned<H: Host>(slot: &Slot) {
    // It may have been waiting in the destructor of its own result.
    if slot.state.progress() != Progress::Unfinished {
        return;
    }
    let remaining = slot.state.finish(true);
    slot.call_finish_hook();
    if remaining == AfterFinish::WakeJoiner {
        // SAFETY: invariant 4.
        unsafe { wake_joiner::<H>(slot) }
    }
}

/// # Safety
/// `JoinState::finish` said so.
#[inline(never)]
unsafe fn wake_joiner<H: Host>(slot: &Slot) {
    // SAFETY: invariant 4.
    match unsafe { (*slot.joiner.get()).take() } {
        Some(Joiner::Waiting(ticket)) => ticket.claim(0).map_or((), H::wake),
        Some(Joiner::Polling(waker)) => contain(|| waker.wake()),
        None => {}
    }
}
