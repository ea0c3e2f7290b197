//! A runtime's counters. Each P and M keeps its own, and they are added up only when asked for.

use super::histogram::Histogram;
use crate::intercept::Interception;
use crate::sched::{Machine, Processor, Scheduler};
use std::sync::atomic::Ordering::{Acquire, Relaxed};

/// What a runtime is doing and has done. The fields are read one by one while it runs on.
///
/// ```
/// let runtime = gmp::Runtime::builder().procs(2).build()?;
/// runtime.run(|| ());
/// let stats = runtime.stats();
/// assert_eq!((stats.spawned, stats.goroutines, stats.per_proc.len()), (1, 0, 2));
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Goroutines that are alive.
    pub goroutines: u64,
    /// Goroutines spawned so far.
    pub spawned: u64,
    /// Ms that are alive, and virtual threads that are real ones.
    pub threads: u64,
    /// Ms that wait in their goroutine: inside `blocking`, or in the kernel for long enough to lose their P.
    pub blocked_threads: u64,
    /// Ms whose goroutine has outrun its time slice, and has yet to yield.
    pub computing_threads: u64,
    /// How long goroutines have waited between becoming runnable and running. It is exact while a thread wakes
    /// up to 16 goroutines a millisecond, and an estimate from samples beyond that.
    pub scheduling_latency: Histogram,
    /// How often a P has taken goroutines from another.
    pub steals: u64,
    /// How often a P has passed to another thread because its goroutine was blocked, or computed on.
    pub handoffs: u64,
    /// How often a goroutine has been told to yield for outrunning its time slice.
    pub preemptions: u64,
    /// How often a goroutine has been started or resumed.
    pub switches: u64,
    /// How often a goroutine has resumed on another thread.
    pub migrations: u64,
    /// Goroutines that are ready to run, in all run queues.
    pub queued: u64,
    /// Timers that are set.
    pub timers: u64,
    /// Ps that have nothing to run.
    pub idle_procs: u64,
    /// What its virtual threads are made of.
    pub virtual_threads: VirtualThreads,
    /// Whether the blocking calls of other libraries park its virtual threads.
    pub interception: Interception,
    /// Intercepted calls that could not park, such as `fsync` or a name lookup, and held a thread for longer than
    /// about 0.2 ms. A dump shows those that are under way.
    pub held_calls: u64,
    /// Each P's own figures.
    pub per_proc: Vec<ProcStats>,
}

/// What a runtime's virtual threads are made of. The results are the same, but not the cost.
///
/// ```
/// # use gmp_core::VirtualThreads;
/// # use gmp_core as gmp;
/// if let VirtualThreads::RealThreads { reason, .. } = gmp::stats().virtual_threads {
///     eprintln!("each goroutine takes a thread, since {reason}");
/// }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum VirtualThreads {
    /// The runtime has not started.
    #[default]
    Unused,
    /// Each is a goroutine with a thread control block of its own.
    ControlBlocks,
    /// Each is a real thread.
    #[non_exhaustive]
    RealThreads {
        /// Why, for people to read.
        reason: &'static str,
    },
}

/// One P's part of [`Stats`].
///
/// ```
/// let longest_queue = gmp::stats().per_proc.iter().map(|p| p.queued).max();
/// assert!(longest_queue.unwrap_or(0) < 1000);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProcStats {
    /// Whether a thread has it now.
    pub busy: bool,
    /// How often it has started or resumed a goroutine.
    pub switches: u64,
    /// How often it has taken goroutines from another P.
    pub steals: u64,
    /// Goroutines in its own queues.
    pub queued: u64,
    /// Its timers that are set.
    pub timers: u64,
}

impl Stats {
    pub(crate) fn of(scheduler: &Scheduler) -> Self {
        if crate::util::inherited::is(scheduler.id) {
            return Self::default();
        }
        let over_machines =
            |count: fn(&Machine) -> u64| scheduler.machines.iter().map(|machine| count(machine)).sum::<u64>();
        // In this order, so that each goroutine that is seen to have finished is seen to have been spawned.
        let finished =
            over_machines(|machine| machine.hot.finished.get()) + scheduler.totals.finished.load(Acquire);
        let spawned =
            over_machines(|machine| machine.hot.spawned.get()) + scheduler.totals.spawned.load(Acquire);
        let mut per_proc: Vec<_> =
            scheduler.processors.iter().map(|processor| ProcStats::of(processor)).collect();
        let over_procs = |count: fn(&ProcStats) -> u64| per_proc.iter().map(count).sum::<u64>();
        let machines = || scheduler.machines.iter();
        // sysmon tells a goroutine to yield when its slice is over, and before it takes its P.
        let is_stuck = |machine: &Machine| {
            machine.hot.current.load().is_some() && (machine.is_announced() || machine.is_alerted())
        };
        let (blocked, computing): (Vec<_>, Vec<_>) = (machines().filter(|machine| is_stuck(machine)))
            .partition(|machine| machine.is_announced() || machine.is_asleep());
        let totals = Self {
            blocked_threads: blocked.len() as u64,
            computing_threads: computing.len() as u64,
            scheduling_latency: machines()
                .fold(Histogram::default(), |sum, machine| sum.add(&machine.latencies)),
            goroutines: spawned.saturating_sub(finished + scheduler.lodging.count()),
            spawned,
            threads: scheduler.idle.snapshot().threads as u64 + scheduler.totals.real_threads.load(Relaxed),
            steals: over_procs(|p| p.steals),
            handoffs: scheduler.totals.handoffs.load(Relaxed),
            preemptions: scheduler.totals.preemptions.load(Relaxed),
            switches: over_procs(|p| p.switches),
            migrations: over_machines(|machine| machine.hot.migrations.get()),

            queued: over_procs(|p| p.queued) + scheduler.shared_queued() as u64,
            timers: over_procs(|p| p.timers),
            idle_procs: scheduler.idle.counts.idle() as u64,
            interception: Interception::of(scheduler),
            held_calls: over_machines(|machine| machine.hot.held_calls.get()),
            virtual_threads: scheduler.control_blocks.map_or_else(
                |reason| VirtualThreads::RealThreads { reason },
                |()| VirtualThreads::ControlBlocks,
            ),
            per_proc: Vec::new(),
        };
        per_proc.truncate(scheduler.procs());
        Self { per_proc, ..totals }
    }
}

impl ProcStats {
    fn of(processor: &Processor) -> Self {
        Self {
            busy: processor.owner().is_some(),
            switches: processor.hot.runs.get(),
            steals: processor.hot.steals.get(),
            queued: processor.queued() as u64,
            timers: processor.timers.len() as u64,
        }
    }
}
