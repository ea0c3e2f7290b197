//! Each P's timers.
//!
//! A busy P fires its own during housekeeping. The poller's alarm covers those of Ps without an M,
//! and sysmon those of Ps that are stuck.
//!
//! Waking a thread costs more than running a short sleeper. So when timers come very close together, a P with
//! nothing else to do lets them *gather* for a moment, and then fires them as one batch.

use super::task_timer::TaskTimer;
use crate::clock::{NEVER, Nanos};
use crate::goroutine::{Runnable, Ticket};
use crate::protocol::park::UNCLAIMED;
use crate::shim::{self, MutexGuard};
use crate::tuning;
use crate::util::wheel::Wheel;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::task::Waker;

/// What a deadline ends.
pub(crate) enum Timer {
    Wait(Ticket),
    Task(Arc<TaskTimer>),
}

impl PartialEq for Timer {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Wait(one), Self::Wait(other)) => one == other,
            (Self::Task(one), Self::Task(other)) => Arc::ptr_eq(one, other),
            _ => false,
        }
    }
}

pub(crate) struct Timers {
    wheel: Mutex<Wheel<Timer>>,
    earliest: AtomicU64,
    /// The end of the present gathering. Nobody wakes up for these timers before then.
    gather_until: AtomicU64,
    /// The P's last M has been woken to fire them. Other threads leave them alone until then.
    reserved_until: AtomicU64,
    /// Until then they count as dense.
    dense_until: AtomicU64,
}

impl Timers {
    pub(crate) fn new() -> Self {
        Self {
            wheel: Mutex::new(Wheel::new()),
            earliest: AtomicU64::new(NEVER),
            gather_until: AtomicU64::new(0),
            reserved_until: AtomicU64::new(0),
            dense_until: AtomicU64::new(0),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.lock().len()
    }

    pub(crate) fn shrink(&self) {
        self.lock().shrink();
    }

    #[inline]
    pub(crate) fn earliest(&self) -> Nanos {
        self.earliest.load(Relaxed)
    }

    /// When somebody who has nothing else to do should fire them.
    pub(crate) fn wake_time(&self) -> Nanos {
        self.earliest().max(self.gather_until.load(Relaxed)).max(self.reserved_until.load(Relaxed))
    }

    /// Keeps other threads from firing them until `time`. 0 ends that.
    pub(crate) fn reserve_until(&self, time: Nanos) {
        self.reserved_until.store(time, Relaxed);
    }

    /// How many goroutines that each take `run` can be run in the time that a gathering takes. 0 unless gathering.
    pub(crate) fn batch_size(&self, now: Nanos, run: Nanos) -> u32 {
        if self.is_gathering(now) { (tuning::GATHER_FOR / run.max(1)) as u32 } else { 0 }
    }

    /// Lets the next timers gather into a batch, if the last ones came only `spacing` apart.
    pub(super) fn note_spacing(&self, spacing: Nanos, now: Nanos) {
        if spacing <= tuning::DENSE_TIMERS {
            self.gather_until.store(now + tuning::GATHER_FOR, Relaxed);
            self.dense_until.store(now + tuning::GATHER_FOR + tuning::GATHER_OVERLOAD, Relaxed);
        }
    }

    pub(crate) fn is_gathering(&self, now: Nanos) -> bool {
        now < self.dense_until.load(Relaxed)
    }

    /// Ends the waits that are due. Returns how many there were.
    pub(crate) fn fire(&self, now: Nanos, woken: &mut Vec<Runnable>) -> usize {
        let (before, mut tasks) = (woken.len(), Vec::new());
        // Each claim would wait for its slot's cache miss in turn, so slots are prefetched a group at a time.
        let (mut group, mut count) = ([None; tuning::PREFETCH_TIMERS], 0);
        let mut end_waits = |group: &[Option<Ticket>]| {
            woken.extend(group.iter().flatten().filter_map(|ticket| ticket.claim(UNCLAIMED)?.settle()));
        };
        self.change(|wheel| {
            wheel.advance(now, |timer| match timer {
                Timer::Wait(ticket) => {
                    ticket.slot.prefetch();
                    group[count] = Some(ticket);
                    count = (count + 1) % group.len();
                    if count == 0 {
                        end_waits(&group);
                    }
                }
                Timer::Task(task) => tasks.push(Waker::from(task)),
            });
            end_waits(&group[..count]);
        });
        if !tasks.is_empty() {
            crate::poller::call_wakers(tasks, woken);
        }
        woken.len() - before
    }

    /// Removes every timer, and returns the wakers of those that futures have set.
    pub(crate) fn clear(&self) -> Vec<Waker> {
        let mut timers = Vec::new();
        self.change(|wheel| wheel.advance(NEVER, |timer| timers.push(timer)));
        let waker = |timer| if let Timer::Task(task) = timer { Some(task.into()) } else { None };
        timers.into_iter().filter_map(waker).collect()
    }

    #[inline]
    pub(crate) fn change<R>(&self, change: impl FnOnce(&mut Wheel<Timer>) -> R) -> R {
        let mut wheel = self.lock();
        let result = change(&mut wheel);
        self.earliest.store(wheel.earliest(), Relaxed);
        result
    }

    fn lock(&self) -> MutexGuard<'_, Wheel<Timer>> {
        shim::lock(&self.wheel)
    }
}
