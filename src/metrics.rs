//! Publishing [`Stats`] through the [`metrics`] crate, to whichever recorder the program has installed.
//!
//! ```
//! # use std::time::Duration;
//! // Install a recorder first, such as that of `metrics-exporter-prometheus`.
//! let _publisher = gmp::metrics::publish_every(Duration::from_secs(5))?;
//! # std::io::Result::Ok(())
//! ```
//!
//! A field `name` of `Stats` is the gauge `gmp_name`, or the counter `gmp_name_total`. One of
//! [`ProcStats`](crate::ProcStats) is `gmp_proc_name`, with the label `proc`. A field that says which of several
//! things holds is a gauge for each, with the label `kind`, of which one is 1.
//!
//! The histogram is already sorted into buckets, so it goes out as Prometheus's three series:
//! `gmp_scheduling_latency_seconds_bucket` with the label `le`, `_count` and `_sum`.

use crate::{Interception, Stats, VirtualThreads};
use metrics::{Label, Unit};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{io, thread};

/// Publishes `stats` once, with `labels` on every series. Labels tell several runtimes apart.
///
/// ```
/// let runtime = gmp::Runtime::builder().build()?;
/// gmp::metrics::publish(&runtime.stats(), &[("runtime", "batch")]);
/// # std::io::Result::Ok(())
/// ```
pub fn publish(stats: &Stats, labels: &[(&str, &str)]) {
    let all = Series(labels.iter().map(|&(key, value)| Label::new(key.to_owned(), value.to_owned())).collect());
    all.gauge("gmp_goroutines", "Goroutines that are alive", stats.goroutines);
    all.gauge("gmp_threads", "Threads that run goroutines", stats.threads);
    all.gauge("gmp_blocked_threads", "Threads that a goroutine blocks", stats.blocked_threads);
    all.gauge("gmp_computing_threads", "Threads that compute past their time slice", stats.computing_threads);
    all.gauge("gmp_queued", "Goroutines that are ready to run", stats.queued);
    all.gauge("gmp_timers", "Timers that are set", stats.timers);
    all.gauge("gmp_procs", "Processors", stats.per_proc.len() as u64);
    all.gauge("gmp_idle_procs", "Processors with nothing to run", stats.idle_procs);
    all.counter("gmp_spawned_total", "Goroutines spawned", stats.spawned);
    all.counter("gmp_steals_total", "Takings of goroutines from another processor", stats.steals);
    all.counter("gmp_handoffs_total", "Processors passed to another thread", stats.handoffs);
    all.counter("gmp_preemptions_total", "Goroutines told to yield", stats.preemptions);
    all.counter("gmp_switches_total", "Goroutines started or resumed", stats.switches);
    all.counter("gmp_migrations_total", "Goroutines resumed on another thread", stats.migrations);
    all.counter("gmp_held_calls_total", "Intercepted calls that held a thread", stats.held_calls);
    let kinds = [
        ("absent", stats.interception == Interception::Absent),
        ("off", stats.interception == Interception::Off),
        ("on", stats.interception == Interception::On),
        ("unavailable", matches!(stats.interception, Interception::Unavailable { .. })),
    ];
    all.choice("gmp_interception", "Whether blocking calls park virtual threads", &kinds);
    let kinds = [
        ("unused", stats.virtual_threads == VirtualThreads::Unused),
        ("control_blocks", stats.virtual_threads == VirtualThreads::ControlBlocks),
        ("real_threads", matches!(stats.virtual_threads, VirtualThreads::RealThreads { .. })),
    ];
    all.choice("gmp_virtual_threads", "What virtual threads are made of", &kinds);
    for (index, proc) in stats.per_proc.iter().enumerate() {
        let one = all.with("proc", index.to_string());
        one.gauge("gmp_proc_busy", "Whether a thread has the processor", proc.busy.into());
        one.gauge("gmp_proc_queued", "Goroutines in the processor's queues", proc.queued);
        one.gauge("gmp_proc_timers", "The processor's timers", proc.timers);
        one.counter("gmp_proc_switches_total", "Goroutines that the processor started or resumed", proc.switches);
        one.counter("gmp_proc_steals_total", "The processor's takings from another", proc.steals);
    }
    all.scheduling_latency(stats);
}

/// The labels of some series.
struct Series(Vec<Label>);

impl Series {
    fn with(&self, key: &'static str, value: String) -> Self {
        Self(self.0.iter().cloned().chain([Label::new(key, value)]).collect())
    }

    fn gauge(&self, name: &'static str, help: &'static str, value: u64) {
        metrics::describe_gauge!(name, help);
        metrics::gauge!(name, self.0.clone()).set(value as f64);
    }

    fn counter(&self, name: &'static str, help: &'static str, value: u64) {
        metrics::describe_counter!(name, help);
        metrics::counter!(name, self.0.clone()).absolute(value);
    }

    fn choice(&self, name: &'static str, help: &'static str, kinds: &[(&str, bool)]) {
        kinds.iter().for_each(|&(kind, holds)| self.with("kind", kind.into()).gauge(name, help, holds.into()));
    }

    fn scheduling_latency(&self, stats: &Stats) {
        const HELP: &str = "Time from runnable to running";
        let mut below = 0;
        for (bound, count) in stats.scheduling_latency.buckets() {
            below += count;
            let le = if bound == Duration::MAX { "+Inf".into() } else { bound.as_secs_f64().to_string() };
            self.with("le", le).counter("gmp_scheduling_latency_seconds_bucket", HELP, below);
        }
        self.counter("gmp_scheduling_latency_seconds_count", HELP, below);
        // A counter holds only whole numbers.
        let (name, sum) = ("gmp_scheduling_latency_seconds_sum", stats.scheduling_latency.sum());
        metrics::describe_gauge!(name, Unit::Seconds, HELP);
        metrics::gauge!(name, self.0.clone()).set(sum.as_secs_f64());
    }
}

/// Publishes the default runtime's stats now and at every `period`, until the result is dropped.
///
/// A thread of its own does that, so the figures keep coming while the runtime is stalled.
///
/// # Errors
/// If `period` is zero, or the system refuses a thread.
pub fn publish_every(period: Duration) -> io::Result<Publisher> {
    if period.is_zero() {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "the period of publishing must not be zero"));
    }
    let (_alive, dropped) = mpsc::channel();
    gmp_core::parking::start_thread(thread::Builder::new().name("gmp-metrics".into()), move || {
        publish(&crate::stats(), &[]);
        while dropped.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
            publish(&crate::stats(), &[]);
        }
    })?;
    Ok(Publisher { _alive })
}

/// Keeps [`publish_every`] going.
#[derive(Debug)]
#[must_use = "dropping it stops the publishing"]
pub struct Publisher {
    _alive: mpsc::Sender<()>,
}
