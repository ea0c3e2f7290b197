//! [`RwLock`] and its guards.

use super::lock_cell::{ReadAccess, RwLockCell, WriteAccess};
use super::poison::PanicState;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::{LockResult, TryLockResult};

/// A lock for many readers or one writer, as [`std::sync::RwLock`] is.
///
/// A goroutine that waits for it holds no thread, and guards may be held across any wait. Neither readers nor
/// writers starve. A waiting writer keeps new readers from joining those inside, so, as in std and Go, taking a
/// second read guard while holding one can deadlock.
///
/// A panic under a write guard poisons the lock.
///
/// ```
/// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
/// let names = gmp::sync::RwLock::new(vec!["a"]);
/// names.write().unwrap().push("b");
/// gmp::scope(|s| {
///     s.spawn(|| assert_eq!(names.read().unwrap().len(), 2));
///     s.spawn(|| assert_eq!(names.read().unwrap()[1], "b"));
/// });
/// ```
pub struct RwLock<T: ?Sized>(RwLockCell<T>);

impl<T> RwLock<T> {
    /// An unlocked lock around `value`.
    pub const fn new(value: T) -> RwLock<T> {
        RwLock(RwLockCell::new(value))
    }
}

impl<T: ?Sized> RwLock<T> {
    /// Waits for shared access. If the lock is poisoned, the error holds the guard.
    #[inline]
    pub fn read(&self) -> LockResult<RwLockReadGuard<'_, T>> {
        self.0.poison.wrap(RwLockReadGuard(self.0.lock_shared(&"RwLock::read")))
    }

    /// Takes shared access if that needs no wait. If it does, other goroutines may run before this returns.
    #[inline]
    pub fn try_read(&self) -> TryLockResult<RwLockReadGuard<'_, T>> {
        self.0.tried(self.0.try_lock_shared().map(RwLockReadGuard))
    }

    /// Waits for exclusive access. If the lock is poisoned, the error holds the guard.
    #[inline]
    pub fn write(&self) -> LockResult<RwLockWriteGuard<'_, T>> {
        self.0.poison.wrap(RwLockWriteGuard(self.0.lock(PanicState::now(), &"RwLock::write")))
    }

    /// Takes exclusive access if the lock is free. If it is not, other goroutines may run before this returns.
    #[inline]
    pub fn try_write(&self) -> TryLockResult<RwLockWriteGuard<'_, T>> {
        self.0.tried(self.0.try_lock().map(RwLockWriteGuard))
    }

    /// Whether a writer has panicked.
    pub fn is_poisoned(&self) -> bool {
        self.0.poison.is_set()
    }

    /// Declares the value sound again after a panic.
    pub fn clear_poison(&self) {
        self.0.poison.clear();
    }

    /// Takes the value out. If the lock is poisoned, the error holds the value.
    pub fn into_inner(self) -> LockResult<T>
    where
        T: Sized,
    {
        self.0.into_inner()
    }

    /// Borrows the value without locking. If the lock is poisoned, the error holds the borrow.
    pub fn get_mut(&mut self) -> LockResult<&mut T> {
        self.0.get_mut()
    }
}

impl<T> From<T> for RwLock<T> {
    fn from(value: T) -> RwLock<T> {
        RwLock::new(value)
    }
}

impl<T: Default> Default for RwLock<T> {
    fn default() -> RwLock<T> {
        RwLock::new(T::default())
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for RwLock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("RwLock");
        // Not `try_read`, which may switch goroutines inside `println!`.
        match self.0.try_lock_shared() {
            Some(guard) => fields.field("data", &&*guard),
            None => fields.field("data", &format_args!("<locked>")),
        };
        fields.field("poisoned", &self.is_poisoned()).finish_non_exhaustive()
    }
}

/// Shared access to the value in an [`RwLock`]. Dropping it unlocks, and never switches goroutines.
#[must_use = "an unused guard unlocks at once"]
#[clippy::has_significant_drop]
pub struct RwLockReadGuard<'a, T: ?Sized + 'a>(ReadAccess<'a, T>);

impl<T: ?Sized> Deref for RwLockReadGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

/// Exclusive access to the value in an [`RwLock`]. Dropping it unlocks, and never switches goroutines.
#[must_use = "an unused guard unlocks at once"]
#[clippy::has_significant_drop]
pub struct RwLockWriteGuard<'a, T: ?Sized + 'a>(WriteAccess<'a, T>);

impl<'a, T: ?Sized> RwLockWriteGuard<'a, T> {
    /// Turns exclusive access into shared access, with no writer in between.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// use gmp::sync::{RwLock, RwLockWriteGuard};
    ///
    /// let lock = RwLock::new(0);
    /// let mut writer = lock.write().unwrap();
    /// *writer = 1;
    /// let reader = RwLockWriteGuard::downgrade(writer);
    /// assert_eq!((*reader, *lock.try_read().unwrap()), (1, 1));
    /// ```
    pub fn downgrade(guard: Self) -> RwLockReadGuard<'a, T> {
        RwLockReadGuard(guard.0.downgrade())
    }
}

impl<T: ?Sized> Deref for RwLockWriteGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: ?Sized> DerefMut for RwLockWriteGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

macro_rules! format_as_the_value {
    ($($format:ident for $guard:ident),*) => {$(
        impl<T: ?Sized + fmt::$format> fmt::$format for $guard<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                T::fmt(self, f)
            }
        }
    )*};
}

format_as_the_value!(Debug for RwLockReadGuard, Display for RwLockReadGuard);
format_as_the_value!(Debug for RwLockWriteGuard, Display for RwLockWriteGuard);
