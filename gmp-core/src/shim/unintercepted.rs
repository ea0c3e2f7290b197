//! Keeping interception out of gmp's own code.
//!
//! Spawning, channels and sockets run on the caller's virtual thread, and call libc as any other code does: std's
//! locks wait on futexes, and so may the program's allocator. If such a call parked the goroutine, it would keep a
//! lock that the scheduler needs, or come back with another M's state in hand. So nothing is intercepted while the
//! caller
//!
//! - has its M's lease or an open wait, which `intercept::Call` sees for itself, or
//! - holds an [`Unintercepted`]. [`lock`](super::lock) takes one, and clippy refuses std's own `lock`.
//!
//! Take one by hand around a system call that cannot block, and around an allocation that is made with per-thread
//! state borrowed.

use core::cell::Cell;
use core::ptr::NonNull;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

/// Set before the first runtime that intercepts is started, and never cleared.
static NEEDED: AtomicBool = AtomicBool::new(false);

::std::thread_local! {
    /// How many guards the virtual thread holds.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    /// This is a real thread whose calls are intercepted.
    static IS_INCLUDED: Cell<bool> = const { Cell::new(false) };
}

/// While it lives, the caller's calls into libc are libc's own. It may be held across a wait of gmp's.
///
/// In a program without interception it costs one load. Only a virtual thread, whose thread-locals move with it,
/// ever gets the address of its count.
#[derive(Debug)]
#[must_use]
pub struct Unintercepted(Option<NonNull<Cell<u32>>>);

impl Unintercepted {
    /// Begins such a stretch.
    #[inline(always)]
    pub fn enter() -> Self {
        if NEEDED.load(Relaxed) { Self::count() } else { Self(None) }
    }

    #[inline(never)]
    fn count() -> Self {
        let count = |depth: &Cell<u32>| {
            depth.set(depth.get() + 1);
            NonNull::from(depth)
        };
        let guard = Self(Self::is_counted().then(|| DEPTH.with(count)));
        if cfg!(debug_assertions) {
            crate::sys::arch::scrub::<512>(); // unoptimised, reading a thread-local passes its address around
        }
        guard
    }

    /// Whether the caller's calls are intercepted while it holds none.
    #[inline(always)]
    pub(crate) fn is_counted() -> bool {
        crate::sys::control_block::is_on_block() || IS_INCLUDED.get()
    }

    /// Says whether the calls of the caller, a real thread that holds none, are intercepted from now on.
    pub(crate) fn include_this_thread(is_included: bool) {
        IS_INCLUDED.set(is_included);
    }

    /// Whether the caller, a virtual thread, holds one.
    #[inline]
    pub(crate) fn is_held() -> bool {
        DEPTH.get() > 0
    }

    pub(crate) fn start_counting() {
        NEEDED.store(true, Relaxed);
    }
}

impl Drop for Unintercepted {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(depth) = self.0 {
            // SAFETY: the guard is not `Send`, so this is the virtual thread whose thread-local that is.
            let depth = unsafe { depth.as_ref() };
            depth.set(depth.get() - 1);
        }
    }
}
