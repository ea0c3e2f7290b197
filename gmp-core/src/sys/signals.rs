//! The calling thread's signal mask.

use std::num::NonZeroU64;
use std::{mem, ptr};

/// The signals that a thread blocks. The bit of `SIGKILL`, which cannot be blocked, is always set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mask(NonZeroU64);

/// How many bytes of a `sigset_t` the kernel uses.
const USED: usize = if size_of::<libc::sigset_t>() < 8 { size_of::<libc::sigset_t>() } else { 8 };
const ALWAYS_SET: NonZeroU64 = NonZeroU64::new(bit(libc::SIGKILL)).unwrap();
/// The kernel kills a thread that raises one of these while it blocks it.
const FAULTS: u64 = bit(libc::SIGSEGV) | bit(libc::SIGBUS) | bit(libc::SIGTRAP);

const fn bit(signal: libc::c_int) -> u64 {
    1 << (signal - 1)
}

impl Mask {
    /// The calling thread's mask.
    pub(crate) fn current() -> Self {
        change(libc::SIG_BLOCK, 0)
    }

    /// Blocks every signal but for faults, and returns the mask from before.
    #[cold]
    pub(crate) fn block_all() -> Self {
        change(libc::SIG_BLOCK, !FAULTS)
    }

    /// Makes this the calling thread's mask.
    #[cold]
    #[inline(never)]
    pub(crate) fn restore(self) {
        change(libc::SIG_SETMASK, self.0.get());
    }

    pub(super) fn of(set: &libc::sigset_t) -> Self {
        let mut bits = 0u64;
        // SAFETY: both values have at least `USED` bytes, and any bytes are a valid number.
        unsafe { ptr::from_ref(set).cast::<u8>().copy_to((&raw mut bits).cast(), USED) };
        Self(ALWAYS_SET | bits)
    }

    /// Overwrites only the part of `set` that the kernel uses, which is all that a signal's frame has of it.
    ///
    /// # Safety
    /// That part is writable.
    pub(super) unsafe fn write_to(self, set: *mut libc::sigset_t) {
        // SAFETY: the caller's promise.
        unsafe { set.cast::<u8>().copy_from(self.0.get().to_ne_bytes().as_ptr(), USED) };
    }
}

/// A new thread may have inherited a mask that blocks faults, and a blocked fault kills without a report.
pub(crate) fn unblock_faults() {
    change(libc::SIG_UNBLOCK, FAULTS);
}

#[cfg(all(target_os = "linux", not(loom)))]
pub(super) fn unblock(signal: libc::c_int) {
    change(libc::SIG_UNBLOCK, bit(signal));
}

fn change(how: libc::c_int, bits: u64) -> Mask {
    // SAFETY: all-zero is a valid set, and the call gets pointers to two live ones.
    unsafe {
        let (mut new, mut old) = (mem::zeroed(), mem::zeroed());
        Mask(ALWAYS_SET | bits).write_to(&mut new);
        libc::pthread_sigmask(how, &new, &mut old);
        Mask::of(&old)
    }
}
