//! Starting a scheduler and its threads.

use crate::fiber;
use crate::poller::Poller;
use crate::sched::{self, Scheduler, lifeguard, registry, shutdown, sysmon, worker};
use crate::settings::{self, Settings};
use crate::shim::{self, lock};
use crate::util::own_thread::start_heir;
use std::io;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

const FIRST_THREAD_WAIT: Duration = Duration::from_millis(250);
const POLL_EVERY: Duration = Duration::from_millis(1);

fn explain(what: &str, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {what}: {error}"))
}

/// Starts sysmon and one M, so that a runtime that exists can always make progress.
pub(super) fn start(settings: Settings) -> io::Result<Arc<Scheduler>> {
    sched::preempt::survey();
    crate::sys::control_block::watch_thread_state(sched::keep_thread);
    let cpus = settings::cpus();
    let poller = Poller::new(cpus.min(settings.procs))
        .map_err(|error| explain("open the poller's descriptors", error))?;
    let blocks =
        if settings.debug.real_threads { Err("GMP_DEBUG asks for real_threads") } else { fiber::support() };
    let scheduler = Scheduler::new(registry::new_id(), settings, (cpus, poller), blocks, sched::fiber_caches);
    scheduler.set_procs(scheduler.settings.procs);
    if scheduler.settings.debug.preempt.is_some() && scheduler.schedule().is_none() {
        lifeguard::start_for_debugging(&scheduler);
    }
    let started = worker::start_first_thread(&scheduler).and_then(|()| {
        let shared = Arc::clone(&scheduler);
        let sysmon =
            start_heir(thread::Builder::new().name("gmp-sysmon".into()), move || sysmon::main(&shared))?;
        *lock(&scheduler.idle.sysmon.thread) = Some(sysmon);
        Ok(())
    });
    if let Err(error) = started {
        shutdown::stop(&scheduler);
        return Err(explain("start a thread", error));
    }
    // Until the first M has gone to sleep, work would order a second one. But no new thread gets that far while the
    // caller is in a library's constructor, since it needs the lock that `dlopen` holds.
    let began = Instant::now();
    while scheduler.idle.snapshot().idle == 0 && began.elapsed() < FIRST_THREAD_WAIT {
        if began.elapsed() < POLL_EVERY { shim::yield_thread() } else { thread::sleep(POLL_EVERY) }
    }
    registry::add(Arc::clone(&scheduler));
    Ok(scheduler)
}
