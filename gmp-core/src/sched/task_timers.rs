//! The timers of futures. They share the wheels with those of goroutines, and any thread may set or cancel one.

use super::state::Scheduler;
use super::{context, registry};
use crate::clock::Nanos;
use crate::processor::{TaskTimer, Timer};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Waker;

/// A future's timer in one runtime. Dropping it cancels it.
pub(crate) struct SetTimer {
    timer: Arc<TaskTimer>,
    runtime: u32,
    processor: u32,
    key: u32,
}

impl Scheduler {
    /// Has `waker` called at `deadline`, or sooner if the runtime stops.
    #[inline(never)]
    pub(crate) fn set_task_timer(&self, deadline: Nanos, waker: Waker) -> SetTimer {
        let timer = Arc::new(TaskTimer::new(waker));
        let held = context::existing().filter(|context| context.machine_of(self.id).is_some());
        let held = held.and_then(context::Context::enter);
        let local = held.as_ref().and_then(|held| held.as_deref());
        let (processor, key) = self.insert_timer(local, Timer::Task(Arc::clone(&timer)), deadline);
        SetTimer { timer, runtime: self.id, processor, key }
    }

    /// For a runtime that has stopped. A future that lives on elsewhere sets its timer again there.
    pub(crate) fn release_task_timers(&self) {
        for waker in self.processors.iter().flat_map(|processor| processor.timers.clear()) {
            _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
        }
    }
}

impl SetTimer {
    /// Whether it is still going to call `waker`.
    #[inline]
    pub(crate) fn will_wake(&self, waker: &Waker) -> bool {
        !self.timer.has_fired() && self.timer.waker.will_wake(waker)
    }
}

impl Drop for SetTimer {
    #[inline(never)]
    fn drop(&mut self) {
        if self.timer.has_fired() {
            return;
        }
        // `self` keeps the waker alive, so no user code runs under the locks.
        let timer = Timer::Task(Arc::clone(&self.timer));
        let cancel = |scheduler: &Scheduler| {
            scheduler.processors[self.processor as usize]
                .timers
                .change(|wheel| wheel.cancel(self.key, &timer));
        };
        match context::existing().and_then(context::Context::scheduler).filter(|own| own.id == self.runtime) {
            Some(own) => cancel(own),
            None => registry::with(self.runtime, |scheduler| scheduler.map_or((), cancel)),
        }
    }
}
