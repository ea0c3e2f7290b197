//! The few things that only assembly can do.

use std::arch::asm;

pub(crate) const CACHE_LINE: usize = 64;

#[inline(always)]
pub(crate) fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: reads one register. Without `nostack` it stays inside the caller's finished frame.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, rsp", out(reg) pointer, options(nomem, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("mov {}, sp", out(reg) pointer, options(nomem, preserves_flags));
    }
    pointer
}

/// Reads a word that may be uninitialised, or being written by another thread, which Rust may not.
///
/// # Safety
/// `address` is aligned and mapped.
#[inline(always)]
pub(crate) unsafe fn peek(address: usize) -> usize {
    let word;
    // SAFETY: one aligned load from mapped memory, as the caller promises.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, [{}]", lateout(reg) word, in(reg) address, options(readonly, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("ldr {}, [{}]", lateout(reg) word, in(reg) address, options(readonly, nostack, preserves_flags));
    }
    word
}

/// Writes a word that is no Rust value's.
///
/// # Safety
/// `address` is aligned and writable, and nothing is kept there.
#[inline(always)]
pub(crate) unsafe fn poke(address: usize, word: usize) {
    // SAFETY: one aligned store, as the caller promises.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov [{}], {}", in(reg) address, in(reg) word, options(preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("str {1}, [{0}]", in(reg) address, in(reg) word, options(preserves_flags));
    }
}

/// Starts fetching cache lines for writing, and their translation, without waiting for either.
#[inline(always)]
pub(crate) fn prefetch(start: usize, lines: usize) {
    for address in (0..lines).map(|line| start + line * CACHE_LINE) {
        // SAFETY: a hint, which cannot fault whatever the address.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("prefetchw [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            asm!("prfm pstl2keep, [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
        }
    }
}

/// Has the compiler store on the stack the callee-saved registers that it lets assembly use.
#[inline(always)]
fn spill_saved_registers() {
    // SAFETY: only declares registers as overwritten.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("", out("r12") _, out("r13") _, out("r14") _, out("r15") _, options(nomem, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("", out("x20") _, out("x21") _, out("x22") _, out("x23") _, out("x24") _, out("x25") _,
            out("x26") _, out("x27") _, out("x28") _, options(nomem, nostack, preserves_flags));
    }
}

/// Calls `body` with the lowest address of the callers' frames, where every callee-saved register has been stored.
#[inline(never)]
pub(crate) fn with_saved_registers(body: &mut dyn FnMut(usize)) {
    let mut reserved = [0usize; 2];
    // SAFETY: stores the registers that cannot be declared as overwritten. The compiler saves those that can.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov [rax], rbx", "mov [rax + 8], rbp", in("rax") &raw mut reserved, options(nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("stp x19, x29, [x0]", in("x0") &raw mut reserved, options(nostack, preserves_flags));
    }
    spill_saved_registers();
    body(stack_pointer());
    std::hint::black_box(&reserved);
}
