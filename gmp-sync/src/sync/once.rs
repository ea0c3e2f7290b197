//! [`Once`].
//!
//! The phase changes under the queue's lock. When a run ends, either way, every waiter is woken to look again.

use crate::wait_queue::{QueueEnd, WaitQueue};
use gmp_core::parking::{LockState, Undo, UndoHook, yield_point};
use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

/// Runs one initialiser, once, as [`std::sync::Once`] does.
///
/// The initialiser may wait, and goroutines that wait for it hold no thread. Once it has finished, no call
/// switches goroutines.
///
/// ```
/// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
/// static START: gmp::sync::Once = gmp::sync::Once::new();
///
/// let mut runs = 0;
/// START.call_once(|| runs += 1);
/// START.call_once(|| runs += 1);
/// assert_eq!(runs, 1);
/// ```
pub struct Once {
    /// Mirrors `OncePhase::Complete`, to be read without the lock.
    complete: AtomicBool,
    queue: WaitQueue<OncePhase>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum OncePhase {
    Fresh,
    Running { goroutine: u64 },
    Poisoned,
    Complete,
}

/// What [`Once::call_once_force`] tells its initialiser.
pub struct OnceState {
    poisoned: bool,
}

impl OnceState {
    /// Whether an earlier initialiser panicked.
    pub fn is_poisoned(&self) -> bool {
        self.poisoned
    }
}

impl Once {
    /// A `Once` that has not run.
    #[must_use]
    #[expect(clippy::new_without_default, reason = "as in std")]
    pub const fn new() -> Once {
        Once { complete: AtomicBool::new(false), queue: WaitQueue::new(OncePhase::Fresh) }
    }

    /// Runs `init` if no initialiser has run. On return one has finished, and its writes are visible.
    ///
    /// # Panics
    ///
    /// If `init` panics, which poisons the `Once`; if it is poisoned; or if called from its own initialiser.
    #[inline]
    #[track_caller]
    pub fn call_once<F: FnOnce()>(&self, init: F) {
        if !self.is_completed() {
            self.run(OnPoison::Panic, |_| init());
        }
    }

    /// Like [`call_once`](Self::call_once), but tries again after an earlier initialiser's panic.
    #[inline]
    #[track_caller]
    pub fn call_once_force<F: FnOnce(&OnceState)>(&self, init: F) {
        if !self.is_completed() {
            self.run(OnPoison::Ignore, init);
        }
    }

    /// Whether an initialiser has finished.
    #[inline]
    pub fn is_completed(&self) -> bool {
        self.complete.load(Acquire)
    }

    /// Waits until an initialiser has finished.
    ///
    /// # Panics
    ///
    /// If the `Once` is or becomes poisoned, or if called from its own initialiser.
    #[inline]
    #[track_caller]
    pub fn wait(&self) {
        if !self.is_completed() {
            self.await_turn(OnPoison::Panic, false);
        }
    }

    /// Like [`wait`](Self::wait), but goes on waiting after an initialiser's panic.
    #[inline]
    #[track_caller]
    pub fn wait_force(&self) {
        if !self.is_completed() {
            self.await_turn(OnPoison::Ignore, false);
        }
    }

    #[cold]
    #[track_caller]
    fn run(&self, on_poison: OnPoison, init: impl FnOnce(&OnceState)) {
        if let Some(state) = self.await_turn(on_poison, true) {
            let mut run = RunGuard { once: self, leaves: OncePhase::Poisoned };
            init(&state);
            run.leaves = OncePhase::Complete;
        }
    }

    /// Waits for completion (`None`), or until a caller that `can_run` has become the runner.
    #[cold]
    #[track_caller]
    fn await_turn(&self, on_poison: OnPoison, can_run: bool) -> Option<OnceState> {
        yield_point();
        let running_here = OncePhase::Running { goroutine: gmp_core::current().id() };
        let hook = UndoHook::new(OnceWait(self));
        let misuse = loop {
            let mut phase = self.queue.lock();
            match *phase {
                OncePhase::Complete => return None,
                OncePhase::Poisoned if on_poison == OnPoison::Panic => {
                    break "this Once is poisoned: its initialiser panicked earlier";
                }
                OncePhase::Fresh | OncePhase::Poisoned if can_run => {
                    let poisoned = *phase == OncePhase::Poisoned;
                    *phase = running_here;
                    return Some(OnceState { poisoned });
                }
                running if running == running_here => {
                    break "the initialiser of a Once, OnceLock or LazyLock waits for its own result";
                }
                _ => _ = phase.wait_with(QueueEnd::Back, (), |wait| wait.park_or(&hook, &"Once", None)),
            }
        };
        panic!("{misuse}")
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum OnPoison {
    Panic,
    Ignore,
}

/// A parked waiter. To a dump, whoever runs the initialiser holds a lock.
struct OnceWait<'a>(&'a Once);

impl Undo for OnceWait<'_> {
    /// All waiters are woken together, so there is nothing to pass on.
    fn undo(&self, _: Option<u32>) {}

    fn lock(&self) -> Option<LockState> {
        let OncePhase::Running { goroutine } = *self.0.queue.lock() else { return None };
        Some(LockState { address: std::ptr::from_ref(self.0).addr(), holders: vec![goroutine], readers: 0 })
    }
}

/// Ends a run, also when the initialiser unwinds.
struct RunGuard<'a> {
    once: &'a Once,
    leaves: OncePhase,
}

impl Drop for RunGuard<'_> {
    fn drop(&mut self) {
        let mut phase = self.once.queue.lock();
        *phase = self.leaves;
        self.once.complete.store(self.leaves == OncePhase::Complete, Release);
        phase.wake_all(0);
    }
}

impl fmt::Debug for Once {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Once").finish_non_exhaustive()
    }
}

impl fmt::Debug for OnceState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OnceState").field("poisoned", &self.poisoned).finish()
    }
}
