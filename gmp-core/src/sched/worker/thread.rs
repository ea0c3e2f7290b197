//! The start and the end of an M's thread.

use super::state::Worker;
use crate::sched::machine::{Grant, Held, Machine};
use crate::sched::scheduler::Scheduler;
use crate::sched::{context, quiescence, shutdown};
use crate::shim::lock;
use crate::sys::{self, signal_stack};
use crate::util::{activity, own_thread};
use std::io::{self, Write};
use std::sync::Once;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

/// Goroutines bring their own stacks. This one holds the scheduler, thread-locals and their destructors.
pub(in crate::sched) const THREAD_STACK: usize = 2 << 20;

const LOOK_FOR_CHILDREN_EVERY: Duration = Duration::from_millis(500);

/// Starts an M for the first P, so that a runtime that exists can always make progress.
pub(crate) fn start_first_thread(scheduler: &Scheduler) -> io::Result<()> {
    let mut idle = scheduler.idle.lock();
    let local = idle.take_dormant().expect("a runtime has a P");
    idle.lists.threads = 1;
    drop(idle);
    start_thread(scheduler, Grant { local, spinning: false, pinned: None }).map_err(|(error, _)| error)
}

/// Carries out an order for a thread. False if the system has refused, and the work must wait.
pub(in crate::sched) fn start_ordered_thread(scheduler: &Scheduler, grant: Grant) -> bool {
    let Err((error, grant)) = start_thread(scheduler, grant) else { return true };
    let mut idle = scheduler.idle.lock();
    idle.lists.threads -= 1;
    idle.lists.refused = true;
    if let Some(grant) = grant {
        idle.pass_on(grant.local);
        if grant.spinning {
            scheduler.idle.counts.stop_spinning();
        }
    }
    drop(idle);
    scheduler.recheck_work();
    quiescence::recheck(scheduler);
    static WARN: Once = Once::new();
    WARN.call_once(|| {
        _ = writeln!(io::stderr(), "gmp: cannot start a thread, so work waits for one: {error}")
    });
    false
}

/// Called by one thread at a time: the runtime's creator, then sysmon. On failure the grant comes back.
fn start_thread(scheduler: &Scheduler, grant: Grant) -> Result<(), (io::Error, Option<Grant>)> {
    let unused = scheduler.idle.lock().lists.unused.pop();
    let machine = match unused {
        Some(index) => &scheduler.machines[index as usize],
        None => scheduler.machines.push(Box::new(Machine::new(scheduler.machines.len() as u32))),
    };
    let (shared, index) = (scheduler.share(), machine.index as usize);
    machine.post(grant);
    // The thread takes this lock before it lets go of the record.
    let mut handle = lock(&machine.thread);
    let spawned = super::mappings::take().and_then(|mappings| {
        let builder = thread::Builder::new().name(format!("gmp-m{index}")).stack_size(THREAD_STACK);
        own_thread::start_heir(builder, move || {
            main(&shared, &shared.machines[index]);
            drop((shared, mappings));
        })
    });
    *handle = Some(spawned.map_err(|error| {
        scheduler.idle.lock().lists.unused.push(machine.index);
        (error, machine.take_grant())
    })?);
    Ok(())
}

fn main(scheduler: &Scheduler, machine: &Machine) {
    sys::thread::sharpen_timers(false); // the setting is inherited from sysmon
    drop(lock(&machine.thread)); // from now on nobody else touches the thread's handle
    sys::std_parker::learn();
    let every = scheduler
        .settings
        .debug
        .preempt
        .filter(|_| scheduler.schedule().is_none() && sys::preempt::prepare());
    let _signals = every.map(sys::preempt::signal_often);
    let mut may_end_at_once = true;
    serve(scheduler, machine, |worker, held| {
        **held = machine.take_grant().map(|grant| worker.accept(grant).0);
        worker.work(held);
        may_end_at_once = !machine.hot.is_tainted.load(SeqCst) || machine.hot.is_awaited.swap(false, SeqCst);
        machine.has_exited.store(scheduler.is_stopping(), SeqCst); // inside the lease, so that `stop` sees it
    });
    if machine.has_exited.load(SeqCst) {
        // A turn for its pinned goroutine may have crossed the stop.
        if let Some(goroutine) = machine.take_grant().and_then(|grant| grant.pinned) {
            scheduler.inject(goroutine)
        }
        scheduler.idle.lock().lists.threads -= 1;
        return shutdown::drain(scheduler);
    }
    // Nobody joins a thread that ends while its runtime goes on, since its destructors may take any time.
    drop(lock(&machine.thread).take());
    let mut idle = scheduler.idle.lock();
    idle.lists.threads -= 1;
    idle.lists.unused.push(machine.index);
    // At `max_threads`, work may have found no thread while this one was on no list.
    idle.staff_orphans();
    drop(idle);
    scheduler.recheck_work();
    quiescence::recheck(scheduler);
    activity::report(); // a deadlock cannot be proved while the threads change
    // An earlier goroutine's child process may have asked for a signal at the end of the thread that started it.
    while !may_end_at_once && sys::has_children() {
        thread::sleep(LOOK_FOR_CHILDREN_EVERY);
    }
}

/// The body of a rescuer's thread. It does not allocate before its goroutine has run.
pub(in crate::sched) fn rescue(scheduler: &Scheduler, machine: &Machine) {
    serve(scheduler, machine, |worker, held| worker.rescue(held));
    shutdown::sweep_up(scheduler);
}

#[allow(unsafe_code)]
fn serve(scheduler: &Scheduler, machine: &Machine, body: impl FnOnce(&mut Worker<'_>, &mut Held<'_>)) {
    signal_stack::cover(|| {
        machine.set_thread(true);
        // SAFETY: a record is given to one thread, and to another only after this one has listed it as unused.
        unsafe {
            context::serve(scheduler, machine, |host, held| {
                body(&mut Worker::new(scheduler, machine, host), held)
            })
        };
        sys::signals::Mask::block_all(); // the thread may linger, where `main` no longer finds it
        machine.set_thread(false);
    });
}
