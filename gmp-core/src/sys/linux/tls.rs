//! Where the calling thread's thread-local memory is.

use crate::sys::arch;
use std::ffi::c_void;
use std::ops::Range;

/// The thread-local memory of one thread.
pub(crate) struct Layout {
    /// What lies above the thread's first frame: the blocks of the executable and of the libraries it
    /// started with (errno among them), the loader's spare room, and the thread's control block.
    pub main: Range<usize>,
    /// Blocks elsewhere: those of libraries loaded later.
    pub others: Vec<Range<usize>>,
    pub stamp: Stamp,
}

/// Describes the calling thread, whose outermost frame of interest is at `first_frame`.
pub(crate) fn layout(first_frame: usize) -> Option<Layout> {
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, layout: *mut c_void) -> libc::c_int {
        // SAFETY: the loader passes a valid description, and `layout` is the one given below.
        let (info, layout) = unsafe { (&*info, &mut *layout.cast::<Layout>()) };
        if info.dlpi_tls_modid == 0 {
            return 0;
        }
        // SAFETY: a module with thread-locals has program headers, `dlpi_phnum` of them.
        let headers = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        let len = headers.iter().find(|header| header.p_type == libc::PT_TLS).map_or(0, |tls| tls.p_memsz);
        match info.dlpi_tls_data.addr() {
            0 => layout.stamp.modules = layout.stamp.modules.max(info.dlpi_tls_modid),
            start => layout.add(start..start + len as usize + 1), // a loop may hold the end's address
        }
        0
    }

    let main = first_frame..super::stack_bounds()?.end;
    let mut layout = Layout { main, others: Vec::new(), stamp: Stamp::default() };
    // SAFETY: `visit` expects just this pointer, and `pthread_self` takes nothing.
    let control_block = unsafe {
        libc::dl_iterate_phdr(Some(visit), (&raw mut layout).cast());
        libc::pthread_self() as usize
    };
    layout.add(control_block..control_block + 256);
    layout.stamp.sum = loader_state(layout.stamp.modules);
    Some(layout)
}

impl Layout {
    fn add(&mut self, block: Range<usize>) {
        if !self.main.contains(&block.start) {
            self.others.push(block);
        }
    }
}

/// Tells cheaply whether the thread has gained a block since its [`Layout`] was taken.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stamp {
    /// The highest module whose block the thread had yet to allocate, or 0.
    modules: usize,
    sum: usize,
}

impl Stamp {
    #[inline]
    pub(crate) fn is_current(self) -> bool {
        loader_state(self.modules) == self.sum
    }
}

/// Sums the first entries of glibc's table of this thread's blocks. Entries are two words each.
/// Entry -1 is the length. Entry 0 is a generation, which changes when the thread first touches a
/// library loaded since. Entry `n` is module `n`'s block, which is allocated on first use.
#[inline]
fn loader_state(modules: usize) -> usize {
    if !cfg!(target_env = "gnu") {
        return 0;
    }
    let table: usize;
    // SAFETY: the ABI puts the table's address in the control block, and only this thread resizes it.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, fs:[8]", out(reg) table, options(readonly, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mrs {0}, tpidr_el0", "ldr {0}, [{0}]", out(reg) table,
            options(readonly, nostack, preserves_flags));
        let generation = arch::peek(table);
        if modules == 0 {
            return generation;
        }
        let entries = 1..=modules.min(arch::peek(table - 16));
        entries.fold(generation, |sum, module| sum.wrapping_add(arch::peek(table + 16 * module)))
    }
}
