//! Stopping a runtime, and abandoning its goroutines.
//!
//! A goroutine is abandoned only at a yield point. One that is running is left to its M until it gets to one. One that
//! a signal has switched out may hold any lock, so the lifeguard has it run on until it does too.

use super::scheduler::Scheduler;
use super::wake::abandon;
use super::{context, real_thread, registry};
use crate::goroutine::{Runnable, Slot, slab};
use crate::protocol::park::Seen;
use crate::shim::Ordering::{Relaxed, SeqCst};
use crate::shim::{self, MutexGuard, Unintercepted, lock};
use crate::util::inherited;
use crate::util::own_thread::start_thread;
use std::iter::from_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// How often to look at an M that is inside the runtime, and so about to come out.
const LOOK_EVERY: Duration = Duration::from_micros(20);

/// Keeps a runtime going. Its `Runtime` has one, and so has each of the program's threads that runs on it.
pub(crate) struct Ownership(Option<Arc<Scheduler>>);

impl Ownership {
    /// The one that a new scheduler has counted.
    pub(crate) fn first(scheduler: &Scheduler) -> Self {
        Self(Some(scheduler.share()))
    }

    /// Another one, unless the runtime is stopping.
    pub(crate) fn share(scheduler: &Scheduler) -> Option<Self> {
        scheduler.owners.fetch_update(SeqCst, SeqCst, |owners| (owners > 0).then_some(owners + 1)).ok()?;
        Some(Self(Some(scheduler.share())))
    }

    /// For a caller whose thread-locals are gone, and who therefore cannot run the destructors that a stop does.
    pub(crate) fn end_on_other_thread(mut self) {
        if let Some(scheduler) = self.end() {
            // Without a thread the runtime is left idle.
            _ = start_thread(thread::Builder::new().name("gmp-stop".into()), move || stop(&scheduler));
        }
    }

    /// Returns the runtime if this was its last owner.
    fn end(&mut self) -> Option<Arc<Scheduler>> {
        self.0.take().filter(|it| !inherited::is(it.id) && it.owners.fetch_sub(1, SeqCst) == 1)
    }
}

impl Drop for Ownership {
    fn drop(&mut self) {
        if let Some(scheduler) = self.end() {
            super::blocking::announced(|| stop(&scheduler));
            if context::scheduler().is_some_and(|own| own.id != scheduler.id) {
                super::park::checkpoint();
            }
        }
    }
}

/// Stops scheduling, and abandons every goroutine that is not running.
pub(crate) fn stop(scheduler: &Scheduler) {
    scheduler.lodging.vacate();
    await_pooled_fibers(scheduler);
    let draining = lock(&scheduler.draining.0);
    registry::remove(scheduler.id);
    scheduler.stopping.store(true, SeqCst);
    scheduler.idle.sysmon.orders.wake();
    let sysmon = lock(&scheduler.idle.sysmon.thread).take();
    _ = sysmon.map(JoinHandle::join);
    scheduler.idle.lock().interrupt_all();
    // Once an M has been seen outside the runtime, it sees `stopping` whenever it comes back in.
    // So it starts and parks nothing more, and without a P it queues nothing locally.
    for machine in scheduler.machines.iter() {
        machine.alert(u64::MAX);
        while machine.hot.lease.revoke(|| true).is_err() {
            thread::sleep(LOOK_EVERY);
        }
    }
    let (parked, futures): (Vec<_>, Vec<_>) =
        slab::all().filter_map(|slot| seize(scheduler, slot)).partition(Runnable::has_started);
    parked.into_iter().for_each(abandon);
    real_thread::abandon_all(scheduler);
    abandon_queued(scheduler, draining);
    futures.into_iter().for_each(abandon);
    // A future that lives on elsewhere sets its timer again there.
    for waker in scheduler.processors.iter().flat_map(|processor| processor.timers.clear()) {
        _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
    }
    scheduler.recall_fibers();
    // As with a thread pool, the thread-locals of pooled fibers are destroyed before this returns.
    _ = scheduler.fibers.sweep(true).map(JoinHandle::join);
    join_threads(scheduler);
}

/// A pooled goroutine can be joined before its M has its fiber back, whose thread-locals `stop` destroys.
fn await_pooled_fibers(scheduler: &Scheduler) {
    let own = context::current().machine(&Unintercepted::enter()).map(std::ptr::from_ref);
    for machine in scheduler.machines.iter().filter(|machine| Some(&raw const ***machine) != own) {
        while machine.hot.is_leaving.load(Relaxed) {
            thread::sleep(LOOK_EVERY);
        }
    }
}

/// Joins those that have no goroutine left to run.
fn join_threads(scheduler: &Scheduler) {
    let lifeguard = lock(&scheduler.lifeguard).take().inspect(|lifeguard| lifeguard.thread().unpark());
    let is_done = scheduler.queues.interrupted() == 0 && scheduler.rescuers.load(SeqCst) == 0;
    _ = lifeguard.filter(|_| is_done).map(JoinHandle::join);
    for machine in scheduler.machines.iter().filter(|machine| machine.has_exited.load(SeqCst)) {
        let thread = lock(&machine.thread).take();
        _ = thread.filter(|thread| thread.thread().id() != thread::current().id()).map(JoinHandle::join);
    }
}

fn seize(scheduler: &Scheduler, slot: &'static Slot) -> Option<Runnable> {
    loop {
        let Seen::Parked(round) = slot.park.look() else { return None };
        if slot.runtime() != scheduler.id {
            return None;
        }
        match Runnable::seize(slot, round) {
            None => shim::yield_thread(), // it is being inspected, or has just been woken
            seized => return seized,
        }
    }
}

/// For a rescuer on its way out. `stop` does not wait for those, and so may have missed what this one has parked.
pub(super) fn sweep_up(scheduler: &Scheduler) {
    shim::fence(SeqCst);
    if scheduler.is_stopping() {
        drain(scheduler);
        slab::all().filter_map(|slot| seize(scheduler, slot)).for_each(abandon);
    }
}

/// For an M on its way out: waits for `stop`, and then abandons whatever the M has queued since.
///
/// A drain looks at every P, so Ms that wait here together share one. The two fences make any drain that is counted
/// after this call's look see what the caller has queued.
pub(super) fn drain(scheduler: &Scheduler) {
    shim::fence(SeqCst);
    let begun = scheduler.draining.1.load(Relaxed);
    let draining = lock(&scheduler.draining.0);
    if scheduler.draining.1.load(Relaxed) == begun {
        abandon_queued(scheduler, draining);
    }
}

/// Empties the run queues. This runs destructors.
fn abandon_queued(scheduler: &Scheduler, draining: MutexGuard<'_, ()>) {
    let queues = &scheduler.queues;
    scheduler.draining.1.fetch_add(1, Relaxed);
    shim::fence(SeqCst);
    let mut queued = Vec::new();
    queues.take_abandonable(&mut queued);
    queued.extend(from_fn(|| queues.pop_any()));
    scheduler.processors.iter().for_each(|processor| queued.extend(from_fn(|| processor.take())));
    // Those with destructors go last, in case one waits for another goroutine's end.
    let (started, unstarted): (Vec<_>, Vec<_>) = queued.into_iter().partition(Runnable::has_started);
    started.into_iter().for_each(abandon);
    drop(draining);
    unstarted.into_iter().for_each(abandon);
}
