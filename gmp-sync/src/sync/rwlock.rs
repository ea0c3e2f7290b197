//! [`RwLock`] and its guards.
//!
//! Invariants:
//!
//! 1. A write guard exists only while its creator holds `raw` exclusively, and a read guard only while its
//!    creator holds a share of it.
//! 2. `data` is reached only through a guard or an exclusive borrow of the lock.

use super::poison::{Entry, Poison};
use super::raw_lock::{Access, RawLock};
use gmp_core::parking::yield_point;
use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::ptr::NonNull;
use std::sync::{LockResult, TryLockError, TryLockResult};
use std::{fmt, mem};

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
pub struct RwLock<T: ?Sized> {
    raw: RawLock,
    poison: Poison,
    data: UnsafeCell<T>,
}

// SAFETY: by invariants 1 and 2, sharing the lock lends `&mut T` to one thread or `&T` to many.
unsafe impl<T: ?Sized + Send + Sync> Sync for RwLock<T> {}

// Poisoning reports what a panic may have broken.
impl<T: ?Sized> UnwindSafe for RwLock<T> {}
impl<T: ?Sized> RefUnwindSafe for RwLock<T> {}

impl<T> RwLock<T> {
    /// An unlocked lock around `value`.
    pub const fn new(value: T) -> RwLock<T> {
        RwLock { raw: RawLock::new(), poison: Poison::new(), data: UnsafeCell::new(value) }
    }
}

impl<T: ?Sized> RwLock<T> {
    /// Waits for shared access. If the lock is poisoned, the error holds the guard.
    #[inline]
    pub fn read(&self) -> LockResult<RwLockReadGuard<'_, T>> {
        self.raw.lock(Access::Shared, &"RwLock::read");
        self.poison.wrap(self.read_guard())
    }

    /// Takes shared access if that needs no wait. If it does, other goroutines may run before this returns.
    #[inline]
    pub fn try_read(&self) -> TryLockResult<RwLockReadGuard<'_, T>> {
        self.try_access(Access::Shared)?;
        Ok(self.poison.wrap(self.read_guard())?)
    }

    /// Waits for exclusive access. If the lock is poisoned, the error holds the guard.
    #[inline]
    pub fn write(&self) -> LockResult<RwLockWriteGuard<'_, T>> {
        self.raw.lock(Access::Exclusive, &"RwLock::write");
        self.poison.wrap(self.write_guard())
    }

    /// Takes exclusive access if the lock is free. If it is not, other goroutines may run before this returns.
    #[inline]
    pub fn try_write(&self) -> TryLockResult<RwLockWriteGuard<'_, T>> {
        self.try_access(Access::Exclusive)?;
        Ok(self.poison.wrap(self.write_guard())?)
    }

    /// Whether a writer has panicked.
    pub fn is_poisoned(&self) -> bool {
        self.poison.is_set()
    }

    /// Declares the value sound again after a panic.
    pub fn clear_poison(&self) {
        self.poison.clear();
    }

    /// Takes the value out. If the lock is poisoned, the error holds the value.
    pub fn into_inner(self) -> LockResult<T>
    where
        T: Sized,
    {
        self.poison.wrap(self.data.into_inner())
    }

    /// Borrows the value without locking. If the lock is poisoned, the error holds the borrow.
    pub fn get_mut(&mut self) -> LockResult<&mut T> {
        self.poison.wrap(self.data.get_mut())
    }

    #[inline]
    fn try_access<Guard>(&self, access: Access) -> Result<(), TryLockError<Guard>> {
        if self.raw.try_lock(access) {
            return Ok(());
        }
        yield_point();
        Err(TryLockError::WouldBlock)
    }

    /// The caller has just taken a share of `raw`.
    #[inline]
    fn read_guard(&self) -> RwLockReadGuard<'_, T> {
        let data = NonNull::new(self.data.get()).expect("a field's address is not null");
        RwLockReadGuard { raw: &self.raw, data, borrow: PhantomData }
    }

    /// The caller has just taken `raw` exclusively.
    #[inline]
    fn write_guard(&self) -> RwLockWriteGuard<'_, T> {
        RwLockWriteGuard { lock: self, entry: Entry::now(), not_send: PhantomData }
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
        match self.raw.try_lock(Access::Shared) {
            true => fields.field("data", &self.read_guard()),
            false => fields.field("data", &format_args!("<locked>")),
        };
        fields.field("poisoned", &self.is_poisoned()).finish_non_exhaustive()
    }
}

/// Shared access to the value in an [`RwLock`]. Dropping it unlocks, and never switches goroutines.
#[must_use = "an unused guard unlocks at once"]
#[clippy::has_significant_drop]
pub struct RwLockReadGuard<'a, T: ?Sized + 'a> {
    raw: &'a RawLock,
    /// A pointer, not `&RwLock<T>`, to be covariant; not `&T`, which would claim to be valid after the unlock.
    data: NonNull<T>,
    borrow: PhantomData<&'a T>,
}

// SAFETY: the guard gives out only `&T` (invariant 2).
unsafe impl<T: ?Sized + Sync> Sync for RwLockReadGuard<'_, T> {}

impl<T: ?Sized> Deref for RwLockReadGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: by invariants 1 and 2, nobody writes while this guard lives.
        unsafe { self.data.as_ref() }
    }
}

impl<T: ?Sized> Drop for RwLockReadGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.raw.unlock(Access::Shared);
    }
}

/// Exclusive access to the value in an [`RwLock`]. Dropping it unlocks, and never switches goroutines.
#[must_use = "an unused guard unlocks at once"]
#[clippy::has_significant_drop]
pub struct RwLockWriteGuard<'a, T: ?Sized + 'a> {
    lock: &'a RwLock<T>,
    entry: Entry,
    not_send: PhantomData<*const ()>,
}

// SAFETY: a shared guard gives out only `&T` (invariant 2).
unsafe impl<T: ?Sized + Sync> Sync for RwLockWriteGuard<'_, T> {}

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
        let lock = guard.lock;
        lock.poison.leave(guard.entry);
        mem::forget(guard);
        lock.raw.downgrade();
        lock.read_guard()
    }
}

impl<T: ?Sized> Deref for RwLockWriteGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: invariants 1 and 2.
        unsafe { &*self.lock.data.get() }
    }
}

impl<T: ?Sized> DerefMut for RwLockWriteGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: invariants 1 and 2, and the only guard is borrowed exclusively.
        unsafe { &mut *self.lock.data.get() }
    }
}

impl<T: ?Sized> Drop for RwLockWriteGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.lock.poison.leave(self.entry);
        self.lock.raw.unlock(Access::Exclusive);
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
