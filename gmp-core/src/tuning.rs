//! The scheduler's tuning constants, each with its reason. None of them is needed for correctness.
//!
//! Sizes that follow from a data structure or from the kernel stay with their code, in `stack`, `sys` and the like.

use crate::clock::{MICRO, MILLI, Nanos};
use std::time::Duration;

// Run queues: `sched::queues`, `sched::priority` and `worker::run`.

/// How many yield points a goroutine may pass without waiting before it has to yield. That is some tens of
/// microseconds of channel operations, and so makes the switch's cost negligible.
pub(crate) const YIELD_BUDGET: i32 = 512;
/// A goroutine that wakes another while its P's queue is this long gets more budget.
pub(crate) const WAKE_CREDIT_FROM: usize = 64;
/// That is this much, which takes about as long as the woken one's turn will. So the queue waits at most twice as long.
pub(crate) const WAKE_CREDIT: i32 = 16;
/// The most that one run gets in this way, which keeps it under a millisecond of channel operations.
pub(crate) const MOST_WAKE_CREDIT: i32 = 16 * YIELD_BUDGET;
/// At this length a P's queue moves its older half to the global queue, where other Ps find it. Go's does the same.
pub(crate) const SPILL_AT: usize = 256;
/// The most goroutines that a P with nothing to run takes at once from the global queue or from another P: half of a full queue.
pub(crate) const STEAL_BATCH: usize = SPILL_AT / 2;
/// From this length of the queue on, new goroutines go to the spawn queue. A few therefore still start in order.
pub(crate) const SPAWN_QUEUE_FROM: usize = 32;
/// A push behind this many goroutines needs no fence of its own: thieves take half at a time, and cannot empty such a
/// queue before the push shows.
pub(crate) const UNFENCED_FROM: usize = 8;
/// A waiting priority gets a turn after this many picks of higher ones, which costs those under 1%.
pub(crate) const PRIORITY_MAX_PASSES: u32 = 128;
/// It also gets one after this long, for when the higher ones' runs are long.
pub(crate) const PRIORITY_MAX_WAIT: Nanos = 25 * MILLI;
/// How many stacks a P keeps, so that it seldom needs the shared pool's lock.
pub(crate) const CACHED_STACKS: usize = 64;

// Housekeeping: `processor::pace` and `worker::housekeeping`.

/// How far apart a busy P's rounds should be, and so how late it notices a timer.
pub(crate) const HOUSEKEEPING_EVERY: Nanos = 25 * MICRO;
/// The most runs between two rounds. A round reads the clock, which costs as much as a switch. A prime, as in Go,
/// so that it falls in step with no cycle of goroutines.
pub(crate) const HOUSEKEEPING_MAX_RUNS: u32 = 61;
/// A busy P polls for I/O every [`HOUSEKEEPING_MAX_RUNS`] runs, but no more often than this, since it is a system call.
pub(crate) const POLL_MIN_INTERVAL: Nanos = 50 * MICRO;
/// It polls at least this often, however long its runs are. Others poll a shard that has been left for longer.
pub(crate) const POLL_MAX_INTERVAL: Nanos = MILLI;
/// How often the spawn queue's oldest goroutine goes first. More often would turn its order back into breadth first.
pub(crate) const SERVE_OLDEST_EVERY: Nanos = 250 * MICRO;
/// How often a busy P evens out its queue with another's. Each look reads that P's cache lines.
pub(crate) const BALANCE_EVERY: Nanos = MILLI;
/// The most goroutines that it then moves. It is more than a thief takes, since the next chance is so far off.
pub(crate) const BALANCE_BATCH: usize = 4 * STEAL_BATCH;
/// How long an M with goroutines in its inbox keeps a P that another such M wants. Each change wakes a thread.
pub(crate) const INBOX_TURN: Nanos = MILLI;

// Stealing and going idle: `worker::{steal, search, sleep}`.

/// A P whose runs are shorter than this on average is *fast-switching*: it gets to a goroutine sooner than that
/// could be moved to another CPU.
pub(crate) const SHORT_RUN: Nanos = 4 * MICRO;
/// A thief steals at once from a fast-switching P with this many goroutines waiting. With fewer, it watches first.
pub(crate) const STEAL_AT_ONCE_FROM_FAST: usize = 16;
/// The same for any other P. A single goroutine is often one whose waker is about to wait for it.
pub(crate) const STEAL_AT_ONCE_FROM_SLOW: usize = 2;
/// How long a thief watches a P that is not fast-switching: enough for such a waker to park.
pub(crate) const STEAL_WATCH: Nanos = 2 * MICRO;
/// What moving a goroutine to another CPU costs, at least: a few cache misses on each side, one after another.
pub(crate) const MOVE_COST: Nanos = 400;
/// A thief judges whether a batch was worth that only from this size on. Fewer may be all that waits behind a long run.
pub(crate) const JUDGED_BATCH: usize = STEAL_AT_ONCE_FROM_FAST / 2;
/// A thief that finds the other Ps keeping up sleeps for this long, so that it does not take a CPU just to watch.
pub(crate) const FIRST_NAP: Nanos = 20 * MICRO;
/// The naps double up to this, which is then the longest that a goroutine waits to be stolen.
pub(crate) const LONGEST_NAP: Nanos = 250 * MICRO;
/// How long a P looks in vain before it goes idle, while others are busy. Sleeping and being woken take about as long.
pub(crate) const SPIN: Nanos = 30 * MICRO;
/// An M that was last busy for longer than this finds a successor before it leaves the poller. Any other expects to
/// be back sooner than one could be woken.
pub(crate) const LONG_BUSY_PERIOD: Nanos = 200 * MICRO;
/// An M keeps its shard after so many shorter periods that began with its events. Starting and stopping each wake
/// the poller's M, which costs as much as some ten of those periods save.
pub(crate) const KEEP_SHARD_AFTER: u32 = 32;
/// A keeper whose sleep was shorter than this found its events waiting. It then looks before it next goes idle.
pub(crate) const BRIEF_SLEEP: Nanos = 10 * MICRO;
/// How often a plain thread looks for its answer before it sleeps. One from another CPU often comes that soon.
pub(crate) const THREAD_SPINS: u32 = 64;

// The poller: `poller` and `io::wait`.

/// Going to sleep takes time for each shard, so beyond this many, Ps share them.
pub(crate) const MOST_SHARDS: usize = 16;
/// After about one read wait in this many, a descriptor may move to another shard. A move takes two system calls.
pub(crate) const REBALANCE_EVERY: u32 = 16;

// Prefetching: `processor::lookahead`.

/// How far from the front of the queue goroutines are prefetched. It is more than the runs between two housekeepings.
pub(crate) const PREFETCH_WINDOW: usize = 96;
/// A goroutine that yields to a queue this long is prefetched too, since their stacks outgrow the TLB.
pub(crate) const PREFETCH_YIELDS_FROM: usize = 1024;
/// How many cache lines of its frames a resumed goroutine is expected to touch, if it has so many.
pub(crate) const PREFETCH_LINES_ABOVE: usize = 8;
/// How many it is expected to touch below those, in its next calls.
pub(crate) const PREFETCH_LINES_BELOW: usize = 3;
/// How many due timers' slots are prefetched before their waits are ended: about as many misses as a CPU overlaps.
pub(crate) const PREFETCH_TIMERS: usize = 16;
/// How many turns ahead in a chain a slot is prefetched. Frames follow half as many at a time, once their slots have arrived.
pub(crate) const CHAIN_LEAD: usize = 8;
/// A goroutine in a chain that was parked for less than this is still in the caches.
pub(crate) const CHAIN_COLD_AFTER: Nanos = 50 * MICRO;

// Gathering timers: `processor::timers`.

/// Timers that come closer together than this cost more to wake up for than to run.
pub(crate) const DENSE_TIMERS: Nanos = 20 * MICRO;
/// How many timers must have fired before their spacing is judged, so that a chance few do not count.
pub(crate) const DENSE_TIMERS_SAMPLE: usize = 32;
/// How long an otherwise idle P lets dense timers gather, and so how late they may be.
pub(crate) const GATHER_FOR: Nanos = 400 * MICRO;
/// A P whose queue has not emptied for this long since then is overloaded, and others steal from it as usual.
pub(crate) const GATHER_OVERLOAD: Nanos = 4 * MILLI;

// Hand-offs and preemption: `sysmon`.

/// The pause between sysmon's looks after a hand-off, when more are likely. It doubles while nothing happens.
pub(crate) const SYSMON_MIN_PAUSE: Nanos = 25 * MICRO;
/// The longest pause. A thread that blocks without saying so holds its P for about two of these.
pub(crate) const SYSMON_MAX_PAUSE: Nanos = 2 * MILLI;
/// It looks sooner if a timer would be overdue before then, but pauses for this long. So timers at most double its looks.
pub(crate) const SYSMON_TIMER_PAUSE: Nanos = SYSMON_MAX_PAUSE / 2;
/// From this pause on, `blocking` wakes sysmon. Below it, the next look comes about as soon as a wake-up would.
pub(crate) const SYSMON_BACKED_OFF: Nanos = 200 * MICRO;
/// A `blocking` call loses its P after this long even if no work waits, so that the runtime can go to sleep.
pub(crate) const RETAKE_ANNOUNCED_AFTER: Nanos = 200 * MICRO;
/// The same for a thread that sleeps without saying so. It is longer, since such sleeps are mostly brief.
pub(crate) const RETAKE_SILENT_AFTER: Nanos = 10 * MILLI;
/// How long a goroutine that has been told to yield has to reach a yield point. It is in the thread's own CPU time,
/// so that waiting for a CPU does not count.
pub(crate) const PREEMPTION_GRACE: Nanos = 300 * MICRO;
/// sysmon fires a P's timer that is this late, which is several housekeepings.
pub(crate) const TIMER_OVERDUE: Nanos = 200 * MICRO;
/// Under a seeded schedule a hand-off would depend on timing. So a goroutine that computes keeps its P this long.
pub(crate) const SEEDED_RUN: Nanos = 1000 * MILLI;
/// The same for one whose thread sleeps, and so may be waiting for another goroutine.
pub(crate) const SEEDED_SLEEP: Nanos = 50 * MILLI;
/// How soon to try again after the system has refused a thread. Others need time to end.
pub(crate) const RETRY_THREAD_AFTER: Nanos = 20 * MILLI;

// Deferring slow goroutines: `sched::deferred`, `processor::turns` and `sysmon::{slow_points, computing}`.

/// How many slow points can be published. Each pick compares a goroutine with all of them.
pub(crate) const SLOW_POINTS: usize = 32;
/// A point is forgotten when no run from it has held up a P for this long, beyond twice that run's own length.
pub(crate) const SLOW_POINT_MEMORY: Nanos = 50 * MILLI;
/// The deferred goroutines' turn ends at the first pick after this, which is enough for a few hand-offs.
pub(crate) const DEFERRED_MIN_TURN: Nanos = 500 * MICRO;
/// The others' turn lasts as long as that one did, up to the default time slice.
pub(crate) const OTHERS_MAX_TURN: Nanos = 10 * MILLI;
/// A paused deferred queue is sorted again no more often than this.
pub(crate) const REQUEUE_MIN_INTERVAL: Nanos = 250 * MILLI;
/// Nor more often than this for each goroutine in it, which keeps sorting to a few percent of a CPU.
pub(crate) const REQUEUE_INTERVAL_EACH: Nanos = 20 * MICRO;
/// How many threads may compute without a P, for each P. The Ms that have Ps compete with them for the CPUs.
pub(crate) const COMPUTING_PER_PROC: usize = 4;
/// The least that limit can be, so that a small program's few busy loops all run.
pub(crate) const COMPUTING_MIN_LIMIT: usize = 16;
/// If none of them ends for this long, they may be waiting for goroutines that are deferred.
pub(crate) const COMPUTING_STANDSTILL: Nanos = 500 * MILLI;
/// The limit then rises by this much, and the ceiling is as far above that.
pub(crate) const COMPUTING_RAISE: usize = 48;
/// How often those threads are looked at. Each look reads a file in `/proc`.
pub(crate) const COMPUTING_SAMPLE_EVERY: Nanos = 20 * MILLI;
/// Without `/proc`, a thread that has used this much CPU time since the last look counts as computing.
pub(crate) const COMPUTING_MIN_CPU: Nanos = 500 * MICRO;
/// A thread that has not been seen to compute for this long is no longer looked at.
pub(crate) const COMPUTING_MEMORY: Nanos = 1000 * MILLI;

// Giving back what a burst has taken: `runtime`.

/// How often the scavenger sweeps a busy process. What stays unused for a whole period is released.
pub(crate) const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// Every so many sweeps, the stacks of goroutines that never stay parked for long are shrunk too.
pub(crate) const THOROUGH_SWEEP_EVERY: u32 = 4;
/// After this long without activity everything is released. It is longer after a slow sweep, up to [`SWEEP_EVERY`].
pub(crate) const QUIET_AFTER: Duration = Duration::from_millis(100);
/// A surplus M ends after sleeping for this long, so bursts that come every few seconds keep their threads.
pub(crate) const END_IDLE_THREAD_AFTER: Nanos = 5000 * MILLI;
/// Idle Ms that are kept beyond one for each P, so that a few blocking calls never start a thread.
pub(crate) const SPARE_THREADS: usize = 8;
/// The pause after an attempt to end Ms, which looks at every goroutine. It doubles while nothing runs.
pub(crate) const END_THREADS_PAUSE: Nanos = 500 * MILLI;
/// How often the CPUs are counted for the default `procs`. That reads several files.
pub(crate) const COUNT_CPUS_EVERY: Nanos = 2000 * MILLI;
