//! M: one of the runtime's threads, as other threads see it. What it does is in `worker`.

use super::processor::Local;
use super::recorder::{Event, EventBuffer, Label, Stop};
use crate::clock::{self, NEVER, Nanos};
use crate::fiber::Request;
use crate::goroutine::{NOBODY, Reason, Runnable, Slot};
use crate::protocol::lease::{Inside, Lease};
use crate::shim::{self, Condvar, Mutex, lock};
use crate::sys::ThreadProbe;
use crate::sys::preempt::CpuTimer;
use crate::sys::signals::Mask;
use crate::tuning;
use crate::util::counter::Counter;
use crate::util::latency::{Latencies, ReadyStamp};
use crossbeam_utils::CachePadded;
use crossbeam_utils::atomic::AtomicCell;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::JoinHandle;

/// The index of an M that the lifeguard has started, which is in no table and never has a P.
pub(super) const RESCUER: u32 = NOBODY - 1;

/// This M's stay in the runtime, with its P if it has one.
pub(super) type Held<'a> = Inside<'a, Box<Local>>;

/// A P on its way to an M.
pub(super) struct Grant {
    pub local: Box<Local>,
    /// It has been counted as spinning.
    pub spinning: bool,
    /// The goroutine that is pinned to that M, whose turn it is.
    pub pinned: Option<Runnable>,
}

/// The record of one thread at a time. When that ends, the next one to start takes it over, with its counts.
#[derive(Default)]
pub(crate) struct Machine {
    pub index: u32,
    pub hot: CachePadded<Hot>,
    pub events: CachePadded<EventBuffer>,
    pub latencies: CachePadded<Latencies>,
    /// A grant, and whether the M has been woken.
    mail: Mutex<(Option<Grant>, bool)>,
    mail_signal: Condvar,
    pub probe: AtomicCell<Option<ThreadProbe>>,
    signal_timer: Mutex<Option<CpuTimer>>,
    pub(super) thread: Mutex<Option<JoinHandle<()>>>,
    /// Its runtime has stopped. It is about to end, and can be joined.
    pub(super) has_exited: AtomicBool,
}

/// What the M itself touches at every switch.
#[derive(Default)]
pub(crate) struct Hot {
    pub(super) lease: Lease<Box<Local>>,
    /// Changes whenever a goroutine starts to run here, and when the M loses its P.
    pub run_id: Counter,
    /// The latest run that has been told to yield.
    alerted: AtomicU64,
    /// The latest run that has kept others waiting beyond its time slice.
    pub(super) overran: AtomicU64,
    /// sysmon asks for housekeeping before the next run.
    pub(super) housekeeping_due: AtomicBool,
    is_signalled: AtomicBool,
    /// A goroutine has changed the kernel thread, which must end with it.
    pub(super) is_tainted: AtomicBool,
    /// That goroutine waits for the thread's end.
    pub(super) is_awaited: AtomicBool,
    /// A pooled goroutine has finished, and its fiber is not back in the cache yet.
    pub(super) is_leaving: AtomicBool,
    /// Counts both the starts and the ends of `blocking` calls, so it is odd during one.
    pub(super) announcements: Counter,
    pub current: AtomicCell<Option<&'static Slot>>,
    /// The signals that its thread blocks, outside handlers.
    pub(super) mask: AtomicCell<Option<Mask>>,
    /// Its mask is that of a goroutine, which will see to the resting mask before it leaves.
    pub(super) is_hosting: core::sync::atomic::AtomicBool,
    pub(super) thread_id: core::sync::atomic::AtomicI32,
    pub spawned: Counter,
    pub finished: Counter,
    pub migrations: Counter,
    /// The intercepted call that holds its thread, and how many of those have been slow.
    pub call: AtomicCell<Option<Reason>>,
    pub held_calls: Counter,
}

impl Machine {
    /// It does not allocate.
    pub(super) fn new(index: u32) -> Self {
        Self { index, ..Self::default() }
    }

    pub(super) fn is_rescuer(&self) -> bool {
        self.index == RESCUER
    }

    /// Tells the goroutine of `run` to yield at its next chance. A later one is not affected.
    pub(super) fn alert(&self, run: u64) {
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

    /// Whether its thread is known to be waiting in the kernel.
    pub(crate) fn is_asleep(&self) -> bool {
        self.probe.load().and_then(|probe| probe.is_asleep()).unwrap_or(false)
    }

    /// Leaves a grant for the M, which the caller then [wakes](Self::wake).
    pub(super) fn post(&self, grant: Grant) {
        assert!(lock(&self.mail).0.replace(grant).is_none(), "an M with two Ps");
    }

    pub(super) fn has_grant(&self) -> bool {
        lock(&self.mail).0.is_some()
    }

    pub(super) fn take_grant(&self) -> Option<Grant> {
        lock(&self.mail).0.take()
    }

    /// Ends the M's current or next [`sleep`](Self::sleep).
    pub(crate) fn wake(&self) {
        lock(&self.mail).1 = true;
        self.mail_signal.notify_one();
    }

    /// For the M itself. It may return early.
    pub(super) fn sleep(&self, until: Nanos) {
        let mut mail = lock(&self.mail);
        if !mail.1 {
            mail = shim::wait(&self.mail_signal, mail, (until != NEVER).then(|| clock::until(until)));
        }
        mail.1 = false;
    }

    /// Has its thread signalled for as long as it computes, until [`stop_signals`](Self::stop_signals). False if
    /// the system refuses the timer. It does not allocate.
    pub(super) fn start_signals(&self) -> bool {
        let mut timer = lock(&self.signal_timer);
        *timer = timer.take().or_else(|| CpuTimer::new(self.probe.load()?).ok());
        timer.as_ref().inspect(|timer| timer.set(tuning::PREEMPTION_GRACE));
        self.hot.is_signalled.store(true, Release);
        timer.is_some()
    }

    /// For the M itself, between two runs.
    #[inline]
    pub(super) fn stop_signals(&self) {
        if self.hot.is_signalled.load(Relaxed) && self.hot.is_signalled.swap(false, AcqRel) {
            lock(&self.signal_timer).as_ref().inspect(|timer| timer.set(0));
        }
    }

    /// Makes this the record of the calling thread, or with false of none.
    pub(super) fn set_thread(&self, is_callers: bool) {
        let mut timer = lock(&self.signal_timer);
        *timer = None;
        self.probe.store(is_callers.then(ThreadProbe::current));
        self.hot.thread_id.store(self.probe.load().map_or(0, |probe| probe.id()), Relaxed);
        self.hot.mask.store(is_callers.then(Mask::current));
        self.hot.is_tainted.store(false, Relaxed);
    }

    #[cold]
    #[inline(never)]
    pub(super) fn record_run(&self, slot: &'static Slot, processor: Option<usize>) {
        let processor = processor.map(|index| index as u32);
        self.events.record(|| Some(Event::Run { goroutine: Label::of(slot), processor }));
    }

    #[cold]
    #[inline(never)]
    pub(super) fn record_stop(&self, stopped: Option<(Request, Option<Reason>)>) {
        let stop = match stopped {
            Some((Request::Yield, _)) => Stop::Yield,
            Some((Request::Overrun | Request::Preempted, _)) => Stop::Overrun,
            Some((_, reason)) => Stop::Wait(reason.unwrap_or(&"wait")),
            None => Stop::Exit,
        };
        self.events.record(|| Some(Event::Stop(stop)));
    }

    #[cold]
    #[inline(never)]
    pub(super) fn record_latency(&self, slot: &Slot, stamp: ReadyStamp) {
        slot.parked_at.store(0, Relaxed);
        self.latencies.record(stamp);
    }
}
