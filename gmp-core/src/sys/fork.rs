//! Telling a forked child from its parent.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// 0 until forks are counted. From then on it is higher in a child than in its parent.
static GENERATION: AtomicU32 = AtomicU32::new(0);

/// The process in which something was made, as opposed to the children that `fork` copies it into.
///
/// A child shares its parent's open files, so it must leave alone whatever it did not make itself: a
/// registration, a pooled pipe, a descriptor's flags. Both calls are one load, and no system call.
///
/// ```
/// let made_in = gmp_core::io::Process::current();
/// assert!(made_in.is_current()); // false in a child that is forked from now on
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(u32);

impl Process {
    /// The calling process.
    #[inline]
    pub fn current() -> Self {
        match GENERATION.load(Acquire) {
            0 => start_counting(),
            generation => Self(generation),
        }
    }

    /// False if the caller is a forked child of that process, or a later descendant.
    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == GENERATION.load(Relaxed)
    }
}

/// Takes no lock, since a fork could leave one held. Threads that race here each add a handler, which
/// only makes the count go up in larger steps.
#[cold]
fn start_counting() -> Process {
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Relaxed);
    }
    // SAFETY: the handler is async-signal-safe. The call fails only for lack of memory.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    _ = GENERATION.compare_exchange(0, 1, Release, Relaxed);
    Process(GENERATION.load(Acquire))
}
