//! A fact about the host that is looked up once.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

/// Unlike a `LazyLock`, it never waits: threads that race each look the value up. So a fork in the middle of that
/// cannot leave the child waiting for a thread that it does not have.
pub(crate) struct Memo {
    /// The value plus one, or 0 while it is unknown.
    known: AtomicUsize,
    look_up: fn() -> usize,
}

impl Memo {
    pub(crate) const fn new(look_up: fn() -> usize) -> Self {
        Self { known: AtomicUsize::new(0), look_up }
    }

    #[inline]
    pub(crate) fn get(&self) -> usize {
        self.known.load(Relaxed).checked_sub(1).unwrap_or_else(|| self.fill())
    }

    #[cold]
    fn fill(&self) -> usize {
        let value = (self.look_up)().min(usize::MAX - 1);
        self.known.store(value + 1, Relaxed);
        value
    }
}
