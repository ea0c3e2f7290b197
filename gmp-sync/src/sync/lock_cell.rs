//! A value behind a [`RawLock`], and the guards that reach it. `Mutex` and `RwLock` are its two public faces.
//!
//! Invariants:
//!
//! 1. An [`ExclusiveAccess`] exists only while its creator holds `raw` exclusively, and a [`ReadAccess`] only while its
//!    creator holds a share of it.
//! 2. `data` is reached only through a guard or an exclusive borrow of the cell.

use super::poison::{PanicState, Poison};
use super::raw_lock::{LockMode, RawLock};
use super::reader_id::ReaderId;
use crate::tuning::NAMED_READERS;
use gmp_core::parking::{caller_id, yield_point, yield_point_with_id};
use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem;
use std::ops::{Deref, DerefMut};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::ptr::NonNull;
use std::sync::{TryLockError, TryLockResult};

pub(super) type MutexCell<T> = LockCell<0, T>;
pub(super) type RwLockCell<T> = LockCell<NAMED_READERS, T>;
pub(super) type MutexAccess<'a, T> = ExclusiveAccess<'a, 0, T>;
pub(super) type WriteAccess<'a, T> = ExclusiveAccess<'a, NAMED_READERS, T>;

// In this order, so that a mutex's small value shares a cache line with the lock's state.
#[repr(C)]
pub(super) struct LockCell<const READERS: usize, T: ?Sized> {
    pub(super) poison: Poison,
    raw: RawLock,
    readers: [ReaderId; READERS],
    data: UnsafeCell<T>,
}

// SAFETY: it has no `ReadAccess`, so by invariants 1 and 2 sharing it lends the value to one thread at a time.
unsafe impl<T: ?Sized + Send> Sync for MutexCell<T> {}
// SAFETY: by invariants 1 and 2, sharing it lends `&mut T` to one thread or `&T` to many.
unsafe impl<T: ?Sized + Send + Sync> Sync for RwLockCell<T> {}

// Poisoning reports what a panic may have broken.
impl<const READERS: usize, T: ?Sized> UnwindSafe for LockCell<READERS, T> {}
impl<const READERS: usize, T: ?Sized> RefUnwindSafe for LockCell<READERS, T> {}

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

    /// The result of a try for the lock. A failed one is a yield point, so that a loop of them starves nobody.
    #[inline]
    pub(super) fn tried<Guard>(&self, guard: Option<Guard>) -> TryLockResult<Guard> {
        let Some(guard) = guard else {
            yield_point();
            return Err(TryLockError::WouldBlock);
        };
        Ok(self.poison.wrap(guard)?)
    }

    /// `reason` shows in dumps.
    #[inline]
    pub(super) fn lock(
        &self,
        panic_state: PanicState,
        reason: &'static &'static str,
    ) -> ExclusiveAccess<'_, READERS, T> {
        let id = yield_point_with_id();
        self.raw.lock(LockMode::exclusive(id), reason, &self.readers);
        self.exclusive(id, panic_state)
    }

    /// Never switches.
    #[inline]
    pub(super) fn try_lock(&self) -> Option<ExclusiveAccess<'_, READERS, T>> {
        let id = caller_id();
        self.raw.try_lock(LockMode::exclusive(id)).then(|| self.exclusive(id, PanicState::now()))
    }

    /// The caller has just taken `raw` exclusively.
    #[inline]
    fn exclusive(&self, id: u64, panic_state: PanicState) -> ExclusiveAccess<'_, READERS, T> {
        ExclusiveAccess { cell: self, id, panic_state, not_send: PhantomData }
    }
}

impl<T: ?Sized> RwLockCell<T> {
    #[inline]
    pub(super) fn lock_shared(&self, reason: &'static &'static str) -> ReadAccess<'_, T> {
        let id = yield_point_with_id();
        self.raw.lock(LockMode::SHARED, reason, &self.readers);
        self.shared(id)
    }

    /// Never switches.
    #[inline]
    pub(super) fn try_lock_shared(&self) -> Option<ReadAccess<'_, T>> {
        self.raw.try_lock(LockMode::SHARED).then(|| self.shared(caller_id()))
    }

    /// The caller has just taken a share of `raw`.
    #[inline]
    fn shared(&self, id: u64) -> ReadAccess<'_, T> {
        let data = NonNull::new(self.data.get()).expect("a field's address is not null");
        ReadAccess { raw: &self.raw, holder: ReaderId::record(&self.readers, id), data, borrow: PhantomData }
    }
}

pub(super) struct ExclusiveAccess<'a, const READERS: usize, T: ?Sized> {
    cell: &'a LockCell<READERS, T>,
    /// The holder's, which is part of the lock's state.
    id: u64,
    panic_state: PanicState,
    not_send: PhantomData<*const ()>,
}

// SAFETY: a shared guard gives out only `&T` (invariant 2).
unsafe impl<const READERS: usize, T: ?Sized + Sync> Sync for ExclusiveAccess<'_, READERS, T> {}

impl<'a, const READERS: usize, T: ?Sized> ExclusiveAccess<'a, READERS, T> {
    /// What it takes to lock again after this guard is dropped.
    pub(super) fn origin(&self) -> (&'a LockCell<READERS, T>, PanicState) {
        (self.cell, self.panic_state)
    }
}

impl<'a, T: ?Sized> WriteAccess<'a, T> {
    pub(super) fn downgrade(self) -> ReadAccess<'a, T> {
        let (cell, id) = (self.cell, self.id);
        cell.poison.leave(self.panic_state);
        mem::forget(self);
        cell.raw.downgrade(LockMode::exclusive(id));
        cell.shared(id)
    }
}

impl<const READERS: usize, T: ?Sized> Deref for ExclusiveAccess<'_, READERS, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: invariants 1 and 2.
        unsafe { &*self.cell.data.get() }
    }
}

impl<const READERS: usize, T: ?Sized> DerefMut for ExclusiveAccess<'_, READERS, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: invariants 1 and 2, and the only guard is borrowed exclusively.
        unsafe { &mut *self.cell.data.get() }
    }
}

impl<const READERS: usize, T: ?Sized> Drop for ExclusiveAccess<'_, READERS, T> {
    #[inline]
    fn drop(&mut self) {
        self.cell.poison.leave(self.panic_state);
        self.cell.raw.unlock_exclusive(LockMode::exclusive(self.id));
    }
}

pub(super) struct ReadAccess<'a, T: ?Sized> {
    raw: &'a RawLock,
    holder: Option<&'a ReaderId>,
    /// A pointer, not a reference to the cell, to be covariant; not `&T`, which would claim to be valid after the unlock.
    data: NonNull<T>,
    borrow: PhantomData<&'a T>,
}

// SAFETY: the guard gives out only `&T` (invariant 2).
unsafe impl<T: ?Sized + Sync> Sync for ReadAccess<'_, T> {}

impl<T: ?Sized> Deref for ReadAccess<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: by invariants 1 and 2, nobody writes while this guard lives.
        unsafe { self.data.as_ref() }
    }
}

impl<T: ?Sized> Drop for ReadAccess<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.holder.inspect(|holder| holder.clear());
        self.raw.unlock_shared();
    }
}
