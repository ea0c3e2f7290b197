//! A record for each descriptor number, found without a lock. Records are made a row at a time, and never freed.

use crate::shim::Unintercepted;
use std::ops::RangeInclusive;
use std::os::fd::RawFd;
use std::sync::OnceLock;

const COLUMNS: usize = 256;
/// Together they cover numbers up to four million.
const ROWS: usize = 16_384;

type Row<T> = OnceLock<Box<[T]>>;

pub(crate) struct FdTable<T>(OnceLock<Box<[Row<T>]>>);

impl<T: Default> FdTable<T> {
    pub(crate) const fn new() -> Self {
        Self(OnceLock::new())
    }

    /// The record, if it has been made. A signal handler may call this.
    #[inline]
    pub(crate) fn existing(&self, fd: RawFd) -> Option<&T> {
        let number = usize::try_from(fd).ok()?;
        Some(&self.0.get()?.get(number / COLUMNS)?.get()?[number % COLUMNS])
    }

    /// The numbers in `range` whose records have been made.
    pub(crate) fn numbers_in(&self, range: RangeInclusive<RawFd>) -> impl Iterator<Item = RawFd> {
        let firsts = (0..(ROWS * COLUMNS) as RawFd).step_by(COLUMNS);
        let rows = firsts.filter(|&first| self.existing(first).is_some());
        rows.flat_map(|first| first..first + COLUMNS as RawFd).filter(move |fd| range.contains(fd))
    }

    /// `None` for a number that is negative or too large.
    #[inline]
    pub(crate) fn get(&self, fd: RawFd) -> Option<&T> {
        self.existing(fd).or_else(|| self.make(usize::try_from(fd).ok()?))
    }

    #[cold]
    fn make(&self, number: usize) -> Option<&T> {
        let _unintercepted = Unintercepted::enter();
        let row = self.0.get_or_init(|| (0..ROWS).map(|_| Row::new()).collect()).get(number / COLUMNS)?;
        Some(&row.get_or_init(|| (0..COLUMNS).map(|_| T::default()).collect())[number % COLUMNS])
    }
}
