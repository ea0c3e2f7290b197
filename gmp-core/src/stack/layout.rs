//! One stack: where it lies, and how it is guarded. The folder's documentation has the picture and the invariant.

use crate::sys::memory;
use std::ops::Range;
use std::sync::LazyLock;

pub(super) static PAGE: LazyLock<usize> = LazyLock::new(memory::page_size);
/// Rust probes every page of a large frame. The pages beyond the first are for C code that does not.
pub(crate) static GUARD_SIZE: LazyLock<usize> = LazyLock::new(|| (16usize << 10).next_multiple_of(*PAGE));

const COLOURS: usize = 16;
/// Debug frames need all of the first page.
const COLOUR_STEP: usize = if cfg!(debug_assertions) { 0 } else { 64 };
/// Every stack's size is a multiple of this, which is whole pages on every platform.
pub(crate) const SIZE_UNIT: usize = 64 << 10;

/// Two bytes, and no enum, so that a [`Stack`] has neither padding nor a niche, and is copied as two words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Guard(u16);

impl Guard {
    pub(super) const MISSING: Self = Self(0);
    pub(super) const MARKER: Self = Self(1);
    pub(super) const PROTECTED: Self = Self(2);
    /// The whole stack is inaccessible. It does not leave the pool like this.
    pub(super) const UNCOMMITTED: Self = Self(3);
    /// All is inaccessible but for the part that has been committed.
    pub(super) const GROWING: Self = Self(4);
}

/// Dropping one leaks it; `pool::give` takes it back.
#[derive(Debug)]
pub(crate) struct Stack {
    pub(super) limit: usize,
    /// The usable size, in `SIZE_UNIT`s.
    pub(super) units: u32,
    /// How far above the usable size the top lies.
    pub(super) headroom: u16,
    pub(super) guard: Guard,
}

impl Stack {
    /// The distance between neighbouring stacks of `size` bytes.
    pub(super) fn stride(size: usize) -> usize {
        (((*GUARD_SIZE + size) / *PAGE + 1) | 1) * *PAGE
    }

    /// The `index`th stack of a reservation.
    pub(super) fn carve(chunk: usize, index: usize, size: usize, guard: Guard) -> Self {
        let limit = chunk + index * Self::stride(size) + *GUARD_SIZE;
        let headroom = (4096 - index % COLOURS * COLOUR_STEP) as u16;
        Self { limit, units: (size / SIZE_UNIT) as u32, headroom, guard }
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.units as usize * SIZE_UNIT
    }

    #[inline]
    pub(crate) fn range(&self) -> Range<usize> {
        self.limit..self.limit + self.size() + usize::from(self.headroom)
    }

    /// If not, whoever runs on it must call `set_temporary_guard` around each run.
    #[inline]
    pub(crate) fn is_guarded(&self) -> bool {
        self.guard != Guard::MISSING
    }

    /// Whether it can be run on as it is.
    pub(super) fn is_ready(&self) -> bool {
        !matches!(self.guard, Guard::MISSING | Guard::UNCOMMITTED)
    }

    pub(super) fn pages(&self) -> Range<usize> {
        self.limit..self.range().end.next_multiple_of(*PAGE)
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

/// Puts the pages of `frames` in the core file. False if no mapping is left for that. For a signal handler.
pub(crate) fn dump_frames(frames: Range<usize>) -> bool {
    memory::set_dumped(&(frames.start - frames.start % *PAGE..frames.end.next_multiple_of(*PAGE)), true)
}
