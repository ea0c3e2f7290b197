//! Who holds an `RwLock` for reading, for dumps. A writer's id is in the lock's state.
//!
//! A reader writes its id after it has locked, and erases it before it unlocks. So an id that is found is a holder's.
//! Plain stores do that: readers that race for an entry may go unrecorded, and nothing else depends on it.

// Not the model checker's atomics, since no protocol rests on these.
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Room for one reader's id.
pub(super) struct ReaderId(AtomicU64);

impl ReaderId {
    pub(super) const fn vacant() -> Self {
        Self(AtomicU64::new(0))
    }

    /// Writes `id` to one of `readers` that is vacant.
    #[inline]
    pub(super) fn record(readers: &[Self], id: u64) -> Option<&Self> {
        readers.iter().find(|reader| reader.get().is_none()).inspect(|reader| reader.0.store(id, Relaxed))
    }

    #[inline]
    pub(super) fn clear(&self) {
        self.0.store(0, Relaxed);
    }

    #[inline]
    pub(super) fn get(&self) -> Option<u64> {
        Some(self.0.load(Relaxed)).filter(|&id| id != 0)
    }
}
