//! The lock under both `Mutex` and `RwLock`: one word of state, and a queue for the slow path.
//!
//! | state | meaning |
//! |---|---|
//! | `0` | free |
//! | `WRITER + id * READER` | held exclusively. Dumps show the id, which is 0 for a hold that is only passed on |
//! | `n * READER` | held by `n` readers |
//! | any of these with `PARKED` | the queue may have waiters, so whoever frees the lock must wake the first |
//!
//! `PARKED` changes only under the queue's lock, and a waiter sets it only while the lock is held by someone. So
//! every waiter has a holder that will see the bit.
//!
//! **Barging.** Unlocking frees the lock and wakes the first waiter (or the first run of readers) to try again.
//! Whoever is running may get there first. Handing the lock to each waiter in turn would leave it idle until
//! that one is scheduled, which makes everyone else queue up: a convoy that never dissolves. Because `PARKED`
//! stays set, each unlock wakes one more waiter, so the queue drains. A woken waiter that is abandoned passes its
//! turn on, and an abandoned writer lets in the readers that it kept out.
//!
//! **Fairness.** A woken waiter that loses goes back to the *front*. If it has waited for [`STARVING_AFTER`] it asks
//! for a hand-off, and the next unlock passes the lock straight to it. Only a loser may ask, so a long queue of
//! old waiters starts no convoy. `PARKED` also keeps new readers from joining those inside, so that the readers
//! ahead of a writer run out.

use super::reader_id::ReaderId;
use crate::tuning::{EAGER_ROUNDS, IDLE_ROUNDS, STARVING_AFTER};
use crate::wait_queue::{QueueEnd, QueueGuard, WaitQueue, Waited};
use gmp_core::parking::{self, LockState, Undo, UndoHook};
use gmp_core::shim::Ordering::{Acquire, Relaxed, Release};
use gmp_core::shim::{AtomicU64, spin_loop};

const WRITER: u64 = 1;
const PARKED: u64 = 2;
/// The count above this bit cannot overflow: that takes 2^62 leaked guards.
const READER: u64 = 4;

/// The tokens that a waiter is woken with.
const TRY_AGAIN: u32 = 0;
const HANDED_OVER: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct LockMode(
    /// What its holder adds to the state.
    u64,
);

impl LockMode {
    pub(super) const SHARED: Self = Self(READER);
    /// For a hold that is only taken in order to pass it on.
    const ANONYMOUS: Self = Self(WRITER);

    #[inline]
    pub(super) fn exclusive(holder_id: u64) -> Self {
        Self(holder_id.wrapping_mul(READER) | WRITER)
    }

    #[inline]
    fn is_shared(self) -> bool {
        self.0 & WRITER == 0
    }
}

#[derive(Clone, Copy)]
struct LockWaiter {
    access: LockMode,
    starving: bool,
}

type LockedQueue<'a> = QueueGuard<'a, (), LockWaiter>;

// The state comes last, to lie next to the value that follows the lock.
#[repr(C)]
pub(super) struct RawLock {
    queue: WaitQueue<(), LockWaiter>,
    state: AtomicU64,
}

impl RawLock {
    pub(super) const fn new() -> RawLock {
        RawLock { queue: WaitQueue::new(()), state: AtomicU64::new(0) }
    }

    /// The caller has passed a yield point. `reason` and `readers` show in dumps.
    #[inline]
    pub(super) fn lock(&self, access: LockMode, reason: &'static &'static str, readers: &[ReaderId]) {
        // Guessing "free" saves a load, which would fetch a contended cache line twice.
        if let Err(seen) = self.state.compare_exchange(0, access.0, Acquire, Relaxed) {
            self.lock_busy(access, seen, reason, readers);
        }
    }

    /// Never switches.
    #[inline]
    pub(super) fn try_lock(&self, access: LockMode) -> bool {
        self.enter(access, false, self.state.load(Relaxed)).is_ok()
    }

    /// The caller holds the lock with this `access`. Never switches.
    fn unlock(&self, access: LockMode) {
        if access.is_shared() { self.unlock_shared() } else { self.unlock_exclusive(access) }
    }

    #[inline]
    pub(super) fn unlock_exclusive(&self, access: LockMode) {
        if self.state.compare_exchange(access.0, 0, Release, Relaxed).is_err() {
            self.unlock_and_wake();
        }
    }

    #[inline]
    pub(super) fn unlock_shared(&self) {
        // Waking needs an exclusive hold, so the last reader takes one. If another gets in first, their unlock wakes.
        if self.state.fetch_sub(READER, Release) == READER | PARKED && self.try_lock(LockMode::ANONYMOUS) {
            self.unlock_and_wake();
        }
    }

    /// Turns the caller's exclusive hold into a shared one.
    pub(super) fn downgrade(&self, access: LockMode) {
        if self.state.fetch_add(READER.wrapping_sub(access.0), Release) & PARKED != 0 {
            self.invite_readers(self.queue.lock());
        }
    }

    /// Takes the lock if the state, last seen as `seen`, allows; else gives the state that forbids it.
    /// A reader that `has_turn` may join other readers although some wait.
    #[inline]
    fn enter(&self, access: LockMode, has_turn: bool, mut seen: u64) -> Result<(), u64> {
        loop {
            let joins = access.is_shared() && seen & WRITER == 0 && (has_turn || seen & PARKED == 0);
            if !joins && seen & !PARKED != 0 {
                return Err(seen);
            }
            match self.state.compare_exchange_weak(seen, seen + access.0, Acquire, Relaxed) {
                Ok(_) => return Ok(()),
                Err(now) => seen = now,
            }
        }
    }

    #[inline(never)]
    fn lock_busy(&self, access: LockMode, seen: u64, reason: &'static &'static str, readers: &[ReaderId]) {
        if !self.spin(access, false, seen) {
            self.wait_for(access, reason, readers);
        }
    }

    /// Tries for the lock for a short while, and says whether that worked.
    #[inline]
    fn spin(&self, access: LockMode, has_turn: bool, mut seen: u64) -> bool {
        for round in 0..IDLE_ROUNDS {
            if self.enter(access, has_turn, seen).is_ok() {
                return true;
            }
            if round >= EAGER_ROUNDS && !parking::can_spin() {
                break;
            }
            (0..1 << round).for_each(|_| spin_loop());
            seen = self.state.load(Relaxed);
        }
        false
    }

    #[cold]
    fn wait_for(&self, access: LockMode, reason: &'static &'static str, readers: &[ReaderId]) {
        let since = parking::now();
        let hook = UndoHook::new(ParkedLocker { lock: self, access, readers });
        let mut woken = false;
        loop {
            let starving = woken && parking::has_lasted(since, STARVING_AFTER);
            let Some(queue) = self.enter_or_announce(access, woken) else { return };
            let end = if woken { QueueEnd::Front } else { QueueEnd::Back };
            let waited = queue
                .wait_with(end, LockWaiter { access, starving }, |wait| wait.park_or(&hook, reason, None));
            if matches!(waited, Waited::Woken(HANDED_OVER)) {
                self.await_waker();
                return;
            }
            woken = true;
            if self.spin(access, true, self.state.load(Relaxed)) {
                return;
            }
        }
    }

    /// Waits until whoever woke the caller has stored the lock's new state, which it does before it frees the queue.
    fn await_waker(&self) {
        drop(self.queue.lock());
    }

    /// Unlocks on behalf of an abandoned waiter, which wakes the next. If somebody holds the lock, their unlock
    /// does that. While the holders are readers, the readers that stood behind the abandoned waiter may join them.
    fn pass_on(&self, access: LockMode, token: Option<u32>) {
        self.await_waker();
        if token == Some(HANDED_OVER) {
            self.unlock(access);
        } else if token.is_some() && self.try_lock(LockMode::ANONYMOUS) {
            self.unlock(LockMode::ANONYMOUS);
        }
        let queue = self.queue.lock();
        if self.state.load(Relaxed) & WRITER == 0 {
            self.invite_readers(queue);
        }
    }

    /// Takes the lock, or else sets `PARKED` and gives the locked queue to wait in.
    fn enter_or_announce(&self, access: LockMode, woken: bool) -> Option<LockedQueue<'_>> {
        let mut queue = self.queue.lock();
        // The writer that kept readers out may have been abandoned since.
        let has_turn = woken || queue.front().is_none_or(|first| first.access.is_shared());
        while let Err(seen) = self.enter(access, has_turn, self.state.load(Relaxed)) {
            if self.state.compare_exchange_weak(seen, seen | PARKED, Relaxed, Relaxed).is_ok() {
                return Some(queue);
            }
        }
        if access.is_shared() {
            self.invite_readers(queue);
        }
        None
    }

    /// No writer holds the lock, so the readers at the front need not wait.
    fn invite_readers(&self, mut queue: LockedQueue<'_>) {
        wake_readers(&mut queue);
        if queue.is_empty() {
            self.state.fetch_and(!PARKED, Relaxed);
        }
    }

    /// The caller holds the lock exclusively. With the queue's lock too, nobody else can change the state.
    #[cold]
    fn unlock_and_wake(&self) {
        let token = |waiter: LockWaiter| if waiter.starving { HANDED_OVER } else { TRY_AGAIN };
        let mut queue = self.queue.lock();
        let first = queue.wake_one_if(|first| Some(token(first)));
        if first.is_some_and(|first| first.access.is_shared()) {
            wake_readers(&mut queue);
        }
        let holders = first.filter(|first| first.starving).map_or(0, |first| first.access.0);
        self.state.store(if queue.is_empty() { holders } else { holders | PARKED }, Release);
    }
}

/// A parked caller of [`RawLock::lock`].
struct ParkedLocker<'a> {
    lock: &'a RawLock,
    access: LockMode,
    readers: &'a [ReaderId],
}

impl Undo for ParkedLocker<'_> {
    fn undo(&self, token: Option<u32>) {
        self.lock.pass_on(self.access, token);
    }

    fn lock(&self) -> Option<LockState> {
        let state = self.lock.state.load(Acquire);
        let (holders, readers) = match (state & WRITER, state / READER) {
            (0, count) => (self.readers.iter().filter_map(ReaderId::get).collect(), count),
            (_, 0) => (Vec::new(), 0),
            (_, id) => (vec![id], 0),
        };
        Some(LockState { address: std::ptr::from_ref(self.lock).addr(), holders, readers })
    }
}

/// Wakes the readers that stand before the first writer.
fn wake_readers(queue: &mut LockedQueue<'_>) {
    while queue.wake_one_if(|waiter| waiter.access.is_shared().then_some(TRY_AGAIN)).is_some() {}
}
