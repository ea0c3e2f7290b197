//! The parking API, on which channels, locks and sockets are built.
//!
//! It works alike for a goroutine, which is parked, and a plain thread, which is put to sleep.
//!
//! ```
//! use gmp_core::parking::Wait;
//!
//! let wait = Wait::new();
//! let ticket = wait.ticket();
//! gmp_core::spawn(move || drop(ticket.claim(7)));
//! assert_eq!(wait.park(&"an example", None), Some(7));
//! ```
//!
//! # Undoing a claim
//!
//! A claim may give the waiter something that others need: a message, a permit, the turn to try a lock. If
//! the waiter's runtime is dropped between the claim and its next run, that would be lost. So such a wait
//! parks with an [`UndoHook`], whose [`Undo`] passes it on. So does a waiter that others stand behind, who must be
//! served again when it is gone.
//!
//! - For each wait, either the park returns or `undo` is called, once. Never both.
//! - `undo` runs on any thread, which holds no lock of a channel, a wait queue or a context. The waiter's
//!   frames are intact, and stay so.
//! - The claimant may still be inside its own lock, so `undo` takes that before it looks at anything.
//! - `undo` may wake others, and may not wait.

use crate::clock::{self, NEVER, Nanos};
use crate::goroutine::{self, Claim, HookRef, Join, Joiner, ParkToken, Reason};
use crate::protocol::park::UNCLAIMED;
use crate::sched::{self, context, fake_time};
use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::time::{Duration, Instant};

pub use crate::goroutine::{LockState, Undo, UndoHook};
pub use crate::sched::crowding::note_panic;
pub use crate::sched::fake_time::FakeTimer;
pub use crate::sched::panics::{panic_handed_to_group, scope_failed};
pub use crate::util::abort::AbortOnUnwind;
pub use crate::util::own_thread::start_thread;

/// Lets the scheduler switch goroutines, if the caller's budget or time slice is spent.
///
/// Every operation that can wait calls this first, so that none that is always ready starves others.
#[inline]
pub fn yield_point() {
    sched::yield_point();
}

/// [`yield_point`] and [`caller_id`], for the cost of the first.
#[inline]
pub fn yield_point_with_id() -> u64 {
    sched::yield_point_with_id()
}

/// A uniform random number below `bound`.
#[inline]
pub fn random(bound: u32) -> u32 {
    context::with_host(|host| host.random(bound))
}

/// Whether the caller's runtime takes charge of a wait, and may abandon the caller in it. That holds for a goroutine,
/// unless it is inside `blocking` or `lock_os_thread`.
#[inline(always)]
pub fn can_park() -> bool {
    sched::polling_scheduler().is_some()
}

/// Whether the thread pointer is at a virtual thread's own control block. It is not inside [`on_host_thread`] or
/// the allocator's adapter, or where virtual threads are real ones. A signal handler may call this.
#[inline(never)]
pub fn on_virtual_thread() -> bool {
    crate::sys::control_block::is_on_block()
}

/// Whether the caller is a virtual thread that has a real thread to itself, and is on it.
#[inline(never)]
pub fn on_real_thread() -> bool {
    context::current().is_on_real_thread()
}

/// Calls `f` with the thread-locals of the real thread underneath the caller, for libraries that can bear only
/// so many threads. Nothing switches inside: a wait blocks that thread.
///
/// # Safety
/// `f` is as good as run on another thread, which later runs other goroutines' calls too. So whatever it captures or
/// returns must be `Send`, or else be known not to care.
#[inline]
#[allow(unsafe_code)]
pub unsafe fn on_host_thread<T>(f: impl FnOnce() -> T) -> T {
    let (mut f, mut result) = (Some(f), None);
    let mut call = || result = f.take().map(|f| std::panic::catch_unwind(std::panic::AssertUnwindSafe(f)));
    // SAFETY: the caller's promise, and the panic is caught.
    unsafe { context::current().on_host_thread(&mut call) };
    result.expect("`f` has been called").unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Gives the calling goroutine its kernel thread for good, because it is about to change that thread's affinity,
/// credentials or the like. No other goroutine runs there any more, and the thread ends with the goroutine.
pub fn keep_thread() {
    sched::keep_thread();
}

/// The id that dumps show for the calling goroutine or thread. It is never 0.
#[inline]
pub fn caller_id() -> u64 {
    context::current().waiter().id()
}

/// Whether spinning briefly may pay: another CPU could end the wait, and this P has nothing else to run.
#[inline]
pub fn can_spin() -> bool {
    sched::can_spin()
}

/// The time on the clock that deadlines are on. Under fake time, `Instant::now` may be another.
#[inline]
pub fn now() -> Instant {
    fake_time::current().map_or_else(Instant::now, |fake| clock::instant(fake.now()))
}

/// A moment that is past on every clock.
#[inline]
pub fn origin() -> Instant {
    clock::instant(0)
}

/// Whether a wait that began at `since` has lasted `long`, for a choice that is right either way. Under a seeded
/// schedule, the seed decides.
#[inline(never)]
pub fn has_lasted(since: Instant, long: Duration) -> bool {
    match context::scheduler().and_then(|scheduler| scheduler.schedule()) {
        Some(_) => random(4) == 0,
        None => now().saturating_duration_since(since) >= long,
    }
}

/// The moment `duration` from now, or `None` if that is too far off to represent.
#[inline]
pub fn deadline_after(duration: Duration) -> Option<Instant> {
    now().checked_add(duration)
}

/// One wait of the caller's. Exactly one of a claim, the timeout and cancellation ends it.
///
/// A caller has one at a time, so no user code may run between [`new`](Self::new) and its end.
pub struct Wait {
    ticket: goroutine::Ticket,
    not_send: PhantomData<*mut ()>,
}

impl Wait {
    /// Begins a wait.
    ///
    /// # Panics
    /// If the caller's previous wait has not ended.
    #[inline]
    #[expect(clippy::new_without_default, reason = "it has an effect")]
    pub fn new() -> Self {
        Self { ticket: goroutine::Ticket::begin(context::current().waiter()), not_send: PhantomData }
    }

    /// What a waker needs to end this wait.
    #[inline]
    pub fn ticket(&self) -> Ticket {
        Ticket(self.ticket)
    }

    /// Waits for a claim and returns its token, or returns `None` at the deadline. It is never early,
    /// and never spurious. Dumps show `reason`.
    #[inline(always)]
    pub fn park(self, reason: &'static &'static str, deadline: Option<Instant>) -> Option<u32> {
        self.park_until(reason, deadline.map_or(NEVER, clock::moment))
    }

    #[inline(always)]
    pub(crate) fn park_until(self, reason: Reason, deadline: Nanos) -> Option<u32> {
        sched::park(ManuallyDrop::new(self).ticket, reason, deadline, HookRef::NONE)
    }

    /// Like [`park`](Self::park), for a wait whose claim must not be [lost](self#undoing-a-claim).
    #[inline(always)]
    pub fn park_or<U: Undo>(
        self,
        undo_hook: &UndoHook<U>,
        reason: &'static &'static str,
        deadline: Option<Instant>,
    ) -> Option<u32> {
        let (ticket, deadline) = (ManuallyDrop::new(self).ticket, deadline.map_or(NEVER, clock::moment));
        sched::park(ticket, reason, deadline, undo_hook.by_ref())
    }

    /// Ends the wait without parking. Returns the token of a claim that came first.
    #[inline]
    pub fn cancel(self) -> Option<u32> {
        let ticket = self.ticket;
        drop(self);
        ticket.slot.park.token().filter(|&token| token != UNCLAIMED)
    }
}

impl Drop for Wait {
    #[inline]
    fn drop(&mut self) {
        _ = self.ticket.claim(UNCLAIMED);
    }
}

/// The means to end one [`Wait`]. It is safe to use however long ago that ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ticket(pub(crate) goroutine::Ticket);

impl Ticket {
    /// The largest token.
    pub const MAX_TOKEN: u32 = UNCLAIMED - 1;

    /// Ends the wait with `token`, unless it is over or its runtime has been dropped.
    ///
    /// The waiter may run on at once, if it had not yet parked. So finish with its stack before this.
    ///
    /// # Panics
    /// If `token` is above [`MAX_TOKEN`](Self::MAX_TOKEN).
    #[inline]
    pub fn claim(self, token: u32) -> Option<Woken> {
        assert!(token <= Self::MAX_TOKEN, "too many operations in one wait");
        self.0.claim(token).map(Woken)
    }

    /// Whether a claim could succeed just now.
    #[inline]
    pub fn is_waiting(self) -> bool {
        self.0.slot.park.is_open(self.0.round)
    }
}

/// A waiter whose wait has been claimed. Dropping this lets it run, so do that outside any lock.
pub struct Woken(Claim);

impl Woken {
    /// Whether the waiter has left its stack, and so stays as it is until this is dropped.
    pub(crate) fn is_parked(&self) -> bool {
        matches!(self.0, Claim::Parked(_))
    }
}

impl Drop for Woken {
    #[inline]
    fn drop(&mut self) {
        sched::wake(std::mem::replace(&mut self.0, Claim::Awake));
    }
}

/// Takes `permit`, waiting until `deadline` for it to be granted.
pub(crate) fn acquire(permit: &ParkToken, reason: Reason, deadline: Nanos) {
    yield_point();
    if !permit.try_take() {
        let wait = Wait::new();
        if permit.enlist(wait.ticket) {
            wait.park_until(reason, deadline);
        }
        permit.try_take();
    }
}

/// Waits until the goroutine has finished, or has been abandoned.
#[inline(never)]
pub(crate) fn wait_for<T>(join: &mut Join<T>) {
    let wait = Wait::new();
    if join.enlist(Joiner::Waiting(wait.ticket)) {
        wait.park_until(&"join", NEVER);
    }
}

pub(crate) fn grant(permit: &ParkToken) {
    if let Some(claim) = permit.grant() {
        sched::wake(claim);
    }
}

macro_rules! opaque_debug {
    ($($type:ident),*) => {$(
        impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($type)).finish_non_exhaustive()
            }
        }
    )*};
}
opaque_debug!(Wait, Ticket, Woken);
