//! The scheduler's tuning constants, each with its reason. None of them is needed for correctness.
//!
//! Sizes that follow from a data structure or from the kernel stay with their code, in `stack`, `sys` and the like.

use crate::clock::{MICRO, MILLI, Nanos};
use std::time::Duration;

// Run queues.

/// How many yield points a goroutine may pass without waiting before it has to yield. That is some tens of
/// microseconds of channel operations, and so makes the switch's cost negligible.
pub(crate) const YIELD_BUDGET: i32 = 512;
/// The length of a P's queue from which new goroutines go to its spawn queue. A few therefore still start in order.
pub(crate) const SPAWN_QUEUE_FROM: usize = 32;
/// How many picks of higher ranks earn a waiting priority a turn. It costs those ranks under 1%.
pub(crate) const RANK_MAX_PASSES: u32 = 128;
/// How long any rank waits for a turn, for when the runs of higher ones are long.
pub(crate) const RANK_MAX_WAIT: Nanos = 25 * MILLI;
/// How many idle fibers a P keeps, so that it seldom needs the lock of a shared pool.
pub(crate) const CACHED_FIBERS: usize = 64;

// Housekeeping and the poller.

/// How far apart a busy P's rounds of housekeeping should be, and so how late it notices a timer.
pub(crate) const HOUSEKEEPING_EVERY: Nanos = 25 * MICRO;
/// The most runs between two rounds. A round reads the clock, which costs as much as a switch. It is a prime, as in
/// Go, so that it falls in step with no cycle of goroutines.
pub(crate) const HOUSEKEEPING_MAX_RUNS: u32 = 61;
/// The longest that a busy P leaves its sockets unpolled, its oldest new goroutine unstarted, or its load uncompared
/// with another P's. sysmon polls a shard that has been left for longer.
pub(crate) const NEGLECTED_AFTER: Nanos = MILLI;
/// The most shards that a poller has. Each takes four descriptors, so further Ps share them.
pub(crate) const MOST_SHARDS: usize = 16;
/// After about one read wait in this many, a descriptor may move to another shard. A move takes two system calls.
pub(crate) const REBALANCE_EVERY: u32 = 16;

// Stealing and going idle.

/// How long a thief watches its victim's pace. It is enough for a goroutine that has woken another to park.
pub(crate) const STEAL_WATCH: Nanos = 8 * MICRO;
/// A queue that its own P will work off in less time than this is not worth moving to another CPU.
pub(crate) const STEAL_PATIENCE: Nanos = 64 * MICRO;
/// How long a thief sleeps when the other Ps keep up, so that it does not take a CPU just to watch them.
pub(crate) const NAP: Nanos = 100 * MICRO;
/// How long a P looks for work in vain while others are busy. Sleeping and being woken take about as long.
pub(crate) const SPIN: Nanos = 30 * MICRO;
/// How often a plain thread looks for its answer before it sleeps. One from another CPU often comes that soon.
pub(crate) const THREAD_SPINS: u32 = 64;

// Hand-offs and preemption.

/// The pause between sysmon's looks after a hand-off, when more are likely. It doubles while nothing happens.
pub(crate) const SYSMON_MIN_PAUSE: Nanos = 25 * MICRO;
/// sysmon's longest pause. A thread that blocks without saying so holds its P for about two of these.
pub(crate) const SYSMON_MAX_PAUSE: Nanos = 2 * MILLI;
/// How long a `blocking` call keeps a P for which no work waits. Taking it lets the runtime go to sleep.
pub(crate) const RETAKE_ANNOUNCED_AFTER: Nanos = 200 * MICRO;
/// The same for a thread that sleeps without saying so. It is longer, since such sleeps are mostly brief.
pub(crate) const RETAKE_SILENT_AFTER: Nanos = 10 * MILLI;
/// How long a goroutine that has been told to yield may compute before it is signalled, or else loses its P.
pub(crate) const PREEMPTION_GRACE: Nanos = 300 * MICRO;
/// How long a goroutine that is being signalled may compute before it loses its P. That is a few of the kernel's ticks,
/// since a signal may find it inside a library.
pub(crate) const SIGNAL_PATIENCE: Nanos = 20 * MILLI;
/// How long, beyond a time slice, no P may resume an interrupted goroutine before the lifeguard has one rescued. It is
/// several times [`RANK_MAX_WAIT`].
pub(crate) const RESCUE_AFTER: Nanos = 200 * MILLI;
/// How long a goroutine that computes keeps its P under a seeded schedule, where a preemption would depend on timing.
pub(crate) const SEEDED_RUN: Nanos = 1000 * MILLI;
/// The same for a goroutine whose thread sleeps, and so may be waiting for another goroutine.
pub(crate) const SEEDED_SLEEP: Nanos = 50 * MILLI;

// Threads.

/// How soon to try again after the system has refused a thread. Others need time to end.
pub(crate) const RETRY_THREAD_AFTER: Nanos = 20 * MILLI;
/// How long goroutines wait at `max_threads`, with no call returning, before the runtime goes beyond that limit.
pub(crate) const EXCEED_THREADS_AFTER: Nanos = 1000 * MILLI;
/// How many Ms without a P are kept, so that a few blocking calls never start a thread.
pub(crate) const SPARE_THREADS: usize = 8;
/// How long a further spare M sleeps before it ends. Bursts that come every few seconds keep their threads.
pub(crate) const END_SPARE_THREAD_AFTER: Nanos = 5000 * MILLI;

// Giving back what a burst has taken: `runtime`.

/// How often the scavenger sweeps a busy process. What stays unused for a whole period is released.
pub(crate) const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// Every so many sweeps, the stacks of goroutines that never stay parked for long are shrunk too.
pub(crate) const THOROUGH_SWEEP_EVERY: u32 = 4;
/// After this long without activity everything is released. It is longer after a slow sweep, up to [`SWEEP_EVERY`].
pub(crate) const QUIET_AFTER: Duration = Duration::from_millis(100);
/// How often the CPUs are counted for the default `procs`. That reads several files.
pub(crate) const COUNT_CPUS_EVERY: Nanos = 2000 * MILLI;
