//! The process-wide thread that wakes futures waiting on timer channels.
//!
//! A goroutine or a thread parks with its own deadline, but a future has only a waker, and its executor
//! may have no timers. The thread starts with the first such future. It waits through gmp's parking, with
//! no deadline when it has nothing to do.

use crate::wait_queue::{QueueEnd, WaitQueue};
use gmp_core::io::Process;
use gmp_core::parking::FakeTimer;
use gmp_core::shim::Unintercepted;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Waker;
use std::time::Instant;

/// A deadline, and a serial number to tell equal ones apart.
type WakerKey = (Instant, u64);

struct DeadlineWakers {
    wakers: BTreeMap<WakerKey, Waker>,
    serial: u64,
    /// When the thread will next look by itself.
    looks_at: Option<Instant>,
}

static PENDING: WaitQueue<DeadlineWakers> =
    WaitQueue::new(DeadlineWakers { wakers: BTreeMap::new(), serial: 0, looks_at: None });

/// Wakes a task at a deadline, unless dropped first.
pub(super) enum DeadlineWaker {
    Real(WakerKey),
    Fake { _timer: FakeTimer },
}

impl DeadlineWaker {
    /// # Panics
    /// If the thread is needed and cannot be started. The next call tries again.
    pub(super) fn set(deadline: Instant, waker: Waker) -> Self {
        if let Some(timer) = FakeTimer::set(deadline, &waker) {
            return Self::Fake { _timer: timer };
        }
        start_thread();
        let mut pending = PENDING.lock();
        pending.serial += 1;
        let key = (deadline, pending.serial);
        pending.wakers.insert(key, waker);
        if pending.looks_at.is_none_or(|at| deadline < at) {
            pending.wake_one(0);
        }
        Self::Real(key)
    }
}

impl Drop for DeadlineWaker {
    fn drop(&mut self) {
        let Self::Real(key) = self else { return };
        let mut pending = PENDING.lock();
        let waker = pending.wakers.remove(key);
        // A thread left with a deadline would look like a way out of a deadlock.
        if waker.is_some() && pending.wakers.is_empty() {
            pending.wake_one(0);
        }
        drop(pending);
        drop(waker);
    }
}

fn start_thread() {
    static STARTED: std::sync::Once = std::sync::Once::new();
    static STARTED_IN: std::sync::OnceLock<Process> = std::sync::OnceLock::new();
    // Others may block their threads on these cells.
    let _unintercepted = Unintercepted::enter();
    let is_here = STARTED_IN.get_or_init(Process::current).is_current();
    assert!(
        is_here,
        "the thread that wakes futures waiting on a timer was started before a fork, in the parent"
    );
    STARTED.call_once_force(|_| {
        if let Err(error) =
            gmp_core::parking::start_thread(std::thread::Builder::new().name("gmp-timer".into()), serve)
        {
            panic!("cannot start the thread that wakes futures waiting on a timer: {error}");
        }
    });
}

fn serve() {
    loop {
        let now = Instant::now();
        let mut pending = PENDING.lock();
        let next = pending.wakers.first_key_value().map(|(&(deadline, _), _)| deadline);
        if next.is_none_or(|deadline| now < deadline) {
            pending.looks_at = next;
            pending.wait(QueueEnd::Back, (), &"timers of futures", next);
        } else if let Some((_, waker)) = pending.wakers.pop_first() {
            drop(pending);
            // The panic hook has reported it, and one executor's fault must not stop the others' timers.
            _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
        }
    }
}
