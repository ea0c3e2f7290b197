//! The calling thread's signal mask.

use std::num::NonZeroU64;
use std::ptr;

/// The signals that a thread blocks. The bit of `SIGKILL`, which cannot be blocked, is always set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mask(NonZeroU64);

/// How many bytes of a `sigset_t` the kernel uses.
const USED: usize = if size_of::<libc::sigset_t>() < 8 { size_of::<libc::sigset_t>() } else { 8 };
const ALWAYS_SET: NonZeroU64 = NonZeroU64::new(bit(libc::SIGKILL)).unwrap();
/// The kernel kills a thread that raises one of these while it blocks it.
const FAULTS: u64 = bit(libc::SIGSEGV) | bit(libc::SIGBUS) | bit(libc::SIGTRAP);

/// The C library uses these itself, and no thread may block them.
const RESERVED: u64 = bit(32) | bit(33) | if cfg!(target_env = "musl") { bit(34) } else { 0 };
const ALL_BUT_FAULTS: u64 = u64::MAX >> (64 - 8 * USED) & !(FAULTS | RESERVED | bit(libc::SIGSTOP));

const fn bit(signal: libc::c_int) -> u64 {
    1 << (signal - 1)
}

impl Mask {
    pub(crate) const NONE: Self = Self(ALWAYS_SET);
    /// What [`block_all`](Self::block_all) blocks. The runtime's own threads have it.
    pub(crate) const FULL: Self = Self(NonZeroU64::new(ALL_BUT_FAULTS).unwrap());

    #[inline(always)]
    pub(crate) fn covers(self, other: Self) -> bool {
        other.0.get() & !self.0.get() == 0
    }

    pub(crate) fn has(self, signal: libc::c_int) -> bool {
        signal != libc::SIGKILL && self.0.get() & bit(signal) != 0
    }

    pub(crate) fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(crate) fn within(self, other: Self) -> Self {
        Self(ALWAYS_SET | self.0.get() & other.0.get())
    }

    /// What a goroutine takes over from a plain thread: its stack needs the faults, and its preemption `SIGURG`.
    pub(crate) fn without_needed(self) -> Self {
        Self(ALWAYS_SET | self.0.get() & !(FAULTS | bit(libc::SIGURG)))
    }

    /// The calling thread's mask.
    pub(crate) fn current() -> Self {
        change(libc::SIG_BLOCK, 0)
    }

    /// Blocks every signal but for faults, and returns the mask from before.
    #[cold]
    pub(crate) fn block_all() -> Self {
        change(libc::SIG_BLOCK, ALL_BUT_FAULTS)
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

/// It goes past the C library, whose functions an intercepting program replaces in order to learn of its own changes.
#[cfg(target_os = "linux")]
fn change(how: libc::c_int, bits: u64) -> Mask {
    let mut old = 0u64;
    // SAFETY: the kernel's calling convention. It reads one set of 8 bytes, and writes the other.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("syscall", inlateout("rax") libc::SYS_rt_sigprocmask => _, in("rdi") how, in("rsi") &bits,
            in("rdx") &mut old, in("r10") USED, lateout("rcx") _, lateout("r11") _, options(nostack));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("svc 0", in("x8") libc::SYS_rt_sigprocmask, inlateout("x0") i64::from(how) => _,
            in("x1") &bits, in("x2") &mut old, in("x3") USED, options(nostack));
    }
    Mask(ALWAYS_SET | old)
}

#[cfg(not(target_os = "linux"))]
fn change(how: libc::c_int, bits: u64) -> Mask {
    // SAFETY: all-zero is a valid set, and the call gets pointers to two live ones.
    unsafe {
        let (mut new, mut old) = (std::mem::zeroed(), std::mem::zeroed());
        Mask(ALWAYS_SET | bits).write_to(&mut new);
        libc::pthread_sigmask(how, &new, &mut old);
        Mask::of(&old)
    }
}
