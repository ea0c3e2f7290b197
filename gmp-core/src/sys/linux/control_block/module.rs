//! The thread-locals of a *module*: the program, or one shared library.

use super::thread_pointer::at;
use libc::{c_int, c_void};
use std::ops::Range;

pub(super) struct Module {
    /// Its place in each thread's table of modules.
    pub number: usize,
    /// Where the thread that asked has them. They start at 0 if it has not used them yet, and they are dynamic.
    pub locals: Range<usize>,
    /// The first values of those that do not start as zero, which come first.
    image: Range<usize>,
    #[cfg(target_env = "musl")]
    pub alignment: usize,
    /// It is the one that gmp is in.
    pub is_own: bool,
}

impl Module {
    /// Every module that has thread-locals.
    pub(super) fn all() -> Vec<Self> {
        unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
            // SAFETY: the loader passes a valid description with its headers, and `all` is the one given below.
            let (info, headers, all) = unsafe {
                let headers = std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
                (&*info, headers, &mut *all.cast::<Vec<Module>>())
            };
            let segment = |header: &libc::Elf64_Phdr, len: u64| {
                let start = info.dlpi_addr.wrapping_add(header.p_vaddr) as usize;
                start..start + len as usize
            };
            let own = (visit as *const ()).addr();
            let has_gmp = |header: &libc::Elf64_Phdr| {
                header.p_type == libc::PT_LOAD && segment(header, header.p_memsz).contains(&own)
            };
            all.extend(headers.iter().filter(|header| header.p_type == libc::PT_TLS).map(|tls| Module {
                number: info.dlpi_tls_modid,
                locals: info.dlpi_tls_data.addr()..info.dlpi_tls_data.addr() + tls.p_memsz as usize,
                image: segment(tls, tls.p_filesz),
                #[cfg(target_env = "musl")]
                alignment: tls.p_align as usize,
                is_own: headers.iter().any(has_gmp),
            }));
            0
        }
        let mut all = Vec::new();
        // SAFETY: `visit` expects just this pointer.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut all).cast()) };
        all
    }

    /// Gives the thread-locals at `start` their first values.
    ///
    /// # Safety
    /// The module is still loaded, those are one thread's thread-locals of it, and nothing refers to them.
    #[inline]
    pub(super) unsafe fn restore(&self, start: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            at::<u8>(start, 0).copy_from_nonoverlapping(at(self.image.start, 0), self.image.len());
            at::<u8>(start + self.image.len(), 0).write_bytes(0, self.locals.len() - self.image.len());
        }
    }
}
