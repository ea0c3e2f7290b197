//! A list that only grows, and is read without a lock.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Row `r` holds `2^r` items, so an item never moves.
pub(crate) struct Table<T> {
    rows: [OnceLock<Box<[OnceLock<T>]>>; 32],
    len: AtomicUsize,
}

impl<T> Table<T> {
    pub(crate) const fn new() -> Self {
        Self { rows: [const { OnceLock::new() }; 32], len: AtomicUsize::new(0) }
    }

    /// Appends `item`. Callers take turns, under a lock of their own.
    pub(crate) fn push(&self, item: T) -> &T {
        let index = self.len();
        let (row, column) = locate(index);
        let row = self.rows[row].get_or_init(|| (0..1usize << row).map(|_| OnceLock::new()).collect());
        assert!(row[column].set(item).is_ok(), "two threads pushed at once");
        self.len.store(index + 1, Ordering::Release);
        &self[index]
    }

    pub(crate) fn len(&self) -> usize {
        self.len.load(Ordering::Acquire)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        (0..self.len()).map(|index| &self[index])
    }
}

impl<T> std::ops::Index<usize> for Table<T> {
    type Output = T;

    fn index(&self, index: usize) -> &T {
        let (row, column) = locate(index);
        self.rows[row].get().and_then(|row| row[column].get()).expect("an index that was pushed")
    }
}

fn locate(index: usize) -> (usize, usize) {
    let row = (index + 1).ilog2() as usize;
    (row, index + 1 - (1 << row))
}
