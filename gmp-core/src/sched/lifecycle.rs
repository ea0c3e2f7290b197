//! Starting, resizing and stopping a runtime, and making its threads.

use super::machine::{Grant, Machine};
use super::processor::Local;
use super::{Scheduler, context, persist, registry, sysmon, worker};
use crate::poller::Poller;
use crate::protocol::park::Seen;
use crate::settings::{self, Settings};
use crate::shim::{MutexGuard, lock};
use crate::sys::fault::SignalStack;
use crate::table::Table;
use crate::task::{Runnable, slab};
use std::io::{self, Write};
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::{Arc, Once};
use std::thread;
use std::time::Duration;

/// Goroutines bring their own stacks. This one holds the scheduler, thread-locals and their destructors.
const THREAD_STACK: usize = 2 << 20;

fn explain(what: &str, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {what}: {error}"))
}

impl Scheduler {
    /// Starts sysmon and one M, so that a runtime that exists can always make progress.
    pub(crate) fn start(settings: Settings) -> io::Result<Arc<Self>> {
        let cpus = settings::cpus();
        let poller = Poller::new(cpus.min(settings.procs))
            .map_err(|error| explain("open the poller's descriptors", error))?;
        let scheduler = Arc::new_cyclic(|this| Self {
            id: registry::new_id(),
            settings,
            cpus,
            procs: 0.into(),
            stopping: false.into(),
            settling: Default::default(),
            traced: false.into(),
            processor_wanted: false.into(),
            has_poller: Default::default(),
            has_held_back: false.into(),
            processors: Table::new(),
            machines: Table::new(),
            poller,
            this: this.clone(),
            global: Default::default(),
            ranked: Default::default(),
            seekers: Default::default(),
            idle: Default::default(),
            sysmon: sysmon::Link::new().into(),
            totals: Default::default(),
            lane: Default::default(),
        });
        scheduler.set_procs(scheduler.settings.procs);
        scheduler.lobby().idle.threads = 1;
        let started = scheduler.start_thread(None).map_err(|(error, _)| error).and_then(|()| {
            let shared = Arc::clone(&scheduler);
            let sysmon =
                thread::Builder::new().name("gmp-sysmon".into()).spawn(move || sysmon::main(&shared))?;
            *lock(&scheduler.sysmon.thread) = Some(sysmon);
            Ok(())
        });
        if let Err(error) = started {
            scheduler.stop();
            return Err(explain("start a thread", error));
        }
        // Until the first M has checked in, work would order a second one.
        while !scheduler.machines[0].polling.load(SeqCst) {
            thread::yield_now();
        }
        registry::add(Arc::clone(&scheduler));
        Ok(scheduler)
    }

    /// Called by one thread at a time: `start`, then sysmon. On failure the grant comes back.
    fn start_thread(&self, grant: Option<Grant>) -> Result<(), (io::Error, Option<Grant>)> {
        let unused =
            self.machines.len().checked_sub(1).filter(|&last| lock(&self.machines[last].thread).is_none());
        let machine = match unused {
            Some(index) => &self.machines[index],
            None => self.machines.push(Machine::new(self.machines.len() as u32)),
        };
        let (scheduler, index) = (self.share(), machine.index as usize);
        if let Some(grant) = grant {
            machine.grants.post(grant);
        }
        let spawned = SignalStack::new().and_then(|signal_stack| {
            thread::Builder::new().name(format!("gmp-m{index}")).stack_size(THREAD_STACK).spawn(move || {
                let machine = &scheduler.machines[index];
                signal_stack.cover(|| worker::main(&scheduler, machine, machine.grants.take()));
                let vanishes = context::current().has_borrowers();
                machine.vanishes.store(vanishes);
                drop((scheduler, signal_stack));
                if vanishes {
                    crate::sys::thread::vanish();
                }
            })
        });
        *lock(&machine.thread) = Some(spawned.map_err(|error| (error, machine.grants.take()))?);
        Ok(())
    }

    /// Carries out an order for a thread. Returns true if the system refused, and the work must wait.
    pub(super) fn start_ordered_thread(&self, grant: Option<Grant>) -> bool {
        let Err((error, grant)) = self.start_thread(grant) else { return false };
        let mut lobby = self.lobby();
        lobby.idle.threads -= 1;
        (lobby.idle.refused, lobby.idle.poller_ordered) = (true, false);
        if let Some(grant) = grant {
            lobby.put_processor(grant.local, false);
            if grant.spinning {
                self.seekers.stop_spinning();
            }
        }
        drop(lobby);
        self.recheck_work();
        static WARN: Once = Once::new();
        WARN.call_once(|| {
            _ = writeln!(io::stderr(), "gmp: cannot start a thread, so work waits for one: {error}")
        });
        true
    }

    /// Busy Ps beyond the new number retire at their next housekeeping.
    pub(crate) fn set_procs(&self, procs: usize) {
        let mut lobby = self.lobby();
        self.procs.store(procs, Relaxed);
        let mut unowned: Vec<_> = std::iter::from_fn(|| lobby.take_processor()).collect();
        let listed = unowned.len();
        unowned.extend(lobby.idle.retired.drain(..));
        while self.processors.len() < procs {
            let local = Local::new(self.processors.len());
            self.processors.push(Arc::clone(&local.shared));
            unowned.push(local);
        }
        lobby.idle.busy += unowned.len() - listed;
        unowned.into_iter().for_each(|local| lobby.put_processor(local, true));
        drop(lobby);
        self.recheck_work();
    }

    /// Has the stacks that Ps have cached released: idle Ps' now, busy ones' at their next housekeeping.
    pub(crate) fn recall_stacks(&self) {
        self.processors.iter().for_each(|processor| processor.stacks_recalled.store(true, Relaxed));
        self.lobby().idle.processors.iter_mut().for_each(|local| local.surrender_stacks());
    }

    /// Stops scheduling, and abandons every goroutine that is not running. One that is running is
    /// abandoned by its M, at its next yield point.
    pub(crate) fn stop(&self) {
        let settling = lock(&self.settling);
        registry::remove(self.id);
        self.stopping.store(true, SeqCst);
        self.sysmon.orders.ring();
        let sysmon = lock(&self.sysmon.thread).take();
        _ = sysmon.map(thread::JoinHandle::join);
        self.poller.interrupt();
        self.machines.iter().for_each(|machine| machine.grants.ring());
        // Once an M has been seen outside the runtime, it sees `stopping` whenever it comes back in.
        // So it starts and parks nothing more, and without a P it queues nothing locally.
        for machine in self.machines.iter() {
            machine.alert(u64::MAX);
            while machine.hot.lease.revoke(|| true).is_err() {
                thread::sleep(Duration::from_micros(20));
            }
        }
        let parked: Vec<_> = slab::all().filter_map(|slot| self.seize(slot)).collect();
        parked.into_iter().for_each(super::calls::abandon);
        self.abandon_queued(settling);
        for machine in self.machines.iter().filter(|machine| machine.exited.load(Acquire)) {
            let thread = lock(&machine.thread).take();
            _ = thread
                .filter(|thread| thread.thread().id() != thread::current().id())
                .map(thread::JoinHandle::join);
        }
    }

    fn seize(&self, slot: &'static crate::task::Slot) -> Option<Runnable> {
        loop {
            let Seen::Parked(round) = slot.park.look() else { return None };
            if slot.runtime() != self.id {
                return None;
            }
            match Runnable::seize(slot, round) {
                None => thread::yield_now(), // it is being inspected, or has just been woken
                seized => return seized,
            }
        }
    }

    /// For an M on its way out. It waits for `stop`, since the goroutines that are being abandoned may
    /// have borrowed its thread-locals, and then sees to any that it has queued since.
    pub(super) fn settle(&self) {
        self.abandon_queued(lock(&self.settling));
    }

    /// Empties the run queues of a runtime that is stopping. This runs destructors.
    fn abandon_queued(&self, settling: MutexGuard<'_, ()>) {
        let mut queued = Vec::new();
        let mut drain = |pop: &dyn Fn() -> Option<Runnable>| queued.extend(std::iter::from_fn(pop));
        drain(&|| persist(|| self.global.steal()).or_else(|| self.ranked.pop_any()));
        for processor in self.processors.iter() {
            drain(&|| processor.hot.next.take());
            drain(&|| persist(|| processor.queue.steal()).or_else(|| persist(|| processor.nursery.steal())));
        }
        self.machines.iter().for_each(|machine| drain(&|| machine.inbox.pop()));
        // Those with destructors go last, in case one waits for another goroutine's end.
        let (started, unstarted): (Vec<_>, Vec<_>) = queued.into_iter().partition(Runnable::has_started);
        started.into_iter().for_each(super::calls::abandon);
        drop(settling);
        unstarted.into_iter().for_each(super::calls::abandon);
    }
}
