//! The decision: a goroutine moves to the M that has found it, or goes to its home's inbox.

use super::borrowers::Borrowers;
use super::inbox::Inbox;
use super::layout::ThreadLocals;
use crate::goroutine::{Kind, Runnable};
use crate::stack::Stack;
use crate::util::counter::Counter;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// A goroutine is scanned once in as many attempts as it has multiples of this on its stack.
const SCAN_PER_ATTEMPT: usize = 32 << 10;

/// One runtime's use of the scan.
pub(crate) struct Scan {
    /// The runtime's setting. If it is false, no goroutine that has started moves.
    migrate: bool,
    /// The scan has kept a goroutine on its thread, at some time.
    has_held_back: AtomicBool,
}

pub(crate) enum Admission {
    Moves(Runnable),
    /// It is in its home's inbox. If `wake`, the caller must wake that M.
    SentHome {
        wake: bool,
    },
}

impl Scan {
    pub(crate) fn new(migrate: bool) -> Self {
        Self { migrate, has_held_back: AtomicBool::new(false) }
    }

    /// Decides about a goroutine that has started. `thread_locals`, `inbox` and `run` are its home's.
    /// `held_back` is raised if the scan finds an address.
    #[inline]
    pub(crate) fn admit(
        &self,
        mut goroutine: Runnable,
        thread_locals: &ThreadLocals,
        inbox: &Inbox,
        run: &Counter,
        held_back: &Counter,
    ) -> Admission {
        let slot = goroutine.slot();
        let send_home = |goroutine, unscanned| match inbox.push(goroutine, unscanned, run) {
            Ok(wake) => Admission::SentHome { wake },
            Err(refused) => Admission::Moves(refused),
        };
        if slot.pins.load(Relaxed) > 0 || !self.migrate {
            return send_home(goroutine, false);
        }
        if slot.kind() == Kind::Virtual {
            return Admission::Moves(goroutine);
        }
        if !goroutine.is_on_known_stacks() {
            return send_home(goroutine, false);
        }
        let skipped = slot.skipped_scans.load(Relaxed);
        if usize::from(skipped) < (goroutine.depth() / SCAN_PER_ATTEMPT).min(u8::MAX.into()) {
            slot.skipped_scans.store(skipped + 1, Relaxed);
            match send_home(goroutine, true) {
                Admission::Moves(refused) => goroutine = refused,
                sent => return sent,
            }
        }
        slot.skipped_scans.store(0, Relaxed);
        if !thread_locals.is_referenced_by(&goroutine) {
            return Admission::Moves(goroutine);
        }
        if !self.has_held_back.load(Relaxed) {
            self.has_held_back.store(true, Relaxed);
        }
        held_back.add(1);
        send_home(goroutine, false)
    }

    /// Whether a goroutine that has started can do without its home, whose `thread_locals` these are.
    pub(crate) fn is_free(&self, goroutine: &Runnable, thread_locals: &ThreadLocals) -> bool {
        let slot = goroutine.slot();
        slot.pins.load(Relaxed) == 0
            && self.migrate
            && (slot.kind() == Kind::Virtual
                || goroutine.is_on_known_stacks() && !thread_locals.is_referenced_by(goroutine))
    }

    /// A goroutine is about to run for the first time, on the thread with these `borrowers`.
    #[inline(always)]
    pub(crate) fn started(&self, borrowers: &Borrowers) {
        if !self.migrate {
            borrowers.add(1);
        }
    }

    /// A goroutine has ended and left `stack`. Scrubbing that takes some 30 ns, which matters only on a P
    /// that is fast-switching. There it is skipped until the scan has found something. So it is after a
    /// virtual thread, which seldom leaves an address of its M's thread-locals, and is seldom followed by a lean one.
    #[inline(always)]
    pub(crate) fn finished(&self, borrowers: &Borrowers, stack: &mut Stack, may_skip: bool) {
        if !self.migrate {
            borrowers.add(-1);
        }
        if cfg!(debug_assertions) || self.has_held_back.load(Relaxed) || !may_skip {
            stack.scrub();
        }
    }
}
