//! The floating-point mode: rounding, flush-to-zero and trapping. C code may set it for its thread, and then wait.
//!
//! A switch of stacks leaves it alone, so a virtual thread that has changed it takes it along. Reading it is cheap,
//! and it is written only for such a thread.

use std::arch::asm;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// One virtual thread's.
pub(super) struct FloatMode {
    /// What the runtime's threads have inherited from the program.
    usual: u32,
    own: AtomicU32,
}

impl FloatMode {
    /// For a real thread of the runtime.
    pub(super) fn new() -> Self {
        let usual = get();
        Self { usual, own: usual.into() }
    }

    /// For the block's next goroutine.
    #[inline(always)]
    pub(super) fn reset(&self) {
        self.own.store(self.usual, Relaxed);
    }

    /// Takes the calling thread from the usual mode to this one.
    #[inline(always)]
    pub(super) fn enter(&self) {
        change(self.usual, self.own.load(Relaxed));
    }

    /// Keeps the calling thread's mode, and gives it that of `next`.
    #[inline(always)]
    pub(super) fn switch_to(&self, next: &Self) {
        change(self.keep(), next.own.load(Relaxed));
    }

    /// Keeps the calling thread's mode, and gives it the usual one.
    #[inline(always)]
    pub(super) fn leave(&self) {
        change(self.keep(), self.usual);
    }

    /// Gives the calling thread the usual mode, for good.
    #[inline(always)]
    pub(super) fn renew(&self) {
        change(get(), self.usual);
    }

    #[inline(always)]
    fn keep(&self) -> u32 {
        let mode = get();
        self.own.store(mode, Relaxed);
        mode
    }
}

#[inline(always)]
pub(super) fn change(from: u32, to: u32) {
    if from != to {
        set(to);
    }
}

/// The x87 control word above MXCSR's control bits.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(super) fn get() -> u32 {
    const STATUS_BITS: u32 = 0x3f;
    let (mut sse, mut x87) = (0u32, 0u16);
    // SAFETY: it stores to those two variables.
    unsafe {
        asm!("stmxcsr [{}]", "fnstcw [{}]", in(reg) &raw mut sse, in(reg) &raw mut x87, options(nostack, preserves_flags));
    }
    u32::from(x87) << 16 | sse & 0xffff & !STATUS_BITS
}

#[cfg(target_arch = "x86_64")]
#[cold]
fn set(mode: u32) {
    let (sse, x87) = (mode & 0xffff, (mode >> 16) as u16);
    // SAFETY: it is a mode that `get` has seen, and no floating-point code runs before the thread whose mode it is.
    // Another thread's pending x87 exception would trap as soon as this one unmasked it.
    unsafe {
        asm!("ldmxcsr [{}]", "fnclex", "fldcw [{}]", in(reg) &raw const sse, in(reg) &raw const x87, options(nostack))
    };
}

#[cfg(target_arch = "aarch64")]
#[inline(always)]
pub(super) fn get() -> u32 {
    let mode: u64;
    // SAFETY: reads a register.
    unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nostack, preserves_flags)) };
    mode as u32
}

#[cfg(target_arch = "aarch64")]
#[cold]
fn set(mode: u32) {
    // SAFETY: it is a mode that `get` has seen, and no floating-point code runs before the thread whose mode it is.
    unsafe { asm!("msr fpcr, {}", in(reg) u64::from(mode), options(nostack, preserves_flags)) };
}
