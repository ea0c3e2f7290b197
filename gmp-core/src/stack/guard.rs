//! The inaccessible pages below each stack.
//!
//! A guard *marker* lives in the page tables and costs no mapping. Without markers, an `mprotect`
//! guard splits a mapping in three, and a process may have only so many. Half of that limit goes to
//! lasting guards. Stacks beyond it are guarded only while their goroutine runs.

use super::{PAGE, Stack};
use crate::sys::memory;
use std::io;
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// Rust probes every page of a large frame. The pages beyond the first are for C code that does not.
pub(crate) static GUARD_SIZE: LazyLock<usize> = LazyLock::new(|| (16usize << 10).next_multiple_of(*PAGE));

static MARKERS: AtomicBool = AtomicBool::new(true);
static AFFORDABLE: LazyLock<AtomicUsize> = LazyLock::new(|| AtomicUsize::new(memory::mapping_limit() / 4));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Guard {
    Missing,
    Marker,
    Protected,
}

/// Stops using markers for new stacks, in the whole process.
pub(crate) fn prefer_mprotect() {
    MARKERS.store(false, Relaxed);
}

fn pages_below(limit: usize) -> Range<usize> {
    limit - *GUARD_SIZE..limit
}

impl Stack {
    /// Gives the stack a lasting guard, if it lacks one and the process can afford it.
    pub(super) fn try_guard(&mut self) {
        if self.is_guarded() {
            return;
        }
        let pages = pages_below(self.limit);
        // SAFETY: these pages are reserved for this stack's guard, and never hold anything.
        if MARKERS.load(Relaxed) && unsafe { memory::install_guard_marker(&pages) } {
            self.guard = Guard::Marker;
        } else if AFFORDABLE.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok() {
            // SAFETY: as above.
            match unsafe { memory::protect(&pages, true) } {
                Ok(()) => self.guard = Guard::Protected,
                Err(_) => _ = AFFORDABLE.fetch_add(1, Relaxed),
            }
        }
    }

    /// Accounts for a stack whose mapping is gone.
    pub(super) fn forget_guard(self) {
        if self.guard == Guard::Protected {
            AFFORDABLE.fetch_add(1, Relaxed);
        }
    }
}

/// Arms or disarms the guard of a stack that has no lasting one.
///
/// # Safety
/// `limit` is that of a live [`Stack`] that is not guarded, and the caller decides whether it runs.
#[cold]
pub(crate) unsafe fn set_temporary_guard(limit: usize, armed: bool) -> io::Result<()> {
    // SAFETY: these pages are reserved for that stack's guard, and never hold anything.
    unsafe { memory::protect(&pages_below(limit), armed) }.map_err(|error| {
        io::Error::new(
            error.kind(),
            format!("no mapping is left for a stack guard (vm.max_map_count): {error}"),
        )
    })
}
