//! Each P's timers.
//!
//! A busy P fires its own during housekeeping. The poller's alarm covers those of Ps without an M,
//! and sysmon those of Ps that are stuck.

use super::Scheduler;
use super::machine::Machine;
use super::processor::{Local, Processor};
use crate::clock::{self, MICRO, NEVER, Nanos};
use crate::protocol::park::UNCLAIMED;
use crate::task::{Runnable, Ticket};
use crate::wheel::Wheel;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Timers that come closer together than this cost more to wake up for than to run.
const DENSE: Nanos = 20 * MICRO;
/// How long an otherwise idle P lets dense timers gather.
const GATHER: Nanos = 400 * MICRO;
/// A P that has not run dry for this long needs help, whatever its work.
const SATURATED: Nanos = 4000 * MICRO;

pub(crate) struct Timers {
    wheel: Mutex<Wheel<Ticket>>,
    earliest: AtomicU64,
    /// Nobody wakes up for these timers before then.
    quiet_until: AtomicU64,
    /// Until then they count as dense. Only measuring their density extends it.
    dense_until: AtomicU64,
}

impl Timers {
    pub(super) fn new() -> Self {
        Self {
            wheel: Mutex::new(Wheel::new()),
            earliest: AtomicU64::new(NEVER),
            quiet_until: AtomicU64::new(0),
            dense_until: AtomicU64::new(0),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.lock().len()
    }

    #[inline]
    pub(super) fn earliest(&self) -> Nanos {
        self.earliest.load(Relaxed)
    }

    /// When somebody who has nothing else to do should fire them.
    pub(super) fn wake_time(&self) -> Nanos {
        self.earliest().max(self.quiet_until.load(Relaxed))
    }

    /// While timers are being gathered: how many goroutines that each take `run` make a batch that is
    /// not worth sharing, since it is done within another such delay.
    pub(super) fn batch_size(&self, now: Nanos, run: Nanos) -> u32 {
        if self.is_gathering(now) { (GATHER / run.max(1)) as u32 } else { 0 }
    }

    fn is_gathering(&self, now: Nanos) -> bool {
        now < self.dense_until.load(Relaxed)
    }

    /// Ends the waits that are due. Returns how many there were.
    pub(super) fn fire(&self, now: Nanos, woken: &mut Vec<Runnable>) -> usize {
        let before = woken.len();
        self.change(|wheel| {
            // Each claim would wait for its slot's cache miss in turn, so ask for all the slots first.
            let mut due = Vec::new();
            wheel.advance(now, |ticket| {
                ticket.slot.prefetch();
                due.push(ticket);
            });
            woken.extend(due.into_iter().filter_map(|ticket| ticket.claim(UNCLAIMED)?.settle()));
        });
        woken.len() - before
    }

    #[inline]
    fn change<R>(&self, change: impl FnOnce(&mut Wheel<Ticket>) -> R) -> R {
        let mut wheel = self.lock();
        let result = change(&mut wheel);
        self.earliest.store(wheel.earliest(), Relaxed);
        result
    }

    fn lock(&self) -> MutexGuard<'_, Wheel<Ticket>> {
        self.wheel.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Scheduler {
    /// Sets the timer of a goroutine that is about to be parked.
    #[inline(never)]
    pub(super) fn add_timer(&self, local: Option<&Local>, ticket: Ticket, deadline: Nanos) {
        let processor = local.map_or_else(|| &self.processors[0], |local| &local.shared);
        let key = processor.timers.change(|wheel| wheel.add(deadline, ticket));
        ticket.slot.timer.store((processor.index as u64) << 32 | u64::from(key), Relaxed);
        if local.is_none() {
            self.poller.advance_alarm(deadline);
        }
    }

    pub(super) fn cancel_timer(&self, ticket: Ticket) {
        let timer = ticket.slot.timer.load(Relaxed);
        self.processors[(timer >> 32) as usize].timers.change(|wheel| wheel.cancel(timer as u32, &ticket));
    }

    /// The earliest wake time among the Ps that no M has.
    pub(super) fn unattended_wake_time(&self) -> Nanos {
        let unowned = self.processors.iter().filter(|processor| !processor.is_owned());
        unowned.map(|processor| processor.timers.wake_time()).min().unwrap_or(NEVER)
    }

    /// Sees to the due timers of the Ps that no M has. Returns how many it fired itself.
    ///
    /// A batch that has gathered is left to the P's last M if that is idle, since waking it costs less
    /// than moving so many goroutines.
    pub(super) fn serve_unattended(&self, caller: &Machine, now: Nanos, woken: &mut Vec<Runnable>) -> usize {
        let due = self.processors.iter().filter(|other| !other.is_owned() && other.timers.wake_time() <= now);
        let serve = |processor: &Arc<Processor>| {
            let timers = &processor.timers;
            if timers.is_gathering(now) {
                // Long enough for that M to arrive.
                let quiet_until = timers.quiet_until.swap(now + GATHER, Relaxed);
                if self.lobby().reunite(processor.index, caller) {
                    return 0;
                }
                timers.quiet_until.store(quiet_until, Relaxed);
            }
            timers.fire(now, woken)
        };
        due.map(serve).sum()
    }
}

impl Local {
    /// As the P runs dry: if its timers have been dense, lets the next ones gather into a batch.
    pub(super) fn pace_timers(&mut self) {
        let (fired, since) = self.fired;
        if fired >= 32 {
            let now = clock::now();
            if (now - since) / fired as u64 <= DENSE {
                self.shared.timers.quiet_until.store(now + GATHER, Relaxed);
                self.shared.timers.dense_until.store(now + GATHER + SATURATED, Relaxed);
            }
            self.fired = (0, now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timers_count_as_dense_only_while_they_are_measured_so() {
        let mut local = Local::new(0);
        assert!(!local.shared.timers.is_gathering(1));

        local.fired = (1 << 30, clock::now());
        let before = clock::now();
        local.pace_timers();
        let timers = &local.shared.timers;
        assert!(timers.is_gathering(before));

        // As when a batch is left to its M.
        let later = clock::now() + GATHER + SATURATED;
        timers.quiet_until.store(later + GATHER, Relaxed);
        assert!(!timers.is_gathering(later));
    }
}
