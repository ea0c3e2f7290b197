//! Changing stacks, with unwind information that is right at every instruction.
//!
//! A profiler's signal may arrive in the middle of a switch, and its handler unwinds from there. Inline assembly
//! cannot describe what it does to the stack pointer, since the compiler writes the surrounding function's unwind
//! information. So the inline parts only jump, and the pushes are in functions of their own.
//!
//! Whichever side is not running has the same record at its stack pointer. One description therefore holds
//! both before and after the instruction that changes stacks.
//!
//! ```text
//!  x86-64    │ rbx │ rbp │ resume address │ the frames …
//!  aarch64   │ x29 │ resume address │ x19 │ unused │ the frames …
//!            ▲ saved stack pointer
//! ```
//!
//! The other callee-saved registers are declared as overwritten, so the compiler saves only those in use.
//!
//! The processor predicts returns from a stack of calls. A switch is all jumps, so a goroutine finds there the calls
//! with which the last one came to its wait. If both run the same code, its returns are predicted too.

pub(crate) use imp::{call_on, enter, leave, prepare};

/// The first function on a stack. It gets [`enter`]'s `value` and `link`, and the top of its frames.
pub(crate) type Entry = unsafe extern "C" fn(value: usize, link: *mut usize, top: usize) -> !;

/// What [`leave`] hands to [`enter`].
pub(crate) struct Left {
    pub value: usize,
    pub is_final: bool,
    pub stack_pointer: usize,
}

/// gdb ends a backtrace where a caller's frame lies below its callee's, unless that is a signal's frame.
#[cfg(target_os = "linux")]
macro_rules! may_change_stacks {
    () => {
        ".cfi_signal_frame"
    };
}
#[cfg(not(target_os = "linux"))]
macro_rules! may_change_stacks {
    () => {
        ""
    };
}

#[cfg(target_arch = "x86_64")]
mod imp {
    use super::{Entry, Left};
    use std::arch::{asm, naked_asm};

    /// Makes the first [`enter`] call `entry`, and returns the stack pointer for it.
    ///
    /// # Safety
    /// `top` is aligned to 16, and the memory below it is an unused stack.
    #[inline]
    pub(crate) unsafe fn prepare(top: usize, entry: Entry) -> usize {
        let record = [entry as usize, 0, (start as *const ()).addr() + 1];
        // SAFETY: the caller's promise.
        unsafe { ((top - size_of_val(&record)) as *mut [usize; 3]).write(record) };
        top - size_of_val(&record)
    }

    /// Saves the caller's stack pointer in `link`, and runs the other stack until it [leaves](leave).
    ///
    /// # Safety
    /// `stack_pointer` is from [`prepare`] or a [`Left`] that is not final, and is used once. `link` is writable.
    #[inline(always)]
    pub(crate) unsafe fn enter(value: usize, link: *mut usize, stack_pointer: usize) -> Left {
        let (returned, is_final, left_at): (usize, usize, usize);
        // SAFETY: the caller's promise. Every register that `leave` does not restore is declared.
        unsafe {
            asm!("lea rax, [rip + 2f]", "jmp {}", "2:", sym switch_in, inlateout("rdi") value => returned, inlateout("rsi") link => left_at,
                in("rdx") stack_pointer, lateout("rcx") is_final,
                lateout("r12") _, lateout("r13") _, lateout("r14") _, lateout("r15") _, clobber_abi("sysv64"));
        }
        Left { value: returned, is_final: is_final != 0, stack_pointer: left_at }
    }

    /// Ends the current [`enter`], and returns the value of the next.
    ///
    /// # Safety
    /// `link` is the one given to the `enter` that the caller runs within.
    #[inline(always)]
    pub(crate) unsafe fn leave(value: usize, link: *mut usize, is_final: bool) -> usize {
        let next;
        // SAFETY: the caller's promise. Every register that `enter` does not restore is declared.
        unsafe {
            asm!("lea rax, [rip + 2f]", "jmp {}", "2:", sym switch_out, inlateout("rdi") value => next,
                in("rdx") link, in("rcx") usize::from(is_final),
                lateout("r12") _, lateout("r13") _, lateout("r14") _, lateout("r15") _, clobber_abi("sysv64"));
        }
        next
    }

    #[unsafe(naked)]
    unsafe extern "C" fn switch_in() {
        naked_asm!(
            ".cfi_startproc; .cfi_def_cfa_offset 0; .cfi_register rip, rax",
            "push rax; .cfi_def_cfa_offset 8; .cfi_offset rip, -8",
            "push rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16",
            "push rbx; .cfi_def_cfa_offset 24; .cfi_offset rbx, -24",
            "mov [rsi], rsp",
            "mov rsp, rdx",
            "pop rbx; .cfi_def_cfa_offset 16; .cfi_same_value rbx",
            "pop rbp; .cfi_def_cfa_offset 8; .cfi_same_value rbp",
            "pop rax; .cfi_def_cfa_offset 0; .cfi_register rip, rax",
            "jmp rax",
            ".cfi_endproc",
        )
    }

    #[unsafe(naked)]
    unsafe extern "C" fn switch_out() {
        naked_asm!(
            ".cfi_startproc; .cfi_def_cfa_offset 0; .cfi_register rip, rax",
            "push rax; .cfi_def_cfa_offset 8; .cfi_offset rip, -8",
            "push rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16",
            "push rbx; .cfi_def_cfa_offset 24; .cfi_offset rbx, -24",
            "mov rsi, rsp",
            "mov rsp, [rdx]",
            "pop rbx; .cfi_def_cfa_offset 16; .cfi_same_value rbx",
            "pop rbp; .cfi_def_cfa_offset 8; .cfi_same_value rbp",
            "pop rax; .cfi_def_cfa_offset 0; .cfi_register rip, rax",
            "jmp rax",
            ".cfi_endproc",
        )
    }

    /// The outermost frame of a stack, where backtraces end. It begins after the `nop`, since an unwinder
    /// looks up the byte before a resume address.
    #[unsafe(naked)]
    unsafe extern "C" fn start() {
        naked_asm!(
            ".cfi_startproc; .cfi_undefined rip",
            "nop",
            "mov rdx, rsp",
            "lea rax, [rip + 2f]",
            "push rax",
            "jmp rbx",
            "2: ud2",
            ".cfi_endproc",
        )
    }

    /// Calls `function(argument)` on the stack below `top`, having stored in `left_at` where the frames on
    /// the caller's stack end. Backtraces lead on through the caller.
    ///
    /// # Safety
    /// `top` is aligned to 16, the memory below it is an unused stack, and the call itself is sound.
    #[unsafe(naked)]
    pub(crate) unsafe extern "C" fn call_on(
        argument: *mut (),
        function: unsafe extern "C" fn(*mut ()),
        top: usize,
        left_at: *mut usize,
    ) {
        naked_asm!(
            ".cfi_startproc",
            may_change_stacks!(),
            "push rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16",
            "mov rbp, rsp; .cfi_def_cfa_register rbp",
            "mov [rcx], rsp",
            "mov rsp, rdx",
            "call rsi",
            "mov rsp, rbp",
            "pop rbp; .cfi_def_cfa rsp, 8; .cfi_same_value rbp",
            "ret",
            ".cfi_endproc",
        )
    }
}

/// Each function's contract is that of its namesake above.
#[cfg(target_arch = "aarch64")]
mod imp {
    use super::{Entry, Left};
    use std::arch::{asm, naked_asm};

    /// `bti j`, for where an indirect jump arrives. It does nothing unless the program has branch protection.
    macro_rules! landing_pad {
        () => {
            "hint #36"
        };
    }

    #[inline]
    pub(crate) unsafe fn prepare(top: usize, entry: Entry) -> usize {
        let record = [0, (start as *const ()).addr() + 4, entry as usize, 0];
        // SAFETY: the caller's promise.
        unsafe { ((top - size_of_val(&record)) as *mut [usize; 4]).write(record) };
        top - size_of_val(&record)
    }

    #[inline(always)]
    pub(crate) unsafe fn enter(value: usize, link: *mut usize, stack_pointer: usize) -> Left {
        let (returned, is_final, left_at): (usize, usize, usize);
        // SAFETY: the caller's promise. Every register that `leave` does not restore is declared.
        unsafe {
            asm!("adr x30, 2f", "b {}", "2:", landing_pad!(), sym switch_in, inlateout("x0") value => returned, inlateout("x1") link => left_at,
                in("x2") stack_pointer, lateout("x3") is_final,
                lateout("x20") _, lateout("x21") _, lateout("x22") _, lateout("x23") _, lateout("x24") _,
                lateout("x25") _, lateout("x26") _, lateout("x27") _, lateout("x28") _, clobber_abi("C"));
        }
        Left { value: returned, is_final: is_final != 0, stack_pointer: left_at }
    }

    #[inline(always)]
    pub(crate) unsafe fn leave(value: usize, link: *mut usize, is_final: bool) -> usize {
        let next;
        // SAFETY: the caller's promise. Every register that `enter` does not restore is declared.
        unsafe {
            asm!("adr x30, 2f", "b {}", "2:", landing_pad!(), sym switch_out, inlateout("x0") value => next,
                in("x2") link, in("x3") usize::from(is_final),
                lateout("x20") _, lateout("x21") _, lateout("x22") _, lateout("x23") _, lateout("x24") _,
                lateout("x25") _, lateout("x26") _, lateout("x27") _, lateout("x28") _, clobber_abi("C"));
        }
        next
    }

    // Apple's assembler takes `;` for a comment, so each directive has its own line.
    macro_rules! push_record {
        () => {
            "stp x29, x30, [sp, #-32]!
            .cfi_def_cfa_offset 32
            .cfi_offset x29, -32
            .cfi_offset x30, -24
            str x19, [sp, #16]
            .cfi_offset x19, -16"
        };
    }

    macro_rules! pop_record {
        () => {
            "ldr x19, [sp, #16]
            .cfi_restore x19
            ldp x29, x30, [sp], #32
            .cfi_def_cfa_offset 0
            .cfi_restore x29
            .cfi_restore x30"
        };
    }

    #[unsafe(naked)]
    unsafe extern "C" fn switch_in() {
        naked_asm!(
            ".cfi_startproc",
            push_record!(),
            "mov x3, sp",
            "str x3, [x1]",
            "mov sp, x2",
            pop_record!(),
            "br x30",
            ".cfi_endproc",
        )
    }

    #[unsafe(naked)]
    unsafe extern "C" fn switch_out() {
        naked_asm!(
            ".cfi_startproc",
            push_record!(),
            "mov x1, sp",
            "ldr x2, [x2]",
            "mov sp, x2",
            pop_record!(),
            "br x30",
            ".cfi_endproc",
        )
    }

    #[unsafe(naked)]
    unsafe extern "C" fn start() {
        naked_asm!(
            ".cfi_startproc",
            ".cfi_undefined x30",
            "nop",
            landing_pad!(),
            "mov x2, sp",
            "adr x30, 2f",
            "mov x16, x19", // a function's own landing pad admits a jump only through this register
            "br x16",
            "2: brk #1",
            ".cfi_endproc",
        )
    }

    #[unsafe(naked)]
    pub(crate) unsafe extern "C" fn call_on(
        argument: *mut (),
        function: unsafe extern "C" fn(*mut ()),
        top: usize,
        left_at: *mut usize,
    ) {
        naked_asm!(
            ".cfi_startproc",
            may_change_stacks!(),
            push_record!(),
            "mov x29, sp",
            ".cfi_def_cfa_register x29",
            "str x29, [x3]",
            "mov sp, x2",
            "blr x1",
            "mov sp, x29",
            ".cfi_def_cfa_register sp",
            pop_record!(),
            "ret",
            ".cfi_endproc",
        )
    }
}
