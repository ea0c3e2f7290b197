//! The start and the end of an M's thread.

use super::run::work;
use crate::machine::{Grant, Machine, ThreadState};
use crate::sched::{self, Scheduler, context};
use crate::shim::lock;
use crate::sys::signal_stack;
use crate::sys::{ThreadProbe, arch};
use crate::util::activity;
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
    let unused = scheduler.lock_idle().lists.unused.pop();
    let machine = match unused {
        Some(index) => &scheduler.machines[index as usize],
        None => scheduler.machines.push(Machine::new(scheduler.machines.len() as u32)),
    };
    let (shared, index) = (scheduler.share(), machine.index as usize);
    if let Some(grant) = grant {
        machine.grants.post(grant);
    }
    let spawned = super::mappings::take().and_then(|mappings| {
        thread::Builder::new().name(format!("gmp-m{index}")).stack_size(THREAD_STACK).spawn(move || {
            let machine = &shared.machines[index];
            signal_stack::cover(|| main(&shared, machine, machine.grants.take()));
            let state = machine.state.load();
            if state == ThreadState::AskedToEnd {
                leave_record(&shared, machine);
            }
            drop((shared, mappings));
            if state == ThreadState::Vanished {
                crate::sys::thread::vanish();
            }
        })
    });
    let thread = spawned.map_err(|error| {
        scheduler.lock_idle().lists.unused.push(machine.index);
        (error, machine.grants.take())
    })?;
    *lock(&machine.thread) = Some(thread);
    Ok(())
}

/// The last step of a thread that ends while its runtime goes on. Nobody joins it, since the destructors of its
/// thread-locals may take any time.
fn leave_record(scheduler: &Scheduler, machine: &Machine) {
    drop(lock(&machine.thread).take());
    machine.state.store(ThreadState::Running);
    let mut idle = scheduler.lock_idle();
    idle.lists.threads -= 1;
    idle.lists.unused.push(machine.index);
    // At `max_threads`, work may have found no thread while this one was on no list.
    idle.ensure_poller(true);
    drop(idle);
    scheduler.recheck_work();
    scheduler.recheck_quiescence();
    activity::report(); // a deadlock cannot be proved while the threads change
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
    scheduler.recheck_quiescence();
    static WARN: Once = Once::new();
    WARN.call_once(|| {
        _ = writeln!(io::stderr(), "gmp: cannot start a thread, so work waits for one: {error}")
    });
    true
}

/// The body of an M's thread.
fn main(scheduler: &Scheduler, machine: &Machine, grant: Option<Grant>) {
    machine.grants.set_owner();
    machine.probe.store(Some(ThreadProbe::current()));
    crate::sys::thread::sharpen_timers(false); // the setting is inherited from sysmon
    // A first steal sets up crossbeam's thread-local. On a goroutine's stack that would leave its address there.
    _ = crossbeam_deque::Worker::<()>::new_fifo().stealer().steal();
    sched::host_words(); // only to set that state up
    let context = context::current();
    if let Some(seed) = scheduler.settings.debug.chaos {
        context.seed(seed ^ u64::from(machine.index) << 48);
    }
    let first_frame = arch::stack_pointer();
    let work = || {
        work(scheduler, machine, grant, first_frame);
        if scheduler.is_stopping() {
            let has_borrowers = context.borrowers.any();
            machine.state.store(if has_borrowers { ThreadState::Vanished } else { ThreadState::Exited });
            scheduler.lock_idle().lists.threads -= 1;
            scheduler.settle();
        }
    };
    context.serve(scheduler.share(), Some(machine.index), work);
}
