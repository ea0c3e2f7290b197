//! Leaving the thread to other goroutines: yielding and parking. A caller that cannot switch blocks its thread.

use super::blocking::announced;
use super::context::{self, Context, switchable};
use super::state::Scheduler;
use super::test_state::FakeClock;
use super::{fake_time, real_thread};
use crate::clock::{NEVER, Nanos};
use crate::goroutine::{HookRef, Kind, Reason, Request, Ticket};
use crate::protocol::park::UNCLAIMED;
use crate::scan::scrub;
use crate::shim;
use crate::tuning;
use std::sync::atomic::Ordering::Relaxed;

/// The runtime of a caller that can be parked.
fn parking_scheduler() -> Option<&'static Scheduler> {
    switchable().and_then(|_| context::current().scheduler())
}

/// The runtime whose poller is to watch a descriptor for the caller. Everybody else polls for themselves.
pub(crate) fn polling_scheduler() -> Option<&'static Scheduler> {
    // A fake clock must know that the thread waits, and until when.
    let needs_poller = |context: &&Context| context.on_real_thread.get() || fake_time::current().is_some();
    parking_scheduler().or_else(|| context::existing().filter(needs_poller)?.scheduler())
}

/// Whether the caller is a goroutine on an M that it cannot leave.
#[inline(never)]
pub(crate) fn holds_thread() -> bool {
    context::existing().is_some_and(|context| context.goroutine.get().and(context.machine()).is_some())
        && switchable().is_none()
}

/// The number of the caller's P; 0 if it has none.
pub(crate) fn processor_index() -> usize {
    context::current().enter().and_then(|held| held.as_ref().map(|local| local.shared.index)).unwrap_or(0)
}

#[inline(always)]
pub(crate) fn yield_now() {
    scrub::after_call();
    if !context::try_suspend(Request::Yield, HookRef::NONE) {
        real_thread::halt_if_stopped();
        shim::yield_thread();
    }
}

#[inline]
pub(crate) fn yield_point() {
    if context::spend() {
        overrun();
    }
    scrub::after_call();
}

#[inline]
pub(crate) fn yield_point_with_id() -> u64 {
    let (is_spent, id) = context::spend_with_id();
    if is_spent {
        overrun();
    }
    scrub::after_call();
    id
}

#[inline]
pub(crate) fn checkpoint() {
    if context::is_alerted() {
        overrun();
    }
}

#[cold]
#[inline(never)]
fn overrun() {
    scrub::after_call();
    if !context::try_suspend(Request::Overrun, HookRef::NONE) {
        real_thread::halt_if_stopped();
    }
}

/// Waits until `ticket`, which the caller has begun, is claimed or `deadline` passes. Returns the token.
#[inline(always)]
pub(crate) fn park(ticket: Ticket, reason: Reason, deadline: Nanos, undo_hook: HookRef<'_>) -> Option<u32> {
    if deadline != NEVER
        && let Some(fake) = fake_time::current()
    {
        return park_on_fake_clock(fake, ticket, reason, deadline, undo_hook);
    }
    let slot = ticket.slot;
    slot.reason.store(Some(reason));
    slot.deadline.store(deadline, Relaxed);
    let switched = context::try_suspend(Request::Park, undo_hook);
    if !switched {
        ticket.with_hook(undo_hook, || block_thread(ticket, deadline));
    }
    let token = slot.park.token().filter(|&token| token != UNCLAIMED);
    if switched && deadline != NEVER && token.is_some() {
        cancel_timer(ticket);
    }
    token
}

#[cold]
#[inline(never)]
fn park_on_fake_clock(
    fake: &FakeClock,
    ticket: Ticket,
    reason: Reason,
    deadline: Nanos,
    undo_hook: HookRef<'_>,
) -> Option<u32> {
    let wait = || fake_time::limit(fake, ticket, deadline, || park(ticket, reason, NEVER, undo_hook));
    if std::thread::panicking() { super::panics::while_unwinding(wait) } else { wait() }
}

#[inline(never)]
fn cancel_timer(ticket: Ticket) {
    context::current().scheduler().expect("a goroutine has a runtime").cancel_timer(ticket);
}

#[inline(never)]
fn block_thread(ticket: Ticket, deadline: Nanos) {
    // An answer from another CPU often comes sooner than the thread could be put to sleep.
    for _ in 0..if has_other_cpus() { tuning::THREAD_SPINS } else { 0 } {
        if ticket.slot.park.is_open(ticket.round) {
            std::hint::spin_loop();
        }
    }
    ticket.slot.parked_at.store(crate::clock::now(), Relaxed);
    // To sleep or park for ever is how a process waits to be killed.
    if let Some(reason) =
        ticket.slot.reason.load().filter(|reason| deadline == NEVER && !["sleep", "park"].contains(reason))
    {
        crate::sys::fork::abort_if_left_alone(reason, || ticket.slot.park.is_open(ticket.round));
    }
    if let Some(scheduler) = context::current().scheduler().filter(|it| !crate::util::inherited::is(it.id)) {
        scheduler.note_blocked(ticket);
    }
    match ticket.slot.kind() {
        Kind::RealThread => real_thread::block(ticket, deadline),
        _ => announced(|| ticket.block_thread(deadline)),
    }
}

fn has_other_cpus() -> bool {
    static CPUS: crate::sys::memo::Memo = crate::sys::memo::Memo::new(crate::settings::cpus);
    CPUS.get() > 1
}

/// Whether a short spin could end a wait sooner than parking would.
#[inline(never)]
pub(crate) fn can_spin() -> bool {
    let context = context::existing().filter(|context| context.switchable.get().is_some());
    let Some((context, scheduler)) = context.zip(context.and_then(Context::scheduler)) else {
        return has_other_cpus();
    };
    scheduler.cpus.load() > 1
        && scheduler.procs() > scheduler.idle_counts.idle() + scheduler.idle_counts.spinning() + 1
        && context.enter().is_some_and(|held| held.as_ref().is_some_and(|local| !local.has_work()))
}
