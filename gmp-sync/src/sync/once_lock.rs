//! [`OnceLock`].

use super::Once;
use std::fmt;

/// A cell that is written once, as [`std::sync::OnceLock`] is.
///
/// The initialiser may wait, and goroutines that wait for it hold no thread. Once the cell is full, no call on
/// it switches goroutines.
///
/// ```
/// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
/// static PORT: gmp::sync::OnceLock<u16> = gmp::sync::OnceLock::new();
///
/// gmp::spawn(|| PORT.set(8080));
/// assert_eq!(*PORT.wait(), 8080);
/// assert_eq!(*PORT.get_or_init(|| 80), 8080);
/// ```
pub struct OnceLock<T> {
    /// Decides who writes, and parks the others.
    once: Once,
    /// Only stores: its one writer has the value ready, so nobody blocks a thread on it.
    cell: std::sync::OnceLock<T>,
}

impl<T> OnceLock<T> {
    /// An empty cell.
    #[must_use]
    pub const fn new() -> OnceLock<T> {
        OnceLock { once: Once::new(), cell: std::sync::OnceLock::new() }
    }

    /// The value, if there is one yet. Never waits.
    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.cell.get()
    }

    /// The value, if there is one yet.
    #[inline]
    pub fn get_mut(&mut self) -> Option<&mut T> {
        self.cell.get_mut()
    }

    /// Waits until the cell is full.
    #[inline]
    pub fn wait(&self) -> &T {
        self.get_after(Once::wait_force)
    }

    /// Fills the cell, or gives `value` back if it is full. Waits for an initialiser that is running.
    pub fn set(&self, value: T) -> Result<(), T> {
        let mut unused = Some(value);
        self.get_or_init(|| unused.take().expect("the initialiser runs once"));
        unused.map_or(Ok(()), Err)
    }

    /// The value, made by `init` if the cell is empty. Of several callers, one runs `init` and the others wait.
    ///
    /// # Panics
    ///
    /// If `init` panics, which leaves the cell empty, or if `init` itself waits for this cell.
    #[inline]
    pub fn get_or_init<F: FnOnce() -> T>(&self, init: F) -> &T {
        self.get_after(|once| once.call_once_force(|_| _ = self.cell.set(init())))
    }

    /// Takes the value out, if there is one.
    pub fn into_inner(self) -> Option<T> {
        self.cell.into_inner()
    }

    /// Takes the value out, and leaves the cell empty.
    pub fn take(&mut self) -> Option<T> {
        std::mem::take(self).into_inner()
    }

    #[inline]
    fn get_after(&self, complete: impl FnOnce(&Once)) -> &T {
        self.get().unwrap_or_else(|| {
            complete(&self.once);
            self.get().expect("the `Once` completes only after the cell is filled")
        })
    }
}

impl<T> Default for OnceLock<T> {
    fn default() -> OnceLock<T> {
        OnceLock::new()
    }
}

impl<T> From<T> for OnceLock<T> {
    fn from(value: T) -> OnceLock<T> {
        // A full cell never consults its `Once`.
        OnceLock { once: Once::new(), cell: value.into() }
    }
}

impl<T: Clone> Clone for OnceLock<T> {
    fn clone(&self) -> OnceLock<T> {
        self.get().cloned().map_or_else(OnceLock::new, OnceLock::from)
    }
}

impl<T: PartialEq> PartialEq for OnceLock<T> {
    fn eq(&self, other: &OnceLock<T>) -> bool {
        self.cell == other.cell
    }
}

impl<T: Eq> Eq for OnceLock<T> {}

impl<T: fmt::Debug> fmt::Debug for OnceLock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cell.fmt(f)
    }
}
