//! A goroutine's reference count, and who gets its result.
//!
//! | flag | set by | meaning |
//! |---|---|---|
//! | `STORED` | the goroutine | the result is stored |
//! | `FINISHED` | the goroutine | its thread-locals are destroyed too, and it can be joined |
//! | `ABANDONED` | the scheduler | with `FINISHED`: there will never be a result |
//! | `DETACHED` | the join handle | nobody will take the result |
//! | `AWAITED` | the join handle | the joiner's cell is filled |
//! | `HOOKED` | the join handle | there is a finish hook to call |
//!
//! Whichever of `STORED` and `DETACHED` comes second drops the result. The joiner's cell belongs to
//! the handle while `AWAITED` is clear, and to the finisher if it finds `AWAITED` set. The handle
//! changes that flag only before `FINISHED`.

use crate::shim::AtomicU64;
use crate::shim::Ordering::{AcqRel, Acquire, Relaxed, Release};

const FINISHED: u64 = 1;
const ABANDONED: u64 = 2;
const DETACHED: u64 = 4;
const AWAITED: u64 = 8;
const HOOKED: u64 = 16;
const STORED: u64 = 32;
const REFERENCE: u64 = 64;

#[derive(Default)]
pub(crate) struct JoinState(AtomicU64);

/// How far a goroutine has got.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    Unfinished,
    Finished,
    Abandoned,
}

impl JoinState {
    /// Publishes a freshly filled slot.
    #[inline]
    pub(crate) fn begin(&self, references: u64) {
        self.0.store(references * REFERENCE, Release);
    }

    /// Hands the result to the handle. False if that has detached: the caller must then drop the result.
    #[inline]
    pub(crate) fn store_result(&self) -> bool {
        self.0.load(Acquire) & DETACHED == 0 && self.0.fetch_add(STORED, AcqRel) & DETACHED == 0
    }

    /// True if the caller must wake the joiner.
    #[inline]
    pub(crate) fn finish(&self, abandoned: bool) -> bool {
        self.0.fetch_add(if abandoned { FINISHED | ABANDONED } else { FINISHED }, AcqRel) & AWAITED != 0
    }

    #[inline]
    pub(crate) fn is_finished(&self) -> bool {
        self.progress() != Progress::Unfinished
    }

    /// For the holder of a reference: whether it has the only one.
    #[inline]
    pub(crate) fn is_sole_reference(&self) -> bool {
        self.0.load(Acquire) / REFERENCE == 1
    }

    #[inline]
    pub(crate) fn progress(&self) -> Progress {
        match self.0.load(Acquire) & (FINISHED | ABANDONED) {
            0 => Progress::Unfinished,
            FINISHED => Progress::Finished,
            _ => Progress::Abandoned,
        }
    }

    /// Gives up the result and the handle's reference. False if the result is stored, or will never be: then
    /// both stay with the handle.
    #[inline]
    pub(crate) fn detach(&self) -> bool {
        let detach = |word| (word & (STORED | FINISHED) == 0).then(|| word + DETACHED - REFERENCE);
        self.0.fetch_update(AcqRel, Acquire, detach).is_ok()
    }

    /// Hands the joiner's cell over. False if the goroutine has finished.
    pub(crate) fn offer_joiner(&self) -> bool {
        self.before_finish(|word| word | AWAITED)
    }

    /// Takes the joiner's cell back. False if the goroutine has finished.
    pub(crate) fn retract_joiner(&self) -> bool {
        self.before_finish(|word| word & !AWAITED)
    }

    /// False if the goroutine has finished.
    pub(crate) fn set_hooked(&self) -> bool {
        self.before_finish(|word| word | HOOKED)
    }

    /// Final for a caller who has seen the goroutine finished.
    #[inline]
    pub(crate) fn is_hooked(&self) -> bool {
        self.0.load(Relaxed) & HOOKED != 0
    }

    #[inline]
    pub(crate) fn is_awaited(&self) -> bool {
        self.0.load(Relaxed) & AWAITED != 0
    }

    /// Adds a reference, for one who has one.
    #[inline]
    pub(crate) fn retain(&self) {
        self.0.fetch_add(REFERENCE, Relaxed);
    }

    /// Adds a reference, for one who has none. False unless the slot holds an unfinished goroutine.
    pub(crate) fn try_retain(&self) -> bool {
        let live = |word| (word >= REFERENCE && word & FINISHED == 0).then_some(word + REFERENCE);
        self.0.fetch_update(Acquire, Relaxed, live).is_ok()
    }

    /// Drops a reference. True if it was the last.
    #[inline]
    pub(crate) fn release(&self) -> bool {
        // After `FINISHED`, only a holder can add a reference, so a sole holder need not announce it.
        let word = self.0.load(Acquire);
        (word & FINISHED != 0 && word / REFERENCE == 1)
            || self.0.fetch_sub(REFERENCE, AcqRel) / REFERENCE == 1
    }

    #[inline]
    fn before_finish(&self, change: impl Fn(u64) -> u64) -> bool {
        self.0.fetch_update(AcqRel, Acquire, |word| (word & FINISHED == 0).then(|| change(word))).is_ok()
    }
}
