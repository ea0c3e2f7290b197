//! Who holds the locks that goroutines wait for, and which waits form a cycle.
//!
//! Nothing is stopped, so each wait is seen at its own moment, and a cycle among them may never have existed. It is
//! therefore checked twice more: that each lock is still held by the next waiter, and after that, that each waiter is
//! still in the same wait. Then every holder was waiting when it was seen to hold, and none can ever unlock.

use super::data::{CycleStep, Identity, LockWait};
use super::inspect::Paused;
use crate::goroutine::{LockState, Reason, Slot, SlotRef, slab};
use crate::protocol::park::Seen;
use std::collections::{BTreeMap, HashMap, HashSet};

/// One goroutine's or thread's wait for a lock.
pub(super) struct ObservedWait {
    waiter: SlotRef,
    seen: Seen,
    reason: Reason,
    lock: LockState,
}

impl ObservedWait {
    pub(super) fn of(waiter: &SlotRef, paused: &Paused) -> Option<Self> {
        let lock = paused.awaited_lock()?;
        Some(Self { waiter: waiter.clone(), seen: paused.seen, reason: waiter.slot().reason.load()?, lock })
    }

    pub(super) fn look(waiter: &SlotRef) -> Option<Self> {
        Self::of(waiter, &Paused::begin(waiter.slot()))
    }

    fn id(&self) -> u64 {
        self.waiter.slot().id()
    }
}

/// Some waits, and all that they depend on, in any runtime or on plain threads.
#[derive(Default)]
pub(super) struct Locks {
    /// By the waiter's id.
    waits: BTreeMap<u64, ObservedWait>,
    holders: HashMap<u64, Identity>,
}

impl Locks {
    pub(super) fn explore(mut waits: Vec<ObservedWait>) -> Self {
        let mut locks = Self::default();
        while !waits.is_empty() {
            let holders = waits.iter().flat_map(|wait| wait.lock.holders.iter().copied());
            let new: HashSet<u64> = holders.filter(|id| !locks.holders.contains_key(id)).collect();
            locks.holders.extend(new.iter().map(|&id| (id, Identity::ended(id))));
            locks.waits.extend(waits.drain(..).map(|wait| (wait.id(), wait)));
            let is_new = |slot: &Slot| new.contains(&slot.id());
            let found = slab::all().filter(|slot| is_new(slot)).filter_map(Slot::try_retain);
            for holder in found.filter(|holder| is_new(holder.slot())) {
                let id = holder.slot().id();
                locks.holders.insert(id, Identity::of(&holder));
                waits.extend((!locks.waits.contains_key(&id)).then(|| ObservedWait::look(&holder)).flatten());
            }
        }
        locks
    }

    pub(super) fn wait_of(&self, id: u64) -> Option<LockWait> {
        let lock = &self.waits.get(&id)?.lock;
        let holders = lock.holders.iter().map(|id| self.holders[id].clone()).collect();
        Some(LockWait { address: lock.address, holders, readers: lock.readers })
    }

    /// A depth-first search. Of cycles that share a waiter it gives one.
    pub(super) fn cycles(&self) -> Vec<Vec<CycleStep>> {
        let (mut cycles, mut visited) = (Vec::new(), HashSet::new());
        for start in self.waits.values() {
            // Each wait with the holders that are left to follow, and where on the path each waiter is.
            let (mut path, mut places) = (Vec::new(), HashMap::new());
            let mut next = Some(start);
            loop {
                if let Some(wait) = next.filter(|wait| visited.insert(wait.id())) {
                    places.insert(wait.id(), path.len());
                    path.push((wait, wait.lock.holders.iter()));
                } else if let Some(&place) = next.and_then(|wait| places.get(&wait.id())) {
                    let cycle: Vec<_> = path.drain(place..).map(|(wait, _)| wait).collect();
                    cycle.iter().for_each(|wait| _ = places.remove(&wait.id()));
                    cycles.extend(is_real(&cycle).then(|| cycle.into_iter().map(step).collect()));
                }
                let Some((wait, holders)) = path.last_mut() else { break };
                next = holders.find_map(|id| self.waits.get(id));
                if next.is_none() {
                    places.remove(&wait.id());
                    path.pop();
                }
            }
        }
        cycles
    }
}

fn is_real(cycle: &[&ObservedWait]) -> bool {
    let is_held_by = |(wait, next): (&&ObservedWait, &&ObservedWait)| {
        ObservedWait::look(&wait.waiter).is_some_and(|again| again.lock.holders.contains(&next.id()))
    };
    cycle.iter().zip(cycle.iter().cycle().skip(1)).all(is_held_by)
        && cycle.iter().all(|wait| wait.waiter.slot().park.look() == wait.seen)
}

fn step(wait: &ObservedWait) -> CycleStep {
    CycleStep { waiter: Identity::of(&wait.waiter), reason: wait.reason, lock: wait.lock.address }
}
