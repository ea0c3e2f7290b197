//! Each P's timers. Its own M fires them, in housekeeping or as it wakes, and sysmon does for a P that is stuck.

use crate::clock::{NEVER, Nanos};
use crate::goroutine::{Runnable, Ticket};
use crate::protocol::park::UNCLAIMED;
use crate::shim::{Mutex, lock};
use crate::util::wheel::Wheel;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Wake, Waker};

/// What a deadline ends.
pub(super) enum Timer {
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

/// The timer of a future, shared by a wheel and the future that put it there.
pub(super) struct TaskTimer {
    fired: AtomicBool,
    pub waker: Waker,
}

impl TaskTimer {
    pub(super) fn new(waker: Waker) -> Self {
        Self { fired: AtomicBool::new(false), waker }
    }

    /// Whether it has left its wheel, because it was due or because its runtime has stopped.
    pub(super) fn has_fired(&self) -> bool {
        self.fired.load(Acquire)
    }
}

/// Fires a timer that has left its wheel. This runs user code, so the caller holds no lock.
impl Wake for TaskTimer {
    fn wake(self: Arc<Self>) {
        self.fired.store(true, Release);
        self.waker.wake_by_ref();
    }
}

pub(crate) struct Timers {
    wheel: Mutex<Wheel<Timer>>,
    earliest: AtomicU64,
}

impl Timers {
    pub(super) fn new() -> Self {
        Self { wheel: Mutex::new(Wheel::new()), earliest: AtomicU64::new(NEVER) }
    }

    pub(crate) fn len(&self) -> usize {
        lock(&self.wheel).len()
    }

    pub(super) fn shrink(&self) {
        lock(&self.wheel).shrink();
    }

    /// No timer is due before this.
    #[inline]
    pub(super) fn earliest(&self) -> Nanos {
        self.earliest.load(Relaxed)
    }

    /// Returns a key for [`cancel`](Self::cancel), and whether the timer is now the earliest.
    #[inline]
    pub(super) fn add(&self, deadline: Nanos, timer: Timer) -> (u32, bool) {
        self.change(|wheel| {
            let is_earliest = deadline < self.earliest();
            (wheel.add(deadline, timer), is_earliest)
        })
    }

    #[inline]
    pub(super) fn cancel(&self, key: u32, timer: &Timer) {
        self.change(|wheel| wheel.cancel(key, timer));
    }

    /// Ends the waits that are due, and adds their goroutines to `woken`.
    pub(super) fn fire(&self, now: Nanos, woken: &mut Vec<Runnable>) {
        if self.earliest() > now {
            return;
        }
        let (mut tasks, mut group, mut count) = (Vec::new(), [None; 16], 0);
        // Each claim would wait for its slot's cache miss in turn, so slots are prefetched a group at a time.
        let mut end_waits = |group: &[Option<Ticket>]| {
            woken
                .extend(group.iter().flatten().filter_map(|ticket| ticket.claim(UNCLAIMED)?.into_runnable()));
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
    }

    /// Removes every timer, and returns the wakers of those that futures have set.
    pub(super) fn clear(&self) -> Vec<Waker> {
        let mut timers = Vec::new();
        self.change(|wheel| wheel.advance(NEVER, |timer| timers.push(timer)));
        let waker = |timer| if let Timer::Task(task) = timer { Some(task.into()) } else { None };
        timers.into_iter().filter_map(waker).collect()
    }

    #[inline]
    fn change<R>(&self, change: impl FnOnce(&mut Wheel<Timer>) -> R) -> R {
        let mut wheel = lock(&self.wheel);
        let result = change(&mut wheel);
        self.earliest.store(wheel.earliest(), Relaxed);
        result
    }
}
