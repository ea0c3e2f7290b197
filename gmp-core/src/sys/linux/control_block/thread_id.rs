//! The thread ids of virtual threads, by which the C library tells the owner of a lock.
//!
//! As with the kernel's ids, no two are alike at one time, and one comes back only after all the others have had
//! their turn. So a new virtual thread does not own a mutex that an earlier one left locked. A block leases a *run*
//! of ids at a time, which keeps the shared words off a goroutine's usual path.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// Above every id that the kernel gives out, and within the bits in which a mutex records its owner. The very last
/// ids are left out, since musl gives one of them a meaning.
pub(super) const THREAD_IDS: Range<u32> = (1 << 22) + RUN..(1 << 30) - RUN;
const RUN: u32 = 128;
const RUNS: usize = ((THREAD_IDS.end - THREAD_IDS.start) / RUN) as usize;

/// A bit for each run.
static LEASED: [AtomicU64; RUNS.div_ceil(64)] = [const { AtomicU64::new(0) }; RUNS.div_ceil(64)];
static NEXT_RUN: AtomicUsize = AtomicUsize::new(0);

/// Goes on from a random run, since a mutex may be shared with another process that has virtual threads.
pub(super) fn shuffle() {
    NEXT_RUN.store(RandomState::new().hash_one(std::process::id()) as u32 as usize, Relaxed);
}

/// The first id of a run that nobody has. `None` if every run is leased.
pub(super) fn lease() -> Option<u32> {
    let mut runs = (0..RUNS).map(|_| NEXT_RUN.fetch_add(1, Relaxed) % RUNS);
    let run = runs.find(|run| LEASED[run / 64].fetch_or(1 << (run % 64), Relaxed) >> (run % 64) & 1 == 0)?;
    Some(THREAD_IDS.start + run as u32 * RUN)
}

/// Ends the lease of the run that `id` is in.
pub(super) fn release(id: u32) {
    let run = ((id - THREAD_IDS.start) / RUN) as usize;
    LEASED[run / 64].fetch_and(!(1 << (run % 64)), Relaxed);
}

/// The id that follows `id`, which the caller gives up.
#[inline]
pub(super) fn next(id: u32) -> u32 {
    if (id + 1).is_multiple_of(RUN) { next_run(id) } else { id + 1 }
}

#[cold]
fn next_run(last: u32) -> u32 {
    lease().inspect(|_| release(last)).unwrap_or(last + 1 - RUN)
}
