//! The process's one background thread, which gives memory back. It lives while any runtime does.
//!
//! While the process is busy it sweeps every second, and releases what has gone unused since the last
//! sweep. When things go quiet it releases everything that it can, once, looks for a deadlock, and
//! then sleeps.

use super::heap::Heap;
use crate::diagnostics::deadlock;
use crate::goroutine::{Inspection, Slot, slab};
use crate::protocol::park::Seen;
use crate::sched::{self, registry};
use crate::shim::{Mutex, lock};
use crate::stack::pool;
use crate::sys::fork::{self, OnlyThread, Process};
use crate::tuning;
use crate::util::{activity, own_thread};
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::Instant;

static THREAD: Mutex<(usize, Option<JoinHandle<()>>)> = Mutex::new((0, None));
static STOP: AtomicBool = AtomicBool::new(false);

/// Keeps the scavenger alive.
pub(crate) struct KeepAlive(Process);

impl KeepAlive {
    pub(crate) fn new() -> io::Result<Self> {
        let (users, scavenger) = &mut *lock(&THREAD);
        if scavenger.is_none() {
            STOP.store(false, Relaxed);
            let spawned = own_thread::start_thread(thread::Builder::new().name("gmp-janitor".into()), work);
            *scavenger =
                Some(spawned.map_err(|error| {
                    io::Error::new(error.kind(), format!("cannot start a thread: {error}"))
                })?);
        }
        *users += 1;
        Ok(Self(Process::current()))
    }
}

impl Drop for KeepAlive {
    fn drop(&mut self) {
        if !self.0.is_current() {
            return;
        }
        let (users, scavenger) = &mut *lock(&THREAD);
        *users -= 1;
        if let Some(scavenger) =
            scavenger.take_if(|scavenger| *users == 0 && scavenger.thread().id() != thread::current().id())
        {
            STOP.store(true, Relaxed);
            scavenger.thread().unpark();
            _ = scavenger.join();
        }
    }
}

pub(super) fn enter_child(only_thread: &OnlyThread) {
    only_thread.reset(&THREAD, Mutex::new((0, None)));
}

fn work() {
    let (mut quiet, mut swept_at, mut sweeps) = (tuning::QUIET_AFTER, Instant::now(), 0u32);
    let (mut busy, mut deadlock, mut heap) = (false, deadlock::Watch::default(), Heap::new());

    while !STOP.load(Relaxed) {
        if busy {
            thread::park_timeout(quiet)
        } else {
            activity::wait(deadlock.patience().into_iter().chain(heap.patience()).min())
        }
        let was_busy = std::mem::replace(&mut busy, activity::take());

        if busy {
            registry::all().iter().for_each(|scheduler| scheduler.follow_cpus());
        }
        if !was_busy {
            swept_at = Instant::now();
        } else if (!busy || swept_at.elapsed() >= tuning::SWEEP_EVERY) && !STOP.load(Relaxed) {
            (swept_at, sweeps) = (Instant::now(), sweeps.wrapping_add(1));
            for scheduler in registry::all() {
                scheduler.recall_fibers();
                scheduler.fibers.sweep(!busy);
            }
            crate::fiber::sweep_fresh(!busy);
            pool::sweep(!busy);
            slab::sweep(!busy);
            slab::all().for_each(|slot| shrink(slot, !busy || sweeps % tuning::THOROUGH_SWEEP_EVERY == 0));
            quiet = (swept_at.elapsed() * 20).clamp(tuning::QUIET_AFTER, tuning::SWEEP_EVERY);
            heap.note_sweep();
        }
        heap.tend();
        // A forked child has the records of waiting threads that it does not have.
        if !busy && !STOP.load(Relaxed) && !fork::is_child() {
            deadlock.check(was_busy);
        }
    }
    crate::fiber::sweep_fresh(true);
    pool::sweep(true);
    slab::sweep(true);
}

/// Shrinks a goroutine's stack once for each wait: the second time it is seen there, or `at_once`.
fn shrink(slot: &'static Slot, at_once: bool) {
    let Seen::Parked(round) = slot.park.look() else { return };
    let (seen, shrunk) = (round.number() << 1, round.number() << 1 | 1);
    let note = slot.swept.load(Relaxed);
    if note == shrunk {
        return;
    }
    slot.swept.store(seen, Relaxed);
    if (at_once || note == seen)
        && let Some(mut inspection) = Inspection::begin(slot, round)
    {
        inspection.shrink();
        slot.swept.store(shrunk, Relaxed);
        if let Some(woken) = inspection.end() {
            sched::schedule(woken);
        }
    }
}
