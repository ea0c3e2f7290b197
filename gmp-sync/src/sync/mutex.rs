//! [`Mutex`] and its guard.
//!
//! Invariant 1: a `MutexGuard` exists only while its creator holds `raw` exclusively, and `data` is reached
//! only through a guard or an exclusive borrow of the mutex.

use super::poison::{Entry, Poison};
use super::raw_lock::{Access, RawLock};
use gmp_core::parking::yield_point;
use std::cell::UnsafeCell;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{LockResult, TryLockError, TryLockResult};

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
// In this order, so that a small value shares a cache line with the lock's state.
#[repr(C)]
pub struct Mutex<T: ?Sized> {
    poison: Poison,
    raw: RawLock,
    data: UnsafeCell<T>,
}

// SAFETY: by invariant 1, sharing the mutex lends the value to one thread at a time.
unsafe impl<T: ?Sized + Send> Sync for Mutex<T> {}

// Poisoning reports what a panic may have broken.
impl<T: ?Sized> UnwindSafe for Mutex<T> {}
impl<T: ?Sized> RefUnwindSafe for Mutex<T> {}

impl<T> Mutex<T> {
    /// An unlocked mutex around `value`.
    pub const fn new(value: T) -> Mutex<T> {
        Mutex { raw: RawLock::new(), poison: Poison::new(), data: UnsafeCell::new(value) }
    }
}

impl<T: ?Sized> Mutex<T> {
    /// Waits for the lock. If it is poisoned, the error holds the guard.
    #[inline]
    pub fn lock(&self) -> LockResult<MutexGuard<'_, T>> {
        let entry = Entry::now();
        self.raw.lock(Access::Exclusive, &"Mutex::lock");
        self.poison.wrap(MutexGuard { mutex: self, entry, not_send: PhantomData })
    }

    /// Takes the lock if it is free. If it is not, other goroutines may run before this returns.
    #[inline]
    pub fn try_lock(&self) -> TryLockResult<MutexGuard<'_, T>> {
        let Some(guard) = self.try_guard() else {
            yield_point();
            return Err(TryLockError::WouldBlock);
        };
        Ok(self.poison.wrap(guard)?)
    }

    /// Whether a holder has panicked.
    pub fn is_poisoned(&self) -> bool {
        self.poison.is_set()
    }

    /// Declares the value sound again after a panic.
    pub fn clear_poison(&self) {
        self.poison.clear();
    }

    /// Takes the value out. If the mutex is poisoned, the error holds the value.
    pub fn into_inner(self) -> LockResult<T>
    where
        T: Sized,
    {
        self.poison.wrap(self.data.into_inner())
    }

    /// Borrows the value without locking. If the mutex is poisoned, the error holds the borrow.
    pub fn get_mut(&mut self) -> LockResult<&mut T> {
        self.poison.wrap(self.data.get_mut())
    }

    /// Never switches, so that `Debug` is safe inside `println!`.
    #[inline]
    fn try_guard(&self) -> Option<MutexGuard<'_, T>> {
        let locked = self.raw.try_lock(Access::Exclusive);
        locked.then(|| MutexGuard { mutex: self, entry: Entry::now(), not_send: PhantomData })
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
pub struct MutexGuard<'a, T: ?Sized + 'a> {
    mutex: &'a Mutex<T>,
    entry: Entry,
    not_send: PhantomData<*const ()>,
}

// SAFETY: a shared guard gives out only `&T` (invariant 1).
unsafe impl<T: ?Sized + Sync> Sync for MutexGuard<'_, T> {}

impl<'a, T: ?Sized> MutexGuard<'a, T> {
    /// Gives this guard to `wait`, which must drop it, and then locks the mutex again.
    pub(super) fn relock_after<R>(self, wait: impl FnOnce(Self) -> R) -> LockResult<(Self, R)> {
        let (mutex, entry) = (self.mutex, self.entry);
        let result = wait(self);
        mutex.raw.lock(Access::Exclusive, &"Mutex::lock");
        mutex.poison.wrap((MutexGuard { mutex, entry, not_send: PhantomData }, result))
    }
}

impl<T: ?Sized> Deref for MutexGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: invariant 1.
        unsafe { &*self.mutex.data.get() }
    }
}

impl<T: ?Sized> DerefMut for MutexGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: invariant 1, and the only guard is borrowed exclusively.
        unsafe { &mut *self.mutex.data.get() }
    }
}

impl<T: ?Sized> Drop for MutexGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.mutex.poison.leave(self.entry);
        self.mutex.raw.unlock(Access::Exclusive);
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
