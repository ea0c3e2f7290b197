//! The short lock under every wait queue.
//!
//! It is held for a few dozen instructions, never across a switch and never around user code, so it
//! has no queue of its own: taking it is one swap and releasing it is a plain store. Its holder is
//! [`Unintercepted`], and so is not preempted: goroutines that spun on the lock would keep their Ps from it.
//!
//! A thread that finds it taken stays away for a time that doubles. Retrying at once would move the
//! cache line between cores on every operation; staying away lets the holder's core do a run of
//! operations with the line in its own cache. When that has not helped, the holder has probably been
//! descheduled, and the thread yields to it.
//!
//! Invariant 1: `state` is reached only through a [`ShortLockGuard`], and at most one exists, from the swap
//! that set `taken` to the store that clears it.

use crate::tuning::{FIRST_BACKOFF, LAST_BACKOFF};
use gmp_core::shim::{self, AtomicBool, Ordering, Unintercepted};
use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

/// Guards `S` for a few instructions at a time.
pub(crate) struct ShortLock<S> {
    taken: AtomicBool,
    state: UnsafeCell<S>,
}

// SAFETY: one thread at a time reaches the state (invariant 1).
unsafe impl<S: Send> Sync for ShortLock<S> {}

impl<S> ShortLock<S> {
    pub(crate) const fn new(state: S) -> Self {
        Self { taken: AtomicBool::new(false), state: UnsafeCell::new(state) }
    }

    #[inline]
    pub(crate) fn lock(&self) -> ShortLockGuard<'_, S> {
        let _unintercepted = Unintercepted::enter();
        if self.taken.swap(true, Ordering::SeqCst) {
            take_contended(&self.taken);
        }
        ShortLockGuard { lock: self, _unintercepted, _borrows: PhantomData }
    }

    /// Lets a reader skip the lock. On `true`, it sees what every earlier holder stored in atomics, and
    /// any later holder comes after it in the single order of `SeqCst` operations: that is why the swap
    /// is `SeqCst` rather than `Acquire`.
    #[inline]
    pub(crate) fn is_free(&self) -> bool {
        !self.taken.load(Ordering::SeqCst)
    }
}

#[cold]
fn take_contended(taken: &AtomicBool) {
    let mut backoff = FIRST_BACKOFF;
    loop {
        if backoff <= LAST_BACKOFF {
            (0..backoff).for_each(|_| shim::spin_loop());
            backoff *= 2;
        } else {
            shim::abort_if_left_alone("a lock that was held during the fork", || {
                taken.load(Ordering::Relaxed)
            });
            shim::yield_thread();
        }
        if !taken.load(Ordering::Relaxed) && !taken.swap(true, Ordering::SeqCst) {
            return;
        }
    }
}

/// A held [`ShortLock`].
pub(crate) struct ShortLockGuard<'a, S> {
    lock: &'a ShortLock<S>,
    _unintercepted: Unintercepted,
    _borrows: PhantomData<*mut S>,
}

impl<S> Deref for ShortLockGuard<'_, S> {
    type Target = S;

    #[inline]
    fn deref(&self) -> &S {
        // SAFETY: this is the only `ShortLockGuard` (invariant 1).
        unsafe { &*self.lock.state.get() }
    }
}

impl<S> DerefMut for ShortLockGuard<'_, S> {
    #[inline]
    fn deref_mut(&mut self) -> &mut S {
        // SAFETY: this is the only `ShortLockGuard` (invariant 1).
        unsafe { &mut *self.lock.state.get() }
    }
}

impl<S> Drop for ShortLockGuard<'_, S> {
    #[inline]
    fn drop(&mut self) {
        self.lock.taken.store(false, Ordering::Release);
    }
}
