//! Small numbers that no two live threads share, to index per-thread data that must outlive its thread.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub(crate) const NUMBERS: usize = 1024;

/// A bit for each number that is taken.
static TAKEN: [AtomicU64; NUMBERS / 64] = [const { AtomicU64::new(0) }; NUMBERS / 64];

/// A thread's number, taken when it is first needed. Its next owner sees all that this one has done.
#[derive(Default)]
pub(crate) struct ThreadNumber(Cell<Option<u16>>);

impl ThreadNumber {
    /// `None` while other threads have them all. It does not allocate.
    #[inline]
    pub(crate) fn get(&self) -> Option<usize> {
        self.0.get().or_else(|| self.take()).map(usize::from)
    }

    #[cold]
    fn take(&self) -> Option<u16> {
        let set_lowest_clear = |bits: u64| bits.checked_add(1).map(|carried| bits | carried);
        self.0.set(TAKEN.iter().zip((0..).step_by(64)).find_map(|(word, first)| {
            Some(first + word.fetch_update(Acquire, Relaxed, set_lowest_clear).ok()?.trailing_ones() as u16)
        }));
        self.0.get()
    }
}

impl Drop for ThreadNumber {
    fn drop(&mut self) {
        if let Some(number) = self.0.get() {
            TAKEN[usize::from(number) / 64].fetch_and(!(1 << (number % 64)), Release);
        }
    }
}
