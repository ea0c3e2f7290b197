//! The way into the scheduler, for goroutines and plain threads alike.

use super::context::{self, Context, switchable};
use super::machine::Machine;
use super::{Scheduler, Tally, Totals, registry};
use crate::clock::{NEVER, Nanos};
use crate::protocol::park::UNCLAIMED;
use crate::settings::OnPanic;
use crate::sys::arch;
use crate::task::{self, Claim, Hook, Host, Reason, Request, Runnable, Slot, SlotRef, Ticket};
use std::any::Any;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::Write;
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

/// Queues a woken goroutine: to run next on the caller's P, if that is of the same runtime.
#[inline(never)]
pub(crate) fn schedule(goroutine: Runnable) {
    if let Some(context) = context::existing()
        && let Some((scheduler, _)) = context.machine_of(goroutine.slot().runtime())
        && let Some(held) = context.enter()
        && let Some(local) = &*held
    {
        scheduler.note_ready(&goroutine);
        return scheduler.push_next(local, goroutine);
    }
    schedule_from_outside(goroutine);
}

#[cold]
fn schedule_from_outside(goroutine: Runnable) {
    let orphan = registry::with(goroutine.slot().runtime(), |scheduler| match scheduler {
        Some(scheduler) => {
            scheduler.note_ready(&goroutine);
            scheduler.inject(goroutine);
            None
        }
        None => Some(goroutine),
    });
    if let Some(orphan) = orphan {
        abandon(orphan);
    }
}

pub(super) fn abandon(goroutine: Runnable) {
    if goroutine.needs_rescue() { announced(|| rescue(goroutine)) } else { write_off(goroutine) }
}

/// A rescue may wake another goroutine of the dropped runtime, which needs one in turn, and so on down a
/// queue of any length. So the outermost call does them all, one after another. Nothing may switch meanwhile.
#[inline(never)]
fn rescue(goroutine: Runnable) {
    thread_local! {
        // Without a destructor, so that it also serves a thread that is exiting.
        static BACKLOG: RefCell<Option<ManuallyDrop<VecDeque<Runnable>>>> = const { RefCell::new(None) };
    }
    BACKLOG.with(|backlog| {
        let is_nested = backlog.borrow().is_some();
        backlog.borrow_mut().get_or_insert_default().push_back(goroutine);
        if !is_nested {
            std::iter::from_fn(|| backlog.borrow_mut().as_mut()?.pop_front()).for_each(write_off);
            drop(backlog.take().map(ManuallyDrop::into_inner));
        }
    });
}

fn write_off(goroutine: Runnable) {
    goroutine.abandon::<Runtime>("the goroutine never ran: its runtime was dropped".into());
}

/// Counts and queues a new goroutine.
#[inline(never)]
pub(crate) fn launch(goroutine: Runnable) {
    count(goroutine.slot(), |machine| &machine.hot.spawned, |totals| &totals.spawned);
    schedule(goroutine);
}

/// Adds one to this M's count if it is of the goroutine's runtime, else to that runtime's own.
#[inline(always)]
fn count(slot: &Slot, own: impl Fn(&Machine) -> &Tally, shared: impl Fn(&Totals) -> &AtomicU64) {
    match context::existing().and_then(|context| context.machine_of(slot.runtime())) {
        Some((_, machine)) => own(machine).add(1),
        None => registry::with(slot.runtime(), |scheduler| {
            if let Some(scheduler) = scheduler {
                shared(&scheduler.totals).fetch_add(1, Release);
            }
        }),
    }
}

#[inline]
pub(crate) fn wake(claim: Claim) {
    if let Some(goroutine) = claim.settle() {
        schedule(goroutine);
    }
}

/// The scheduler's part in a goroutine's end.
pub(super) struct Runtime;

impl Host for Runtime {
    #[cold]
    #[inline(never)]
    fn report_panic(goroutine: &SlotRef, panic: &(dyn Any + Send)) {
        let report = format!("gmp: {} panicked: {}\n", goroutine.describe(), task::panic_message(panic));
        if context::current()
            .scheduler()
            .is_some_and(|scheduler| scheduler.settings.on_panic == OnPanic::Abort)
        {
            _ = std::io::stderr().write_all(report.as_bytes());
            std::process::abort();
        }
        // `eprint!` lets a test harness capture it, but panics if stderr is closed.
        _ = std::panic::catch_unwind(|| eprint!("{report}"));
    }

    #[inline(never)]
    fn count_finished(slot: &Slot) {
        count(slot, |machine| &machine.hot.finished, |totals| &totals.finished);
    }

    fn wake(claim: Claim) {
        wake(claim);
    }
}

/// The runtime of a caller that can be parked.
pub(crate) fn parking_scheduler() -> Option<&'static Scheduler> {
    switchable().and_then(|_| context::current().scheduler())
}

/// Whether the caller is a goroutine on an M that it cannot leave.
#[inline(never)]
pub(crate) fn holds_thread() -> bool {
    context::existing().is_some_and(|context| context.goroutine.get().is_some()) && switchable().is_none()
}

/// The number of the caller's P; 0 if it has none.
pub(crate) fn processor_index() -> usize {
    context::current().enter().and_then(|held| held.as_ref().map(|local| local.shared.index)).unwrap_or(0)
}

/// Switches away if the caller is a goroutine that may. Returns whether it did.
#[cfg_attr(not(debug_assertions), inline(always))]
fn try_suspend(request: Request) -> bool {
    // SAFETY: there is no hook.
    unsafe { try_suspend_with(request, ptr::null()) }
}

/// # Safety
/// `rescue` is as `task::suspend` demands.
#[cfg_attr(not(debug_assertions), inline(always))]
unsafe fn try_suspend_with(request: Request, rescue: *const Hook) -> bool {
    let Some(slot) = switchable() else { return false };
    arch::scrub_dead_stack(); // the switch's frames go where `switchable` has just been
    // SAFETY: that is the calling goroutine, and it is not unwinding.
    unsafe { task::suspend(slot, request, rescue) };
    true
}

#[inline(always)]
pub(crate) fn yield_now() {
    arch::scrub_dead_stack();
    if !try_suspend(Request::Yield) {
        std::thread::yield_now();
    }
}

#[inline]
pub(crate) fn yield_point() {
    if context::spend() {
        overrun();
    }
    arch::scrub_dead_stack();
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
    arch::scrub_dead_stack();
    try_suspend(Request::Overrun);
}

/// Waits until `ticket`, which the caller has begun, is claimed or `deadline` passes. Returns the token.
///
/// # Safety
/// `rescue` is as `task::suspend` demands.
#[inline(always)]
pub(crate) unsafe fn park(
    ticket: Ticket,
    reason: Reason,
    deadline: Nanos,
    rescue: *const Hook,
) -> Option<u32> {
    let slot = ticket.slot;
    slot.reason.store(Some(reason));
    slot.deadline.store(deadline, Relaxed);
    // SAFETY: the caller's promise.
    let switched = unsafe { try_suspend_with(Request::Park, rescue) };
    if !switched {
        block_thread(ticket, deadline);
    }
    let token = slot.park.token().filter(|&token| token != UNCLAIMED);
    if switched && deadline != NEVER && token.is_some() {
        cancel_timer(ticket);
    }
    token
}

#[inline(never)]
fn cancel_timer(ticket: Ticket) {
    context::current().scheduler().expect("a goroutine has a runtime").cancel_timer(ticket);
}

#[inline(never)]
fn block_thread(ticket: Ticket, deadline: Nanos) {
    // An answer from another CPU often comes sooner than the thread could be put to sleep.
    for _ in 0..if has_other_cpus() { 64 } else { 0 } {
        if ticket.slot.park.is_open(ticket.round) {
            std::hint::spin_loop();
        }
    }
    ticket.slot.parked_at.store(crate::clock::now(), Relaxed);
    announced(|| ticket.block_thread(deadline));
}

fn has_other_cpus() -> bool {
    static MANY: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| crate::settings::cpus() > 1);
    *MANY
}

/// Runs `call` as a plain thread would, and lets sysmon know that it may block.
#[inline]
pub(crate) fn announced<T>(call: impl FnOnce() -> T) -> T {
    struct Announcement(&'static Context, &'static Machine);
    impl Drop for Announcement {
        fn drop(&mut self) {
            self.1.hot.announcements.add(1);
            self.0.switchable.set(Some(self.1));
        }
    }
    fn announce() -> Option<Announcement> {
        let context = context::existing()?;
        let (machine, scheduler) = context.switchable.take().zip(context.scheduler())?;
        machine.hot.announcements.add(1);
        // With an idle P, only this P's timers would have to wait.
        let has_timers = |held: super::worker::Held<'_>| {
            held.as_ref().is_some_and(|local| local.shared.timers.earliest() != NEVER)
        };
        if scheduler.seekers.idle() == 0 || context.enter().is_some_and(has_timers) {
            scheduler.sysmon.rouse();
        }
        Some(Announcement(context, machine))
    }
    // Nothing switches until it drops, so the context stays this thread's.
    let _announcement = announce();
    call()
}

/// Whether a short spin could end a wait sooner than parking would.
#[inline(never)]
pub(crate) fn can_spin() -> bool {
    let context = context::existing().filter(|context| context.switchable.get().is_some());
    let Some((context, scheduler)) = context.zip(context.and_then(Context::scheduler)) else {
        return has_other_cpus();
    };
    scheduler.cpus > 1
        && scheduler.procs() > scheduler.seekers.idle() + scheduler.seekers.spinning() + 1
        && context.enter().is_some_and(|held| held.as_ref().is_some_and(|local| !local.has_work()))
}
