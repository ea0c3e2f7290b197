//! A mutex and a condition variable with `const` constructors, over loom's.

pub use super::atomic;
pub use std::sync::*;

use super::{PerExecution, thread, time};
use std::ops::{Deref, DerefMut};
use std::time::Duration;

/// loom's lock decides whose turn it is, so the real one inside is never contended.
pub struct Mutex<T> {
    turn: PerExecution<loom::sync::Mutex<()>>,
    value: std::sync::Mutex<T>,
}

pub struct MutexGuard<'a, T> {
    value: std::sync::MutexGuard<'a, T>,
    turn: loom::sync::MutexGuard<'static, ()>,
    mutex: &'a Mutex<T>,
}

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self { turn: PerExecution::new(), value: std::sync::Mutex::new(value) }
    }

    pub fn lock(&self) -> LockResult<MutexGuard<'_, T>> {
        Ok(self.guard(self.turn.get(Default::default).lock().unwrap()))
    }

    pub fn try_lock(&self) -> TryLockResult<MutexGuard<'_, T>> {
        let turn = self.turn.get(Default::default).try_lock();
        turn.map(|turn| self.guard(turn)).map_err(|_| TryLockError::WouldBlock)
    }

    pub fn get_mut(&mut self) -> LockResult<&mut T> {
        self.value.get_mut()
    }

    pub fn into_inner(self) -> LockResult<T> {
        self.value.into_inner()
    }

    fn guard(&self, turn: loom::sync::MutexGuard<'static, ()>) -> MutexGuard<'_, T> {
        MutexGuard { value: self.value.lock().unwrap(), turn, mutex: self }
    }
}

impl<T: Default> Default for Mutex<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> std::fmt::Debug for Mutex<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad("Mutex")
    }
}

impl<T> std::panic::RefUnwindSafe for Mutex<T> {}
impl<T> std::panic::UnwindSafe for Mutex<T> {}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

pub struct Condvar(PerExecution<loom::sync::Condvar>);

impl Condvar {
    pub const fn new() -> Self {
        Self(PerExecution::new())
    }

    pub fn wait<'a, T>(&self, guard: MutexGuard<'a, T>) -> LockResult<MutexGuard<'a, T>> {
        let MutexGuard { value, turn, mutex } = guard;
        drop(value);
        Ok(mutex.guard(thread::asleep(|| self.0.get(Default::default).wait(turn).unwrap())))
    }

    /// Times out at once. loom delays this thread at every point, so the timeout comes at every point.
    pub fn wait_timeout<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        timeout: Duration,
    ) -> LockResult<(MutexGuard<'a, T>, ())> {
        let mutex = guard.mutex;
        drop(guard);
        time::pass(timeout);
        Ok((mutex.lock().unwrap_or_else(PoisonError::into_inner), ()))
    }

    pub fn notify_one(&self) {
        self.0.get(Default::default).notify_one();
    }

    pub fn notify_all(&self) {
        self.0.get(Default::default).notify_all();
    }
}

impl Default for Condvar {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> From<T> for Mutex<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}
