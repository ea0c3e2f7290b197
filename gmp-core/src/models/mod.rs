//! loom models of the core's protocols. Run them with `scripts/loom`.

mod futex;
mod inspection;
mod join;
mod lease;
mod park;
mod readiness;
mod ring;
mod scheduler;

use crate::fiber::{FiberCache, FiberPool, Request};
use crate::goroutine::{
    self, Caller, Claim, HookRef, Hooks, Join, Plan, Priority, Runnable, Slot, SlotRef, Stop,
};
use crate::shim::model::cell::Witness;
use crate::shim::model::thread::spawn;
use crate::shim::model::{Model, keep};
use std::any::Any;
use std::ptr::NonNull;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

const A_WHILE: Duration = Duration::from_secs(1);

/// A value that every thread of this execution can borrow.
fn shared<T: Default>() -> &'static T {
    keep(T::default())
}

/// For goroutines that a model runs by hand.
struct NoScheduler;

impl Hooks for NoScheduler {
    fn report_panic(_: &SlotRef, _: Option<usize>, _: &(dyn Any + Send)) {}

    fn count_finished(_: &Slot) {}

    fn wake(claim: Claim) {
        assert!(claim.into_runnable().is_none(), "only threads wait for these goroutines");
    }
}

static FIBERS: LazyLock<Arc<FiberPool>> = LazyLock::new(|| Arc::new(FiberPool::new()));

/// The body of their fibers, which [`resume`] passes the goroutine's slot.
unsafe fn live(slot: NonNull<()>) -> Request {
    // SAFETY: the caller runs as that goroutine, which has not started.
    unsafe {
        let caller = Caller::assume(slot.cast().as_ref());
        caller.call::<NoScheduler>().finish::<NoScheduler>();
        caller.release();
    }
    Request::Exit
}

fn resume(goroutine: Runnable) -> Stop {
    let slot = NonNull::from(goroutine.slot());
    // SAFETY: its fiber has no block to mount, and `live` expects this.
    unsafe { goroutine.resume(slot.cast()) }
}

/// A goroutine on a real stack. `body` is given its own slot.
fn goroutine<T: Send>(body: impl FnOnce(&'static Slot) -> T + Send + 'static) -> (Runnable, Join<T>) {
    let (stack_size, site) = (64 << 10, std::panic::Location::caller());
    let plan = Plan {
        runtime: 1,
        has_blocks: true,
        is_virtual: false,
        stack_size,
        priority: Priority::Normal,
        name: None,
        children: None,
        site,
    };
    let slot = shared::<OnceLock<&'static Slot>>();
    // SAFETY: nothing is borrowed.
    let (mut goroutine, join) = unsafe { goroutine::create(plan, || body(slot.get().unwrap())) };
    slot.get_or_init(|| goroutine.slot());
    // SAFETY: only `resume` runs the fibers of this pool.
    let mut fibers = unsafe { FiberCache::new(Arc::clone(&FIBERS), live, false) };
    goroutine.bind(fibers.take(goroutine.shape()).unwrap());
    (goroutine, join)
}

fn run_to_end(goroutine: Runnable) {
    FIBERS.keep(resume(goroutine).fiber.expect("it has ended"));
}

/// A goroutine that has left its stack to park, but has not been committed. It writes to `frames` as it goes on. Its
/// result is its token and what it then read from `message`.
fn parking_goroutine(
    [message, frames]: &'static [Witness; 2],
) -> (Runnable, goroutine::Ticket, Join<(Option<u32>, u32)>) {
    let (goroutine, join) = goroutine(move |slot| {
        let frame = std::hint::black_box([7u8; 6000]);
        goroutine::Ticket::begin(slot);
        // SAFETY: this is the goroutine in `slot`.
        unsafe { Caller::assume(slot).suspend(Request::Park, HookRef::NONE) };
        frames.add(1);
        assert!(*std::hint::black_box(&frame) == [7; 6000], "a live frame was released");
        let token = slot.park.token();
        (token, if token == Some(0) { message.get() } else { 0 })
    });
    let Some((goroutine, Request::Park)) = resume(goroutine).goroutine else { panic!("it did not park") };
    let ticket = goroutine::Ticket { slot: goroutine.slot(), round: goroutine.slot().park.round() };
    (goroutine, ticket, join)
}

/// The M's last use of a parking goroutine's frames, which whoever runs it next must come after, and its commit.
fn commit(goroutine: Runnable, frames: &Witness) {
    frames.add(1);
    goroutine.commit().map(run_to_end);
}

/// Claims `ticket`, and runs its goroutine if that falls to the winner. Returns whether it won.
fn wake(ticket: goroutine::Ticket, token: u32) -> bool {
    ticket.claim(token).map(|claim| claim.into_runnable().map(run_to_end)).is_some()
}
