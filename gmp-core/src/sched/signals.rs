//! A goroutine's signal mask, and the signals that are sent to it. The kernel delivers every one of them.
//!
//! **Masks.** A goroutine starts with its spawner's mask. An M takes that on when it differs from its thread's, so a
//! switch between equal masks makes no system call. Outside goroutines an M blocks at least the [`resting`] mask,
//! which is that of `main`. So it never takes a signal that every goroutine blocks.
//!
//! **Sending.** A signal for a goroutine that is on a thread goes to that thread. Otherwise it is *posted*, and the
//! goroutine sends it to itself as it arrives on the next. A goroutine that is parked is resumed just for that.
//!
//! ```text
//! the goroutine, as it arrives or leaves      a sender
//!   host = its thread, or 0                     set LOCKED
//!   light fence                                 heavy fence
//!   if any flag is set: take the lock           send to the host, or else post; unlock
//! ```
//!
//! So no goroutine leaves a thread between a sender's look and its signal. If it leaves one on which a signal is still
//! pending, because it blocks that, it keeps the thread for good.

use super::machine::Machine;
use crate::goroutine::{Slot, Ticket};
use crate::shim::{self, Unintercepted};
use crate::sys::sending::{self, Posted, Signal};
use crate::sys::signals::Mask;
use crate::sys::{self, barrier};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicI32, AtomicU8, compiler_fence};
use crossbeam_utils::atomic::AtomicCell;
use libc::c_int;
use std::cell::Cell;
use std::mem::ManuallyDrop;

/// Its holder has blocked all signals.
const LOCKED: u8 = 1;
const POSTED: u8 = 2;
/// The mask may have changed.
const STALE: u8 = 4;
/// A signal may be pending on the kernel thread.
const SENT: u8 = 8;

/// The values of `Slot::nudge`, for a goroutine that is to be resumed for a signal.
pub(crate) const NUDGE_WANTED: u8 = 1;
pub(crate) const NUDGE_BEGUN: u8 = 2;

/// Set in `ends_call` during a call that holds its thread. No handler has this bit.
pub(crate) const HELD: u8 = 4;

static RESTING: AtomicCell<Mask> = AtomicCell::new(Mask::NONE);

/// The mask of `main`, whether that is a goroutine or the initial thread.
#[inline(always)]
pub(crate) fn resting() -> Mask {
    RESTING.load()
}

/// Returns the one from before.
pub(crate) fn set_resting(mask: Mask) -> Mask {
    RESTING.swap(mask)
}

/// For an M that is outside goroutines, or whose goroutine is leaving: has it block the resting mask too.
#[inline]
pub(super) fn rest(machine: &Machine) {
    if let Some(mask) = machine.hot.mask.load().filter(|mask| !mask.covers(resting()))
        && !machine.hot.is_tainted.load(Relaxed)
    {
        let mask = mask.with(resting());
        mask.restore();
        machine.hot.mask.store(Some(mask));
    }
}

/// Whether an M could take a signal of `mask` only for a goroutine that does not block it.
pub(crate) fn respects(machine: &Machine, mask: Mask) -> bool {
    machine.hot.is_hosting.load(Relaxed)
        || machine.hot.is_tainted.load(Relaxed)
        || machine.hot.mask.load().is_none_or(|own| own.covers(mask))
}

/// The goroutine that is on an M and takes signals there, for that M's own thread.
pub(crate) fn guest(machine: &Machine) -> Option<&'static Slot> {
    machine.hot.current.load().filter(|_| machine.hot.is_hosting.load(Relaxed))
}

/// The signals of one goroutine. A plain thread uses it only to remember its mask.
pub(crate) struct Signals {
    /// Other threads do not use this one.
    mask: Cell<Option<Mask>>,
    /// It is `None` outside the life of a goroutine that can switch.
    slot: ManuallyDrop<AtomicCell<Option<&'static Slot>>>,
    /// The id of the kernel thread that it is on, or 0.
    host: AtomicI32,
    flags: AtomicU8,
    /// The kinds of handler that end its wait just now.
    pub ends_call: AtomicU8,
    /// The kinds of handler that have run during its intercepted call.
    pub handled: AtomicU8,
    posted: Posted,
}

impl Signals {
    pub(super) const fn new() -> Self {
        Self {
            mask: Cell::new(None),
            slot: ManuallyDrop::new(AtomicCell::new(None)),
            host: AtomicI32::new(0),
            flags: AtomicU8::new(0),
            ends_call: AtomicU8::new(0),
            handled: AtomicU8::new(0),
            posted: Posted::new(),
        }
    }

    #[inline(always)]
    pub(super) fn begin(&self, slot: &'static Slot, machine: &Machine) {
        self.mask.set(slot.mask.load());
        self.slot.store(Some(slot));
        self.arrive(machine);
    }

    /// After each switch to the goroutine. Handlers may run.
    #[inline(always)]
    pub(super) fn arrive(&self, machine: &Machine) {
        if machine.hot.mask.load() != self.mask.get() {
            let Some(mask) = self.mask.get() else { return };
            mask.restore();
            machine.hot.mask.store(Some(mask));
        }
        self.show(machine, true);
        if self.flags.load(Relaxed) != 0 {
            self.take_posted(machine);
        }
    }

    /// Before each switch away from it. Handlers may run. It adds to `pins` if the goroutine must keep its thread.
    #[inline(always)]
    pub(super) fn leave(&self, machine: &Machine, pins: &Cell<usize>) {
        self.show(machine, false);
        if self.flags.load(Relaxed) != 0 || resting() != Mask::NONE && self.lacks_resting() {
            self.leave_slowly(machine, pins);
        }
    }

    /// Before anybody can see that the goroutine has ended. It may still switch, with whatever mask its M has.
    #[inline(always)]
    pub(super) fn end(&self, machine: &Machine, pins: &Cell<usize>) {
        self.slot.store(None);
        self.leave(machine, pins);
        self.mask.set(None);
        if machine.hot.is_tainted.load(Relaxed) {
            Mask::block_all();
        }
    }

    #[inline(always)]
    fn lacks_resting(&self) -> bool {
        self.mask.get().is_some_and(|mask| !mask.covers(resting()))
    }

    #[inline(always)]
    fn show(&self, machine: &Machine, is_here: bool) {
        machine.hot.is_hosting.store(is_here, Relaxed);
        self.host.store(if is_here { machine.hot.thread_id.load(Relaxed) } else { 0 }, Release);
        barrier::light();
    }

    #[cold]
    #[inline(never)]
    fn leave_slowly(&self, machine: &Machine, pins: &Cell<usize>) {
        while self.flags.load(Relaxed) != 0 {
            self.show(machine, true);
            self.take_posted(machine);
            self.flags.fetch_and(!SENT, Acquire);
            self.read_mask(Some(machine));
            sys::keeping_errno(|| {
                if !machine.hot.is_tainted.load(Relaxed)
                    && !machine.is_rescuer()
                    && sending::has_own_pending()
                {
                    machine.hot.is_tainted.store(true, Relaxed);
                    pins.set(pins.get() + 1);
                    self.slot.load().inspect(|slot| slot.is_pinned.store(true, Relaxed));
                }
            });
            self.show(machine, false);
        }
        rest(machine);
    }

    /// The handlers run as it returns.
    #[cold]
    #[inline(never)]
    fn take_posted(&self, machine: &Machine) {
        self.locked(|| {
            self.slot.load().inspect(|slot| slot.nudge.store(0, Relaxed));
            if self.flags.fetch_and(!POSTED, Relaxed) & POSTED != 0 {
                self.flags.fetch_or(SENT, Relaxed);
                self.posted.send_to(machine.hot.thread_id.load(Relaxed));
            }
        });
    }

    fn locked(&self, body: impl FnOnce()) {
        let mask = Mask::block_all();
        sys::keeping_errno(|| {
            let _unintercepted = Unintercepted::enter();
            while self.flags.fetch_or(LOCKED, Acquire) & LOCKED != 0 {
                shim::yield_thread();
            }
            body();
            self.flags.fetch_and(!LOCKED, Release);
        });
        mask.restore();
    }

    /// For any other thread or goroutine, also in a handler. Returns an error number, and whether the goroutine's
    /// slot has been marked for a nudge.
    pub(crate) fn send(&self, signal: Signal) -> (c_int, bool) {
        let mut outcome = (0, false);
        self.locked(|| {
            barrier::heavy();
            let (host, slot) = (self.host.load(Acquire), self.slot.load());
            let Some(slot) = slot else { return };
            // It overtakes none that is posted.
            if host != 0 && self.flags.load(Relaxed) & POSTED == 0 {
                outcome.0 = signal.send_to(host);
                // Only now, since whoever clears this makes a system call, whose end delivers the signal.
                self.flags.fetch_or(SENT, Release);
            } else {
                self.flags.fetch_or(POSTED, Relaxed);
                let is_taken = slot.mask.load().is_some_and(|mask| !mask.has(signal.number));
                let want_nudge = || slot.nudge.compare_exchange(0, NUDGE_WANTED, SeqCst, Relaxed).is_ok();
                outcome = (self.posted.add(signal), is_taken && want_nudge());
            }
        });
        outcome
    }

    /// For another thread: acts as if handlers of these kinds had run, and returns the wait that they would end.
    ///
    /// The first fence orders this after a call's start, unless that sees what the caller has stored before. The second
    /// pairs with the compiler's fence of a call that is about to park.
    pub(crate) fn interrupt(&self, kinds: u8) -> Option<Ticket> {
        barrier::heavy();
        self.handled.fetch_or(kinds, SeqCst);
        barrier::heavy();
        let ticket = self.slot.load().map(|slot| Ticket { slot, round: slot.park.round() });
        shim::fence(SeqCst);
        ticket.filter(|_| self.ends_call.load(Relaxed) & kinds != 0)
    }

    /// For the owner, also in a handler: its mask may change, or a signal that it blocks may be raised.
    pub(crate) fn doubt(&self) {
        self.flags.fetch_or(STALE | SENT, Relaxed);
        compiler_fence(SeqCst);
    }

    /// The owner's mask, unless that is in doubt.
    #[inline]
    pub(super) fn known_mask(&self) -> Option<Mask> {
        self.mask.get().filter(|_| self.flags.load(Relaxed) & STALE == 0)
    }

    /// For the owner, outside any handler: asks the kernel for its mask. A goroutine gives the M that it is on.
    pub(crate) fn read_mask(&self, machine: Option<&Machine>) -> Mask {
        self.flags.fetch_and(!STALE, Relaxed);
        let mask = if machine.is_some() { Mask::current() } else { Mask::current().without_needed() };
        self.mask.set(Some(mask));
        self.slot.load().inspect(|slot| slot.mask.store(Some(mask)));
        machine.inspect(|machine| machine.hot.mask.store(Some(mask)));
        mask
    }

    /// Whether the owner is a goroutine that has a mask of its own.
    pub(crate) fn is_goroutine(&self) -> bool {
        self.slot.load().is_some()
    }
}
