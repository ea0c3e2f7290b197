//! The unwind tables of the program and its libraries.

use libc::{c_int, c_void, dl_phdr_info};

/// A module's `.eh_frame_hdr`, and the read-only segments among which its `.eh_frame` is.
pub(super) struct Tables<'a> {
    pub header: &'a [u8],
    pub segments: Vec<&'a [u8]>,
}

/// Calls `read` with the tables of the module whose code is at `address`. The loader's lock keeps it loaded meanwhile.
pub(super) fn with_tables<T>(address: usize, mut read: impl FnMut(Tables<'_>) -> Option<T>) -> Option<T> {
    type Visit<'a> = &'a mut dyn FnMut(&dl_phdr_info) -> bool;
    unsafe extern "C" fn call(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and `visit` is the one given below.
        unsafe { (*visit.cast::<Visit<'_>>())(&*info).into() }
    }
    let mut result = None;
    let mut visit: Visit<'_> = &mut |info| {
        // SAFETY: there are `dlpi_phnum` program headers.
        let headers =
            || (0..usize::from(info.dlpi_phnum)).map(|index| unsafe { &*info.dlpi_phdr.add(index) });
        let range = |header: &libc::Elf64_Phdr| {
            let start = info.dlpi_addr.wrapping_add(header.p_vaddr) as usize;
            start..start + header.p_memsz as usize
        };
        let has_code =
            |header: &libc::Elf64_Phdr| header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_X != 0;
        if !headers().any(|header| has_code(header) && range(header).contains(&address)) {
            return false;
        }
        let constant = |kind| {
            let is_constant = move |header: &&libc::Elf64_Phdr| {
                header.p_type == kind && header.p_flags & (libc::PF_R | libc::PF_W) == libc::PF_R
            };
            // SAFETY: the segment is mapped readable and is not written, and it is lent only during this call.
            headers().filter(is_constant).map(range).map(|range| unsafe {
                std::slice::from_raw_parts(std::ptr::with_exposed_provenance::<u8>(range.start), range.len())
            })
        };
        let header = constant(libc::PT_GNU_EH_FRAME).next();
        result =
            header.and_then(|header| read(Tables { header, segments: constant(libc::PT_LOAD).collect() }));
        true
    };
    // SAFETY: `call` expects just this pointer.
    unsafe { libc::dl_iterate_phdr(Some(call), (&raw mut visit).cast()) };
    result
}
