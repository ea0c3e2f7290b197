//! The process's side of signals. `sched::signals` has a goroutine's.
//!
//! **`main` leads.** Under `#[gmp::main]` the initial thread *stands in* for it: it has the same mask, and Linux gives
//! it the process's signals first. When `main` blocks more, its call returns only once that thread and every M have
//! followed. The runtime's other threads block all signals from their start.
//!
//! A signal that `main` blocks may be one that a parked goroutine would take. So one thread watches for pending
//! signals, and *nudges* those goroutines: it resumes them without ending their waits. The first to have a thread
//! gets the signal from the kernel.

use super::call::EndedBy;
use crate::clock::{self, MILLI};
use crate::goroutine::{Runnable, Slot, slab};
use crate::parking::{Ticket, Wait};
use crate::protocol::park::{Seen, UNCLAIMED};
use crate::sched::signals::{self, NUDGE_BEGUN, NUDGE_WANTED, Signals};
use crate::sched::{self, context, registry};
use crate::shim::{self, Mutex, Unintercepted, lock};
use crate::sys::control_block;
use crate::sys::sending::{self, Arrivals, Signal};
use crate::sys::signals::Mask;
use crate::util::intercepting::is_running;
use crate::util::observer;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr};
use crossbeam_utils::atomic::AtomicCell;
use libc::c_int;
use std::ptr;
use std::time::Duration;

/// How long `main` waits for a thread to follow its mask. One may be stuck behind a lock that `main` holds.
const PATIENCE: clock::Nanos = 5000 * MILLI;

/// The signals of `main`, while that is a goroutine.
static MAIN: AtomicPtr<Signals> = AtomicPtr::new(ptr::null_mut());
/// The initial thread's wait, and whether `main` has ended.
static STAND_IN: Mutex<(Option<Ticket>, bool)> = Mutex::new((None, false));
static STAND_IN_MASK: AtomicCell<Option<Mask>> = AtomicCell::new(None);
/// Some slot has [`NUDGE_WANTED`].
static NUDGES_WANTED: AtomicBool = AtomicBool::new(false);

/// For the goroutine that runs `main`. Dropping it ends [`stand_in`].
#[derive(Debug)]
pub struct Main(bool);

impl Main {
    /// For the thread that is about to start `main`. It does nothing unless that is the initial thread.
    #[must_use]
    pub fn of_caller() -> Self {
        let leads = is_running() && sending::is_initial_thread() && !context::current().in_goroutine();
        if leads {
            *lock(&STAND_IN) = (None, false);
            STAND_IN_MASK.store(Some(signals::resting()));
        }
        Self(leads)
    }

    /// Makes the calling goroutine `main`.
    pub fn begin(&self) {
        if self.0 {
            MAIN.store(ptr::from_ref(&context::current().signals).cast_mut(), Release);
        }
    }
}

impl Drop for Main {
    fn drop(&mut self) {
        if self.0 {
            MAIN.store(ptr::null_mut(), Release);
            lock(&STAND_IN).1 = true;
            wake_stand_in();
        }
    }
}

fn wake_stand_in() {
    let ticket = lock(&STAND_IN).0.take();
    drop(ticket.and_then(|ticket| ticket.claim(0)));
}

/// For the thread that has made a [`Main`]: keeps the mask of `main`, and returns when that is about to end.
///
/// If `main` is a real thread, the caller blocks every signal meanwhile, so that the kernel delivers them to that.
pub fn stand_in() {
    let is_real = registry::all().iter().all(|scheduler| scheduler.control_blocks.is_err());
    while let Some(before) = STAND_IN_MASK.load().filter(|_| sending::is_initial_thread()) {
        let (wait, mut shared) = (Wait::new(), lock(&STAND_IN));
        shared.0 = Some(wait.ticket());
        let is_over = shared.1;
        let mask = if is_real && !is_over { Mask::FULL } else { signals::resting() };
        // Under the lock, so that `main` never finds a mask here that is about to be replaced by an older one.
        if mask != before {
            mask.restore();
        }
        STAND_IN_MASK.store(Some(mask).filter(|_| !is_over));
        drop(shared);
        if !is_over {
            wait.park(&"join", None);
        }
    }
}

/// Before a call that may change the caller's mask, or raise a signal that it blocks. A signal handler may call this.
pub fn doubt_mask() {
    context::current().signals.doubt();
}

/// After a call that has changed the caller's mask. The caller is neither a signal handler nor a child process.
pub fn note_mask() {
    if Unintercepted::is_held() {
        return;
    }
    let (context, stays) = (context::current(), Unintercepted::enter());
    let machine = context.machine(&stays);
    if machine.is_some() != context.signals.is_goroutine() {
        return;
    }
    let mask = context.signals.read_mask(machine);
    if ptr::eq(MAIN.load(Relaxed), &context.signals) || machine.is_none() && sending::is_initial_thread() {
        lead(mask);
    }
    if signals::resting() != Mask::NONE && is_running() {
        start_watching();
    }
}

/// Makes `mask` the resting one, and waits until no thread of the runtime would take a signal against it.
fn lead(mask: Mask) {
    let before = signals::set_resting(mask);
    if before == mask {
        return;
    }
    wake_stand_in();
    let deadline = clock::now() + PATIENCE;
    let until = |has_followed: &dyn Fn() -> bool, urge: &dyn Fn()| {
        while !has_followed() && clock::now() < deadline {
            urge();
            std::thread::sleep(Duration::from_micros(20));
        }
    };
    if !before.covers(mask) {
        crate::sys::barrier::heavy();
        for scheduler in registry::all() {
            for machine in scheduler.machines.iter() {
                until(&|| signals::respects(machine, mask), &|| {
                    machine.wake();
                    scheduler.poller.interrupt_all();
                });
            }
        }
        until(&|| STAND_IN_MASK.load().is_none_or(|own| own.covers(mask)), &|| ());
    }
}

/// If there is no thread or descriptor to be had, the next change of a mask tries again.
fn start_watching() {
    static IS_WATCHING: Mutex<bool> = Mutex::new(false);
    let watch = |mut arrivals: Arrivals| {
        while let Ok(pending) = arrivals.next() {
            // The initial thread takes the others.
            let pending = pending.within(signals::resting());
            let would_take = |slot: &&Slot| slot.mask.load().is_some_and(|mask| !mask.covers(pending));
            for slot in (pending != Mask::NONE).then(slab::all).into_iter().flatten().filter(would_take) {
                nudge(slot, || true);
            }
        }
        *lock(&IS_WATCHING) = false;
    };
    let mut is_watching = lock(&IS_WATCHING);
    if !*is_watching {
        let start = |arrivals| observer::spawn("gmp-pending", move || watch(arrivals));
        *is_watching = Arrivals::new().and_then(start).is_ok();
    }
}

/// Resumes the goroutine if it is parked, or is about to be. In any other state it has a thread, or will get one.
fn nudge(slot: &'static Slot, is_wanted: impl Fn() -> bool) {
    while is_wanted() && slot.park.is_open(slot.park.round()) && !slot.is_between_polls() {
        match slot.park.look() {
            Seen::Blocked(_) => return,
            Seen::Parked(round) => {
                if let Some(goroutine) = Runnable::borrow(slot, round) {
                    return sched::schedule(goroutine);
                }
            }
            _ => {}
        }
        shim::yield_thread();
    }
}

/// For the relay, which does what a sender may not, since that may be a signal handler.
pub(super) fn nudge_marked() {
    if NUDGES_WANTED.swap(false, SeqCst) {
        let begin = |slot: &&Slot| {
            slot.nudge.load(Relaxed) == NUDGE_WANTED
                && slot.nudge.compare_exchange(NUDGE_WANTED, NUDGE_BEGUN, SeqCst, Relaxed).is_ok()
        };
        slab::all().filter(begin).for_each(|slot| nudge(slot, || slot.nudge.load(Relaxed) == NUDGE_BEGUN));
    }
}

fn send(target: &Signals, signal: Signal) -> c_int {
    let (error, wants_nudge) = target.send(signal);
    if wants_nudge {
        NUDGES_WANTED.store(true, SeqCst);
        let _unintercepted = Unintercepted::enter();
        crate::sys::keeping_errno(super::futex::wake_relay);
    }
    error
}

/// # Safety
/// A live virtual thread's thread-locals lie at that distance from the caller's.
unsafe fn signals_at<'a>(distance: isize) -> &'a Signals {
    let own = ptr::from_ref(&context::current().signals).addr();
    // SAFETY: the caller's promise, and the program's thread-locals have the same offsets in every block.
    unsafe { &*ptr::with_exposed_provenance(own.wrapping_add_signed(distance)) }
}

/// Ends the wait of a virtual thread's call, in order to cancel that thread.
///
/// # Safety
/// It is alive, and its thread-locals lie at that distance from the caller's.
pub unsafe fn interrupt_call(distance: isize) {
    let kinds = EndedBy::Unrestarted as u8 | EndedBy::AnyHandler as u8 | EndedBy::Cancellation as u8;
    // SAFETY: the caller's promise.
    let wait = unsafe { signals_at(distance) }.interrupt(kinds);
    if let Some(claim) = wait.and_then(|wait| wait.claim(UNCLAIMED)) {
        sched::wake(claim);
    }
}

/// A [`sending::Route`].
///
/// # Safety
/// A live virtual thread's thread-locals lie at that distance from the caller's.
pub(super) unsafe fn route(distance: isize, signal: Signal, in_library: &dyn Fn() -> c_int) -> c_int {
    let own = &context::current().signals;
    if distance == 0 || !is_running() {
        own.doubt();
        return (in_library(), own.doubt()).0;
    }
    // SAFETY: the caller's promise.
    let target = unsafe { signals_at(distance) };
    match signal.number {
        0 => 0,
        number if sending::is_valid(number) => send(target, signal),
        _ => libc::EINVAL,
    }
}

/// Whether the caller is `main`, as a goroutine. A signal handler may call this.
pub fn is_main() -> bool {
    ptr::eq(MAIN.load(Relaxed), &context::current().signals)
}

/// For a handler: if it is on the initial thread, and `main` is in an intercepted call that the signal could end,
/// sends the signal on to `main` unless `prepare` refuses. Returns whether it has.
pub fn pass_to_main(number: c_int, prepare: impl FnOnce() -> bool) -> bool {
    // SAFETY: `main` has not ended. If it does so now, its block stays mapped for far longer than this takes.
    unsafe { MAIN.load(Acquire).as_ref() }.is_some_and(|main| {
        main.ends_call.load(Relaxed) != 0
            && main.is_goroutine()
            && is_running()
            && sending::is_initial_thread()
            && prepare()
            && send(main, Signal { number, value: None }) == 0
    })
}

/// For a handler: calls `body` as the goroutine that the signal has interrupted, even if that was using the
/// thread-locals of the real thread underneath.
#[inline(never)]
pub fn as_interrupted(body: &mut dyn FnMut()) {
    let guest = (!control_block::is_on_block())
        .then(|| context::current().machine(&Unintercepted::enter()).and_then(signals::guest)?.fiber());
    match guest.flatten() {
        // SAFETY: this thread is the M that runs it.
        Some(fiber) => unsafe { fiber.revisit(body) },
        None => body(),
    }
}

/// For a handler: whether it has come in the middle of a wait, which only a return from the handler can finish.
pub fn is_in_wait() -> bool {
    context::current().goroutine().is_some_and(|slot| slot.park.token().is_none())
}

/// Whether this handler is one of gmp's own that the program is not to notice: that of a dump, or of preemption.
pub fn is_own_handler(address: usize) -> bool {
    crate::sys::sample::is_handler(address) || crate::sys::preempt::is_handler(address)
}
