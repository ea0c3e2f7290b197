//! Marking the stretches of gmp's own code in which a goroutine must not be switched out against its will.
//!
//! Spawning, channels and sockets run on the caller's goroutine. Two things could switch that goroutine out in the
//! middle of them: the preemption signal, and an intercepted call, as when std's lock or the program's allocator waits
//! on a futex. It would then keep a lock that the scheduler needs, or come back with another M's state in hand. So
//! neither happens while the goroutine has a wait open, or holds an [`Unintercepted`].
//!
//! [`lock`](super::lock) takes one, and clippy refuses std's own `lock`. Take one by hand around a spin lock, around
//! any use of the kernel thread's state, and around a system call that cannot block.

use core::cell::Cell;
use core::marker::PhantomData;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::compiler_fence;

::std::thread_local! {
    /// How many guards the goroutine or thread holds.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    /// Its calls are intercepted while it holds none.
    static IS_INCLUDED: Cell<bool> = const { Cell::new(false) };
}

/// While it lives, the caller is not preempted, and its calls into libc are libc's own. It may be held across a wait
/// of gmp's, after which the caller may be on another kernel thread.
#[derive(Debug)]
#[must_use]
pub struct Unintercepted(PhantomData<*const ()>);

impl Unintercepted {
    /// Begins such a stretch.
    #[inline(always)]
    pub fn enter() -> Self {
        DEPTH.set(DEPTH.get() + 1);
        compiler_fence(SeqCst); // a signal's handler reads the count
        Self(PhantomData)
    }

    /// Whether the caller's calls are intercepted while it holds none.
    #[inline(always)]
    pub(crate) fn is_counted() -> bool {
        IS_INCLUDED.get()
    }

    /// Says whether the caller's calls are intercepted from now on.
    #[inline(always)]
    pub(crate) fn include_caller(is_included: bool) {
        IS_INCLUDED.set(is_included);
    }

    /// Whether the caller holds one.
    #[inline]
    pub(crate) fn is_held() -> bool {
        DEPTH.get() > 0
    }
}

impl Drop for Unintercepted {
    #[inline(always)]
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        DEPTH.set(DEPTH.get() - 1);
    }
}
