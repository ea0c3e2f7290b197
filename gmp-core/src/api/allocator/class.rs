//! Size classes: the layouts in which memory is cached.
//!
//! Sizes go up in steps of 16 to 128 bytes, and from there in four steps to each doubling, as in mimalloc and
//! jemalloc, so rounding up to them wastes nothing more. Each size comes in two alignments.

use std::alloc::Layout;

const ALIGNMENTS: [usize; 2] = [16, 128];
/// Caching larger blocks would let each thread keep megabytes.
const LARGEST: usize = 32 << 10;
const SIZES: usize = 8 + 4 * (LARGEST / 128).ilog2() as usize;
pub(super) const CLASSES: usize = SIZES * ALIGNMENTS.len();

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Class {
    pub index: usize,
    size: usize,
}

impl Class {
    /// `None` for what is too large, or too strictly aligned, to cache.
    #[inline(always)]
    pub(super) fn of(layout: Layout) -> Option<Self> {
        let last = layout.size().wrapping_sub(1);
        if last >= LARGEST || layout.align() > ALIGNMENTS[1] {
            return None;
        }
        let (last, first_index) = match layout.align() > ALIGNMENTS[0] {
            true => (last | (ALIGNMENTS[1] - 1), SIZES),
            false => (last, 0),
        };
        // The sizes from 64 to 128 are a doubling in four steps of 16, and those below go on in the same steps.
        let shift = (last | 64).ilog2() as usize - 2;
        Some(Self {
            index: first_index + 4 * (shift - 4) + (last >> shift),
            size: ((last >> shift) + 1) << shift,
        })
    }

    pub(super) fn at(index: usize) -> Self {
        let shift = (index % SIZES / 4).max(1) + 3;
        Self { index, size: (index % SIZES - 4 * (shift - 4) + 1) << shift }
    }

    #[inline(always)]
    pub(super) fn size(self) -> usize {
        self.size
    }

    #[inline(always)]
    pub(super) fn layout(self) -> Layout {
        // SAFETY: a power of two, and a size that is far from overflowing.
        unsafe { Layout::from_size_align_unchecked(self.size, ALIGNMENTS[usize::from(self.index >= SIZES)]) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_index_has_one_layout_which_fits_closely() {
        for (size, align) in (1..=LARGEST).flat_map(|size| [1, 16, 32, 128].map(|align| (size, align))) {
            let class = Class::of(Layout::from_size_align(size, align).unwrap()).unwrap();
            let layout = class.layout();
            assert!(
                layout.align() >= align && (size..=size + size / 4 + layout.align()).contains(&layout.size())
            );
            assert!(class.index < CLASSES && Class::at(class.index) == class);
        }
        assert!(Class::of(Layout::new::<[u8; LARGEST + 1]>()).is_none());
    }
}
