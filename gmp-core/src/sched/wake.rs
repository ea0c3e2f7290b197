//! Making a goroutine runnable, from any thread: a spawn, a wake-up, or another goroutine's end.
//!
//! If its runtime has been dropped, it is abandoned instead. That may wake its joiner in turn.

use super::blocking::announced;
use super::context::Context;
use super::machine::Machine;
use super::processor::Local;
use super::recorder::Event;
use super::scheduler::Totals;
use super::{context, panics, registry};
use crate::goroutine::{self, Claim, Hooks, Priority, Runnable, Slot, SlotRef};
use crate::settings::OnPanic;
use crate::shim::Unintercepted;
use crate::util::counter::Counter;
use crate::util::inherited;
use crate::util::latency::ReadyStamp;
use std::any::Any;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::Write;
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

#[inline]
pub(crate) fn wake(claim: Claim) {
    if let Some(goroutine) = claim.into_runnable() {
        schedule(goroutine);
    }
}

/// Queues a woken goroutine: to run next on the caller's P, if that is of the same runtime.
#[inline(never)]
pub(crate) fn schedule(goroutine: Runnable) {
    let context = context::current();
    let Some(scheduler) = context.scheduler().filter(|scheduler| scheduler.id == goroutine.slot().runtime())
    else {
        return schedule_from_outside(goroutine);
    };
    let left = context.with_processor(|local| {
        scheduler.note(context.machine(&Unintercepted::enter()), || ready(&goroutine));
        let Some(local) = local else { return Some(goroutine) };
        // Of several that are woken in a row, most end up at the back of the queue.
        if local.shared.hot.next.is_empty() {
            goroutine.slot().prefetch_frames(local.pace.lately());
        }
        local.note_turn(&goroutine);
        local.sample_latency(goroutine.slot());
        if scheduler.idle.counts.is_unattended() && is_hand_over(context, local, &goroutine) {
            return local.shared.hot.next.replace(goroutine);
        }
        scheduler.push_next(local, goroutine);
        None
    });
    if let Some(_left) = left {
        schedule_from_outside(_left)
    }
}

/// Whether this P is about to run `goroutine` and has nothing else, so that another P would be woken for nothing. That
/// holds for a caller that has finished, and for a future, whose polls are short. sysmon notices if one is not.
#[inline(never)]
fn is_hand_over(context: &Context, local: &Local, goroutine: &Runnable) -> bool {
    !local.has_work()
        && !context.is_announced()
        && goroutine.slot().priority() == Priority::Normal
        && context.goroutine().is_some_and(|caller| caller.is_future() || caller.is_finished())
}

fn ready(goroutine: &Runnable) -> Event {
    Event::Ready { goroutine: goroutine.slot().id(), spawned: goroutine.is_new(), polled: false }
}

#[cold]
fn schedule_from_outside(goroutine: Runnable) {
    let Some(goroutine) = crate::poller::join_batch(goroutine) else { return };
    let orphan = registry::with(goroutine.slot().runtime(), |scheduler| {
        let Some(scheduler) = scheduler else { return Some(goroutine) };
        scheduler.note(None, || ready(&goroutine));
        goroutine.slot().parked_at.store(ReadyStamp::now().0, Relaxed);
        scheduler.inject(goroutine);
        None
    });
    match orphan {
        Some(future) if future.slot().is_between_polls() => abandon_on_new_thread(future),
        Some(orphan) => abandon(orphan),
        None => {}
    }
}

/// The caller of a waker may hold a lock that the future's destructor takes. This is needed only in the moment
/// between a runtime's leaving the registry and its abandoning the goroutines that are parked.
fn abandon_on_new_thread(future: Runnable) {
    let (sender, receiver) = std::sync::mpsc::channel();
    _ = crate::util::own_thread::start_thread(std::thread::Builder::new(), move || {
        _ = receiver.recv().map(abandon)
    });
    _ = sender.send(future).map_err(|no_thread| abandon(no_thread.0));
}

/// Adds one to this M's count if it is of the goroutine's runtime, else to that runtime's own.
#[inline(always)]
pub(super) fn count(slot: &Slot, own: impl Fn(&Machine) -> &Counter, shared: impl Fn(&Totals) -> &AtomicU64) {
    let (context, stays) = (context::current(), Unintercepted::enter());
    let is_own = context.scheduler().is_some_and(|scheduler| scheduler.id == slot.runtime());
    match context.machine(&stays).filter(|machine| is_own && !machine.is_rescuer()) {
        Some(machine) => own(machine).add(1),
        None => registry::with(slot.runtime(), |scheduler| {
            if let Some(scheduler) = scheduler {
                shared(&scheduler.totals).fetch_add(1, Release);
            }
        }),
    }
}

/// Ends a goroutine that cannot start. This drops its closure.
#[cold]
pub(super) fn refuse(goroutine: Runnable, error: &std::io::Error) {
    let why = format!("goroutine {} could not start: {error}", goroutine.slot().id());
    _ = writeln!(std::io::stderr(), "gmp: {why}");
    goroutine.abandon::<SchedulerHooks>(why);
}

pub(super) fn abandon(goroutine: Runnable) {
    if goroutine.needs_undo() { announced(|| abandon_and_undo(goroutine)) } else { abandon_now(goroutine) }
}

/// An undo hook may wake another goroutine of the dropped runtime, which needs one in turn, and so on down a
/// queue of any length. So the outermost call does them all, one after another. Nothing may switch meanwhile.
#[inline(never)]
fn abandon_and_undo(goroutine: Runnable) {
    thread_local! {
        // Without a destructor, so that it also serves a thread that is exiting.
        static BACKLOG: RefCell<Option<ManuallyDrop<VecDeque<Runnable>>>> = const { RefCell::new(None) };
    }
    BACKLOG.with(|backlog| {
        let is_nested = backlog.borrow().is_some();
        backlog.borrow_mut().get_or_insert_default().push_back(goroutine);
        if !is_nested {
            std::iter::from_fn(|| backlog.borrow_mut().as_mut()?.pop_front()).for_each(abandon_now);
            drop(backlog.take().map(ManuallyDrop::into_inner));
        }
    });
}

fn abandon_now(goroutine: Runnable) {
    let what =
        if goroutine.slot().is_between_polls() { "future did not finish" } else { "goroutine never ran" };
    goroutine.abandon::<SchedulerHooks>(format!("the {what}: its runtime was dropped"));
}

/// The scheduler's part in a goroutine's end.
pub(crate) struct SchedulerHooks;

impl Hooks for SchedulerHooks {
    #[inline(always)]
    fn report_panic(goroutine: &SlotRef, scope: Option<usize>, panic: &(dyn Any + Send)) {
        super::crowding::note_panic(panic);
        print_panic(goroutine, scope, panic);
        exit_if_forked(goroutine.slot(), 101);
    }

    #[inline(never)]
    fn count_finished(slot: &Slot) {
        count(slot, |machine| &machine.hot.finished, |totals| &totals.finished);
        exit_if_forked(slot, 0);
    }

    fn wake(claim: Claim) {
        wake(claim);
    }
}

/// A goroutine that ends in the child of its own fork has no M to go back to, and ends the process.
#[inline(always)]
fn exit_if_forked(slot: &Slot, status: i32) {
    #[cold]
    fn exit_if_caller(slot: &Slot, status: i32) {
        if context::current().goroutine().is_some_and(|caller| std::ptr::eq(caller, slot)) {
            std::process::exit(status);
        }
    }
    if inherited::is(slot.runtime()) {
        exit_if_caller(slot, status);
    }
}

#[cold]
#[inline(never)]
fn print_panic(goroutine: &SlotRef, scope: Option<usize>, panic: &(dyn Any + Send)) {
    let report = format!("{} panicked: {}", goroutine.describe(), goroutine::panic_message(panic));
    panics::record(goroutine, scope, &report);
    let report = format!("gmp: {report}\n");
    if context::scheduler().is_some_and(|scheduler| scheduler.settings.on_panic == OnPanic::Abort) {
        _ = std::io::stderr().write_all(report.as_bytes());
        std::process::abort();
    }
    // `eprint!` lets a test harness capture it, but panics if stderr is closed.
    _ = std::panic::catch_unwind(|| eprint!("{report}"));
}
