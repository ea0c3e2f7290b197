//! A goroutine's closure, then its result, and the steps from one to the other.

use super::{Claim, Join, Joiner, NOBODY, Priority, Runnable, Slot, SlotRef, Team, slab};
use crate::protocol::life::{Estate, Progress};
use std::any::Any;
use std::mem::{self, ManuallyDrop, MaybeUninit};
use std::panic::{AssertUnwindSafe, Location, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub(super) type Panic = Box<dyn Any + Send>;
type Space = [MaybeUninit<usize>; 7];

/// What a goroutine's end needs from the scheduler.
pub(crate) trait Host: 'static {
    fn report_panic(goroutine: &SlotRef, panic: &(dyn Any + Send));
    /// Called before anybody can see that the goroutine has finished.
    fn count_finished(slot: &Slot);
    fn wake(claim: Claim);
}

/// How to spawn a goroutine.
pub(crate) struct Plan {
    pub runtime: u32,
    pub stack_size: usize,
    pub priority: Priority,
    pub name: Option<String>,
    pub team: Option<Arc<Team>>,
    pub site: &'static Location<'static>,
}

/// Holds a [`Stage`] in place if it fits, so that most goroutines need no allocation, or else boxed.
pub(super) struct Payload {
    operations: Option<&'static Operations>,
    space: Space,
}

impl Default for Payload {
    fn default() -> Self {
        Self { operations: None, space: [MaybeUninit::uninit(); 7] }
    }
}

union Stage<F, T> {
    closure: ManuallyDrop<F>,
    result: ManuallyDrop<Result<T, Panic>>,
}

/// A [`Stage`] with its types erased. All three need the right stage, and the right to it (invariant 3).
struct Operations {
    /// Calls the closure, or drops it in favour of a given failure. Returns the failure, if any.
    call: unsafe fn(*mut Space, Option<Panic>) -> Option<*const (dyn Any + Send)>,
    /// Moves the result to where the second pointer points.
    take_result: unsafe fn(*mut Space, *mut ()),
    drop_result: unsafe fn(*mut Space),
}

impl<F: FnOnce() -> T, T> Stage<F, T> {
    const IN_PLACE: bool =
        size_of::<Self>() <= size_of::<Space>() && align_of::<Self>() <= align_of::<Space>();
    const OPERATIONS: Operations =
        Operations { call: Self::call, take_result: Self::take_result, drop_result: Self::drop_result };

    unsafe fn locate(space: *mut Space) -> *mut Self {
        // SAFETY: `create` stored the box's pointer there.
        if Self::IN_PLACE { space.cast() } else { unsafe { space.cast::<*mut Self>().read() } }
    }

    unsafe fn call(space: *mut Space, failure: Option<Panic>) -> Option<*const (dyn Any + Send)> {
        // SAFETY: the stage holds the closure, which is moved out once, and replaced by the result.
        unsafe {
            let stage = Self::locate(space);
            let closure = AssertUnwindSafe(&mut (*stage).closure);
            let result = match failure {
                None => catch_unwind(move || ManuallyDrop::take({ closure }.0)()),
                Some(failure) => {
                    contain(|| ManuallyDrop::drop(closure.0));
                    Err(failure)
                }
            };
            (*stage).result = ManuallyDrop::new(result);
            (*stage).result.as_ref().err().map(|panic| &raw const **panic)
        }
    }

    unsafe fn take_result(space: *mut Space, target: *mut ()) {
        // SAFETY: the stage holds the result, the target has its type, and the box is freed once.
        unsafe {
            let stage = Self::locate(space);
            target.cast::<Result<T, Panic>>().write(ManuallyDrop::take(&mut (*stage).result));
            if !Self::IN_PLACE {
                drop(Box::from_raw(stage));
            }
        }
    }

    unsafe fn drop_result(space: *mut Space) {
        // SAFETY: as in `take_result`.
        unsafe {
            let stage = Self::locate(space);
            let _free = (!Self::IN_PLACE).then(|| Box::from_raw(stage));
            ManuallyDrop::drop(&mut (*stage).result);
        }
    }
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
    let (slot, id) = slab::take();
    slot.runtime.store(plan.runtime, Relaxed);
    slot.home.store(NOBODY, Relaxed);
    slot.held.store(false, Relaxed);
    slot.priority.store(plan.priority as u8, Relaxed);
    slot.id.store(id, Relaxed);
    slot.site.store(Some(plan.site));
    slot.stack_units.store((plan.stack_size / crate::stack::SIZE_UNIT) as u16, Relaxed);
    // SAFETY: invariant 1. The `Runnable` and the `Join` each get one of the two references.
    unsafe {
        if let Some(name) = plan.name {
            *slot.name.get() = Some(Box::new(name.into()));
        }
        if let Some(team) = plan.team {
            team.enter();
            *slot.team.get() = Some(team);
        }
        let payload = &mut *slot.payload.get();
        payload.operations = Some(&Stage::<F, T>::OPERATIONS);
        let (space, stage) = (&raw mut payload.space, Stage::<F, T> { closure: ManuallyDrop::new(closure) });
        if Stage::<F, T>::IN_PLACE {
            space.cast::<Stage<F, T>>().write(stage);
        } else {
            space.cast::<*mut Stage<F, T>>().write(Box::into_raw(Box::new(stage)));
        }
        slot.life.begin(2);
        (Runnable::assume(slot), Join::assume(SlotRef(slot)))
    }
}

/// # Safety
/// The caller has the right to the payload (invariant 3).
#[inline]
unsafe fn open(slot: &Slot) -> (&'static Operations, *mut Space) {
    let payload = slot.payload.get();
    // SAFETY: the caller's promise.
    unsafe { ((*payload).operations.expect("a goroutine's slot"), &raw mut (*payload).space) }
}

/// # Safety
/// The caller has the right to the result (invariant 3), whose type is `T`, and gives it up.
#[inline]
pub(super) unsafe fn take_result<T>(slot: &Slot) -> Result<T, Panic> {
    let mut result = MaybeUninit::<Result<T, Panic>>::uninit();
    // SAFETY: the caller's promise.
    unsafe {
        let (operations, space) = open(slot);
        (operations.take_result)(space, result.as_mut_ptr().cast());
        result.assume_init()
    }
}

/// The whole life of a goroutine: runs its closure, or fails with `failure`, and hands the result on.
///
/// # Safety
/// The caller has the right to the payload (invariant 3), which still holds the closure.
#[inline]
pub(super) unsafe fn conclude<H: Host>(slot: &'static Slot, failure: Option<Panic>) {
    let runs = failure.is_none();
    // SAFETY: the caller's promise, and then `finish` says what is still ours (invariants 3, 4, 6).
    unsafe {
        let (operations, space) = open(slot);
        let failure = (operations.call)(space, failure);
        if let (Some(panic), true) = (failure, runs) {
            H::report_panic(&slot.retain(), &*panic);
            crate::sys::arch::scrub::<4096>(); // panicking and printing leave thread-locals' addresses behind
        }
        slot.drop_locals();
        let team = (*slot.team.get()).take();
        if let (Some(team), Some(_)) = (&team, failure) {
            team.add_failure();
        }
        H::count_finished(slot);
        match slot.life.finish(false) {
            Estate::Nothing => {}
            Estate::WakeJoiner => wake_joiner::<H>(slot),
            Estate::DropResult => contain(|| (operations.drop_result)(space)),
        }
        slot.drop_locals();
        if let Some(claim) = team.and_then(|team| team.leave()) {
            H::wake(claim);
        }
    }
}

/// Tells the joiner of a started goroutine that it will never finish. Its scope waits for ever,
/// because other threads may still be using what it borrowed.
pub(super) fn write_off<H: Host>(slot: &Slot) {
    // It may have been waiting in the destructor of its own result.
    if slot.life.progress() == Progress::Unfinished && slot.life.finish(true) == Estate::WakeJoiner {
        // SAFETY: invariant 4.
        unsafe { wake_joiner::<H>(slot) }
    }
}

/// # Safety
/// `Life::finish` said so.
#[inline(never)]
unsafe fn wake_joiner<H: Host>(slot: &Slot) {
    // SAFETY: invariant 4.
    match unsafe { (*slot.joiner.get()).take() } {
        Some(Joiner::Waiting(ticket)) => ticket.claim(0).map_or((), H::wake),
        Some(Joiner::Polling(waker)) => contain(|| waker.wake()),
        None => {}
    }
}

/// Runs user code whose panic has nobody to go to. The panic hook has printed it already.
pub(super) fn contain(user_code: impl FnOnce()) {
    if let Err(panic) = catch_unwind(AssertUnwindSafe(user_code)) {
        catch_unwind(AssertUnwindSafe(|| drop(panic))).unwrap_or_else(mem::forget);
    }
}

pub(crate) fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let text =
        panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref::<String>().map(String::as_str));
    text.unwrap_or("(a payload that is not text)")
}
