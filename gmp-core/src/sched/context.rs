//! What the runtime keeps for each thread that calls it, an M or not.
//!
//! This is the one file of the scheduler with `unsafe`. The rest uses what it makes safe, by these invariants:
//! 1. As for all `per_thread` state, a `&Context` is not used after a call that may switch goroutines.
//! 2. `scheduler` and `machine` are set only within [`Context::serve`], which owns a reference to them. A goroutine
//!    may keep the scheduler across a switch, since only that scheduler's threads resume it.
//! 3. `machine` is the M that this thread is, and `goroutine` the one whose stack it is on.

use super::state::Scheduler;
use super::test_state::BlockedIn;
use crate::goroutine::{self, Caller, HookRef, Kind, Request, Slot, SlotRef};
use crate::machine::Machine;
use crate::processor::Local;
use crate::protocol::lease::Inside;
use crate::scan::{Borrowers, scrub};
use crate::sys::control_block;
use crate::sys::fork::Process;
use crate::sys::poll::ThreadWaker;
use crate::tuning;
use crate::util::latency::{ReadyStamp, Sampler};
use crate::util::thread_number::ThreadNumber;
use std::cell::{Cell, OnceCell};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Default)]
pub(crate) struct Context {
    /// The M, while it runs a goroutine that is not inside `blocking`.
    pub(crate) switchable: Cell<Option<&'static Machine>>,
    /// How many more yield points the goroutine may pass.
    budget: Cell<i32>,
    /// How much more waking others may add to that in this run.
    credit: Cell<i32>,
    pub(crate) goroutine: Cell<Option<&'static Slot>>,
    pub(crate) sampler: Sampler,
    pub(crate) borrowers: Borrowers,
    /// `goroutine` has this thread to itself.
    pub(super) on_real_thread: Cell<bool>,
    pub(super) blocked_in: OnceCell<Arc<BlockedIn>>,
    number: ThreadNumber,
    scheduler: Cell<Option<&'static Scheduler>>,
    machine: Cell<Option<&'static Machine>>,
    /// What keeps those two alive.
    served: Cell<Option<Arc<Scheduler>>>,
    random: Random,
    /// The thread's own record, for when it runs no goroutine.
    own: OnceCell<SlotRef>,
    /// Whom the thread acts for, in `lock_os_thread`.
    acting_for: OnceCell<SlotRef>,
    thread_waker: Cell<Option<(Process, Arc<ThreadWaker>)>>,
    stack: OnceCell<Range<usize>>,
}

crate::util::per_thread::per_thread!(Context, |context| {
    if let Some(own) = context.own.get() {
        // SAFETY: this thread runs as `own`.
        unsafe { own.slot().drop_locals() };
    }
});

/// This thread's context, if it has one. A signal handler may call this.
#[inline(never)]
pub(crate) fn existing() -> Option<&'static Context> {
    peek()
}

/// Spends one unit of the calling goroutine's budget. True if it should yield.
#[inline(never)]
pub(crate) fn spend() -> bool {
    peek().is_some_and(spend_in)
}

/// [`spend`] and the caller's id, for the cost of one call.
#[inline(never)]
pub(crate) fn spend_with_id() -> (bool, u64) {
    #[cold]
    #[inline(never)]
    fn on_thread() -> (bool, u64) {
        (false, current().waiter().id())
    }
    let known = peek().and_then(|context| Some((context, context.existing_waiter()?)));
    known.map_or_else(on_thread, |(context, slot)| (spend_in(context), slot.id()))
}

#[inline(always)]
fn spend_in(context: &Context) -> bool {
    let Some(machine) = context.switchable.get() else { return context.is_stopped_real_thread() };
    let budget = context.budget.get();
    context.budget.set(budget.saturating_sub(1));
    budget <= 0 || machine.is_alerted()
}

/// The real thread's number. Only for functions that are never inlined, and never switch.
#[inline(always)]
pub(crate) fn thread_number() -> Option<usize> {
    peek()?.number.get()
}

/// The calling goroutine, if it may leave its stack now.
///
/// std counts panics in a thread-local, so a lean goroutine that is unwinding keeps its thread to itself.
#[inline(never)]
pub(crate) fn switchable() -> Option<&'static Slot> {
    let context = peek()?;
    let slot = context.switchable.get().and(context.goroutine.get())?;
    (!std::thread::panicking() || slot.kind() == Kind::Virtual).then_some(slot)
}

/// Switches away if the caller is a goroutine that may. Returns whether it did.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) fn try_suspend(request: Request, hook: HookRef<'_>) -> bool {
    let Some(slot) = switchable() else { return false };
    scrub::after_call(); // the switch's frames go where `switchable` has just been
    // SAFETY: that is the calling goroutine, and it may switch.
    unsafe { goroutine::suspend(slot, request, hook) };
    true
}

/// Calls `body`, which must not panic, with the real thread's thread-locals. Meanwhile waits block that thread.
#[inline(never)]
pub(super) fn call_on_host(body: &mut dyn FnMut()) {
    let context = current();
    let machine = context.switchable.take();
    // SAFETY: without `switchable`, nothing switches.
    unsafe { control_block::on_host(body) };
    context.switchable.set(machine.and(context.machine())); // which is none after a fork
}

/// Whether the calling goroutine has been told to yield.
#[inline]
pub(crate) fn is_alerted() -> bool {
    let is_alerted = |context: &Context| match context.switchable.get() {
        Some(machine) => machine.is_alerted(),
        None => context.is_stopped_real_thread(),
    };
    existing().is_some_and(is_alerted)
}

#[inline]
pub(crate) fn current() -> &'static Context {
    existing().unwrap_or_else(create)
}

/// A random number generator's state, which differs from thread to thread.
struct Random(Cell<u64>);

impl Default for Random {
    fn default() -> Self {
        Self(Cell::new(RandomState::new().hash_one(0)))
    }
}

impl Context {
    /// Gives the run that begins now this many yield points.
    #[inline(always)]
    pub(crate) fn set_budget(&self, budget: i32) {
        self.budget.set(budget);
        self.credit.set(tuning::MOST_WAKE_CREDIT);
    }

    /// The goroutine has woken one of a crowd. If it yielded now, each of those would run for a single message.
    #[inline]
    pub(super) fn credit_wake(&self) {
        let earned = self.credit.get().min(tuning::WAKE_CREDIT);
        self.credit.set(self.credit.get() - earned);
        self.budget.set(self.budget.get() + earned);
    }

    /// Runs `body` with this thread belonging to `scheduler`, and as the M with that index if one is given.
    ///
    /// # Panics
    /// If this thread belongs to a runtime already, or that M has a thread.
    pub(crate) fn serve<R>(
        &self,
        scheduler: Arc<Scheduler>,
        machine: Option<u32>,
        body: impl FnOnce() -> R,
    ) -> R {
        struct Leave<'a>(&'a Context, Option<&'static Machine>);
        impl Drop for Leave<'_> {
            fn drop(&mut self) {
                self.0.leave();
                self.1.inspect(|machine| machine.has_thread.store(false));
                self.0.served.take();
            }
        }
        // So the caller is on the thread's own stack, which nothing switches away from.
        assert!(self.scheduler().is_none() && self.goroutine.get().is_none());
        // SAFETY: invariant 2. `served` keeps it until `body` has returned, or will never run again.
        let borrowed: &'static Scheduler = unsafe { &*Arc::as_ptr(&scheduler) };
        let machine = machine.map(|index| &*borrowed.machines[index as usize]);
        assert!(machine.is_none_or(|machine| !machine.has_thread.swap(true)));
        let _leave = Leave(self, machine);
        self.served.set(Some(scheduler));
        self.scheduler.set(Some(borrowed));
        self.machine.set(machine);
        body()
    }

    /// Lets go of the runtime from inside [`serve`](Self::serve), and ends the thread without unwinding.
    pub(super) fn leave_and_vanish(&self) -> ! {
        self.leave();
        self.served.take();
        crate::sys::thread::vanish()
    }

    fn leave(&self) {
        self.scheduler.set(None);
        self.machine.set(None);
    }

    /// In a forked child: the thread is no M any more, and its goroutine never leaves it.
    pub(crate) fn enter_child(&self) {
        self.leave();
        self.switchable.set(None);
        self.on_real_thread.set(false);
    }

    /// Whether the caller is a goroutine with a thread to itself, whose runtime has been dropped.
    #[inline]
    pub(super) fn is_stopped_real_thread(&self) -> bool {
        self.on_real_thread.get() && self.scheduler().is_some_and(Scheduler::is_stopping)
    }

    #[inline]
    pub(crate) fn scheduler(&self) -> Option<&'static Scheduler> {
        self.scheduler.get()
    }

    #[inline]
    pub(crate) fn machine(&self) -> Option<&'static Machine> {
        self.machine.get()
    }

    /// This thread's M and its scheduler, if that is the runtime with this id.
    #[inline]
    pub(crate) fn machine_of(&self, runtime: u32) -> Option<(&'static Scheduler, &'static Machine)> {
        self.scheduler().filter(|scheduler| scheduler.id == runtime).zip(self.machine())
    }

    /// Enters the runtime, to use this M's P. Fails on other threads, and from inside the runtime.
    #[inline]
    pub(crate) fn enter(&self) -> Option<Inside<'static, Box<Local>>> {
        // SAFETY: by invariant 3 this thread is the lease's tenant.
        unsafe { self.machine()?.hot.lease.enter() }
    }

    /// The record whose stack and park word the caller uses.
    #[inline]
    pub(crate) fn waiter(&self) -> &'static Slot {
        self.goroutine.get().unwrap_or_else(|| self.own().slot())
    }

    /// Like [`waiter`](Self::waiter), without making one. A signal handler may call this.
    pub(crate) fn existing_waiter(&self) -> Option<&'static Slot> {
        self.goroutine.get().or_else(|| self.own.get().map(SlotRef::slot))
    }

    /// [`waiter`](Self::waiter), with the right to its segments.
    #[inline]
    pub(crate) fn caller(&self) -> Caller {
        // SAFETY: invariants 1 and 3.
        unsafe { Caller::assume(self.waiter()) }
    }

    /// Like [`caller`](Self::caller), without making a record. A signal handler may call this.
    pub(crate) fn existing_caller(&self) -> Option<Caller> {
        // SAFETY: invariants 1 and 3.
        self.existing_waiter().map(|slot| unsafe { Caller::assume(slot) })
    }

    /// The record whose id, name, permit and locals the caller has.
    #[inline]
    pub(crate) fn identity(&self) -> Caller {
        let slot = self.acting_for.get().map_or_else(|| self.waiter(), SlotRef::slot);
        // SAFETY: invariants 1 and 3. Whoever this thread acts for waits for its end.
        unsafe { Caller::assume(slot) }
    }

    /// Gives a fresh thread the identity of a caller who waits for it.
    pub(crate) fn act_for(&self, acting_for: SlotRef) {
        assert!(self.acting_for.set(acting_for).is_ok());
    }

    pub(crate) fn in_goroutine(&self) -> bool {
        self.goroutine.get().is_some() || self.acting_for.get().is_some_and(|slot| slot.slot().runtime() != 0)
    }

    #[inline(never)]
    fn own(&self) -> &SlotRef {
        self.own.get_or_init(|| SlotRef::for_thread(std::thread::current().name()))
    }

    #[inline(never)]
    pub(crate) fn thread_waker(&self) -> io::Result<Arc<ThreadWaker>> {
        let mut own = self.thread_waker.take();
        // A forked child would take its parent's wake-ups. It may also have closed the descriptor, and reused the number.
        std::mem::forget(own.take_if(|(made_in, _)| !made_in.is_current()));
        let thread_waker = own.map_or_else(|| ThreadWaker::new().map(Arc::new), |(_, own)| Ok(own))?;
        self.thread_waker.set(Some((Process::current(), Arc::clone(&thread_waker))));
        Ok(thread_waker)
    }

    /// The thread's own stack; empty if that is unknown.
    #[inline(never)]
    pub(crate) fn thread_stack(&self) -> Range<usize> {
        self.stack.get_or_init(|| crate::sys::thread::stack_bounds().unwrap_or_default()).clone()
    }

    /// The id of this thread's goroutine, and the end of its stack or segment that contains `address`.
    /// A signal handler may call this.
    pub(crate) fn locate(&self, address: usize) -> Option<(u64, usize)> {
        let slot = self.goroutine.get()?;
        let own = if self.on_real_thread.get() { self.stack.get().cloned() } else { slot.own_stack() };
        let stack = self.existing_caller()?.current_segment().or(own)?;
        stack.contains(&address).then(|| (slot.id(), stack.end))
    }

    /// This M is about to queue the goroutine in `slot`. Its wait for a turn may be timed.
    #[inline(always)]
    pub(crate) fn sample_latency(&self, slot: &Slot) {
        if self.sampler.is_due() {
            self.stamp(slot);
        }
    }

    #[cold]
    #[inline(never)]
    fn stamp(&self, slot: &Slot) {
        let ReadyStamp(word) = self.sampler.stamp();
        slot.parked_at.store(word, Relaxed);
    }

    pub(crate) fn seed(&self, seed: u64) {
        self.random.0.set(seed);
    }

    /// A uniform number below `bound`, from a Weyl sequence and a folded multiplication.
    #[inline]
    pub(crate) fn random(&self, bound: u32) -> u32 {
        let state = self.random.0.get().wrapping_add(0xa076_1d64_78bd_642f);
        self.random.0.set(state);
        let product = u128::from(state) * u128::from(state ^ 0xe703_7ed1_a0b4_28db);
        let bits = (product >> 64) as u32 ^ product as u32;
        ((u64::from(bits) * u64::from(bound)) >> 32) as u32
    }
}
