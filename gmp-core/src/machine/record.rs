//! What other threads see of an M.

use crate::clock::Nanos;
use crate::goroutine::{Reason, Request, Slot};
use crate::machine::recorder::{Event, EventBuffer, Label, Stop};
use crate::poller::ShardSleeper;
use crate::processor::Local;
use crate::protocol::lease::{Inside, Lease};
use crate::scan::{Inbox, ThreadLocals};
use crate::sys::ThreadProbe;
use crate::util::counter::Counter;
use crate::util::latency::{Latencies, ReadyStamp};
use crate::util::mailbox::Mailbox;
use crossbeam_utils::CachePadded;
use crossbeam_utils::atomic::AtomicCell;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::thread::JoinHandle;

/// This M's stay in the runtime, with its P if it has one.
pub(crate) type Held<'a> = Inside<'a, Box<Local>>;

/// A P on its way to an M.
pub(crate) struct Grant {
    pub local: Box<Local>,
    /// It has been counted as spinning.
    pub spinning: bool,
}

/// How near an M's thread is to its end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ThreadState {
    Running,
    /// It has been idle for long, is on no list any more, and may end if it can.
    AskedToEnd,
    /// Its runtime has stopped. It is about to end, and can be joined.
    Exited,
    /// Its runtime has stopped, and it leaves its thread-locals to an abandoned goroutine.
    Vanished,
}

/// The record of one thread at a time. When that ends, the next one to start takes it over, with its counts.
pub(crate) struct Machine {
    pub index: u32,
    pub hot: CachePadded<Hot>,
    pub(crate) inbox: CachePadded<Inbox>,
    pub(crate) events: CachePadded<EventBuffer>,
    pub(crate) latencies: CachePadded<Latencies>,
    pub(crate) thread_locals: ThreadLocals,
    pub(crate) grants: Mailbox<Grant>,
    /// It is the idle M that sleeps in the poller. Written under the idle lock.
    pub(crate) polling: AtomicBool,
    pub(crate) shard_sleeper: ShardSleeper,
    /// The shard that it keeps, if it keeps any.
    pub(crate) last_kept: AtomicUsize,
    /// As a keeper, it sleeps in its shard, or has yet to queue the goroutines that it has woken there.
    pub(crate) takes_events: AtomicBool,
    pub(crate) probe: AtomicCell<Option<ThreadProbe>>,
    pub(crate) thread: Mutex<Option<JoinHandle<()>>>,
    /// A thread is inside `Context::serve` as this M.
    pub(crate) has_thread: AtomicCell<bool>,
    pub(crate) state: AtomicCell<ThreadState>,
    /// When it last went to sleep without a P.
    pub(crate) idle_since: AtomicCell<Nanos>,
}

/// What the M itself touches at every switch.
pub(crate) struct Hot {
    pub(crate) lease: Lease<Box<Local>>,
    /// Changes whenever a goroutine starts to run here, and when the M loses its P.
    pub(crate) run_id: Counter,
    /// The latest run that has been told to yield.
    pub(crate) alerted: AtomicU64,
    /// sysmon asks for housekeeping before the next run.
    pub(crate) housekeeping_due: AtomicBool,
    /// Counts both the starts and the ends of `blocking` calls, so it is odd during one.
    pub(crate) announcements: Counter,
    pub current: AtomicCell<Option<&'static Slot>>,
    pub spawned: Counter,
    pub finished: Counter,
    pub migrations: Counter,
    pub held_back: Counter,
    /// The intercepted call that holds its thread, and how many of those have been slow.
    pub(crate) call: AtomicCell<Option<Reason>>,
    pub(crate) held_calls: Counter,
}

impl Drop for Machine {
    fn drop(&mut self) {
        // Dropping the handle would detach the thread, and glibc may then reuse the memory of one that has ended.
        if self.state.load() == ThreadState::Vanished {
            std::mem::forget(std::mem::take(&mut self.thread));
        }
    }
}

impl Machine {
    pub(crate) fn new(index: u32) -> Box<Self> {
        let hot = Hot {
            lease: Lease::new(),
            run_id: Counter::default(),
            alerted: AtomicU64::new(0),
            housekeeping_due: AtomicBool::new(false),
            announcements: Counter::default(),
            current: AtomicCell::new(None),
            spawned: Counter::default(),
            finished: Counter::default(),
            migrations: Counter::default(),
            held_back: Counter::default(),
            call: AtomicCell::new(None),
            held_calls: Counter::default(),
        };
        Box::new(Self {
            index,
            hot: hot.into(),
            inbox: CachePadded::default(),
            events: CachePadded::default(),
            latencies: CachePadded::default(),
            thread_locals: ThreadLocals::default(),
            grants: Mailbox::new(),
            polling: AtomicBool::new(false),
            shard_sleeper: ShardSleeper::default(),
            last_kept: AtomicUsize::new(0),
            takes_events: AtomicBool::new(false),
            probe: AtomicCell::new(None),
            thread: Mutex::new(None),
            has_thread: AtomicCell::new(false),
            state: AtomicCell::new(ThreadState::Running),
            idle_since: AtomicCell::new(0),
        })
    }

    /// Tells the goroutine of `run` to yield at its next chance. A later one is not affected.
    pub(crate) fn alert(&self, run: u64) {
        self.hot.alerted.fetch_max(run, Relaxed);
    }

    #[inline]
    pub(crate) fn is_alerted(&self) -> bool {
        self.hot.alerted.load(Relaxed) >= self.hot.run_id.get()
    }

    /// Whether its goroutine is inside `blocking`.
    pub(crate) fn is_announced(&self) -> bool {
        self.hot.announcements.get() % 2 == 1
    }
}

impl Machine {
    #[cold]
    #[inline(never)]
    pub(crate) fn record_run(&self, slot: &'static Slot, processor: Option<usize>) {
        let processor = processor.map(|index| index as u32);
        self.events.record(|| Some(Event::Run { goroutine: Label::of(slot), processor }));
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn record_stop(&self, slot: &Slot, request: Request) {
        let stop = match request {
            Request::Yield => Stop::Yield,
            Request::Overrun => Stop::Overrun,
            Request::Park => Stop::Wait(slot.reason.load().unwrap_or(&"wait")),
            Request::Exit => match slot.between_polls.load() {
                Some(request) => return self.record_stop(slot, request),
                None => Stop::Exit,
            },
        };
        self.events.record(|| Some(Event::Stop(stop)));
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn record_latency(&self, slot: &Slot, stamp: ReadyStamp) {
        slot.parked_at.store(0, Relaxed);
        self.latencies.record(stamp);
    }

    /// Whether its thread is known to be waiting in the kernel.
    pub(crate) fn is_asleep(&self) -> bool {
        self.probe.load().and_then(|probe| probe.is_asleep()).unwrap_or(false)
    }

    /// The runnable goroutines that wait for this very M.
    pub(crate) fn dependants(&self) -> Vec<&'static Slot> {
        self.inbox.bound()
    }
}
