//! Setting timers, and firing those of Ps that no M has.

use super::state::Scheduler;
use crate::clock::Nanos;
use crate::goroutine::{Runnable, Ticket};
use crate::machine::Machine;
use crate::processor::{Local, Processor, Timer};
use crate::tuning;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

impl Scheduler {
    /// Sets the timer of a goroutine that is about to be parked.
    #[inline(never)]
    pub(crate) fn add_timer(&self, local: Option<&Local>, ticket: Ticket, deadline: Nanos) {
        let (processor, key) = self.insert_timer(local, Timer::Wait(ticket), deadline);
        ticket.slot.timer.store(u64::from(processor) << 32 | u64::from(key), Relaxed);
    }

    /// Returns the number of the P whose wheel has it, and its key there.
    #[inline]
    pub(super) fn insert_timer(&self, local: Option<&Local>, timer: Timer, deadline: Nanos) -> (u32, u32) {
        let processor = local.map_or_else(|| &self.processors[0], |local| &local.shared);
        let key = processor.timers.change(|wheel| wheel.add(deadline, timer));
        if local.is_none() {
            self.poller.advance_alarm(deadline);
            self.lock_idle().ensure_poller(false); // the idle Ms may all be keepers
        }
        (processor.index as u32, key)
    }

    pub(crate) fn has_timers(&self) -> bool {
        self.processors.iter().any(|processor| processor.timers.len() > 0)
    }

    pub(crate) fn cancel_timer(&self, ticket: Ticket) {
        let timer = ticket.slot.timer.load(Relaxed);
        self.processors[(timer >> 32) as usize]
            .timers
            .change(|wheel| wheel.cancel(timer as u32, &Timer::Wait(ticket)));
    }

    /// Sees to the due timers of the Ps that no M has. Returns how many it fired itself.
    ///
    /// A batch that has gathered is left to the P's last M if that is idle, since waking it costs less
    /// than moving so many goroutines.
    pub(crate) fn serve_unattended(&self, caller: &Machine, now: Nanos, woken: &mut Vec<Runnable>) -> usize {
        let due = self.processors.iter().filter(|other| !other.is_owned() && other.timers.wake_time() <= now);
        let serve = |processor: &Arc<Processor>| {
            let timers = &processor.timers;
            if timers.is_gathering(now) {
                timers.reserve_until(now + tuning::GATHER_FOR); // long enough for that M to arrive
                if self.lock_idle().return_to_last_owner(processor.index, caller) {
                    return 0;
                }
                timers.reserve_until(0);
            }
            timers.fire(now, woken)
        };
        due.map(serve).sum()
    }
}
