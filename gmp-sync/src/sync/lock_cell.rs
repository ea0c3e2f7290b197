//! A value behind a [`RawLock`], and the guards that reach it. `Mutex` and `RwLock` are its two public faces.
//!
//! Invariants:
//!
//! 1. An [`Exclusive`] exists only while its creator holds `raw` exclusively, and a [`Shared`] only while its
//!    creator holds a share of it.
//! 2. `data` is reached only through a guard or an exclusive borrow of the cell.

use super::holders::ReaderId;
use super::poison::{Entry, Poison};
use super::raw_lock::{Access, RawLock};
use gmp_core::parking::{caller_id, yield_point_with_id};
use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

/// How many of an `RwLock`'s readers a dump can name.
const NAMED_READERS: usize = 4;

pub(super) type MutexCell<T> = LockCell<0, T>;
pub(super) type RwLockCell<T> = LockCell<NAMED_READERS, T>;
pub(super) type MutexAccess<'a, T> = Exclusive<'a, 0, T>;
pub(super) type WriteAccess<'a, T> = Exclusive<'a, NAMED_READERS, T>;

// In this order, so that a mutex's small value shares a cache line with the lock's state.
#[repr(C)]
pub(super) struct LockCell<const READERS: usize, T: ?Sized> {
    pub(super) poison: Poison,
    raw: RawLock,
    readers: [ReaderId; READERS],
    data: UnsafeCell<T>,
}

// SAFETY: it has no `Shared`, so by invariants 1 and 2 sharing it lends the value to one thread at a time.
unsafe impl<T: ?Sized + Send> Sync for MutexCell<T> {}
// SAFETY: by invariants 1 and 2, sharing it lends `&mut T` to one thread or `&T` to many.
unsafe impl<T: ?Sized + Send + Sync> Sync for RwLockCell<T> {}

impl<const READERS: usize, T> LockCell<READERS, T> {
    pub(super) const fn new(value: T) -> Self {
        let readers = [const { ReaderId::vacant() }; READERS];
        Self { poison: Poison::new(), raw: RawLock::new(), readers, data: UnsafeCell::new(value) }
    }

    pub(super) fn into_inner(self) -> std::sync::LockResult<T> {
        self.poison.wrap(self.data.into_inner())
    }
}

impl<const READERS: usize, T: ?Sized> LockCell<READERS, T> {
    pub(super) fn get_mut(&mut self) -> std::sync::LockResult<&mut T> {
        self.poison.wrap(self.data.get_mut())
    }

    /// `reason` shows in dumps.
    #[inline]
    pub(super) fn lock(&self, entry: Entry, reason: &'static &'static str) -> Exclusive<'_, READERS, T> {
        let id = yield_point_with_id();
        self.raw.lock(Access::exclusive(id), reason, &self.readers);
        self.exclusive(id, entry)
    }

    /// Never switches.
    #[inline]
    pub(super) fn try_lock(&self) -> Option<Exclusive<'_, READERS, T>> {
        let id = caller_id();
        self.raw.try_lock(Access::exclusive(id)).then(|| self.exclusive(id, Entry::now()))
    }

    /// The caller has just taken `raw` exclusively.
    #[inline]
    fn exclusive(&self, id: u64, entry: Entry) -> Exclusive<'_, READERS, T> {
        Exclusive { cell: self, id, entry, not_send: PhantomData }
    }
}

impl<T: ?Sized> RwLockCell<T> {
    #[inline]
    pub(super) fn lock_shared(&self, reason: &'static &'static str) -> Shared<'_, T> {
        let id = yield_point_with_id();
        self.raw.lock(Access::SHARED, reason, &self.readers);
        self.shared(id)
    }

    /// Never switches.
    #[inline]
    pub(super) fn try_lock_shared(&self) -> Option<Shared<'_, T>> {
        self.raw.try_lock(Access::SHARED).then(|| self.shared(caller_id()))
    }

    /// The caller has just taken a share of `raw`.
    #[inline]
    fn shared(&self, id: u64) -> Shared<'_, T> {
        let data = NonNull::new(self.data.get()).expect("a field's address is not null");
        Shared { raw: &self.raw, holder: ReaderId::record(&self.readers, id), data, borrow: PhantomData }
    }
}

pub(super) struct Exclusive<'a, const READERS: usize, T: ?Sized> {
    cell: &'a LockCell<READERS, T>,
    /// The holder's, which is part of the lock's state.
    id: u64,
    entry: Entry,
    not_send: PhantomData<*const ()>,
}

// SAFETY: a shared guard gives out only `&T` (invariant 2).
unsafe impl<const READERS: usize, T: ?Sized + Sync> Sync for Exclusive<'_, READERS, T> {}

impl<'a, const READERS: usize, T: ?Sized> Exclusive<'a, READERS, T> {
    /// What it takes to lock again after this guard is dropped.
    pub(super) fn origin(&self) -> (&'a LockCell<READERS, T>, Entry) {
        (self.cell, self.entry)
    }
}

impl<'a, T: ?Sized> WriteAccess<'a, T> {
    pub(super) fn downgrade(self) -> Shared<'a, T> {
        let (cell, id) = (self.cell, self.id);
        cell.poison.leave(self.entry);
        mem::forget(self);
        cell.raw.downgrade(Access::exclusive(id));
        cell.shared(id)
    }
}

impl<const READERS: usize, T: ?Sized> Deref for Exclusive<'_, READERS, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: invariants 1 and 2.
        unsafe { &*self.cell.data.get() }
    }
}

impl<const READERS: usize, T: ?Sized> DerefMut for Exclusive<'_, READERS, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: invariants 1 and 2, and the only guard is borrowed exclusively.
        unsafe { &mut *self.cell.data.get() }
    }
}

impl<const READERS: usize, T: ?Sized> Drop for Exclusive<'_, READERS, T> {
    #[inline]
    fn drop(&mut self) {
        self.cell.poison.leave(self.entry);
        self.cell.raw.unlock_exclusive(Access::exclusive(self.id));
    }
}

pub(super) struct Shared<'a, T: ?Sized> {
    raw: &'a RawLock,
    holder: Option<&'a ReaderId>,
    /// A pointer, not a reference to the cell, to be covariant; not `&T`, which would claim to be valid after the unlock.
    data: NonNull<T>,
    borrow: PhantomData<&'a T>,
}

// SAFETY: the guard gives out only `&T` (invariant 2).
unsafe impl<T: ?Sized + Sync> Sync for Shared<'_, T> {}

impl<T: ?Sized> Deref for Shared<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: by invariants 1 and 2, nobody writes while this guard lives.
        unsafe { self.data.as_ref() }
    }
}

impl<T: ?Sized> Drop for Shared<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.holder.inspect(|holder| holder.clear());
        self.raw.unlock_shared();
    }
}
