//! loom models of the core's protocols. Run them with `scripts/loom`.

mod futex;
mod inspection;
mod join;
mod lease;
mod park;
mod readiness;
mod scheduler;

use crate::goroutine::{self, Claim, Host, Join, Plan, Priority, Request, Runnable, Slot, SlotRef};
use crate::shim::model::cell::Witness;
use crate::shim::model::thread::spawn;
use crate::shim::model::{Model, keep};
use crate::stack::pool;
use std::any::Any;
use std::sync::OnceLock;
use std::time::Duration;

const A_WHILE: Duration = Duration::from_secs(1);

/// A value that every thread of this execution can borrow.
fn shared<T: Default>() -> &'static T {
    keep(T::default())
}

/// For goroutines that a model runs by hand.
struct NoScheduler;

impl Host for NoScheduler {
    fn report_panic(_: &SlotRef, _: Option<usize>, _: &(dyn Any + Send)) {}

    fn count_finished(_: &Slot) {}

    fn wake(claim: Claim) {
        assert!(claim.into_runnable().is_none(), "only threads wait for these goroutines");
    }
}

/// A goroutine on a real stack. `body` is given its own slot.
fn goroutine<T: Send>(body: impl FnOnce(&'static Slot) -> T + Send + 'static) -> (Runnable, Join<T>) {
    let (stack_size, site) = (64 << 10, std::panic::Location::caller());
    let plan = Plan {
        runtime: 1,
        kind: Default::default(),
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
    goroutine.bind::<NoScheduler>(pool::take(stack_size, 0, &mut Vec::new()).unwrap()).unwrap();
    (goroutine, join)
}

fn run_to_end(mut goroutine: Runnable) {
    assert!(goroutine.resume() == Request::Exit);
    pool::give([goroutine.retire()]);
}

/// A goroutine that has left its stack to park, but has not been committed. Its result is its token and
/// what it then read from `message`.
fn parking_goroutine(message: &'static Witness) -> (Runnable, goroutine::Ticket, Join<(Option<u32>, u32)>) {
    let (mut goroutine, join) = goroutine(move |slot| {
        let frame = std::hint::black_box([7u8; 6000]);
        goroutine::Ticket::begin(slot);
        // SAFETY: this is the goroutine in `slot`.
        unsafe { goroutine::suspend(slot, Request::Park, goroutine::HookRef::NONE) };
        assert!(*std::hint::black_box(&frame) == [7; 6000], "a live frame was released");
        let token = slot.park.token();
        (token, if token == Some(0) { message.get() } else { 0 })
    });
    assert!(goroutine.resume() == Request::Park);
    let ticket = goroutine::Ticket { slot: goroutine.slot(), round: goroutine.slot().park.round() };
    (goroutine, ticket, join)
}

/// The M's last use of a parking goroutine, which whoever runs it next must come after, and its commit.
fn commit(goroutine: Runnable, ticket: goroutine::Ticket) {
    assert!(goroutine.depth() > 0);
    goroutine.commit(ticket.round).map(run_to_end);
}

/// Claims `ticket`, and runs its goroutine if that falls to the winner. Returns whether it won.
fn wake(ticket: goroutine::Ticket, token: u32) -> bool {
    ticket.claim(token).map(|claim| claim.into_runnable().map(run_to_end)).is_some()
}
