//! Whether a thread's thread-locals may be destroyed when it ends.

use std::cell::Cell;

/// How many goroutines may wait on this thread while they borrow its thread-locals: those inside `pinned`,
/// or all that have started if migration is off. If one is abandoned, a channel or another goroutine may
/// still reach the thread-locals through it, so they must stay.
#[derive(Default)]
pub(crate) struct Borrowers(Cell<usize>);

impl Borrowers {
    #[inline]
    pub(crate) fn add(&self, change: isize) {
        self.0.set(self.0.get().wrapping_add_signed(change));
    }

    pub(crate) fn any(&self) -> bool {
        self.0.get() > 0
    }
}
