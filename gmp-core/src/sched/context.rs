//! What the calling goroutine or thread knows of the runtime.
//!
//! A [`Context`] is an ordinary thread-local, so each goroutine has its own, and it goes with the goroutine from thread
//! to thread. A [`Host`] is a kernel thread's. A goroutine learns its host each time that it is resumed.
//!
//! Invariants:
//! 1. A signal may move a goroutine to another thread at any instruction, unless it holds an [`Unintercepted`] or
//!    cannot switch. So its host and its M are lent only for the life of such a guard, and are not used after a wait.
//! 2. A thread's `scheduler` is a counted reference, from [`Context::attach`] to [`Context::detach`]. A goroutine's is
//!    that of the M that runs it, and only that scheduler's Ms resume it.
//! 3. `machine` is the M that the host is, and `goroutine` the one whose stack the caller is on.

pub(crate) use super::host::Host;
use super::machine::{Held, Machine};
use super::processor::Local;
use super::scheduler::Scheduler;
use super::signals::{self, Signals};
use crate::fiber::Request;
use crate::goroutine::slab;
use crate::goroutine::{Caller, HookRef, Slot, SlotRef};
use crate::shim::Unintercepted;
use crate::sys::control_block;
use crate::sys::signals::Mask;
use std::cell::Cell;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

pub(crate) struct Context {
    /// The caller is a goroutine that may leave its stack.
    can_switch: Cell<bool>,
    /// It is inside `blocking`.
    is_announced: Cell<bool>,
    /// It is a goroutine with a thread to itself.
    pub(super) on_real_thread: Cell<bool>,
    is_attached: Cell<bool>,
    /// It is a goroutine that has borrowed these thread-locals, in `on_host_thread`.
    is_guest: Cell<bool>,
    /// How many more yield points it may pass.
    budget: Cell<i32>,
    /// How many pins it holds. They need not end in order, since a generator may hold one.
    pub(super) pins: Cell<usize>,
    goroutine: Cell<Option<&'static Slot>>,
    scheduler: Cell<Option<&'static Scheduler>>,
    machine: Cell<Option<&'static Machine>>,
    pub signals: Signals,
}

#[cfg(not(loom))]
const _: () = assert!(!std::mem::needs_drop::<Context>(), "it is used after the destructors have run");

thread_local! {
    static CONTEXT: Context = const {
        Context {
            can_switch: Cell::new(false),
            is_announced: Cell::new(false),
            on_real_thread: Cell::new(false),
            is_attached: Cell::new(false),
            is_guest: Cell::new(false),
            budget: Cell::new(0),
            pins: Cell::new(0),
            goroutine: Cell::new(None),
            scheduler: Cell::new(None),
            machine: Cell::new(None),
            signals: Signals::new(),
        }
    };
}

crate::util::per_thread::per_thread!(Host, Host::drop_locals);

/// The caller's context. A signal handler may call this.
#[inline(always)]
pub(crate) fn current() -> &'static Context {
    // SAFETY: it has no destructor, and is not `Sync`, so no reference to it outlives the code that runs with it.
    CONTEXT.with(|context| unsafe { &*ptr::from_ref(context) })
}

/// The caller's runtime.
#[inline(always)]
pub(crate) fn scheduler() -> Option<&'static Scheduler> {
    current().scheduler.get()
}

/// Lends the state of the kernel thread that the caller is on.
#[inline(always)]
pub(crate) fn with_host<R>(visit: impl FnOnce(&Host) -> R) -> R {
    let _stays = Unintercepted::enter();
    visit(peek().unwrap_or_else(create))
}

/// The record of the kernel thread that the caller is on.
#[inline(never)]
fn thread_record() -> &'static Slot {
    with_host(|host| host.own.get_or_init(|| SlotRef::for_thread(std::thread::current().name())).slot())
}

/// The number of the kernel thread that the caller is on.
#[inline(always)]
pub(crate) fn thread_number(_stays: &Unintercepted) -> Option<usize> {
    peek()?.number.get()
}

/// Runs `body` with the calling thread as `machine`, and inside that M's lease. It does not allocate.
///
/// # Safety
/// No other thread is that M meanwhile.
pub(super) unsafe fn serve(
    scheduler: &Scheduler,
    machine: &Machine,
    body: impl FnOnce(&Host, &mut Held<'_>),
) {
    let (context, outer) = (current(), POINTER.get());
    context.attach(scheduler.share());
    // SAFETY: both are borrowed until the end of this call, and by invariants 1 and 2 nobody uses them later. The
    // caller is the lease's one tenant.
    unsafe {
        let host = Host::serving(&*ptr::from_ref(scheduler), &*ptr::from_ref(machine));
        context.arrive(&host);
        body(&host, &mut machine.hot.lease.enter().expect("a new M is outside the runtime"));
        host.drop_locals();
        POINTER.set(outer);
        slab::use_cache(ptr::null());
    }
    context.machine.set(None);
    context.detach();
}

/// A goroutine's life on a fiber.
impl Context {
    /// # Safety
    /// The caller has just been resumed by this host.
    #[inline(always)]
    unsafe fn arrive(&self, host: &Host) {
        POINTER.set(host);
        // SAFETY: the next switch is followed by another call.
        unsafe { slab::use_cache(&host.slots) };
        self.machine.set(host.serves.map(|(_, machine)| machine));
        self.budget.set(host.budget.get());
    }

    /// Makes the caller the goroutine that `host` is starting.
    ///
    /// # Safety
    /// The caller is on that goroutine's fiber, which `host`, a [`Host`], has just resumed.
    #[inline(always)]
    pub(super) unsafe fn begin(&self, host: NonNull<()>) -> Caller {
        // SAFETY: the caller's promise. Only an M resumes a fiber, and it has set its current goroutine.
        unsafe {
            let host = host.cast::<Host>().as_ref();
            let (scheduler, machine) = host.serves.unwrap_unchecked();
            let (slot, has_block) =
                (machine.hot.current.load().unwrap_unchecked(), scheduler.control_blocks.is_ok());
            self.arrive(host);
            self.scheduler.set(Some(scheduler));
            self.goroutine.set(Some(slot));
            self.signals.begin(slot, machine);
            slot.context.store(ptr::from_ref(self).addr(), Relaxed);
            self.pins.set(0);
            // A wait that holds the thread gains nothing by being intercepted, but a fake clock must know of it.
            Unintercepted::include_caller(
                slot.is_virtual() && (has_block || scheduler.fake_clock().is_some()),
            );
            compiler_fence(SeqCst);
            self.can_switch.set(has_block);
            Caller::assume(slot)
        }
    }

    /// From now on the goroutine stays on this thread, and its waits block that.
    #[inline(always)]
    pub(super) fn stop_switching(&self) {
        self.can_switch.set(false);
        compiler_fence(SeqCst);
        Unintercepted::include_caller(false);
        self.end_signals();
    }

    /// From now on the goroutine takes no signal, and none is kept for it.
    #[inline(always)]
    pub(crate) fn end_signals(&self) {
        self.machine(&Unintercepted::enter()).inspect(|machine| self.signals.end(machine, &self.pins));
    }

    /// Makes the caller this goroutine, which cannot switch, or with `None` a plain thread again.
    ///
    /// # Safety
    /// Invariant 3.
    #[inline(always)]
    pub(super) unsafe fn set_goroutine(&self, slot: Option<&'static Slot>) {
        self.goroutine.set(slot);
    }

    /// Leaves nothing of the goroutine, which has [stopped switching](Self::stop_switching), in a fiber's context.
    #[inline(always)]
    pub(super) fn end(&self) {
        self.goroutine.set(None);
        if !self.is_attached.get() {
            self.scheduler.set(None);
            self.machine.set(None);
            POINTER.set(ptr::null());
            // SAFETY: null is always allowed.
            unsafe { slab::use_cache(ptr::null()) };
        }
    }

    /// Switches away if the caller is a goroutine that may. Returns whether it did.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn try_suspend(&self, request: Request, hook: HookRef<'_>) -> bool {
        let Some(slot) = self.goroutine.get().filter(|_| self.can_switch.get()) else { return false };
        let _stays = Unintercepted::enter();
        // SAFETY: that is the calling goroutine, and it may switch, so it is on an M. An M resumes it with its own `Host`.
        unsafe {
            self.signals.leave(self.machine.get().unwrap_unchecked(), &self.pins);
            self.arrive(Caller::assume(slot).suspend(request, hook).cast().as_ref());
            self.signals.arrive(self.machine.get().unwrap_unchecked());
        }
        true
    }
}

impl Context {
    /// Makes a plain thread belong to `scheduler`.
    ///
    /// # Panics
    /// If it belongs to a runtime already.
    pub(crate) fn attach(&self, scheduler: Arc<Scheduler>) {
        assert!(self.scheduler.get().is_none());
        // SAFETY: invariant 2.
        self.scheduler.set(Some(unsafe { &*Arc::into_raw(scheduler) }));
        self.is_attached.set(true);
    }

    /// Undoes [`attach`](Self::attach). The thread uses no reference that it got from its context before.
    pub(crate) fn detach(&self) {
        if self.is_attached.replace(false)
            && let Some(scheduler) = self.scheduler.take()
        {
            // SAFETY: by invariant 2, an attached thread's reference is counted.
            drop(unsafe { Arc::from_raw(ptr::from_ref(scheduler)) });
        }
    }

    /// In a forked child: the thread is no M any more, and its goroutine never leaves it.
    pub(crate) fn enter_child(&self) {
        self.can_switch.set(false);
        self.on_real_thread.set(false);
        self.is_attached.set(false);
        self.scheduler.set(None);
        self.machine.set(None);
    }

    #[inline(always)]
    pub(crate) fn can_switch(&self) -> bool {
        self.can_switch.get()
    }

    #[inline(always)]
    pub(crate) fn is_announced(&self) -> bool {
        self.is_announced.get()
    }

    #[inline(always)]
    pub(crate) fn is_on_real_thread(&self) -> bool {
        self.on_real_thread.get()
    }

    /// Runs `call` with a goroutine that is marked as announced, and cannot switch.
    #[inline(always)]
    pub(super) fn announced<T>(&self, call: impl FnOnce() -> T) -> T {
        struct Restore<'a>(&'a Context, bool);
        impl Drop for Restore<'_> {
            #[inline(always)]
            fn drop(&mut self) {
                self.0.is_announced.set(false);
                compiler_fence(SeqCst);
                self.0.can_switch.set(self.1 && self.0.machine.get().is_some()); // which is none after a fork
            }
        }
        let _restore = Restore(self, self.can_switch.replace(false));
        compiler_fence(SeqCst);
        self.is_announced.set(true);
        call()
    }

    /// Calls `body` as the same goroutine, but with the real thread's thread-locals. Waits block that thread meanwhile.
    ///
    /// # Safety
    /// `body` does not unwind, and nothing that it uses or leaves behind refers to either set of thread-locals.
    pub(crate) unsafe fn on_host_thread(&self, body: &mut dyn FnMut()) {
        let goroutine = self.goroutine.get();
        if goroutine.is_some() {
            self.caller().publish_std_thread(); // `body` would find the host's
        }
        // SAFETY: the caller's promise. The host's context says that it cannot switch.
        unsafe {
            control_block::on_host(&mut || {
                let own = (current().goroutine.replace(goroutine), current().is_guest.replace(true));
                body();
                current().goroutine.set(own.0);
                current().is_guest.set(own.1);
            });
        }
    }

    /// The signal mask of a goroutine that the caller spawns. gmp's own threads pass on that of `main`.
    #[inline(always)]
    pub(super) fn mask_for_child(&self) -> Mask {
        #[cold]
        fn ask(context: &Context) -> Mask {
            let _stays = Unintercepted::enter();
            if context.signals.is_goroutine() {
                Mask::current()
            } else if context.machine.get().is_some() || Mask::current() == Mask::FULL {
                context.goroutine.get().and_then(|slot| slot.mask.load()).unwrap_or_else(signals::resting)
            } else {
                context.signals.read_mask(None)
            }
        }
        self.signals.known_mask().unwrap_or_else(|| ask(self))
    }

    /// Spends one unit of the caller's budget. True if it should yield.
    #[inline(always)]
    pub(super) fn spend(&self) -> bool {
        let budget = self.budget.get();
        self.budget.set(budget.wrapping_sub(1));
        self.is_alerted() || budget <= 0 && self.can_switch.get()
    }

    /// Whether the caller has been told to yield.
    #[inline(always)]
    pub(super) fn is_alerted(&self) -> bool {
        match self.can_switch.get() {
            true => self.machine(&Unintercepted::enter()).is_some_and(Machine::is_alerted),
            false => self.is_stopped_real_thread(),
        }
    }

    /// Whether the caller is a goroutine with a thread to itself, whose runtime has been dropped.
    #[inline]
    pub(super) fn is_stopped_real_thread(&self) -> bool {
        self.on_real_thread.get() && self.scheduler.get().is_some_and(Scheduler::is_stopping)
    }

    #[inline(always)]
    pub(crate) fn scheduler(&self) -> Option<&'static Scheduler> {
        self.scheduler.get()
    }

    /// The M that the caller is on.
    #[inline(always)]
    pub(crate) fn machine<'a>(&self, _stays: &'a Unintercepted) -> Option<&'a Machine> {
        self.machine.get()
    }

    /// Enters the runtime, and lends the caller's P. It has none on other threads, and from inside the runtime.
    #[inline(always)]
    pub(super) fn with_processor<R>(&self, visit: impl FnOnce(Option<&mut Local>) -> R) -> R {
        let stays = Unintercepted::enter();
        // SAFETY: by invariants 1 and 3 this thread is the lease's tenant.
        let mut held = self.machine(&stays).and_then(|machine| unsafe { machine.hot.lease.enter() });
        visit(held.as_mut().and_then(|held| held.as_deref_mut()))
    }

    pub(crate) fn has_processor(&self) -> bool {
        self.with_processor(|local| local.is_some())
    }

    /// The goroutine whose stack the caller is on.
    #[inline(always)]
    pub(crate) fn goroutine(&self) -> Option<&'static Slot> {
        self.goroutine.get()
    }

    /// The record whose stack and park word the caller uses.
    #[inline(always)]
    pub(crate) fn waiter(&self) -> &'static Slot {
        self.goroutine.get().unwrap_or_else(thread_record)
    }

    /// Like [`waiter`](Self::waiter), without making one. A signal handler may call this.
    pub(crate) fn existing_waiter(&self) -> Option<&'static Slot> {
        self.goroutine.get().or_else(|| peek()?.own.get().map(SlotRef::slot))
    }

    /// [`waiter`](Self::waiter), with the right to its segments and locals.
    #[inline]
    pub(crate) fn caller(&self) -> Caller {
        // SAFETY: invariant 3.
        unsafe { Caller::assume(self.waiter()) }
    }

    /// The record that goes with the caller's thread-locals, and so may keep its values that are not `Send`.
    #[inline]
    pub(crate) fn resident(&self) -> Caller {
        // SAFETY: a guest stays on its host's thread, which uses that record for nothing else meanwhile.
        if self.is_guest.get() { unsafe { Caller::assume(thread_record()) } } else { self.caller() }
    }

    /// Like [`caller`](Self::caller), without making a record. A signal handler may call this.
    pub(crate) fn existing_caller(&self) -> Option<Caller> {
        // SAFETY: invariant 3.
        self.existing_waiter().map(|slot| unsafe { Caller::assume(slot) })
    }

    /// The caller of the `lock_os_thread` that this thread runs. Of its locals, only those that are `Send` may be used.
    #[inline]
    pub(crate) fn acting_for(&self) -> Option<Caller> {
        let slot = self.goroutine.get().is_none().then(|| peek()?.acting_for.get())??.slot();
        // SAFETY: whoever this thread acts for waits for its end.
        Some(unsafe { Caller::assume(slot) })
    }

    /// The record whose id, name and park token the caller has.
    #[inline]
    pub(crate) fn identity(&self) -> Caller {
        self.acting_for().unwrap_or_else(|| self.caller())
    }

    pub(crate) fn in_goroutine(&self) -> bool {
        self.goroutine.get().is_some() || self.acting_for().is_some_and(|caller| caller.slot().runtime() != 0)
    }

    /// The calling goroutine's id, and its stack or segment that contains `address`. A signal handler may call this.
    pub(crate) fn locate(&self, address: usize) -> Option<(u64, Range<usize>)> {
        let slot = self.goroutine.get()?;
        let own = if self.on_real_thread.get() { peek()?.stack.get().cloned() } else { slot.own_stack() };
        let stack = self.existing_caller()?.current_segment().or(own)?;
        stack.contains(&address).then(|| (slot.id(), stack))
    }
}
