//! The start and the end of an M's thread.

use super::run::work;
use crate::machine::{Grant, Machine};
use crate::sched::{self, Scheduler, context};
use crate::shim::lock;
use crate::sys::fault;
use crate::sys::{ThreadProbe, arch};
use std::io::{self, Write};
use std::sync::Once;
use std::thread;

/// Goroutines bring their own stacks. This one holds the scheduler, thread-locals and their destructors.
const THREAD_STACK: usize = 2 << 20;

/// Called by one thread at a time: `start`, then sysmon. On failure the grant comes back.
pub(crate) fn start_thread(
    scheduler: &Scheduler,
    grant: Option<Grant>,
) -> Result<(), (io::Error, Option<Grant>)> {
    let unused = scheduler
        .machines
        .len()
        .checked_sub(1)
        .filter(|&last| lock(&scheduler.machines[last].thread).is_none());
    let machine = match unused {
        Some(index) => &scheduler.machines[index],
        None => scheduler.machines.push(Machine::new(scheduler.machines.len() as u32)),
    };
    let (shared, index) = (scheduler.share(), machine.index as usize);
    if let Some(grant) = grant {
        machine.grants.post(grant);
    }
    let spawned = super::mappings::take().and_then(|mappings| {
        thread::Builder::new().name(format!("gmp-m{index}")).stack_size(THREAD_STACK).spawn(move || {
            let machine = &shared.machines[index];
            fault::with_signal_stack(|| main(&shared, machine, machine.grants.take()));
            let vanishes = context::current().borrowers.any();
            machine.vanishes.store(vanishes);
            drop((shared, mappings));
            if vanishes {
                crate::sys::thread::vanish();
            }
        })
    });
    *lock(&machine.thread) = Some(spawned.map_err(|error| (error, machine.grants.take()))?);
    Ok(())
}

/// Carries out an order for a thread. Returns true if the system refused, and the work must wait.
pub(crate) fn start_ordered_thread(scheduler: &Scheduler, grant: Option<Grant>) -> bool {
    let Err((error, grant)) = start_thread(scheduler, grant) else { return false };
    let mut idle = scheduler.lock_idle();
    idle.lists.threads -= 1;
    (idle.lists.refused, idle.lists.poller_ordered) = (true, false);
    if let Some(grant) = grant {
        idle.put_processor(grant.local, false);
        if grant.spinning {
            scheduler.idle_counts.stop_spinning();
        }
    }
    drop(idle);
    scheduler.recheck_work();
    static WARN: Once = Once::new();
    WARN.call_once(|| {
        _ = writeln!(io::stderr(), "gmp: cannot start a thread, so work waits for one: {error}")
    });
    true
}

/// The body of an M's thread.
fn main(scheduler: &Scheduler, machine: &Machine, grant: Option<Grant>) {
    machine.grants.set_owner();
    machine.probe.get_or_init(ThreadProbe::current);
    crate::sys::thread::sharpen_timers(false); // the setting is inherited from sysmon
    // A first steal sets up crossbeam's thread-local. On a goroutine's stack that would leave its address there.
    _ = crossbeam_deque::Worker::<()>::new_fifo().stealer().steal();
    sched::host_words();
    let context = context::current();
    if let Some(seed) = scheduler.settings.debug.chaos {
        context.seed(seed ^ u64::from(machine.index) << 48);
    }
    let first_frame = arch::stack_pointer();
    let work = || {
        work(scheduler, machine, grant, first_frame);
        scheduler.lock_idle().lists.threads -= 1;
        scheduler.settle();
    };
    // SAFETY: each `Machine` is given to one thread, and this is not a goroutine's stack.
    unsafe { context.serve(scheduler, Some(machine), work) }
}
