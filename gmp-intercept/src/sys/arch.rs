//! The few things that only assembly can do.

use libc::c_long;
use std::arch::asm;

/// A system call. An error is its negated number.
///
/// This stands in for glibc's `syscall`, which an allocator may call before it is safe to look that up.
#[inline(always)]
pub(super) unsafe fn syscall(number: c_long, [a, b, c, d, e, f]: [c_long; 6]) -> c_long {
    let result;
    // SAFETY: the kernel's calling convention, and invariant 1.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d,
            in("r8") e, in("r9") f, lateout("rcx") _, lateout("r11") _, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("svc 0", in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c, in("x3") d,
            in("x4") e, in("x5") f, options(nostack));
    }
    result
}

/// The body of a naked function that sets the byte `{flag}` and goes on to `{target}`, leaving no frame.
#[cfg(target_arch = "x86_64")]
macro_rules! flag_and_jump {
    () => {
        "mov r11, [rip + {flag}@GOTPCREL]; mov byte ptr [r11], 1; jmp [rip + {target}@GOTPCREL]"
    };
}
#[cfg(target_arch = "aarch64")]
macro_rules! flag_and_jump {
    () => {
        "adrp x16, :got:{flag}; ldr x16, [x16, :got_lo12:{flag}]; mov w17, #1; strb w17, [x16]; b {target}"
    };
}
pub(super) use flag_and_jump;

/// The body of a naked function with two arguments, which goes on to what `{choose}` gives for its return address.
#[cfg(target_arch = "x86_64")]
macro_rules! jump_where_told {
    () => {
        "push rdi; push rsi; push rax; mov rdi, [rsp + 24]; call {choose}; pop rsi; pop rsi; pop rdi; jmp rax"
    };
}
#[cfg(target_arch = "aarch64")]
macro_rules! jump_where_told {
    () => {
        "stp x0, x1, [sp, #-32]!; str x30, [sp, #16]; mov x0, x30; bl {choose}; mov x16, x0
        ldr x30, [sp, #16]; ldp x0, x1, [sp], #32; br x16"
    };
}
pub(super) use jump_where_told;

/// The body of a naked function that calls `{setjmp}` with its first argument and then, unless that has returned a
/// second time, its second argument with its third.
#[cfg(target_arch = "x86_64")]
macro_rules! call_after_setjmp {
    () => {
        ".cfi_startproc
        sub rsp, 24; .cfi_adjust_cfa_offset 24; mov [rsp], rsi; mov [rsp + 8], rdx
        xor esi, esi; call [rip + {setjmp}@GOTPCREL]; test eax, eax; jnz 2f
        mov rdi, [rsp + 8]; call [rsp]
        2: add rsp, 24; .cfi_adjust_cfa_offset -24; ret
        .cfi_endproc"
    };
}
#[cfg(target_arch = "aarch64")]
macro_rules! call_after_setjmp {
    () => {
        ".cfi_startproc
        stp x29, x30, [sp, #-32]!; .cfi_def_cfa_offset 32; .cfi_offset x29, -32; .cfi_offset x30, -24
        mov x29, sp; stp x1, x2, [sp, #16]
        mov w1, #0; bl {setjmp}; cbnz w0, 2f
        ldp x1, x0, [sp, #16]; blr x1
        2: ldp x29, x30, [sp], #32; .cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30; ret
        .cfi_endproc"
    };
}
pub(super) use call_after_setjmp;

/// The body of a stub, which jumps to entry number `.Lgmp_index` of `{table}`.
#[cfg(target_arch = "x86_64")]
#[doc(hidden)]
#[macro_export]
macro_rules! __jump_through_table {
    () => {
        "mov r11, [rip + {table}@GOTPCREL]; jmp qword ptr [r11 + 8 * .Lgmp_index]"
    };
}
#[cfg(target_arch = "aarch64")]
#[doc(hidden)]
#[macro_export]
macro_rules! __jump_through_table {
    () => {
        "adrp x16, :got:{table}; ldr x16, [x16, :got_lo12:{table}]; ldr x16, [x16, #8 * .Lgmp_index]; br x16"
    };
}
