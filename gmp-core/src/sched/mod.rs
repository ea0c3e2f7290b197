//! The scheduler: Ps, Ms and sysmon.
//!
//! | file | job |
//! |---|---|
//! | `processor`, `machine`, `context` | what a P, an M and any calling thread hold |
//! | `queues`, `ranked` | putting goroutines in run queues, and waking Ps for them |
//! | `lookahead` | warming the caches for the goroutines that run next |
//! | `worker`, `housekeeping`, `search` | an M's loop, its periodic duties, and looking for work |
//! | `idle`, `sleep` | idle Ps and Ms, and how an M waits |
//! | `affinity` | which goroutines may change threads |
//! | `timers` | each P's timers |
//! | `sysmon` | hand-off and preemption |
//! | `calls` | the way in, for goroutines and plain threads |
//! | `observe` | what traces and dumps get to see |
//! | `lifecycle`, `registry` | starting, resizing, finding and stopping runtimes |

mod affinity;
pub(crate) mod calls;
pub(crate) mod context;
mod housekeeping;
mod idle;
mod lifecycle;
mod lookahead;
mod machine;
mod observe;
mod processor;
mod queues;
mod ranked;
pub(crate) mod registry;
mod search;
mod sleep;
mod sysmon;
mod timers;
mod worker;

pub(crate) use idle::Rest;
pub(crate) use machine::Machine;
pub(crate) use processor::Processor;

use crate::poller::Poller;
use crate::protocol::seekers::Seekers;
use crate::recorder::Lane;
use crate::settings::Settings;
use crate::table::Table;
use crate::task::Runnable;
use crossbeam_deque::{Injector, Steal};
use crossbeam_utils::CachePadded;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, Weak};

/// What the threads of one runtime share. The padded fields are written; the rest is mostly read.
pub(crate) struct Scheduler {
    pub id: u32,
    pub settings: Settings,
    /// How many CPUs the process may use, however many Ps it has.
    cpus: usize,
    /// Ps from this index on retire.
    procs: AtomicUsize,
    stopping: AtomicBool,
    /// Held by `stop` until the goroutines that have started are abandoned.
    settling: Mutex<()>,
    traced: AtomicBool,
    /// An M has goroutines that only it may run, and no P.
    processor_wanted: AtomicBool,
    /// A copy of whether the idle lists name a poller.
    has_poller: CachePadded<AtomicBool>,
    /// The scan has kept a goroutine on its thread, at some time.
    has_held_back: AtomicBool,
    pub processors: Table<Arc<Processor>>,
    pub machines: Table<Box<Machine>>,
    pub poller: Poller,
    this: Weak<Scheduler>,
    global: Injector<Runnable>,
    ranked: ranked::Queues,
    pub seekers: CachePadded<Seekers>,
    idle: CachePadded<Mutex<idle::Idle>>,
    sysmon: CachePadded<sysmon::Link>,
    pub totals: CachePadded<Totals>,
    /// The trace events of threads that are not its Ms.
    lane: CachePadded<Lane>,
}

/// Counts that belong to no P or M.
#[derive(Default)]
pub(crate) struct Totals {
    /// By threads that are not this runtime's.
    pub spawned: AtomicU64,
    pub finished: AtomicU64,
    pub handoffs: AtomicU64,
    pub preemptions: AtomicU64,
}

/// A count with one writer at a time, who therefore needs no atomic addition.
#[derive(Default)]
pub(crate) struct Tally(AtomicU64);

impl Tally {
    #[inline]
    fn add(&self, amount: u64) {
        self.0.store(self.0.load(Relaxed) + amount, Release);
    }

    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Acquire)
    }
}

impl Scheduler {
    #[inline]
    pub(crate) fn procs(&self) -> usize {
        self.procs.load(Relaxed)
    }

    #[inline]
    fn is_stopping(&self) -> bool {
        self.stopping.load(Acquire)
    }

    pub(crate) fn share(&self) -> Arc<Self> {
        self.this.upgrade().expect("a borrowed scheduler is alive")
    }
}

/// Repeats a steal that lost a race: that does not mean that the queue is empty.
fn persist<T>(mut steal: impl FnMut() -> Steal<T>) -> Option<T> {
    loop {
        match steal() {
            Steal::Retry => std::hint::spin_loop(),
            settled => return settled.success(),
        }
    }
}
