//! Keeping a parked goroutine from resuming while a dump reads its stack.

use crate::goroutine::{Inspection, LockState, Slot, Ticket};
use crate::protocol::park::Seen;
use crate::{sched, shim};

/// The state of a goroutine's or a thread's wait. If it is parked, it stays so until this is dropped.
pub(super) struct Paused {
    slot: &'static Slot,
    pub seen: Seen,
    pub inspection: Option<Inspection>,
}

impl Paused {
    pub(super) fn begin(slot: &'static Slot) -> Self {
        loop {
            let seen = slot.park.look();
            let Seen::Parked(round) = seen else { return Self { slot, seen, inspection: None } };
            match Inspection::begin(slot, round) {
                None => shim::yield_thread(), // it has just been woken, or somebody else is looking
                inspection => return Self { slot, seen, inspection },
            }
        }
    }

    pub(super) fn awaited_lock(&self) -> Option<LockState> {
        match self.seen {
            Seen::Blocked(round) => Ticket { slot: self.slot, round }.lock_awaited_by_thread(),
            _ => self.inspection.as_ref()?.awaited_lock(),
        }
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        if let Some(woken) = self.inspection.take().and_then(Inspection::end) {
            sched::schedule(woken);
        }
    }
}
