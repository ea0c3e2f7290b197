//! [`Mutex`] and its guard.

use super::lock_cell::{MutexAccess, MutexCell};
use super::poison::PanicState;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::{LockResult, TryLockResult};

/// A lock that gives one goroutine or thread at a time access to a value, as [`std::sync::Mutex`] does.
///
/// A goroutine that waits for it holds no thread, and the guard may be held across any wait. A running caller
/// may take the lock ahead of parked ones, but a waiter that has been passed over for a millisecond is handed
/// the lock, so none starves.
///
/// A panic under the lock poisons it. Locking it again while holding it waits for ever, as in std and Go.
///
/// ```
/// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
/// static TOTAL: gmp::sync::Mutex<u32> = gmp::sync::Mutex::new(0);
///
/// gmp::scope(|s| {
///     for n in 1..=10 {
///         s.spawn(move || *TOTAL.lock().unwrap() += n);
///     }
/// });
/// assert_eq!(*TOTAL.lock().unwrap(), 55);
/// ```
pub struct Mutex<T: ?Sized>(MutexCell<T>);

impl<T> Mutex<T> {
    /// An unlocked mutex around `value`.
    pub const fn new(value: T) -> Mutex<T> {
        Mutex(MutexCell::new(value))
    }
}

impl<T: ?Sized> Mutex<T> {
    /// Waits for the lock. If it is poisoned, the error holds the guard.
    #[inline]
    pub fn lock(&self) -> LockResult<MutexGuard<'_, T>> {
        self.0.poison.wrap(MutexGuard(self.0.lock(PanicState::now(), &"Mutex::lock")))
    }

    /// Takes the lock if it is free. If it is not, other goroutines may run before this returns.
    #[inline]
    pub fn try_lock(&self) -> TryLockResult<MutexGuard<'_, T>> {
        self.0.tried(self.try_guard())
    }

    /// Whether a holder has panicked.
    pub fn is_poisoned(&self) -> bool {
        self.0.poison.is_set()
    }

    /// Declares the value sound again after a panic.
    pub fn clear_poison(&self) {
        self.0.poison.clear();
    }

    /// Takes the value out. If the mutex is poisoned, the error holds the value.
    pub fn into_inner(self) -> LockResult<T>
    where
        T: Sized,
    {
        self.0.into_inner()
    }

    /// Borrows the value without locking. If the mutex is poisoned, the error holds the borrow.
    pub fn get_mut(&mut self) -> LockResult<&mut T> {
        self.0.get_mut()
    }

    /// Never switches, so that `Debug` is safe inside `println!`.
    #[inline]
    fn try_guard(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock().map(MutexGuard)
    }
}

impl<T> From<T> for Mutex<T> {
    fn from(value: T) -> Mutex<T> {
        Mutex::new(value)
    }
}

impl<T: Default> Default for Mutex<T> {
    fn default() -> Mutex<T> {
        Mutex::new(T::default())
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for Mutex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Mutex");
        match self.try_guard() {
            Some(guard) => fields.field("data", &guard),
            None => fields.field("data", &"<locked>"),
        };
        fields.field("poisoned", &self.is_poisoned()).finish_non_exhaustive()
    }
}

/// Access to the value in a [`Mutex`]. Dropping it unlocks, and never switches goroutines.
///
/// It stays with the goroutine that locked, on whichever thread that runs, and cannot be sent to another:
///
/// ```compile_fail,E0277
/// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
/// static LOCK: gmp::sync::Mutex<()> = gmp::sync::Mutex::new(());
/// let guard = LOCK.lock().unwrap();
/// gmp::spawn(move || drop(guard));
/// ```
#[must_use = "an unused guard unlocks the mutex at once"]
#[clippy::has_significant_drop]
pub struct MutexGuard<'a, T: ?Sized + 'a>(MutexAccess<'a, T>);

impl<'a, T: ?Sized> MutexGuard<'a, T> {
    /// Gives this guard to `wait`, which must drop it, and then locks the mutex again.
    pub(super) fn relock_after<R>(self, wait: impl FnOnce(Self) -> R) -> LockResult<(Self, R)> {
        let (cell, panic_state) = self.0.origin();
        let result = wait(self);
        cell.poison.wrap((MutexGuard(cell.lock(panic_state, &"Mutex::lock")), result))
    }
}

impl<T: ?Sized> Deref for MutexGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: ?Sized> DerefMut for MutexGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for MutexGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

impl<T: ?Sized + fmt::Display> fmt::Display for MutexGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}
