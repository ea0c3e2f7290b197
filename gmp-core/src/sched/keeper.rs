//! Keepers: Ms that sleep in a shard of the poller.
//!
//! The poller's M waits for all shards in one system call, and needs a second to read the events. It is also woken
//! by the events that a busy M is about to take anyway. So an M that keeps running dry between its own shard's
//! events becomes that shard's *keeper*. When idle it sleeps in the shard, and the poller's M leaves that out.
//!
//! A keeper is an idle M like any other: it is among the sleepers, and its P is idle. It just is not made the poller
//! while another M can be.
//!
//! Invariant: a shard's keeper sleeps in it, or has a P of that shard, or is on its way from one to the other. So it
//! lets go before it sleeps elsewhere or takes another P. It also does once it has been busy for long, or sysmon does
//! for it, so that its sockets do not wait beside an idle P. Letting go interrupts the poller's M, which then
//! watches the shard again.
//!
//! Only the poller's M can tell that every goroutine waits (`quiescence`), and only if no keeper has events in hand. A
//! keeper sets `takes_events` and then looks whether quiescence is wanted; the poller's M reads the two the other way round.

use super::state::Scheduler;
use crate::machine::Machine;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

impl Scheduler {
    /// Makes the calling M the keeper of the shard of its P, unless that has one.
    pub(crate) fn keep_shard(&self, machine: &Machine, processor: usize) {
        if !self.wants_quiescence() {
            machine.last_kept.store(self.poller.shard_of(processor), Relaxed);
            self.poller.keep(self.poller.shard_of(processor), machine.index);
        }
    }

    /// Ends `machine`'s time as a keeper, if it is one.
    pub(crate) fn release_shard(&self, machine: &Machine) {
        if self.kept_shard(machine).is_some_and(|shard| self.poller.release(shard, machine.index)) {
            self.lock_idle().ensure_poller(true);
        }
    }

    /// The same, for another thread. The M may be about to sleep in the shard all the same, and so is woken.
    pub(crate) fn revoke_shard(&self, machine: &Machine) {
        if self.kept_shard(machine).is_some() {
            self.release_shard(machine);
            self.wake_machine(machine);
        }
    }

    /// Wakes the keepers that could take events. If there are any, each interrupts the poller when it has let go.
    pub(crate) fn recall_keepers(&self) -> bool {
        let keepers = self.machines.iter().filter(|machine| machine.takes_events.load(SeqCst));
        keepers.map(|machine| self.wake_machine(machine)).count() > 0
    }
}
