//! One word that decides how each wait ends.
//!
//! ```text
//!            begin             commit              inspect
//!  ENDED ───────────▶ OPEN ───────────▶ PARKED ◀───────────▶ INSPECTED
//!    ▲                 │  └─ block ─▶ BLOCKED  │                  │
//!    └───── claim ─────┴─────────────────┴─────┴──────────────────┘
//! ```
//!
//! A waiter *begins* a wait, which starts a new [`Round`], and shows that round to possible wakers.
//! Wakers, the timeout and the waiter's own cancellation all race to *claim* it. One wins, and its
//! token is the wait's result. The state that the winner replaced says who resumes the waiter:
//!
//! | it was | the waiter | so |
//! |---|---|---|
//! | `OPEN` | is still on its stack | its `commit` or `block` fails, and it goes on |
//! | `PARKED` | has left its stack | the winner schedules it |
//! | `INSPECTED` | is being shrunk or dumped | the inspector schedules it when it is done |
//! | `BLOCKED` | sleeps with its thread | the winner wakes the thread |
//!
//! The scheduler commits only after the goroutine has left its stack, so nobody resumes a live one.
//! A goroutine that is resumed only to take a signal goes back from `PARKED` to `OPEN`, and commits again.
//! Claiming and waking are one step, which costs a waker a single atomic operation. A stale round
//! never matches, so wakers need no reference count. `ABANDONED` refuses every claim, and is final for a
//! waiter that has a stack.

use crate::shim::AtomicU64;
use crate::shim::Ordering::{AcqRel, Acquire, Relaxed, Release};

const ENDED: u64 = 0;
const OPEN: u64 = 1;
const PARKED: u64 = 2;
const INSPECTED: u64 = 3;
const BLOCKED: u64 = 4;
const ABANDONED: u64 = 5;
const STATE: u64 = 7;
const TOKEN_SHIFT: u32 = 3;
const ONE_ROUND: u64 = 1 << 27;

/// The token of a wait that timed out or was cancelled. Wakers use smaller ones.
pub(crate) const UNCLAIMED: u32 = (1 << 24) - 1;

/// One wait, among all that a word ever sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Round(u64);

/// What the winner of a claim must do.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum WakeAction {
    Nothing,
    Schedule,
    WakeThread,
}

/// What a bystander sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Seen {
    Awake,
    Parked(Round),
    Blocked(Round),
    Abandoned,
}

#[derive(Default)]
pub(crate) struct ParkWord(AtomicU64);

impl ParkWord {
    /// The waiter starts a wait. Nobody else writes an `ENDED` word, so a store is enough.
    #[inline]
    pub(crate) fn begin(&self) -> Round {
        let word = self.0.load(Relaxed);
        assert!(word & STATE == ENDED, "a wait began inside another");
        let round = (word | (ONE_ROUND - 1)).wrapping_add(1);
        self.0.store(round | OPEN, Release);
        Round(round)
    }

    /// For a word that nobody waits on: has its next round be the one after `round`.
    pub(crate) fn skip_to(&self, round: Round) {
        self.0.store(round.0 | ENDED, Relaxed);
    }

    /// The round that began last.
    #[inline]
    pub(crate) fn round(&self) -> Round {
        Round(self.0.load(Relaxed) & !(ONE_ROUND - 1))
    }

    /// The winner's token, once the latest wait has ended.
    #[inline]
    pub(crate) fn token(&self) -> Option<u32> {
        let word = self.0.load(Acquire);
        (word & STATE == ENDED).then_some((word >> TOKEN_SHIFT) as u32 & UNCLAIMED)
    }

    #[inline]
    pub(crate) fn claim(&self, round: Round, token: u32) -> Option<WakeAction> {
        let ended = round.0 | u64::from(token) << TOKEN_SHIFT;
        let mut state = PARKED;
        while let Err(word) = self.0.compare_exchange(round.0 | state, ended, AcqRel, Acquire) {
            state = word ^ round.0;
            if !(OPEN..=BLOCKED).contains(&state) {
                return None;
            }
        }
        Some(match state {
            PARKED => WakeAction::Schedule,
            BLOCKED => WakeAction::WakeThread,
            _ => WakeAction::Nothing,
        })
    }

    #[inline]
    pub(crate) fn is_open(&self, round: Round) -> bool {
        (OPEN..=BLOCKED).contains(&(self.0.load(Acquire) ^ round.0))
    }

    /// The scheduler gives the goroutine up. False if it was claimed first, and must run on.
    #[inline]
    pub(crate) fn commit(&self, round: Round) -> bool {
        self.step(round, OPEN, PARKED)
    }

    /// The waiter is about to put its thread to sleep. False if it was claimed first.
    pub(crate) fn block(&self, round: Round) -> bool {
        self.step(round, OPEN, BLOCKED)
    }

    /// Keeps a parked goroutine from being resumed. False if it is no longer simply parked.
    pub(crate) fn inspect(&self, round: Round) -> bool {
        self.step(round, PARKED, INSPECTED)
    }

    /// Ends an inspection. False if the wait was claimed meanwhile: the inspector must schedule it.
    pub(crate) fn end_inspection(&self, round: Round) -> bool {
        self.step(round, INSPECTED, PARKED)
    }

    /// Takes the right to run a parked goroutine, whose wait goes on. It must commit again.
    pub(crate) fn reopen(&self, round: Round) -> bool {
        self.step(round, PARKED, OPEN)
    }

    /// Ends the wait as its timeout would, for a signal handler that has interrupted the waiter on its stack.
    pub(crate) fn cancel_open(&self) {
        self.step(self.round(), OPEN, u64::from(UNCLAIMED) << TOKEN_SHIFT | ENDED);
    }

    /// In place of `commit`, in a stopped runtime.
    pub(crate) fn abandon_open(&self, round: Round) -> bool {
        self.step(round, OPEN, ABANDONED)
    }

    /// False if it was claimed, or is being inspected.
    pub(crate) fn abandon_parked(&self, round: Round) -> bool {
        self.step(round, PARKED, ABANDONED)
    }

    /// For a goroutine that is a real thread, in a stopped runtime. False if it was claimed.
    pub(crate) fn abandon_blocked(&self, round: Round) -> bool {
        self.step(round, BLOCKED, ABANDONED)
    }

    /// Ends the wait of an abandoned waiter that has left no frames, so that another can have this word.
    pub(crate) fn end_abandoned(&self) {
        self.step(self.round(), ABANDONED, u64::from(UNCLAIMED) << TOKEN_SHIFT | ENDED);
    }

    pub(crate) fn look(&self) -> Seen {
        let word = self.0.load(Acquire);
        match word & STATE {
            PARKED | INSPECTED => Seen::Parked(Round(word & !STATE)),
            BLOCKED => Seen::Blocked(Round(word & !STATE)),
            ABANDONED => Seen::Abandoned,
            _ => Seen::Awake,
        }
    }

    #[inline]
    fn step(&self, round: Round, from: u64, to: u64) -> bool {
        self.0.compare_exchange(round.0 | from, round.0 | to, AcqRel, Acquire).is_ok()
    }
}

impl Round {
    /// Whether the count is far from wrapping, so that a later round compares as greater.
    pub(crate) fn is_early(self) -> bool {
        self.0 < u64::MAX / 2
    }

    /// A number that differs from one round to the next.
    pub(crate) fn number(self) -> u32 {
        (self.0 / ONE_ROUND) as u32
    }
}
