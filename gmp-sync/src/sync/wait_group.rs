//! [`WaitGroup`].
//!
//! The count reaches zero only under the queue's lock, and a waiter reads it under that lock. So the waiters that
//! are woken are exactly those who saw the batch that has just ended, even if the group is used again at once.

use crate::wait_queue::{QueueEnd, WaitQueue, Waited};
use gmp_core::parking::{deadline_after, yield_point};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

/// Waits for a batch of tasks to finish: Go's `sync.WaitGroup`.
///
/// Clones share one count, and neither cloning nor dropping changes it. A group can be used again.
///
/// ```
/// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
/// use gmp::sync::WaitGroup;
/// use gmp::sync::atomic::{AtomicU32, Ordering::Relaxed};
///
/// static FINISHED: AtomicU32 = AtomicU32::new(0);
///
/// let group = WaitGroup::new();
/// for _ in 0..10 {
///     group.go(|| _ = FINISHED.fetch_add(1, Relaxed));
/// }
/// group.wait();
/// assert_eq!(FINISHED.load(Relaxed), 10);
/// ```
#[derive(Clone)]
pub struct WaitGroup(Arc<WaitGroupState>);

struct WaitGroupState {
    count: AtomicUsize,
    queue: WaitQueue,
}

impl WaitGroup {
    /// A group whose count is zero.
    #[must_use]
    pub fn new() -> WaitGroup {
        WaitGroup(Arc::new(WaitGroupState { count: AtomicUsize::new(0), queue: WaitQueue::new(()) }))
    }

    /// Counts `n` more tasks. Call it before starting them, or [`wait`](Self::wait) may miss them.
    ///
    /// # Panics
    ///
    /// If the count would pass `isize::MAX`, as a negative number cast to `usize` makes it. It is left unchanged.
    #[track_caller]
    pub fn add(&self, n: usize) {
        let raise = |count: usize| count.checked_add(n).filter(|&sum| sum <= isize::MAX as usize);
        let raised = self.0.count.fetch_update(Relaxed, Relaxed, raise);
        assert!(raised.is_ok(), "adding {n} overflows the WaitGroup counter");
    }

    /// Counts one task as finished. Never switches goroutines.
    ///
    /// # Panics
    ///
    /// If the count is zero. It stays zero.
    #[track_caller]
    pub fn done(&self) {
        let WaitGroupState { count, queue } = &*self.0;
        if count.fetch_update(Release, Relaxed, |count| (count > 1).then(|| count - 1)).is_ok() {
            return;
        }
        let mut waiters = queue.lock();
        let before = count.fetch_update(AcqRel, Relaxed, |count| count.checked_sub(1));
        if before == Ok(1) {
            waiters.wake_all(0);
        }
        drop(waiters);
        assert!(before.is_ok(), "negative WaitGroup counter: `done` was called more often than `add` allows");
    }

    /// Waits until the count is zero. What each task did before its `done` is then visible.
    pub fn wait(&self) {
        self.wait_until(None);
    }

    /// Like [`wait`](Self::wait), but gives up after `timeout`. Says whether the count reached zero.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// # use std::time::Duration;
    /// let group = gmp::sync::WaitGroup::new();
    /// group.add(1);
    /// assert!(!group.wait_timeout(Duration::from_millis(1)));
    /// group.done();
    /// assert!(group.wait_timeout(Duration::ZERO));
    /// ```
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        self.wait_until(deadline_after(timeout))
    }

    fn wait_until(&self, deadline: Option<Instant>) -> bool {
        yield_point();
        let waiters = self.0.queue.lock();
        let is_zero = || self.0.count.load(Acquire) == 0;
        is_zero()
            || matches!(waiters.wait(QueueEnd::Back, (), &"WaitGroup::wait", deadline), Waited::Woken(_))
            || is_zero()
    }

    /// Runs `task` in a new goroutine, and counts it until it returns or panics.
    ///
    /// A panic goes to the runtime's panic policy, not to `wait`. [`ErrGroup`](super::ErrGroup) passes it on.
    #[track_caller]
    pub fn go(&self, task: impl FnOnce() + Send + 'static) {
        self.add(1);
        let counted = DoneOnDrop(self.clone());
        gmp_core::spawn(move || {
            let _counted = counted;
            task();
        });
    }
}

/// Calls `done` however its goroutine ends, also if that never starts.
struct DoneOnDrop(WaitGroup);

impl Drop for DoneOnDrop {
    fn drop(&mut self) {
        self.0.done();
    }
}

impl Default for WaitGroup {
    fn default() -> WaitGroup {
        WaitGroup::new()
    }
}

impl fmt::Debug for WaitGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WaitGroup").field("count", &self.0.count.load(Relaxed)).finish()
    }
}
