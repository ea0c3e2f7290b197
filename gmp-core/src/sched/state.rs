//! What the threads of one runtime share. The files that follow this one give it its behaviour.

use super::deferred::Deferred;
use super::priority_queues::PriorityQueues;
use super::sysmon_link::SysmonLink;
use super::test_state::{FakeClock, Quiescence, Schedule, TestState};
use crate::clock::{self, NEVER, Nanos};
use crate::goroutine::Runnable;
use crate::machine::Machine;
use crate::machine::recorder::EventBuffer;
use crate::poller::Poller;
use crate::processor::{Local, Processor};
use crate::protocol::spinning::IdleCounts;
use crate::scan::Scan;
use crate::settings::Settings;
use crate::util::table::Table;
use crate::virtual_thread::BlockPool;
use crossbeam_deque::Injector;
use crossbeam_utils::CachePadded;
use crossbeam_utils::atomic::AtomicCell;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock, Weak};

/// What the threads of one runtime share. The padded fields are written; the rest is mostly read.
pub(crate) struct Scheduler {
    pub id: u32,
    pub settings: Settings,
    /// How many CPUs the process may use, however many Ps it has.
    pub cpus: AtomicCell<usize>,
    pub cpus_counted_at: AtomicCell<Nanos>,
    /// The program has resized the runtime. Held by whoever resizes it.
    pub procs_are_fixed: Mutex<bool>,
    /// Ps from this index on retire.
    pub procs: AtomicUsize,
    pub stopping: AtomicBool,
    /// Held by `stop` until the goroutines that have started are abandoned.
    pub settling: Mutex<()>,
    /// How often the queues of a stopping runtime have begun to be emptied.
    pub drains: AtomicU64,
    pub traced: AtomicBool,
    /// An M has goroutines that only it may run, and no P.
    pub processor_wanted: AtomicBool,
    /// A copy of whether the idle lists name a poller.
    pub has_poller: CachePadded<AtomicBool>,
    pub scan: Scan,
    /// Once a virtual thread has been asked for: whether it can have a control block, or else why not.
    pub control_blocks: OnceLock<Result<(), &'static str>>,
    pub block_pool: Arc<BlockPool>,
    pub processors: Table<Arc<Processor>>,
    pub machines: Table<Box<Machine>>,
    pub poller: Poller,
    this: Weak<Scheduler>,
    pub global: Injector<Runnable>,
    pub by_priority: PriorityQueues,
    pub deferred: Deferred,
    pub idle_counts: CachePadded<IdleCounts>,
    pub(super) idle: CachePadded<Mutex<IdleLists>>,
    pub sysmon: CachePadded<SysmonLink>,
    pub totals: CachePadded<Totals>,
    /// The trace events of threads that are not its Ms.
    pub events: CachePadded<EventBuffer>,
    pub test: Option<Box<TestState>>,
    pub quiescence: CachePadded<Quiescence>,
}

/// Counts that belong to no P or M.
#[derive(Default)]
pub(crate) struct Totals {
    /// By threads that are not this runtime's.
    pub spawned: AtomicU64,
    pub finished: AtomicU64,
    pub handoffs: AtomicU64,
    pub preemptions: AtomicU64,
    /// The goroutines that have a thread to themselves now.
    pub real_threads: AtomicU64,
    /// The kernel's number for each of those, by its goroutine's id.
    pub real_thread_ids: Mutex<std::collections::BTreeMap<u64, i32>>,
}

impl Scheduler {
    /// With no Ps and no threads yet.
    pub(crate) fn new(id: u32, settings: Settings, cpus: usize, poller: Poller) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            id,
            test: settings.test.map(TestState::new),
            quiescence: Quiescence::new(settings.test.is_some_and(|test| test.fake_time)).into(),
            scan: Scan::new(settings.migrate),
            control_blocks: OnceLock::new(),
            block_pool: Arc::default(),
            cpus_counted_at: clock::now().into(),
            procs_are_fixed: Mutex::new(false),
            settings,
            cpus: cpus.into(),
            procs: 0.into(),
            stopping: false.into(),
            settling: Default::default(),
            drains: Default::default(),
            traced: false.into(),
            processor_wanted: false.into(),
            has_poller: Default::default(),
            processors: Table::new(),
            machines: Table::new(),
            poller,
            this: this.clone(),
            global: Default::default(),
            by_priority: PriorityQueues::new(cpus),
            deferred: Default::default(),
            idle_counts: Default::default(),
            idle: Default::default(),
            sysmon: SysmonLink::new().into(),
            totals: Default::default(),
            events: Default::default(),
        })
    }

    #[inline]
    pub(crate) fn procs(&self) -> usize {
        self.procs.load(Relaxed)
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

    /// Whether anything is to happen once every goroutine waits.
    #[inline]
    pub(crate) fn wants_quiescence(&self) -> bool {
        self.quiescence.wanted.load(SeqCst)
    }

    /// The shard of which `machine` is the keeper.
    #[inline]
    pub(crate) fn kept_shard(&self, machine: &Machine) -> Option<usize> {
        let shard = machine.last_kept.load(Relaxed);
        self.poller.is_kept_by(shard, machine.index).then_some(shard)
    }

    pub(crate) fn share(&self) -> Arc<Self> {
        self.this.upgrade().expect("a borrowed scheduler is alive")
    }

    pub(crate) fn has_shared_work(&self) -> bool {
        !self.global.is_empty() || self.by_priority.has_work() || self.deferred.has_work()
    }

    pub(crate) fn has_work(&self) -> bool {
        self.has_shared_work() || self.processors.iter().any(|processor| processor.has_work())
    }

    /// How many goroutines wait in the queues that all Ps share.
    pub(crate) fn shared_queued(&self) -> usize {
        self.global.len() + self.by_priority.len() + self.deferred.len()
    }

    /// The earliest wake time among the Ps that no M has.
    pub(crate) fn unattended_wake_time(&self) -> Nanos {
        let unowned = self.processors.iter().filter(|processor| !processor.is_owned());
        unowned.map(|processor| processor.timers.wake_time()).min().unwrap_or(NEVER)
    }
}

/// The idle Ps and Ms. See `idle`.
#[derive(Default)]
pub(crate) struct IdleLists {
    /// The next to be used is at the back.
    pub processors: VecDeque<Box<Local>>,
    /// Ps beyond `procs`. Their timers still fire.
    pub retired: VecDeque<Box<Local>>,
    /// How many Ps are neither.
    pub busy: usize,
    /// How many times a P has become busy.
    pub wakeups: u64,
    /// The idle Ms. The next to be used is at the back.
    pub(super) sleepers: Vec<u32>,
    /// The idle M that sleeps in the poller. Only that M clears this, so that two never wait for the poller at once.
    pub(super) poller: Option<u32>,
    /// The Ms that have goroutines in their inboxes, and wait for a P.
    pub(super) wanting: VecDeque<u32>,
    /// The records whose threads have ended, or never started.
    pub unused: Vec<u32>,
    /// Ms that are alive or ordered.
    pub threads: usize,
    /// The system has refused a thread. Only sysmon tries again.
    pub refused: bool,
    /// An M has been ordered just to poll, and has not arrived.
    pub poller_ordered: bool,
    pub sysmon_asleep: bool,
}
