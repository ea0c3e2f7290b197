//! Starting and stopping a scheduler and its threads.

use crate::goroutine::{Kind, Slot};
use crate::machine::ThreadState;
use crate::poller::Poller;
use crate::sched::{Scheduler, context, registry};
use crate::settings::{self, Settings};
use crate::shim::{self, lock};
use crate::{sysmon, worker};
use std::io::{self};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

const FIRST_THREAD_WAIT: Duration = Duration::from_millis(250);
const POLL_EVERY: Duration = Duration::from_millis(1);
const POLL_MACHINE_EVERY: Duration = Duration::from_micros(20);

fn explain(what: &str, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {what}: {error}"))
}

impl Scheduler {
    /// Starts sysmon and one M, so that a runtime that exists can always make progress.
    pub(crate) fn start(settings: Settings) -> io::Result<Arc<Self>> {
        let cpus = settings::cpus();
        let poller = Poller::new(cpus.min(settings.procs))
            .map_err(|error| explain("open the poller's descriptors", error))?;
        let scheduler = Self::new(registry::new_id(), settings, cpus, poller);
        scheduler.kind(scheduler.settings.virtual_threads); // so that no spawn has to wait for the self-test
        scheduler.set_procs(scheduler.settings.procs);
        scheduler.lock_idle().lists.threads = 1;
        let started = worker::start_thread(&scheduler, None).map_err(|(error, _)| error).and_then(|()| {
            let shared = Arc::clone(&scheduler);
            let sysmon =
                thread::Builder::new().name("gmp-sysmon".into()).spawn(move || sysmon::main(&shared))?;
            *lock(&scheduler.sysmon.thread) = Some(sysmon);
            Ok(())
        });
        if let Err(error) = started {
            scheduler.stop();
            return Err(explain("start a thread", error));
        }
        // Until the first M has checked in, work would order a second one. But no new thread gets that far while the
        // caller is in a library's constructor, since it needs the lock that `dlopen` holds.
        let began = Instant::now();
        while !scheduler.machines[0].polling.load(SeqCst) && began.elapsed() < FIRST_THREAD_WAIT {
            if began.elapsed() < POLL_EVERY { shim::yield_thread() } else { thread::sleep(POLL_EVERY) }
        }
        registry::add(Arc::clone(&scheduler));
        Ok(scheduler)
    }

    /// Stops scheduling, and abandons every goroutine that is not running. One that is running is
    /// abandoned by its M, at its next yield point.
    pub(crate) fn stop(&self) {
        self.await_leaving();
        let settling = lock(&self.settling);
        registry::remove(self.id);
        self.stopping.store(true, SeqCst);
        self.sysmon.orders.wake();
        let sysmon = lock(&self.sysmon.thread).take();
        _ = sysmon.map(thread::JoinHandle::join);
        self.poller.interrupt();
        self.machines.iter().for_each(|machine| self.wake_machine(machine));
        // Once an M has been seen outside the runtime, it sees `stopping` whenever it comes back in.
        // So it starts and parks nothing more, and without a P it queues nothing locally.
        for machine in self.machines.iter() {
            machine.alert(u64::MAX);
            while machine.hot.lease.revoke(|| true).is_err() {
                thread::sleep(POLL_MACHINE_EVERY);
            }
        }
        self.abandon_all(settling);
        self.recall_stacks();
        // As with a thread pool, the ended ones' thread-locals are destroyed before this returns.
        _ = self.block_pool.sweep(true).map(thread::JoinHandle::join);
        for machine in self.machines.iter().filter(|machine| machine.state.load() == ThreadState::Exited) {
            let thread = lock(&machine.thread).take();
            _ = thread
                .filter(|thread| thread.thread().id() != thread::current().id())
                .map(thread::JoinHandle::join);
        }
    }

    /// A virtual thread can be joined before its M has its control block back, whose thread-locals `stop` destroys.
    fn await_leaving(&self) {
        let own =
            context::existing().and_then(|context| context.machine_of(self.id)).map(|(_, own)| own.index);
        let is_leaving = |slot: &Slot| slot.kind() == Kind::Virtual && slot.is_leaving();
        for machine in self.machines.iter().filter(|machine| Some(machine.index) != own) {
            while machine.hot.current.load().is_some_and(is_leaving) {
                thread::sleep(POLL_MACHINE_EVERY);
            }
        }
    }
}
