//! The timers of futures. They share the wheels with those of goroutines, and any thread may set or cancel one.

use super::scheduler::{Scheduler, TimerPlace};
use super::timers::{TaskTimer, Timer};
use super::{context, registry};
use crate::clock::Nanos;
use std::sync::Arc;
use std::task::Waker;

/// A future's timer in one runtime. Dropping it cancels it.
pub(crate) struct SetTimer {
    timer: Arc<TaskTimer>,
    runtime: u32,
    place: TimerPlace,
}

impl SetTimer {
    /// Has `waker` called at `deadline`, or sooner if the runtime stops.
    pub(crate) fn new(scheduler: &Scheduler, deadline: Nanos, waker: Waker) -> Self {
        let (timer, is_own) =
            (Arc::new(TaskTimer::new(waker)), context::scheduler().is_some_and(|own| own.id == scheduler.id));
        let place = context::current().with_processor(|local| {
            scheduler.set_timer(
                local.as_deref().filter(|_| is_own),
                Timer::Task(Arc::clone(&timer)),
                deadline,
            )
        });
        Self { timer, runtime: scheduler.id, place }
    }

    /// Whether it is still going to call `waker`.
    #[inline]
    pub(crate) fn will_wake(&self, waker: &Waker) -> bool {
        !self.timer.has_fired() && self.timer.waker.will_wake(waker)
    }
}

impl Drop for SetTimer {
    fn drop(&mut self) {
        if self.timer.has_fired() {
            return;
        }
        // `self` keeps the waker alive, so no user code runs under the locks.
        let timer = Timer::Task(Arc::clone(&self.timer));
        let cancel = |scheduler: &Scheduler| scheduler.cancel_timer(self.place, &timer);
        match context::scheduler().filter(|own| own.id == self.runtime) {
            Some(own) => cancel(own),
            None => registry::with(self.runtime, |scheduler| scheduler.map_or((), cancel)),
        }
    }
}
