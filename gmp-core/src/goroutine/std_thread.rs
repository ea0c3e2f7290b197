//! One token for `gmp::park` and `std::thread::park`: the one in the goroutine's `std::thread::Thread`.
//!
//! A goroutine *publishes* that handle in its slot as soon as a `Goroutine` handle to it can exist. Unparking goes
//! through the published handle, and then rings the slot's own [`ParkToken`](super::ParkToken), as a doorbell.
//!
//! Having std make the handle costs half as much as the rest of a spawn. So a `JoinHandle` counts as a way to a
//! `Goroutine` only in a program that has code to ask one for it.
//!
//! `gmp::park` can wait for that doorbell alone only if nobody else has the `Thread`, since std's `unpark` rings
//! none. Otherwise it must wait in std's `park`.

use super::caller::Caller;
use super::slot::Slot;
use crate::sys::std_parker;

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::thread::{self, Thread};

const PUBLISHED: u8 = 1;
/// It was unparked before it had published. Whoever sets the second of these two flags gives the token.
const PENDING: u8 = 2;
/// It is a virtual thread with a name, which its handle is to have too.
pub(super) const NAMED: u8 = 4;
/// It runs a thread's start routine, in which std insists on being the first to give it a handle.
const LEFT_TO_STD: u8 = 8;

impl Slot {
    /// The published handle. The caller holds a reference to the slot.
    pub(super) fn std_thread(&self) -> Option<&Thread> {
        let is_published = self.std_state.load(Acquire) & PUBLISHED != 0;
        // SAFETY: the handle is written once, before that flag, and is removed only with the last reference.
        is_published.then(|| unsafe { (*self.std_thread.get()).as_ref() })?
    }

    /// # Safety
    /// The caller has dropped the last reference.
    #[inline]
    pub(super) unsafe fn forget_std_thread(&self) {
        if self.std_state.load(Relaxed) != 0 {
            self.std_state.store(0, Relaxed);
            // SAFETY: invariant 1.
            unsafe { *self.std_thread.get() = None };
        }
    }
}

impl super::SlotRef {
    /// Gives std's token. The caller then rings the doorbell.
    pub(crate) fn unpark_std_thread(&self) {
        let slot = self.slot();
        if slot.std_thread().is_none() && slot.std_state.fetch_or(PENDING, AcqRel) & PUBLISHED == 0 {
            return;
        }
        // A pooled goroutine's thread is another's once it has finished.
        slot.std_thread().filter(|_| !slot.state.is_finished()).map(Thread::unpark);
    }
}

impl super::Runnable {
    /// For a new goroutine that nobody else has a handle to: keeps it from making a `Thread` as it starts.
    pub(crate) fn leave_std_thread_to_std(&self) {
        self.slot().std_state.fetch_or(LEFT_TO_STD, Relaxed);
    }
}

impl Caller {
    /// For a goroutine that is starting: names and publishes the handle, unless it has no name and only the goroutine
    /// itself could come to ask. A pooled one must drop an earlier goroutine's token before it can be given its own.
    #[inline]
    pub(crate) fn prepare_std_thread(self) {
        #[inline(never)]
        fn prepare(caller: Caller) {
            let state = caller.slot().std_state.load(Relaxed);
            if state & NAMED != 0 {
                caller.retain().name().map(std_parker::name_caller);
            }
            if state & LEFT_TO_STD == 0 {
                caller.publish_std_thread();
            }
        }
        let slot = self.slot();
        if std_parker::are_unparks_expected() && !slot.state.is_sole_reference()
            || slot.std_state.load(Relaxed) != 0
            || slot.kind() == super::Kind::Pooled
        {
            prepare(self);
        }
    }

    /// Publishes the caller's handle if it has not. A future has none, since each poll may be another thread's.
    #[inline(never)]
    pub(crate) fn publish_std_thread(self) {
        let slot = self.slot();
        if slot.std_state.load(Relaxed) & PUBLISHED != 0 || slot.is_future() {
            return;
        }
        // SAFETY: only code that runs as this slot publishes, and nobody reads the handle before the flag is set.
        unsafe { *slot.std_thread.get() = Some(thread::current()) };
        if slot.kind() == super::Kind::Pooled {
            self.take_std_token(); // an earlier goroutine's
        }
        if slot.std_state.fetch_or(PUBLISHED, AcqRel) & PENDING != 0 {
            slot.std_thread().map(Thread::unpark);
        }
    }

    /// Whether the handle is published, and a wait must be std's because the doorbell may stay silent.
    pub(crate) fn must_park_in_std(self) -> bool {
        // std's thread-local has a handle, and so have the slot and the `JoinHandle` of a real thread.
        let known =
            2 + usize::from(self.slot().kind() == super::Kind::RealThread && self.slot().runtime() != 0);
        self.slot()
            .std_thread()
            .is_some_and(|thread| std_parker::handles(thread).is_none_or(|count| count > known))
    }

    /// Takes the token without waiting. `None` if the doorbell has to stand for it.
    pub(crate) fn take_std_token(self) -> Option<bool> {
        // SAFETY: only code that runs as this slot writes the handle.
        std_parker::take_token(unsafe { (*self.slot().std_thread.get()).as_ref()? })
    }
}
