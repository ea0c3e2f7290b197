//! The steps of a goroutine's state: it is created, runs its closure, and then finishes, unless it is abandoned.

use super::caller::Caller;
use super::future::Wakeups;
use super::join::Join;
use super::payload::{self, Panic, Payload, contain};
use super::priority::Priority;
use super::reference::SlotRef;
use super::runnable::Runnable;
use super::slab;
use super::slot::{Children, Joiner, Kind, NOBODY, Slot, Ticket, UndoFn};
use super::ticket::Claim;
use crate::protocol::park::UNCLAIMED;
use crate::stack;
use std::any::Any;
use std::panic::Location;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// What a goroutine's end needs from the scheduler.
pub(crate) trait Hooks: 'static {
    /// `scope` is the address of the `Children` that it is among.
    fn report_panic(goroutine: &SlotRef, scope: Option<usize>, panic: &(dyn Any + Send));
    /// Called before anybody can see that the goroutine has finished.
    fn count_finished(slot: &Slot);
    fn wake(claim: Claim);
}

/// How to spawn a goroutine.
pub(crate) struct Plan {
    pub runtime: u32,
    /// Whether the runtime has control blocks.
    pub has_blocks: bool,
    pub is_virtual: bool,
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
    let kind = match (plan.has_blocks, plan.is_virtual) {
        (true, true) => Kind::Fresh,
        (true, false) => Kind::Pooled,
        (false, _) => Kind::RealThread,
    };
    // SAFETY: the caller's promise, and the result is a `T`.
    unsafe { create_with(plan, kind, |payload| payload.fill(closure)) }
}

/// Makes a goroutine whose body is a future.
pub(crate) fn create_future<F>(plan: Plan, future: F, wakeups: Wakeups) -> (Runnable, Join<F::Output>)
where
    F: Future<Output: Send> + Send + 'static,
{
    // SAFETY: nothing is borrowed, and the result is the future's output.
    unsafe { create_with(plan, Kind::Pooled, |payload| payload.fill_with_future(future, wakeups)) }
}

/// # Safety
/// As for [`create`], and `fill` stores a body that is `Send` and gives a `T`.
#[inline(always)]
unsafe fn create_with<T: Send>(
    plan: Plan,
    kind: Kind,
    fill: impl FnOnce(&mut Payload),
) -> (Runnable, Join<T>) {
    let slot = describe(plan, kind);
    // SAFETY: invariant 1. The `Runnable` and the `Join` each get one of the two references.
    unsafe {
        fill(&mut *slot.payload.get());
        slot.state.begin(2);
        (Runnable::assume(slot), Join::assume(SlotRef(slot)))
    }
}

/// Takes a slot, and fills in all but its payload.
fn describe(plan: Plan, kind: Kind) -> &'static Slot {
    let (slot, id) = slab::take();
    slot.runtime.store(plan.runtime, Relaxed);
    slot.last_machine.store(NOBODY, Relaxed);
    slot.is_pinned.store(false, Relaxed);
    slot.kind.store(kind);
    slot.is_virtual.store(plan.is_virtual, Relaxed);
    slot.priority.store(plan.priority as u8, Relaxed);
    slot.id.store(id, Relaxed);
    slot.site.store(Some(plan.site));
    slot.stack_units.store((plan.stack_size / crate::stack::SIZE_UNIT) as u16, Relaxed);
    // SAFETY: invariant 1.
    unsafe {
        if let Some(name) = plan.name {
            *slot.name.get() = Some(Arc::new(name));
            slot.std_state.store(if kind == Kind::Fresh { super::std_thread::NAMED } else { 0 }, Relaxed);
        }
        if let Some(children) = plan.children {
            children.enter();
            *slot.children.get() = Some(children);
        }
    }
    slot
}

/// The proof that a goroutine's closure has returned, and that its result has gone where it belongs.
#[must_use]
pub(crate) struct Returned(&'static Slot, std::marker::PhantomData<*const ()>);

impl Caller {
    /// Calls the closure, or gives the result of a future that is ready.
    ///
    /// # Safety
    /// The caller is the goroutine, and calls this once.
    #[inline(always)]
    pub(crate) unsafe fn call<H: Hooks>(self) -> Returned {
        // SAFETY: the caller's promise, and invariant 3.
        unsafe { call_or_fail::<H>(self.slot(), None) }
    }

    /// Lets go of the slot, which may be another goroutine's from now on.
    ///
    /// # Safety
    /// The caller has finished, and neither it nor the holder of its `Runnable` uses the slot again.
    #[inline(always)]
    pub(crate) unsafe fn release(self) {
        self.slot().fiber.store(None);
        drop(SlotRef(self.slot()));
    }
}

/// # Safety
/// The caller has the right to the payload (invariant 3), which still holds the closure.
#[cfg_attr(not(debug_assertions), inline(always))]
unsafe fn call_or_fail<H: Hooks>(slot: &'static Slot, failure: Option<Panic>) -> Returned {
    let runs = failure.is_none();
    // SAFETY: the caller's promise, and then `JoinState::store_result` says whose the result is (invariants 3 and 6).
    unsafe {
        let (operations, space) = payload::open(slot.payload.get());
        if let Some(panic) = (operations.call)(space, failure) {
            let children = (*slot.children.get()).as_ref();
            children.inspect(|children| children.add_failure());
            if runs {
                H::report_panic(
                    &slot.retain(),
                    children.map(|children| Arc::as_ptr(children).addr()),
                    &*panic,
                );
            }
        }
        if !slot.state.store_result() {
            contain(|| (operations.drop_result)(space));
        }
        slot.drop_locals();
    }
    Returned(slot, std::marker::PhantomData)
}

impl Returned {
    /// Tells whoever waits for the goroutine.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn finish<H: Hooks>(self) {
        let slot = self.0;
        // SAFETY: invariants 3 and 6. A `Returned` is not `Send`, and its maker ran as the goroutine.
        let children = unsafe {
            slot.drop_locals();
            (*slot.children.get()).take()
        };
        H::count_finished(slot);
        announce_end::<H>(slot, false);
        // SAFETY: as above. A joiner's waker may have made some.
        unsafe { slot.drop_locals() };
        if let Some(claim) = children.and_then(|children| children.leave()) {
            H::wake(claim);
        }
    }
}

#[inline(always)]
fn announce_end<H: Hooks>(slot: &Slot, is_abandoned: bool) {
    #[inline(never)]
    fn wake<H: Hooks>(joiner: Option<Joiner>) {
        match joiner {
            Some(Joiner::Waiting(ticket)) => ticket.claim(0).map_or((), H::wake),
            Some(Joiner::Polling(waker)) => contain(|| waker.wake()),
            None => {}
        }
    }
    let is_awaited = slot.state.finish(is_abandoned);
    slot.call_finish_hook();
    if is_awaited {
        // SAFETY: invariant 4.
        wake::<H>(unsafe { (*slot.joiner.get()).take() });
    }
}

impl Runnable {
    /// Calls the closure of a goroutine that has not started on the caller's stack, which reaches down to `limit`.
    /// Also returns the reference that this right had.
    pub(crate) fn call_here<H: Hooks>(self, limit: usize) -> (Returned, SlotRef) {
        assert!(self.is_new());
        self.slot().stack_limit.store(limit, Relaxed);
        // SAFETY: invariant 3. It has not started, and this uses up the right to run it.
        (unsafe { call_or_fail::<H>(self.slot(), None) }, SlotRef(self.slot()))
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

    /// Ends a goroutine that will never run (again). One that has started is leaked with its fiber, and its scope
    /// waits for ever, because other threads may still be using what it borrowed. One that has not started drops its
    /// closure, here, and so does a future between two polls.
    pub(crate) fn abandon<H: Hooks>(self, why: String) {
        if self.has_started() {
            self.slot().park.abandon_open(self.slot().park.round()); // if it was to run only for a signal
            if let Some((hook, token)) = self.undo_hook() {
                // SAFETY: invariant 7, and the frames stay suspended for ever, as do their thread-locals.
                contain(|| unsafe { (hook.as_ref().0.undo)(hook.as_ptr(), token) });
            }
            announce_end::<H>(self.slot(), true);
        } else {
            self.slot().between_polls.store(None);
            self.slot().parked_at.store(0, Relaxed); // the slot's next goroutine must find no stamp
            // SAFETY: invariant 3. It has not started, and now never will.
            unsafe { call_or_fail::<H>(self.slot(), Some(Box::new(why))) }.finish::<H>();
            self.slot().park.end_abandoned();
            drop(SlotRef(self.slot()));
        }
    }
}

impl Ticket {
    /// Ends this wait of a goroutine that is a real thread for good, unless it has been claimed. The thread wakes,
    /// and must not go on.
    pub(crate) fn abandon_blocked<H: Hooks>(self) {
        if self.slot.park.abandon_blocked(self.round) {
            if let Some(hook) = NonNull::new(self.slot.undo_hook.load(Relaxed)) {
                // SAFETY: invariant 7, and the thread never leaves an abandoned wait.
                contain(|| unsafe { (hook.as_ref().0.undo)(hook.as_ptr(), None) });
            }
            announce_end::<H>(self.slot, true);
            H::wake(Claim::Blocked(self.slot));
        }
    }
}
