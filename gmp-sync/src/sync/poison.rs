//! Poisoning: remembering that a panic began while a lock was held.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LockResult, PoisonError};
use std::thread::panicking;

/// Set under the lock that it describes, which orders it for the next holder.
pub(super) struct Poison(AtomicBool);

/// Whether a holder was unwinding already when it asked for the lock. Such a holder poisons nothing.
#[derive(Clone, Copy)]
pub(super) struct PanicState {
    was_panicking: bool,
}

impl PanicState {
    #[inline]
    pub(super) fn now() -> PanicState {
        PanicState { was_panicking: cfg!(panic = "unwind") && panicking() }
    }
}

impl Poison {
    pub(super) const fn new() -> Poison {
        Poison(AtomicBool::new(false))
    }

    #[inline]
    pub(super) fn is_set(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub(super) fn clear(&self) {
        self.0.store(false, Relaxed);
    }

    /// Call before unlocking.
    #[inline]
    pub(super) fn leave(&self, panic_state: PanicState) {
        if cfg!(panic = "unwind") && !panic_state.was_panicking && panicking() {
            self.0.store(true, Relaxed);
        }
    }

    #[inline]
    pub(super) fn wrap<T>(&self, value: T) -> LockResult<T> {
        if self.is_set() { Err(PoisonError::new(value)) } else { Ok(value) }
    }
}
