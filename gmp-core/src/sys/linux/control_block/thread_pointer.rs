//! The register through which a thread finds its thread-locals.

use std::arch::asm;

/// Whether user code may write it. On x86-64 that takes Linux 5.9, which can also be told to forbid it.
pub(super) fn is_writable() -> bool {
    const HWCAP2_FSGSBASE: u64 = 2;
    // SAFETY: a query without pointers.
    cfg!(target_arch = "aarch64") || unsafe { libc::getauxval(libc::AT_HWCAP2) } & HWCAP2_FSGSBASE != 0
}

#[inline(always)]
pub(super) fn get() -> usize {
    let pointer;
    // SAFETY: reads a register. On x86-64 the ABI has a control block begin with its own address.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, fs:[0]", out(reg) pointer, options(readonly, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nomem, nostack, preserves_flags));
    }
    pointer
}

/// # Safety
/// It [is writable](is_writable), `pointer` is a complete control block's, and invariants 2 and 4 hold.
#[inline(always)]
pub(super) unsafe fn set(pointer: usize) {
    // SAFETY: the caller's promise. Without `nomem`, no access to memory moves across this.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("wrfsbase {}", in(reg) pointer, options(nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("msr tpidr_el0, {}", in(reg) pointer, options(nostack, preserves_flags));
    }
}

/// What lies `offset` bytes from the thread pointer `base`.
#[inline(always)]
pub(super) fn at<T>(base: usize, offset: isize) -> *mut T {
    std::ptr::with_exposed_provenance_mut(base.wrapping_add_signed(offset))
}

/// How far `address` is from the caller's thread pointer.
pub(super) fn offset_of(address: usize) -> isize {
    address.wrapping_sub(get()) as isize
}
