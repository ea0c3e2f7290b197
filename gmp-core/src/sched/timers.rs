//! Each P's timers.
//!
//! A busy P fires its own during housekeeping. The poller's alarm covers those of Ps without an M,
//! and sysmon those of Ps that are stuck.

use super::Scheduler;
use super::processor::Local;
use crate::clock::{self, MICRO, NEVER, Nanos};
use crate::protocol::park::UNCLAIMED;
use crate::task::{Claim, Runnable, Ticket};
use crate::wheel::Wheel;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Timers that come closer together than this cost more to wake up for than to run.
const DENSE: Nanos = 20 * MICRO;
/// How long an otherwise idle P lets dense timers gather.
const GATHER: Nanos = 400 * MICRO;

pub(crate) struct Timers {
    wheel: Mutex<Wheel<Ticket>>,
    earliest: AtomicU64,
    /// Nobody wakes up for these timers before then.
    quiet_until: AtomicU64,
}

impl Timers {
    pub(super) fn new() -> Self {
        Self {
            wheel: Mutex::new(Wheel::new()),
            earliest: AtomicU64::new(NEVER),
            quiet_until: AtomicU64::new(0),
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

    /// Ends the waits that are due. Returns how many there were.
    pub(super) fn fire(&self, now: Nanos, woken: &mut Vec<Runnable>) -> usize {
        let before = woken.len();
        self.change(|wheel| {
            wheel.advance(now, |ticket| woken.extend(ticket.claim(UNCLAIMED).and_then(Claim::settle)))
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

    /// Fires the timers of the Ps that no M has. Returns how many there were.
    pub(super) fn fire_unattended(&self, now: Nanos, woken: &mut Vec<Runnable>) -> usize {
        let due = self.processors.iter().filter(|other| !other.is_owned() && other.timers.wake_time() <= now);
        due.map(|processor| processor.timers.fire(now, woken)).sum()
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
            }
            self.fired = (0, now);
        }
    }
}
