//! When to give the heap's free pages back to the system.
//!
//! glibc's `malloc` has an arena for each kernel thread, up to a limit, and by itself only shortens one from its end.
//! A single small allocation there keeps all that is free below it. Real threads spread each burst evenly over the
//! arenas, so the heap stays at one burst's size. Goroutines fill the arenas of the few Ms that hold a P just then,
//! and those differ from burst to burst, so without help the heap would grow to a whole burst for each arena.
//!
//! Nothing cheap tells how much of the heap is free. So the scavenger trims after its sweeps whenever the process is
//! well above its smallest size, and bounds the cost: each trim is followed by a pause in proportion to its time.

use crate::sys::heap;
use std::time::{Duration, Instant};

/// The process's size counts as changed if it differs by an eighth, and by this many bytes.
const LEAST_CHANGE: usize = 4 << 20;
/// The pause, as a multiple of the last trim's time, if that trim or anything since has changed the process's size.
const SHORT_PAUSE: u32 = 20;
/// The pause in a process whose size is steady, where a trim will probably find nothing.
const LONG_PAUSE: u32 = 500;

/// The scavenger's notes.
#[derive(Default)]
pub(super) struct Heap {
    /// The least that the process's size has been after a sweep.
    smallest: Option<usize>,
    last_trim: Option<Trim>,
    /// When to look at the heap next, if memory may have been freed since the last look.
    due: Option<Instant>,
}

struct Trim {
    ended: Instant,
    took: Duration,
    /// The process's size before and after it.
    sizes: [Option<usize>; 2],
}

impl Heap {
    /// Before any goroutine has run.
    pub(super) fn new() -> Self {
        Self { smallest: heap::KEEPS_FREE_PAGES.then(heap::resident).flatten(), ..Self::default() }
    }

    /// How long the scavenger may sleep if nothing happens.
    pub(super) fn patience(&self) -> Option<Duration> {
        self.due.map(|due| due.saturating_duration_since(Instant::now()))
    }

    /// Goroutines have run, and may have freed memory.
    pub(super) fn note_sweep(&mut self) {
        self.due = heap::KEEPS_FREE_PAGES.then(Instant::now);
    }

    /// Trims the heap if that is due.
    pub(super) fn tend(&mut self) {
        if self.patience() != Some(Duration::ZERO) {
            return;
        }
        let size = heap::resident();
        self.smallest = self.smallest.into_iter().chain(size).min();
        self.due = None;
        if differ(self.smallest, size) == Some(false) {
            return;
        }
        let pause_ends = self.last_trim.as_ref().map(|trim| {
            let has_changed = trim.sizes.iter().any(|&earlier| differ(earlier, size) == Some(true));
            trim.ended + trim.took * if has_changed { SHORT_PAUSE } else { LONG_PAUSE }
        });
        self.due = pause_ends.filter(|&end| end > Instant::now());
        if self.due.is_none() {
            let took = heap::trim();
            self.last_trim = Some(Trim { ended: Instant::now(), took, sizes: [size, heap::resident()] });
        }
    }
}

/// Unknown if one of the sizes is.
fn differ(one: Option<usize>, other: Option<usize>) -> Option<bool> {
    one.zip(other).map(|(one, other)| one.abs_diff(other) > LEAST_CHANGE.max(one.min(other) / 8))
}
