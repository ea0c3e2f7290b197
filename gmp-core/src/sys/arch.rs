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

/// Zeroes the callee-saved registers that a switch carries across, so that a new goroutine does not
/// push the last one's thread-local addresses onto its own stack.
#[inline(always)]
pub(crate) fn clear_saved_registers() {
    // SAFETY: only declares registers as overwritten.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("", inout("r12") 0usize => _, inout("r13") 0usize => _, inout("r14") 0usize => _,
            inout("r15") 0usize => _, options(nomem, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("", inout("x20") 0usize => _, inout("x21") 0usize => _, inout("x22") 0usize => _,
            inout("x23") 0usize => _, inout("x24") 0usize => _, inout("x25") 0usize => _,
            inout("x26") 0usize => _, inout("x27") 0usize => _, inout("x28") 0usize => _,
            options(nomem, nostack, preserves_flags));
    }
}

/// Zeroes `BYTES` of dead stack just below the caller's frame. A thread-local's address that an earlier
/// call has left there could survive in a hole of a later frame, and bind the goroutine to its thread.
#[inline(always)]
pub(crate) fn scrub<const BYTES: usize>() {
    const { assert!(BYTES > 0 && BYTES <= 4096 && BYTES.is_multiple_of(32)) };
    // SAFETY: writes only below the stack pointer, from the top down, which assembly without `nostack` may.
    // The pointer stays where the function's unwind information says that it is.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("xorps {zero}, {zero}", "2:", "sub {at}, 32", "movups [rsp + {at} + 16], {zero}", "movups [rsp + {at}], {zero}",
            "cmp {at}, -{bytes}", "jne 2b",
            at = inout(reg) 0isize => _, zero = out(xmm_reg) _, bytes = const BYTES);
        #[cfg(target_arch = "aarch64")]
        asm!("mov {at}, sp", "2:", "stp xzr, xzr, [{at}, #-16]!", "stp xzr, xzr, [{at}, #-16]!",
            "subs {left}, {left}, #32", "b.ne 2b", at = out(reg) _, left = inout(reg) BYTES => _);
    }
}

/// Clears the ground for the frames of a wait, in debug builds, where frames are full of holes.
#[inline(always)]
pub(crate) fn scrub_dead_stack() {
    if cfg!(debug_assertions) {
        scrub::<2560>();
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
    clear_saved_registers();
    body(stack_pointer());
    std::hint::black_box(&reserved);
}
