//! What a part of a new thread's block holds, learnt by looking at one.
//!
//! That covers the stack protector's and the pointer guard's secrets, the resolver's state and the tables of
//! `ctype.h`, with no layout written down. A word that points into the thread's own block is rebased.

use super::thread_pointer::{self, at};
use std::ops::Range;

/// Some words of a block. Offsets count from the thread pointer.
pub(super) struct Image(Vec<Word>);

#[derive(Clone, Copy)]
pub(super) struct Word {
    pub offset: isize,
    pub value: usize,
    /// The value counts from the thread pointer.
    pub relative: bool,
}

impl Word {
    /// As it was seen in the block at `base`, which covers `extent`.
    pub(super) fn seen(offset: isize, value: usize, base: usize, extent: &Range<isize>) -> Self {
        let relative = extent.contains(&(value.wrapping_sub(base) as isize));
        Self { offset, value: if relative { value.wrapping_sub(base) } else { value }, relative }
    }
}

impl FromIterator<Word> for Image {
    fn from_iter<I: IntoIterator<Item = Word>>(words: I) -> Self {
        Self(words.into_iter().collect())
    }
}

impl Image {
    pub(super) fn words(&self) -> impl Iterator<Item = Word> {
        self.0.iter().copied()
    }

    /// # Safety
    /// `block` is the caller's thread pointer, or that of a block that nobody uses yet.
    #[inline]
    pub(super) unsafe fn write_to(&self, block: usize) {
        for word in &self.0 {
            let value = word.value.wrapping_add(if word.relative { block } else { 0 });
            // SAFETY: the caller's promise; the offset is within every block.
            unsafe { at::<usize>(block, word.offset).write(value) };
        }
    }
}

/// Fills `copy` with the words at those offsets of the caller's block. It does not allocate.
///
/// # Safety
/// The offsets are those of aligned words of a block.
pub(super) unsafe fn copy_words(offsets: impl IntoIterator<Item = isize>, copy: &mut [usize]) {
    for (offset, word) in offsets.into_iter().zip(copy) {
        // SAFETY: the caller's promise. Other threads may write to a descriptor.
        *word = unsafe { crate::sys::arch::peek(thread_pointer::get().wrapping_add_signed(offset)) };
    }
}
