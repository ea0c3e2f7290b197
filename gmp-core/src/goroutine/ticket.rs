//! The right to end one wait, and the permit behind `park` and `unpark`.

use super::runnable::Runnable;
use super::slot::{LockState, ParkToken, Slot, Ticket};
use crate::clock::{self, NEVER, Nanos};
use crate::protocol::park::{Seen, UNCLAIMED, WakeAction};
use crate::shim::Ordering::{Acquire, Relaxed, Release};
use crate::shim::lock;

/// A won claim: the waiter, as far as the winner still has to wake it.
#[must_use]
pub(crate) enum Claim {
    Awake,
    Parked(Runnable),
    Blocked(&'static Slot),
}

impl Ticket {
    /// Starts a wait, for code that runs as `slot`.
    #[inline]
    pub(crate) fn begin(slot: &'static Slot) -> Self {
        Self { slot, round: slot.park.begin() }
    }

    #[inline]
    pub(crate) fn claim(self, token: u32) -> Option<Claim> {
        Some(match self.slot.park.claim(self.round, token)? {
            WakeAction::Nothing => Claim::Awake,
            // SAFETY: invariant 2. The claim took the right to run out of the park word.
            WakeAction::Schedule => Claim::Parked(unsafe { Runnable::assume(self.slot) }),
            WakeAction::WakeThread => Claim::Blocked(self.slot),
        })
    }

    /// The lock that this wait is for, if it still blocks its thread.
    pub(crate) fn lock_awaited_by_thread(self) -> Option<LockState> {
        let _stays = lock(&self.slot.park_token.waiter);
        // SAFETY: a thread whose wait is still blocked must take this mutex before it leaves `sleep`.
        (self.slot.park.look() == Seen::Blocked(self.round)).then(|| unsafe { self.slot.awaited_lock() })?
    }

    /// Puts the waiter's thread to sleep until the wait is claimed, or until `deadline`.
    pub(crate) fn block_thread(self, deadline: Nanos) {
        if self.block() {
            self.sleep(deadline);
        }
    }

    /// Marks the wait as one that blocks its thread. False if it was claimed first.
    pub(crate) fn block(self) -> bool {
        self.slot.has_blocked.store(true, Relaxed);
        self.slot.park.block(self.round)
    }

    /// The rest of [`block_thread`](Self::block_thread), for a wait that is marked as blocked.
    pub(crate) fn sleep(self, deadline: Nanos) {
        if deadline == NEVER {
            crate::util::activity::report(); // this may complete a deadlock
        }
        if self.slot.sleeps_in_std.load(Relaxed) {
            return self.sleep_in_std(deadline);
        }
        let mut guard = lock(&self.slot.park_token.waiter);
        while self.slot.park.is_open(self.round) {
            let left = (deadline != NEVER).then(|| clock::until(deadline));
            if left.is_some_and(|left| left.is_zero()) {
                self.slot.park.claim(self.round, UNCLAIMED);
                return;
            }
            guard = crate::shim::wait(&self.slot.sleep_signal, guard, left);
        }
    }
}

impl Ticket {
    /// The sleep of a `gmp::park` that std's `unpark` must be able to end.
    fn sleep_in_std(self, deadline: Nanos) {
        let _unintercepted = crate::shim::Unintercepted::enter();
        if deadline == NEVER {
            std::thread::park()
        } else {
            std::thread::park_timeout(clock::until(deadline))
        }
        self.slot.sleeps_in_std.store(false, Relaxed);
        self.slot.park.claim(self.round, UNCLAIMED);
    }
}

impl Slot {
    /// # Safety
    /// Its owner is parked or blocked in a wait, and cannot leave that during this call.
    pub(super) unsafe fn awaited_lock(&self) -> Option<LockState> {
        let hook = self.undo_hook.load(Relaxed);
        // SAFETY: invariant 7, and the caller's promise.
        unsafe { (hook.as_ref()?.0.lock)(hook) }
    }
}

impl PartialEq for Ticket {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.slot, other.slot) && self.round == other.round
    }
}

impl Eq for Ticket {}

impl Claim {
    /// Wakes a sleeping thread. A parked goroutine is returned, for the caller to queue.
    #[inline]
    pub(crate) fn into_runnable(self) -> Option<Runnable> {
        #[inline(never)]
        fn wake_thread(slot: &'static Slot) {
            // The sleeper holds the lock from its last look at the park word until it sleeps.
            drop(lock(&slot.park_token.waiter));
            slot.sleep_signal.notify_all();
            // A waker may come so late that the thread is in its next wait, which is still open.
            if slot.sleeps_in_std.load(Acquire) && !slot.park.is_open(slot.park.round()) {
                slot.try_retain().inspect(|sleeper| sleeper.unpark_std_thread());
            }
        }
        match self {
            Self::Parked(goroutine) => return Some(goroutine),
            Self::Blocked(slot) => wake_thread(slot),
            Self::Awake => {}
        }
        None
    }
}

impl ParkToken {
    pub(crate) fn grant(&self) -> Option<Claim> {
        let mut waiter = lock(&self.waiter);
        self.granted.store(true, Release);
        waiter.take()?.claim(0)
    }

    pub(crate) fn try_take(&self) -> bool {
        self.granted.swap(false, Acquire)
    }

    /// Has the next grant claim `ticket`. False if there is a grant already.
    pub(crate) fn enlist(&self, ticket: Ticket) -> bool {
        *lock(&self.waiter) = Some(ticket);
        !self.granted.load(Relaxed)
    }

    #[inline]
    pub(super) fn reset(&self) {
        if self.granted.load(Relaxed) {
            self.granted.store(false, Relaxed);
        }
    }
}
