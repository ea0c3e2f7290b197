//! Goroutine stacks: reservations that grow as they are touched, and are given back when unused.
//!
//! ```text
//!  low                                                                          high
//!  … │ guard │ untouched …  ◀── grows │ live frames │ colour │ next stack's guard │ …
//!            ▲ limit                                ▲ top
//! ```
//!
//! Stacks lie end to end, so one page table serves a stack's top and its neighbour's guard. The
//! stride is an odd number of pages and the top is offset by a *colour*. Otherwise the hot frames of
//! all goroutines would compete for the same few sets of the TLB and the caches.
//!
//! Invariant: a [`Stack`] is the sole owner of its range, which stays mapped while the `Stack` exists.

mod coroutine;
mod guard;
pub(crate) mod pool;

pub(crate) use coroutine::{Coroutine, Yielder, on_stack};
pub(crate) use guard::{GUARD_SIZE, prefer_mprotect, set_temporary_guard};

use crate::sys::{arch, memory};
use guard::Guard;
use std::ops::Range;
use std::sync::LazyLock;

static PAGE: LazyLock<usize> = LazyLock::new(memory::page_size);

const COLOURS: usize = 16;
/// Debug frames need all of the first page.
const COLOUR_STEP: usize = if cfg!(debug_assertions) { 0 } else { 64 };
/// Every stack's size is a multiple of this, which is whole pages on every platform.
pub(crate) const SIZE_UNIT: usize = 64 << 10;
const SCRUBBED_PAGES: usize = 8;

/// Dropping one leaks it; [`pool::give`] takes it back.
#[derive(Debug)]
pub(crate) struct Stack {
    limit: usize,
    /// The usable size, in `SIZE_UNIT`s.
    units: u32,
    /// How far above the usable size the top lies.
    headroom: u16,
    guard: Guard,
}

impl Stack {
    /// The distance between neighbouring stacks of `size` bytes.
    fn stride(size: usize) -> usize {
        (((*GUARD_SIZE + size) / *PAGE + 1) | 1) * *PAGE
    }

    /// The `index`th stack of a reservation, without a guard so far.
    fn carve(chunk: usize, index: usize, size: usize) -> Self {
        let limit = chunk + index * Self::stride(size) + *GUARD_SIZE;
        let headroom = (4096 - index % COLOURS * COLOUR_STEP) as u16;
        Self { limit, units: (size / SIZE_UNIT) as u32, headroom, guard: Guard::Missing }
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.units as usize * SIZE_UNIT
    }

    #[inline]
    pub(crate) fn range(&self) -> Range<usize> {
        self.limit..self.limit + self.size() + usize::from(self.headroom)
    }

    /// If not, whoever runs on it must call [`set_temporary_guard`] around each run.
    #[inline]
    pub(crate) fn is_guarded(&self) -> bool {
        self.guard != Guard::Missing
    }

    /// Zeroes what its last user has left near the top, where the next one's frames will have holes.
    /// It goes down page by page for as long as they are used to their ends, so it seldom touches a new one.
    pub(crate) fn scrub(&mut self) {
        let mut end = self.range().end;
        for _ in 0..SCRUBBED_PAGES {
            let start = (end - 1) & !4095;
            // SAFETY: by the invariant, and nothing runs on a stack that is borrowed mutably here.
            // Stacks are much larger than `SCRUBBED_PAGES`, and use most of their first page.
            let is_full = unsafe {
                let is_full = (start..start + 512).step_by(8).any(|at| arch::peek(at) != 0);
                (start as *mut u8).write_bytes(0, end - start);
                is_full
            };
            if !is_full {
                return;
            }
            end = start;
        }
    }

    fn release_pages(&mut self) {
        // SAFETY: by the invariant, and nothing runs on a stack that is borrowed mutably here.
        unsafe { memory::release(&(self.limit..self.range().end.next_multiple_of(*PAGE))) }
    }
}

/// Gives back the whole pages of a stack between `limit` and `live`.
///
/// # Safety
/// `limit` is a stack's, nothing below `live` on it is in use, and nothing runs on it meanwhile.
pub(crate) unsafe fn release_below(limit: usize, live: usize) {
    let end = live - live % *PAGE;
    if end > limit {
        // SAFETY: the caller's promise.
        unsafe { memory::release(&(limit..end)) }
    }
}
