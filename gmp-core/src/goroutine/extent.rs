//! Where a goroutine's frames are, for those who cannot stop it to look: a fork, and a core dump.

use super::slot::Slot;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

impl Slot {
    /// Like [`own_stack`](Self::own_stack), for any thread. The goroutine may have ended by now.
    pub(crate) fn recent_stack(&self) -> Option<Range<usize>> {
        // The two ends may have been read from different goroutines. Stacks of one size lie further apart than this.
        self.own_stack().filter(|stack| (self.stack_size()..=self.stack_size() + 4096).contains(&stack.len()))
    }

    /// The frames that it had when it was last suspended, if they are all on its own stack.
    pub(crate) fn recent_frames(&self) -> Option<Range<usize>> {
        let (stack, innermost) = (self.recent_stack()?, self.stack_pointer.load(Relaxed));
        stack
            .contains(&innermost)
            .then(|| (innermost - crate::stack::SWITCH_FRAMES).max(stack.start)..stack.end)
    }

    /// Records, until the result drops, that others may borrow from the caller's frames. For code that runs as it.
    #[inline]
    pub(crate) fn lend(&'static self) -> impl Drop {
        struct Lending(&'static Slot, bool);
        impl Drop for Lending {
            #[inline]
            fn drop(&mut self) {
                self.0.lends.store(self.1, Relaxed);
            }
        }
        let lending = Lending(self, self.lends.load(Relaxed));
        self.lends.store(true, Relaxed);
        lending
    }

    pub(crate) fn lends(&self) -> bool {
        self.lends.load(Relaxed)
    }
}
