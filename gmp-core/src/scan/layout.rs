//! Where an M's thread-local memory is, and whether a goroutine points into it.

use crate::goroutine::Runnable;
use crate::shim;
use crate::sys::tls;
use std::ops::Range;
use std::sync::RwLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// One M's thread-local memory, as other Ms see it. It is unknown until the first [`Survey`].
#[derive(Default)]
pub(crate) struct ThreadLocals {
    /// The start and the length of the block that every thread has. The length is 0 while it is unknown.
    main: [AtomicUsize; 2],
    has_others: AtomicBool,
    others: RwLock<Vec<Range<usize>>>,
}

impl ThreadLocals {
    /// Records the calling thread's layout, before any goroutine that could point into it moves on.
    /// The main block changes only with the thread, when no goroutine has this M as its home.
    #[cold]
    fn record(&self, first_frame: usize) -> tls::Stamp {
        let Some(layout) = tls::layout(first_frame) else { return tls::Stamp::default() };
        self.main[0].store(layout.main.start, Relaxed);
        self.main[1].store(layout.main.len(), Relaxed);
        self.has_others.store(!layout.others.is_empty(), Relaxed);
        *shim::write(&self.others) = layout.others;
        layout.stamp
    }

    /// Whether `goroutine` may hold the address of one of this M's thread-locals.
    pub(crate) fn is_referenced_by(&self, goroutine: &Runnable) -> bool {
        let [start, len] = self.main.each_ref().map(|word| word.load(Relaxed));
        if len == 0 || goroutine.any_word(|word| word.wrapping_sub(start) < len) {
            return true;
        }
        self.has_others.load(Relaxed) && {
            let others = shim::read(&self.others);
            goroutine.any_word(|word| others.iter().any(|block| block.contains(&word)))
        }
    }
}

/// An M's own means of keeping its [`ThreadLocals`] up to date.
pub(crate) struct Survey {
    /// What lies above this on the thread's stack counts as thread-local.
    first_frame: usize,
    stamp: tls::Stamp,
}

impl Survey {
    pub(crate) fn new(known: &ThreadLocals, first_frame: usize) -> Self {
        known.main[1].store(0, Relaxed); // it may be an earlier thread's
        Self { first_frame, stamp: known.record(first_frame) }
    }

    /// Records the layout again if it has changed, as it does when a library's thread-locals are first used.
    #[inline(always)]
    pub(crate) fn refresh(&mut self, known: &ThreadLocals) {
        if !self.stamp.is_current() {
            self.stamp = known.record(self.first_frame);
        }
    }
}
