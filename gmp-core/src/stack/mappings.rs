//! Sharing out the mappings that a process may have (`vm.max_map_count`).
//!
//! A process that runs out of them aborts in whatever asks next: `malloc`, or std as it starts a thread. So gmp
//! counts those that it makes in large numbers, and stops short of the limit.
//!
//! | for | each takes | up to | beyond that |
//! |---|---|---|---|
//! | a lasting `mprotect` guard | 2 | half | the stack is guarded only while it runs |
//! | a stack that is committed as it grows | 2 | seven eighths | the goroutine cannot start |
//! | a thread | 4, or 6 with a temporary guard | fifteen sixteenths | guards give way, and then work waits |

use crate::sys::memo::Memo;
use crate::sys::memory;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// A mapping whose protection differs from its neighbours' also splits them apart.
const PER_STACK: usize = 2;
/// Its stack and std's signal stack, each with a guard.
const PER_THREAD: usize = 4;

static LIMIT: Memo = Memo::new(memory::mapping_limit);
static USED: AtomicUsize = AtomicUsize::new(0);
/// How many the rest of the process had when they were last counted.
static OTHERS: AtomicUsize = AtomicUsize::new(0);
/// The value of `USED` from which they are counted again.
static RECOUNT_AT: AtomicUsize = AtomicUsize::new(256);
/// Some stack has had to do without a guard marker.
static GUARDS_TAKE_MAPPINGS: AtomicBool = AtomicBool::new(false);

/// Takes `count`, if gmp then has at most that many sixteenths of what the rest of the process leaves.
fn take(count: usize, sixteenths: usize) -> io::Result<()> {
    let most = LIMIT.get().saturating_sub(OTHERS.load(Relaxed)) / 16 * sixteenths;
    match USED.fetch_update(Relaxed, Relaxed, |used| Some(used + count).filter(|&used| used <= most)) {
        Ok(_) => Ok(()),
        Err(_) => Err(io::Error::new(
            io::ErrorKind::OutOfMemory,
            format!("the process is near its limit of {} mappings (vm.max_map_count)", LIMIT.get()),
        )),
    }
}

/// Counting is slow, so it is done each time that gmp's own share has doubled.
fn count_others_if_due() {
    let used = USED.load(Relaxed);
    if RECOUNT_AT.fetch_update(Relaxed, Relaxed, |at| (used >= at).then_some(used * 2)).is_ok()
        && let Some(all) = memory::count_mappings()
    {
        OTHERS.store(all.saturating_sub(USED.load(Relaxed)), Relaxed);
    }
}

pub(super) fn take_for_guard() -> bool {
    GUARDS_TAKE_MAPPINGS.store(true, Relaxed);
    count_others_if_due();
    take(PER_STACK, 8).is_ok()
}

pub(super) fn take_for_growing_stack() -> io::Result<()> {
    count_others_if_due();
    take(PER_STACK, 14)
}

/// Undoes either of the above.
pub(super) fn give_back() {
    USED.fetch_sub(PER_STACK, Relaxed);
}

/// The mappings of one thread, which it keeps until it ends.
pub(crate) struct ThreadMappings(usize);

impl ThreadMappings {
    pub(crate) fn take() -> io::Result<Self> {
        let count = PER_THREAD + if GUARDS_TAKE_MAPPINGS.load(Relaxed) { PER_STACK } else { 0 };
        take(count, 15).map(|()| Self(count))
    }
}

impl Drop for ThreadMappings {
    fn drop(&mut self) {
        USED.fetch_sub(self.0, Relaxed);
    }
}
