//! The inaccessible pages below each stack.
//!
//! A guard *marker* lives in the page tables and costs no mapping. Without markers, an `mprotect`
//! guard splits a mapping in three, and a process may have only so many (see `mappings`). Stacks that
//! cannot have a lasting guard are guarded only while their goroutine runs.

use super::layout::{GUARD_SIZE, Guard, PAGE, Stack};
use super::mappings;
use crate::sys::memory;
use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

static MARKERS: AtomicBool = AtomicBool::new(true);

/// Stops using markers for new stacks, in the whole process.
pub(crate) fn prefer_mprotect() {
    MARKERS.store(false, Relaxed);
}

fn pages_below(limit: usize) -> Range<usize> {
    limit - *GUARD_SIZE..limit
}

impl Stack {
    /// Gives the stack a lasting guard, if it lacks one and the process can afford it.
    pub(crate) fn try_guard(&mut self) {
        if self.is_guarded() {
            return;
        }
        let pages = pages_below(self.limit);
        // SAFETY: these pages are reserved for this stack's guard, and never hold anything.
        if MARKERS.load(Relaxed) && unsafe { memory::install_guard_marker(&pages) } {
            self.guard = Guard::MARKER;
        } else if mappings::take_for_guard() {
            // SAFETY: as above.
            match unsafe { memory::protect(&pages, true) } {
                Ok(()) => self.guard = Guard::PROTECTED,
                Err(_) => mappings::give_back(),
            }
        }
    }

    /// Frees the mappings of a lasting guard, if it has any. Nothing may run on the stack meanwhile.
    pub(crate) fn give_up_guard(&mut self) -> bool {
        // SAFETY: these pages are reserved for this stack's guard.
        let freed = self.guard == Guard::PROTECTED
            && unsafe { memory::protect(&pages_below(self.limit), false) }.is_ok();
        if freed {
            self.guard = Guard::MISSING;
            mappings::give_back();
        }
        freed
    }

    /// Whether it holds mappings of its own.
    pub(super) fn splits_mapping(&self) -> bool {
        matches!(self.guard, Guard::PROTECTED | Guard::GROWING)
    }

    /// Accounts for a stack whose mapping is gone, or has been replaced.
    pub(super) fn forget_guard(&self) {
        if self.splits_mapping() {
            mappings::give_back();
        }
    }
}

/// Whether [`guard_in_bulk`] may be called.
pub(super) fn can_guard_in_bulk() -> bool {
    MARKERS.load(Relaxed) && memory::can_prepare_in_bulk()
}

/// Guards cold stacks and makes their top pages resident, which for many at once takes a third less time.
/// If that is refused, they stay as they are.
pub(super) fn guard_in_bulk(stacks: &mut [Stack]) {
    if stacks.iter().any(|stack| stack.guard == Guard::UNCOMMITTED) {
        return;
    }
    let guards = stacks.iter().filter(|stack| !stack.is_guarded()).map(|stack| pages_below(stack.limit));
    let tops = stacks.iter().map(|stack| stack.pages().end - *PAGE..stack.pages().end);
    // SAFETY: these pages are reserved for the stacks' guards, and never hold anything.
    if unsafe { memory::prepare_in_bulk(guards, tops) } {
        stacks.iter_mut().filter(|stack| !stack.is_guarded()).for_each(|stack| stack.guard = Guard::MARKER);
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
