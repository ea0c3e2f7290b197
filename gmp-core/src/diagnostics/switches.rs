//! What `GMP_DEBUG` turns on: `schedtrace`, `sigquit=dump` and `trace`.

use super::stats::Stats;
use super::{dump, print};
use crate::clock::{self, MILLI};
use crate::diagnostics::trace;
use crate::sched::{Scheduler, registry};
use crate::shim::{Mutex, lock};
use crate::util::observer;
use signal_hook::iterator::Signals;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Applies the switches to a runtime that has just started.
pub(crate) fn apply(scheduler: &Arc<Scheduler>) -> io::Result<()> {
    let flags = &scheduler.settings.debug;
    let blame = |switch: &'static str| {
        move |error: io::Error| io::Error::new(error.kind(), format!("GMP_DEBUG's {switch}: {error}"))
    };
    if let Some(path) = &flags.trace {
        trace::session::join_process_trace(path, scheduler).map_err(blame("trace"))?;
    }
    if flags.sigquit_dump {
        dump_on_sigquit().map_err(blame("sigquit"))?;
    }
    if let Some(every) = flags.schedtrace {
        let id = scheduler.id;
        observer::spawn("gmp-schedtrace", move || print_stats(id, every)).map_err(blame("schedtrace"))?;
    }
    Ok(())
}

/// Prints a line about runtime `id` at once and then at intervals, until it has been dropped.
fn print_stats(id: u32, every: Duration) {
    let start = Instant::now();
    while let Some(stats) = registry::with(id, |scheduler| scheduler.map(Stats::of)) {
        let Stats { goroutines, threads, idle_procs, queued, timers, switches, .. } = stats;
        let Stats { steals, handoffs, preemptions, .. } = stats;
        let queues: Vec<_> = stats.per_proc.iter().map(|p| p.queued.to_string()).collect();
        print(&format!(
            "SCHED {}ms: runtime={id} procs={} idle={idle_procs} threads={threads} goroutines={goroutines} \
             timers={timers} switches={switches} steals={steals} handoffs={handoffs} \
             preemptions={preemptions} queued={queued} [{}]\n",
            clock::span(start.elapsed()) / MILLI,
            queues.len(),
            queues.join(" "),
        ));
        std::thread::sleep(every);
    }
}

/// The dump is taken by a thread of its own, so it needs nothing of a runtime that is stuck.
fn dump_on_sigquit() -> io::Result<()> {
    static LISTENING: Mutex<bool> = Mutex::new(false);
    let mut listening = lock(&LISTENING);
    if !*listening {
        let mut signals = Signals::new([libc::SIGQUIT])?;
        observer::spawn("gmp-sigquit", move || {
            signals.forever().for_each(|_| print(&format!("\ngmp: SIGQUIT\n\n{}", dump::whole_process())));
        })?;
        *listening = true;
    }
    Ok(())
}
