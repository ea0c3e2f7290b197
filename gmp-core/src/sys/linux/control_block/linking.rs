//! Naming the C library's private symbols, and taking the place of its functions.

/// The address of a symbol that the program may lack, if the link has brought it in.
macro_rules! linked {
    ($name:literal) => {{
        let address: usize;
        #[allow(unused_unsafe, reason = "a caller may have a block of its own")]
        // SAFETY: a load from the linker's table of addresses, which has 0 for a weak symbol that nothing defines.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!(
                concat!(".weak ", $name),
                concat!("mov {}, [rip + ", $name, "@GOTPCREL]"),
                out(reg) address,
                options(pure, nomem, nostack, preserves_flags),
            );
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!(
                concat!(".weak ", $name),
                concat!("adrp {0}, :got:", $name),
                concat!("ldr {0}, [{0}, :got_lo12:", $name, "]"),
                out(reg) address,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        Some(address).filter(|&address| address != 0)
    }};
}

#[cfg(target_arch = "x86_64")]
macro_rules! jump {
    () => {
        "jmp {}"
    };
}
#[cfg(target_arch = "aarch64")]
macro_rules! jump {
    () => {
        "b {}"
    };
}

/// Defines the C symbol `$name`, weakly, as the function `$function`.
///
/// The assembly must name no local symbol, or LLVM inlines no function with assembly out of the codegen unit that it
/// lands in. That may be corosensei's, and each switch would then take two system calls. So the size is a number and not
/// a distance between labels, and a `#[used]` static makes the function global.
macro_rules! export {
    ($name:ident = $function:path) => {
        const _: () = {
            #[used]
            static GLOBAL: core::sync::atomic::AtomicPtr<()> = core::sync::atomic::AtomicPtr::new($function as *mut ());
        };
        std::arch::global_asm!(
            ".pushsection .text.gmp_pthread_calls, \"ax\", %progbits",
            ".p2align 2",
            concat!(".weak ", stringify!($name)),
            concat!(".type ", stringify!($name), ", %function"),
            concat!(stringify!($name), ":"),
            ".cfi_startproc",
            $crate::sys::control_block::linking::jump!(),
            ".cfi_endproc",
            concat!(".size ", stringify!($name), ", {size}"),
            ".popsection",
            sym $function,
            size = const if cfg!(target_arch = "x86_64") { 5 } else { 4 },
        );
    };
}

pub(in crate::sys) use linked;
pub(super) use {export, jump};
