//! What the threads of one runtime share, and how any of them queues a goroutine or sets a timer there.
//!
//! Every way into a run queue ends with the producer's half of the [spinning protocol](crate::protocol::spinning),
//! unless the P is about to run that goroutine itself.

use super::guest::Lodging;
use super::idle::Idle;
use super::machine::Machine;
use super::processor::{Local, Processor};
use super::queues::Queues;
use super::recorder::{Event, EventBuffer, Label};
use super::test_state::{FakeClock, Quiescence, Schedule, TestState};
use super::timers::Timer;
use crate::clock::{self, Nanos};
use crate::fiber::{FiberCache, FiberPool};
use crate::goroutine::{NOBODY, Priority, Runnable};
use crate::poller::Poller;
use crate::settings::Settings;
use crate::sys::control_block;
use crate::util::latency::ReadyStamp;
use crate::util::table::Table;
use crossbeam_utils::CachePadded;
use crossbeam_utils::atomic::AtomicCell;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;

/// What the threads of one runtime share. The padded fields are written; the rest is mostly read.
pub(crate) struct Scheduler {
    pub id: u32,
    pub settings: Settings,
    /// Whether its goroutines can have control blocks, or else why not.
    pub control_blocks: Result<(), &'static str>,
    /// How many CPUs the process may use, however many Ps it has.
    pub cpus: AtomicCell<usize>,
    pub cpus_counted_at: AtomicCell<Nanos>,
    /// The program has resized the runtime. Held by whoever resizes it.
    pub procs_are_fixed: Mutex<bool>,
    /// How many `shutdown::Ownership`s it has.
    pub(super) owners: CachePadded<AtomicUsize>,
    pub(super) stopping: AtomicBool,
    /// Held by whoever abandons the queued goroutines of a runtime that is stopping, and counts how often.
    pub(super) draining: (Mutex<()>, AtomicU64),
    traced: AtomicBool,
    pub fibers: Arc<FiberPool>,
    new_cache: fn(&Self) -> FiberCache,
    pub processors: Table<Arc<Processor>>,
    pub machines: Arc<Table<Box<Machine>>>,
    pub poller: Arc<Poller>,
    this: Weak<Scheduler>,
    pub(super) queues: Queues,
    pub idle: Idle,
    pub(super) lifeguard: Mutex<Option<JoinHandle<()>>>,
    /// How many threads the lifeguard has started that are still there.
    pub(super) rescuers: AtomicUsize,
    pub totals: CachePadded<Totals>,
    /// The trace events of threads that are not its Ms.
    events: CachePadded<EventBuffer>,
    pub test: Option<Box<TestState>>,
    pub lodging: Lodging,
    pub quiescence: CachePadded<Quiescence>,
}

/// Counts that belong to no P or M.
#[derive(Default)]
pub(crate) struct Totals {
    /// By threads that are not this runtime's Ms.
    pub spawned: AtomicU64,
    pub finished: AtomicU64,
    pub handoffs: AtomicU64,
    pub preemptions: AtomicU64,
    /// The goroutines that have a thread to themselves now.
    pub real_threads: AtomicU64,
    /// The kernel's number for each of those, by its goroutine's id.
    pub real_thread_ids: Mutex<BTreeMap<u64, i32>>,
}

/// Where a timer is: the index of its P, and its key there.
#[derive(Clone, Copy)]
pub(super) struct TimerPlace(u32, u32);

/// Calls `body` with the real thread's thread-locals and errno. An M queues goroutines while it is on one's control
/// block, and whatever that goroutine was doing, as in the allocator, must not be disturbed.
#[inline(never)]
#[allow(unsafe_code)]
pub(crate) fn on_host(body: impl FnOnce()) {
    let mut body = Some(body);
    // SAFETY: with those thread-locals the caller is no goroutine that can switch.
    unsafe { control_block::on_host(&mut || body.take().map_or((), |body| body())) }
}

impl Scheduler {
    /// With no Ps and no threads yet.
    pub(crate) fn new(
        id: u32,
        settings: Settings,
        (cpus, poller): (usize, Poller),
        control_blocks: Result<(), &'static str>,
        new_cache: fn(&Self) -> FiberCache,
    ) -> Arc<Self> {
        let (machines, poller) = (Arc::new(Table::new()), Arc::new(poller));
        Arc::new_cyclic(|this| Self {
            id,
            test: settings.test.map(TestState::new),
            quiescence: Quiescence::new(settings.test.is_some_and(|test| test.fake_time)).into(),
            idle: Idle::new(settings.max_threads, Arc::clone(&machines), Arc::clone(&poller)),
            settings,
            control_blocks,
            cpus: cpus.into(),
            cpus_counted_at: clock::now().into(),
            procs_are_fixed: Mutex::new(false),
            owners: CachePadded::new(1.into()),
            stopping: false.into(),
            draining: Default::default(),
            traced: false.into(),
            fibers: Arc::new(FiberPool::new()),
            new_cache,
            processors: Table::new(),
            machines,
            poller,
            this: this.clone(),
            queues: Queues::default(),
            lifeguard: Mutex::new(None),
            rescuers: 0.into(),
            totals: Default::default(),
            lodging: Default::default(),
            events: Default::default(),
        })
    }

    pub(crate) fn share(&self) -> Arc<Self> {
        self.this.upgrade().expect("a borrowed scheduler is alive")
    }

    #[inline]
    pub(crate) fn procs(&self) -> usize {
        self.idle.procs()
    }

    /// Busy Ps beyond the new number retire at their next housekeeping.
    pub(crate) fn set_procs(&self, procs: usize) {
        self.idle.lock().set_procs(procs, |index| {
            let local = Local::new(index, (self.new_cache)(self));
            self.processors.push(Arc::clone(&local.shared));
            local
        });
        self.recheck_work();
    }

    #[inline]
    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping.load(Acquire)
    }

    pub(crate) fn fake_clock(&self) -> Option<&Arc<FakeClock>> {
        self.test.as_ref()?.clock.as_ref()
    }

    pub(crate) fn schedule(&self) -> Option<&Mutex<Schedule>> {
        self.test.as_ref()?.schedule.as_ref()
    }

    /// For a goroutine that is about to wait for `fd`: sees to it that bytes on their way to it arrive before a test's
    /// runtime counts as quiescent.
    #[inline]
    pub(crate) fn expect_bytes(&self, fd: std::os::fd::RawFd) {
        if self.test.is_some() {
            // Nagle's algorithm keeps a small write back until the one before it is acknowledged, in up to 200 ms.
            crate::sys::acknowledge_now(fd);
            crate::shim::lock(&self.quiescence.state).has_sockets = true;
        }
    }

    /// Has the Ps give up their cached fibers: idle Ps now, and busy ones at their next housekeeping.
    pub(crate) fn recall_fibers(&self) {
        self.processors.iter().for_each(|processor| processor.fibers_recalled.store(true, Relaxed));
        self.idle.lock().idle_processors().for_each(|local| local.surrender_fibers());
        self.processors.iter().for_each(|processor| processor.timers.shrink());
    }

    // Queueing.

    pub(super) fn has_work(&self) -> bool {
        self.queues.has_work() || self.processors.iter().any(|processor| processor.queued() > 0)
    }

    /// How many goroutines wait in the queues that all Ps share.
    pub(crate) fn shared_queued(&self) -> usize {
        self.queues.len()
    }

    /// Has `goroutine` run next on this P, unless the leader of a line is there. Like the next two,
    /// it uses no thread-local in line.
    #[inline(always)]
    pub(super) fn push_next(&self, local: &mut Local, goroutine: Runnable) {
        if goroutine.slot().priority() != Priority::Normal {
            return self.inject(goroutine);
        }
        match local.shared.hot.next.replace(goroutine) {
            Some(first) if first.slot().leads_a_line.load(Relaxed) => {
                match local.shared.hot.next.replace(first) {
                    Some(second) => self.push_back(local, second),
                    None => self.announce_fenced_work(),
                }
            }
            Some(displaced) => self.push_back(local, displaced),
            None => self.announce_fenced_work(),
        }
    }

    /// Queues a `Normal` goroutine behind this P's others.
    #[inline(always)]
    pub(super) fn push_back(&self, local: &mut Local, goroutine: Runnable) {
        match local.push(goroutine) {
            Some(goroutine) => self.inject(goroutine),
            None => self.announce_fenced_work(),
        }
    }

    /// Queues a goroutine for any P.
    #[cold]
    #[inline(never)]
    pub(super) fn inject(&self, goroutine: Runnable) {
        on_host(|| {
            self.push_shared(goroutine);
            self.announce_work();
        });
    }

    fn push_shared(&self, goroutine: Runnable) {
        let priority = goroutine.slot().priority();
        self.queues.push(goroutine);
        if priority > Priority::Normal && self.idle.counts.idle() + self.idle.counts.spinning() == 0 {
            self.make_room(priority);
        }
    }

    /// Tells the least urgent running goroutine below `priority` to yield.
    fn make_room(&self, priority: Priority) {
        let running = self.processors.iter().filter_map(|processor| {
            let machine = &self.machines[processor.owner()?];
            let (run, level) = (machine.hot.run_id.get(), machine.hot.current.load()?.priority());
            (level < priority && !machine.is_alerted()).then_some((level, machine, run))
        });
        if let Some((_, machine, run)) = running.min_by_key(|&(level, ..)| level) {
            machine.alert(run);
        }
    }

    /// Queues the goroutines that timers or the poller have woken, on the caller's P if it has one. An event on a
    /// shared descriptor also wakes those of other runtimes, which go to `elsewhere`.
    pub(super) fn push_woken(
        &self,
        mut local: Option<&mut Local>,
        woken: &mut Vec<Runnable>,
        elsewhere: fn(Runnable),
    ) {
        // If this P will have just one goroutine to run, no other P need be woken.
        let mut unannounced = local.as_ref().is_some_and(|local| !local.has_work());
        let mut has_surplus = false;
        for goroutine in woken.drain(..) {
            let slot = goroutine.slot();
            if slot.runtime() != self.id {
                elsewhere(goroutine);
                continue;
            }
            self.note(None, || Event::Ready { goroutine: slot.id(), spawned: false, polled: true });
            match &local {
                Some(local) => local.sample_latency(slot),
                None => slot.parked_at.store(ReadyStamp::now().0, Relaxed),
            }
            let left = match local.as_deref_mut().filter(|_| slot.priority() == Priority::Normal) {
                Some(local) => local.push(goroutine),
                None => Some(goroutine),
            };
            has_surplus |= !std::mem::take(&mut unannounced) || left.is_some();
            if let Some(goroutine) = left {
                self.push_shared(goroutine)
            }
        }
        if has_surplus {
            self.announce_work();
        }
    }

    /// Wakes an idle P for work that has just been queued, unless one is looking already.
    #[inline]
    pub(super) fn announce_work(&self) {
        if self.idle.counts.try_add_spinner() {
            self.start_spinner();
        }
    }

    /// The same, where a sequentially consistent operation has queued the work.
    #[inline(always)]
    fn announce_fenced_work(&self) {
        if self.idle.counts.try_add_spinner_after_swap() {
            self.start_spinner();
        }
    }

    #[cold]
    #[inline(never)]
    fn start_spinner(&self) {
        on_host(|| self.idle.lock().start_spinner());
    }

    /// The other half of the spinning protocol, after a P has gone idle or has stopped spinning.
    pub(super) fn recheck_work(&self) {
        if self.idle.counts.is_unattended() && self.has_work() {
            self.announce_work();
        }
    }

    // Timers.

    /// Sets a timer on the caller's P, or else on the first, which always has an M or is watched by sysmon.
    #[inline]
    pub(super) fn set_timer(&self, local: Option<&Local>, timer: Timer, deadline: Nanos) -> TimerPlace {
        let processor = local.map_or_else(|| &self.processors[0], |local| &local.shared);
        let (key, is_earliest) = processor.timers.add(deadline, timer);
        if local.is_none() && is_earliest {
            self.poller.own_shard(0).inspect(|shard| shard.interrupt());
        }
        TimerPlace(processor.index as u32, key)
    }

    pub(super) fn cancel_timer(&self, TimerPlace(processor, key): TimerPlace, timer: &Timer) {
        self.processors[processor as usize].timers.cancel(key, timer);
    }

    pub(crate) fn has_timers(&self) -> bool {
        self.processors.iter().any(|processor| processor.timers.len() > 0)
    }

    // Traces.

    #[inline(always)]
    pub(crate) fn is_traced(&self) -> bool {
        self.traced.load(Relaxed)
    }

    /// Records an event in the buffer of the caller's M, or in the shared one, if a trace is being taken.
    #[inline(always)]
    pub(super) fn note(&self, machine: Option<&Machine>, event: impl FnOnce() -> Event) {
        #[cold]
        #[inline(never)]
        fn record(buffer: &EventBuffer, event: Event) {
            buffer.record(|| Some(event));
        }
        if self.is_traced() {
            record(machine.map_or(&self.events, |machine| &machine.events), event());
        }
    }

    /// Starts to fill the buffers, beginning with the runs that are under way. False if it already does.
    pub(crate) fn start_recording(&self) -> bool {
        if self.traced.swap(true, SeqCst) {
            return false;
        }
        // An event may have come late for the last trace.
        self.event_buffers().for_each(|(_, buffer)| drop(buffer.take()));
        for machine in self.machines.iter() {
            machine.events.record(|| {
                let goroutine = Label::of(machine.hot.current.load()?);
                Some(Event::Run { goroutine, processor: self.processor_of(machine) })
            });
        }
        true
    }

    pub(crate) fn stop_recording(&self) {
        self.traced.store(false, SeqCst);
    }

    /// Every buffer, with the index of its M. That of all other threads has `NOBODY`.
    pub(crate) fn event_buffers(&self) -> impl Iterator<Item = (u32, &EventBuffer)> {
        self.machines.iter().map(|machine| (machine.index, &*machine.events)).chain([(NOBODY, &*self.events)])
    }

    /// The index of the P that `machine` runs.
    pub(crate) fn processor_of(&self, machine: &Machine) -> Option<u32> {
        let is_owned = |processor: &Arc<Processor>| processor.owner() == Some(machine.index as usize);
        self.processors.iter().position(is_owned).map(|index| index as u32)
    }
}
