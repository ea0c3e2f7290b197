//! A goroutine's reference count, and who gets its result.
//!
//! | flag | set by | meaning |
//! |---|---|---|
//! | `FINISHED` | the goroutine | the result is stored |
//! | `ABANDONED` | the scheduler | with `FINISHED`: there will never be a result |
//! | `DETACHED` | the join handle | nobody will take the result |
//! | `AWAITED` | the join handle | the joiner's cell is filled |
//! | `HOOKED` | the join handle | there is a finish hook to call |
//!
//! Whichever of `FINISHED` and `DETACHED` comes second drops the result. The joiner's cell belongs to
//! the handle while `AWAITED` is clear, and to the finisher if it finds `AWAITED` set. The handle
//! changes that flag only before `FINISHED`.

use crate::shim::AtomicU64;
use crate::shim::Ordering::{AcqRel, Acquire, Relaxed, Release};

const FINISHED: u64 = 1;
const ABANDONED: u64 = 2;
const DETACHED: u64 = 4;
const AWAITED: u64 = 8;
const HOOKED: u64 = 16;
const REFERENCE: u64 = 32;

#[derive(Default)]
pub(crate) struct JoinState(AtomicU64);

/// What falls to the one who finishes a goroutine.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum AfterFinish {
    Nothing,
    DropResult,
    WakeJoiner,
}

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

    #[inline]
    pub(crate) fn finish(&self, abandoned: bool) -> AfterFinish {
        let before = self.0.fetch_add(if abandoned { FINISHED | ABANDONED } else { FINISHED }, AcqRel);
        match before & (DETACHED | AWAITED) {
            0 => AfterFinish::Nothing,
            DETACHED => AfterFinish::DropResult,
            _ => AfterFinish::WakeJoiner,
        }
    }

    #[inline]
    pub(crate) fn progress(&self) -> Progress {
        match self.0.load(Acquire) & (FINISHED | ABANDONED) {
            0 => Progress::Unfinished,
            FINISHED => Progress::Finished,
            _ => Progress::Abandoned,
        }
    }

    /// Gives up the result and the handle's reference. False if the goroutine has finished: then
    /// both stay with the handle.
    #[inline]
    pub(crate) fn detach(&self) -> bool {
        self.before_finish(|word| word + DETACHED - REFERENCE)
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
