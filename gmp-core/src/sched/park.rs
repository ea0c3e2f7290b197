//! Leaving the thread to other goroutines: yielding and parking. A caller that cannot switch blocks its thread.

use super::blocking::announced;
use super::context;
use super::scheduler::{Scheduler, TimerPlace};
use super::test_state::FakeClock;
use super::timers::Timer;
use super::{fake_time, quiescence, real_thread};
use crate::clock::{NEVER, Nanos};
use crate::fiber::Request;
use crate::goroutine::{HookRef, Reason, Ticket};
use crate::protocol::park::UNCLAIMED;
use crate::shim;
use crate::tuning;
use std::sync::atomic::Ordering::{Relaxed, Release};

/// The runtime whose poller is to watch a descriptor for the caller. Everybody else polls for themselves.
#[inline]
pub(crate) fn polling_scheduler() -> Option<&'static Scheduler> {
    let context = context::current();
    // A fake clock must know that the thread waits, and until when.
    context
        .scheduler()
        .filter(|it| context.can_switch() || context.is_on_real_thread() || it.fake_clock().is_some())
}

/// The number of the caller's P; 0 if it has none.
pub(crate) fn processor_index() -> usize {
    context::current().with_processor(|local| local.map_or(0, |local| local.shared.index))
}

#[inline(always)]
pub(crate) fn yield_now() {
    if !context::current().try_suspend(Request::Yield, HookRef::NONE) {
        real_thread::halt_if_stopped();
        shim::yield_thread();
    }
}

/// Yields only if other goroutines wait for the caller's P, and returns whether it has.
pub(crate) fn yield_to_others() -> bool {
    let has_others = context::current().with_processor(|local| local.is_some_and(|local| local.has_work()));
    has_others.then(yield_now).is_some()
}

#[inline]
pub(crate) fn yield_point() {
    if context::current().spend() {
        overrun();
    }
}

#[inline]
pub(crate) fn yield_point_with_id() -> u64 {
    yield_point();
    context::current().waiter().id()
}

#[inline]
pub(crate) fn checkpoint() {
    if context::current().is_alerted() {
        overrun();
    }
}

#[cold]
#[inline(never)]
fn overrun() {
    if !context::current().try_suspend(Request::Overrun, HookRef::NONE) {
        real_thread::halt_if_stopped();
    }
}

/// Waits for a P, after an intercepted call that has cost the caller its own. That is no yield point of the caller's
/// choosing: it may be an allocator that has read a file under its lock. So until the lifeguard runs, the caller goes
/// on without a P, as far as its next yield point.
#[cold]
pub(crate) fn regain_processor() {
    let context = context::current();
    if context.waiter().is_pinned.load(Relaxed) {
        context.try_suspend(Request::Overrun, HookRef::NONE);
    } else if context.scheduler().is_some_and(|scheduler| scheduler.queues.lifeguard.get().is_some()) {
        context.try_suspend(Request::Preempted, HookRef::NONE);
    }
}

/// For a goroutine that is about to make a call that may block: waits while that could take the runtime's last thread.
#[inline]
pub(crate) fn await_thread() {
    #[cold]
    #[inline(never)]
    fn wait(scheduler: &Scheduler) {
        let slot = context::current().waiter();
        let mut is_first = false;
        while scheduler.idle.is_out_of_threads() && !slot.is_pinned.load(Relaxed) {
            let mut idle = scheduler.idle.lock();
            if !scheduler.idle.is_out_of_threads() {
                break;
            }
            let ticket = Ticket::begin(slot);
            if is_first {
                idle.lists.callers.push_front(ticket)
            } else {
                idle.lists.callers.push_back(ticket)
            }
            drop(idle);
            park(ticket, &"a thread to block in (max_threads)", NEVER, HookRef::NONE);
            is_first = true;
        }
        // This call may turn out to be quick, and so leave the thread to the next.
        let next = scheduler.idle.lock().lists.callers.pop_front();
        if let Some(a) = next.and_then(|next| next.claim(0)) {
            super::wake::wake(a)
        }
    }
    if let Some(scheduler) = context::scheduler().filter(|scheduler| scheduler.idle.is_out_of_threads())
        && context::current().can_switch()
    {
        wait(scheduler);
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
    let (context, slot) = (context::current(), ticket.slot);
    slot.reason.store(Some(reason));
    slot.deadline.store(deadline, Relaxed);
    let timer = if deadline != NEVER && context.can_switch() { set_timer(ticket, deadline) } else { None };
    // A goroutine that is resumed only to take a signal finds its wait still open.
    let token = loop {
        if !context.try_suspend(Request::Park, undo_hook) {
            ticket.with_hook(undo_hook, || block_thread(ticket, deadline));
        }
        if let Some(token) = slot.park.token() {
            break Some(token).filter(|&token| token != UNCLAIMED);
        }
    };
    if let Some(timer) = timer.filter(|_| token.is_some() || context.signals.handled.load(Relaxed) != 0) {
        cancel_timer(timer, ticket);
    }
    token
}

/// Like [`park`], for a wait that std's `unpark` of the caller's thread must end too.
pub(crate) fn block_in_std(ticket: Ticket, reason: Reason, deadline: Nanos) {
    ticket.slot.sleeps_in_std.store(true, Release);
    announced(|| park(ticket, reason, deadline, HookRef::NONE));
    ticket.slot.sleeps_in_std.store(false, Relaxed);
    checkpoint();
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
fn set_timer(ticket: Ticket, deadline: Nanos) -> Option<TimerPlace> {
    let scheduler = context::scheduler()?;
    Some(
        context::current()
            .with_processor(|local| scheduler.set_timer(local.as_deref(), Timer::Wait(ticket), deadline)),
    )
}

#[inline(never)]
fn cancel_timer(timer: TimerPlace, ticket: Ticket) {
    context::scheduler().inspect(|scheduler| scheduler.cancel_timer(timer, &Timer::Wait(ticket)));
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
    if let Some(scheduler) = context::scheduler().filter(|it| !crate::util::inherited::is(it.id)) {
        quiescence::note_blocked(scheduler, ticket);
    }
    match context::current().is_on_real_thread() {
        true => real_thread::block(ticket, deadline),
        false => announced(|| ticket.block_thread(deadline)),
    }
}

fn has_other_cpus() -> bool {
    static CPUS: crate::sys::memo::Memo = crate::sys::memo::Memo::new(crate::settings::cpus);
    CPUS.get() > 1
}

/// Whether a short spin could end a wait sooner than parking would.
#[inline(never)]
pub(crate) fn can_spin() -> bool {
    let context = context::current();
    let Some(scheduler) = context.scheduler().filter(|_| context.can_switch()) else {
        return has_other_cpus();
    };
    scheduler.cpus.load() > 1
        && scheduler.procs() > scheduler.idle.counts.idle() + scheduler.idle.counts.spinning() + 1
        && context.with_processor(|local| local.is_some_and(|local| !local.has_work()))
}
