//! The process's one background thread, which gives stack memory back. It lives while any runtime does.
//!
//! While the process is busy it sweeps every second, and releases what has gone unused since the last
//! sweep. When things go quiet it releases everything that it can, once, looks for a deadlock, and
//! then sleeps.

use crate::activity;
use crate::diagnostics::deadlock;
use crate::protocol::park::Seen;
use crate::sched::{calls, registry};
use crate::shim::{Mutex, lock};
use crate::stack::pool;
use crate::task::{Inspection, Slot, slab};
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// How long without activity counts as quiet: at least, and at most when sweeps are slow.
const QUIET: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(1));
/// Every so many sweeps, goroutines that never stay parked for long are shrunk too.
const THOROUGH_EVERY: u32 = 4;

static STAFF: Mutex<(usize, Option<JoinHandle<()>>)> = Mutex::new((0, None));
static DISMISSED: AtomicBool = AtomicBool::new(false);

/// Keeps the janitor alive.
pub(crate) struct Contract(());

impl Contract {
    pub(crate) fn new() -> io::Result<Self> {
        let (contracts, janitor) = &mut *lock(&STAFF);
        if janitor.is_none() {
            DISMISSED.store(false, Relaxed);
            let spawned = thread::Builder::new().name("gmp-janitor".into()).spawn(work);
            *janitor =
                Some(spawned.map_err(|error| {
                    io::Error::new(error.kind(), format!("cannot start a thread: {error}"))
                })?);
        }
        *contracts += 1;
        Ok(Self(()))
    }
}

impl Drop for Contract {
    fn drop(&mut self) {
        let (contracts, janitor) = &mut *lock(&STAFF);
        *contracts -= 1;
        if let Some(janitor) =
            janitor.take_if(|janitor| *contracts == 0 && janitor.thread().id() != thread::current().id())
        {
            DISMISSED.store(true, Relaxed);
            janitor.thread().unpark();
            _ = janitor.join();
        }
    }
}

fn work() {
    let (mut quiet, mut swept_at, mut sweeps) = (QUIET.0, Instant::now(), 0u32);
    let (mut busy, mut deadlock) = (false, deadlock::Watch::default());
    while !DISMISSED.load(Relaxed) {
        if busy {
            thread::park_timeout(quiet)
        } else {
            activity::wait(deadlock.patience())
        }
        let was_busy = std::mem::replace(&mut busy, activity::take());
        if !was_busy {
            swept_at = Instant::now();
        } else if (!busy || swept_at.elapsed() >= SWEEP_EVERY) && !DISMISSED.load(Relaxed) {
            (swept_at, sweeps) = (Instant::now(), sweeps.wrapping_add(1));
            registry::all().iter().for_each(|scheduler| scheduler.recall_stacks());
            pool::sweep(!busy);
            slab::all().for_each(|slot| shrink(slot, !busy || sweeps % THOROUGH_EVERY == 0));
            quiet = (swept_at.elapsed() * 20).clamp(QUIET.0, QUIET.1);
        }
        if !busy && !DISMISSED.load(Relaxed) {
            deadlock.check(was_busy);
        }
    }
    pool::sweep(true);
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
            calls::schedule(woken);
        }
    }
}
