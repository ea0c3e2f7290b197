//! Taking the runtime's own locks. No user code runs under them, so poison means nothing, and nothing that
//! happens under them is [intercepted](Unintercepted).
#![expect(clippy::disallowed_methods, reason = "these are the replacements")]

use super::unintercepted::Unintercepted;
use std::ops::{Deref, DerefMut};
use std::sync::{Condvar, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::Duration;

/// One of std's guards.
#[derive(Debug)]
#[must_use]
pub struct Guard<G> {
    guard: G,
    unintercepted: Unintercepted,
}

/// What [`lock`] returns.
pub type MutexGuard<'a, T> = Guard<std::sync::MutexGuard<'a, T>>;

#[inline(always)]
fn take<G>(lock: impl FnOnce() -> Result<G, PoisonError<G>>) -> Guard<G> {
    let unintercepted = Unintercepted::enter();
    Guard { guard: lock().unwrap_or_else(PoisonError::into_inner), unintercepted }
}

/// Locks one of the runtime's own mutexes.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    take(|| mutex.lock())
}

/// Like [`lock`], unless that would wait.
#[inline]
pub fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    let unintercepted = Unintercepted::enter();
    mutex.try_lock().ok().map(|guard| Guard { guard, unintercepted })
}

/// Locks for reading.
#[inline]
pub fn read<T>(lock: &RwLock<T>) -> Guard<RwLockReadGuard<'_, T>> {
    take(|| lock.read())
}

/// Locks for writing.
#[inline]
pub fn write<T>(lock: &RwLock<T>) -> Guard<RwLockWriteGuard<'_, T>> {
    take(|| lock.write())
}

/// Sleeps with the thread until `signal` is notified, `timeout` passes, or for no reason.
pub fn wait<'a, T>(
    signal: &Condvar,
    held: MutexGuard<'a, T>,
    timeout: Option<Duration>,
) -> MutexGuard<'a, T> {
    let Guard { guard, unintercepted } = held;
    let guard = match timeout {
        None => signal.wait(guard).unwrap_or_else(PoisonError::into_inner),
        Some(timeout) => signal.wait_timeout(guard, timeout).unwrap_or_else(PoisonError::into_inner).0,
    };
    Guard { guard, unintercepted }
}

/// Gives the CPU to another kernel thread.
#[inline]
pub fn yield_thread() {
    let _unintercepted = Unintercepted::enter();
    std::thread::yield_now();
}

impl<G: Deref> Deref for Guard<G> {
    type Target = G::Target;

    #[inline(always)]
    fn deref(&self) -> &G::Target {
        &self.guard
    }
}

impl<G: DerefMut> DerefMut for Guard<G> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut G::Target {
        &mut self.guard
    }
}
