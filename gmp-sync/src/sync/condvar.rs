//! [`Condvar`].
//!
//! A waiter joins the queue before it unlocks the mutex, so a notifier that has held the mutex since finds it.

use super::MutexGuard;
use crate::wait_queue::{QueueEnd, WaitQueue, Waited};
use gmp_core::parking::{UndoHook, deadline_after};
use std::fmt;
use std::sync::{LockResult, PoisonError};
use std::time::{Duration, Instant};

/// The tokens that a waiter is woken with.
const ONE: u32 = 0;
const ALL: u32 = 1;

/// Waits for a change to what a [`Mutex`](super::Mutex) protects, as [`std::sync::Condvar`] does.
///
/// Waiters are woken in the order they came, and never without a notification or a timeout. The condition may
/// still have changed again by the time one runs, so check it in a loop, or use [`wait_while`](Self::wait_while).
///
/// ```
/// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
/// use gmp::sync::{Condvar, Mutex};
///
/// static READY: Mutex<bool> = Mutex::new(false);
/// static CHANGED: Condvar = Condvar::new();
///
/// gmp::spawn(|| {
///     *READY.lock().unwrap() = true;
///     CHANGED.notify_one();
/// });
/// assert!(*CHANGED.wait_while(READY.lock().unwrap(), |ready| !*ready).unwrap());
/// ```
pub struct Condvar {
    queue: WaitQueue,
}

/// How a timed wait on a [`Condvar`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaitTimeoutResult(bool);

impl WaitTimeoutResult {
    /// Whether the time ran out.
    #[must_use]
    pub fn timed_out(&self) -> bool {
        self.0
    }
}

impl Condvar {
    /// A condition variable with no waiters.
    #[must_use]
    pub const fn new() -> Condvar {
        Condvar { queue: WaitQueue::new(()) }
    }

    /// Unlocks the mutex, waits for a notification, and locks it again. If the mutex is then poisoned, the error
    /// holds the guard.
    pub fn wait<'a, T>(&self, guard: MutexGuard<'a, T>) -> LockResult<MutexGuard<'a, T>> {
        map_result(self.wait_until(guard, None), |(guard, _)| guard)
    }

    /// Waits for as long as `condition` holds.
    pub fn wait_while<'a, T, F: FnMut(&mut T) -> bool>(
        &self,
        mut guard: MutexGuard<'a, T>,
        mut condition: F,
    ) -> LockResult<MutexGuard<'a, T>> {
        while condition(&mut guard) {
            guard = self.wait(guard)?;
        }
        Ok(guard)
    }

    /// Like [`wait`](Self::wait), but stops waiting for a notification after `timeout`.
    pub fn wait_timeout<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        timeout: Duration,
    ) -> LockResult<(MutexGuard<'a, T>, WaitTimeoutResult)> {
        self.wait_until(guard, deadline_after(timeout))
    }

    /// Like [`wait_timeout`](Self::wait_timeout), in milliseconds. The flag is false if the time ran out.
    #[deprecated = "use `wait_timeout`, as in std"]
    pub fn wait_timeout_ms<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        ms: u32,
    ) -> LockResult<(MutexGuard<'a, T>, bool)> {
        let result = self.wait_timeout(guard, Duration::from_millis(ms.into()));
        map_result(result, |(guard, wait)| (guard, !wait.timed_out()))
    }

    /// Waits for as long as `condition` holds, up to `timeout` in all. It reports a timeout only if the condition
    /// still holds.
    pub fn wait_timeout_while<'a, T, F: FnMut(&mut T) -> bool>(
        &self,
        mut guard: MutexGuard<'a, T>,
        timeout: Duration,
        mut condition: F,
    ) -> LockResult<(MutexGuard<'a, T>, WaitTimeoutResult)> {
        let deadline = deadline_after(timeout);
        while condition(&mut guard) {
            if deadline.is_some_and(|deadline| gmp_core::now() >= deadline) {
                return Ok((guard, WaitTimeoutResult(true)));
            }
            (guard, _) = self.wait_until(guard, deadline)?;
        }
        Ok((guard, WaitTimeoutResult(false)))
    }

    /// Wakes the longest waiter, if there is one. Never switches goroutines.
    pub fn notify_one(&self) {
        self.queue.lock().wake_one(ONE);
    }

    /// Wakes every waiter. Never switches goroutines.
    pub fn notify_all(&self) {
        self.queue.lock().wake_all(ALL);
    }

    fn wait_until<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        deadline: Option<Instant>,
    ) -> LockResult<(MutexGuard<'a, T>, WaitTimeoutResult)> {
        guard.relock_after(|guard| {
            let pass_on = UndoHook::new(|token| {
                if token == Some(ONE) {
                    self.notify_one();
                }
            });
            let waited = self.queue.lock().wait_with(QueueEnd::Back, (), |wait| {
                drop(guard);
                wait.park_or(&pass_on, &"Condvar::wait", deadline)
            });
            WaitTimeoutResult(matches!(waited, Waited::TimedOut(_)))
        })
    }
}

fn map_result<T, U>(result: LockResult<T>, change: impl FnOnce(T) -> U) -> LockResult<U> {
    match result {
        Ok(value) => Ok(change(value)),
        Err(poisoned) => Err(PoisonError::new(change(poisoned.into_inner()))),
    }
}

impl Default for Condvar {
    fn default() -> Condvar {
        Condvar::new()
    }
}

impl fmt::Debug for Condvar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Condvar").finish_non_exhaustive()
    }
}
