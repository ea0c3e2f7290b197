//! Reserving, guarding and releasing address space.

use super::{check, os};
use std::io;
use std::ops::Range;
use std::ptr;

pub(crate) use super::common::page_size;
pub(crate) use os::memory::{
    can_prepare_in_bulk, count_mappings, install_guard_marker, is_inaccessible, mapping_limit,
    prepare_in_bulk, room, set_dumped, set_inherited,
};

/// Reserves `len` inaccessible bytes, if `spare` more could be mapped besides. Both are whole pages. Once [`protect`]
/// allows access, they cost memory only as they are touched.
pub(crate) fn reserve(len: usize, spare: usize) -> io::Result<Range<usize>> {
    // SAFETY: a new mapping at an address of the kernel's choice, of which the lower part is never used.
    unsafe {
        let both = map(ptr::null_mut(), spare + len, 0)?;
        if spare > 0 {
            unreserve(&(both.start..both.start + spare)).inspect_err(|_| _ = unreserve(&both))?;
        }
        Ok(both.start + spare..both.end)
    }
}

/// Makes `range` as [`reserve`] left it. That frees its guards and page tables too, which [`release`] does not.
///
/// # Safety
/// `range` is whole pages from [`reserve`], whose contents nobody needs. After a failure it may be unmapped, so it
/// is then never used, or unreserved.
pub(crate) unsafe fn renew(range: &Range<usize>) -> io::Result<()> {
    // SAFETY: the caller's promise.
    unsafe { map(range.start as *mut _, range.len(), libc::MAP_FIXED) }.map(drop)
}

/// Reserves just `range`, unless something is mapped there.
pub(crate) fn reserve_if_free(range: &Range<usize>) {
    // SAFETY: without `MAP_FIXED` the address is a hint, and nothing is replaced. A mapping elsewhere is never used.
    unsafe {
        if let Ok(mapped) = map(range.start as *mut _, range.len(), 0)
            && mapped != *range
        {
            _ = unreserve(&mapped);
        }
    }
}

unsafe fn map(at: *mut libc::c_void, len: usize, placement: libc::c_int) -> io::Result<Range<usize>> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_NORESERVE | os::memory::MAP_STACK | placement;
    // SAFETY: the caller's promise.
    let start = unsafe { libc::mmap(at, len, libc::PROT_NONE, flags, -1, 0) };
    if start == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    let range = start.expose_provenance()..start.addr() + len;
    // SAFETY: it has just been mapped.
    unsafe { os::memory::keep_sparse(&range) };
    Ok(range)
}

/// # Safety
/// `range` came from [`reserve`], and nothing in it is used again if this succeeds.
pub(crate) unsafe fn unreserve(range: &Range<usize>) -> io::Result<()> {
    // SAFETY: the caller's promise.
    check(unsafe { libc::munmap(range.start as *mut _, range.len()) }).map(drop)
}

/// Gives the pages of `range` back to the system, unless it refuses. Guards stay.
///
/// # Safety
/// `range` is whole pages from [`reserve`], whose contents nobody needs.
pub(crate) unsafe fn release(range: &Range<usize>) {
    // SAFETY: the caller's promise.
    unsafe { os::memory::release(range) }
}

/// Like [`release`], for the whole pages within `range`. On Linux they are then zero, unless the system has refused.
///
/// # Safety
/// `range` is private anonymous memory, whose contents nobody needs.
pub(crate) unsafe fn release_within(range: Range<usize>) {
    let page = page_size();
    let pages = range.start.next_multiple_of(page)..range.end / page * page;
    if !pages.is_empty() {
        // SAFETY: the caller's promise.
        unsafe { os::memory::release(&pages) }
    }
}

/// Whether a page that is released loses its contents at once, and not at some later time.
pub(crate) const RELEASES_AT_ONCE: bool = cfg!(target_os = "linux");

/// Makes every access to `range` fault, or allows access. A signal handler may call this.
///
/// # Safety
/// `range` is whole pages from [`reserve`]. To be forbidden, they hold nothing.
pub(crate) unsafe fn protect(range: &Range<usize>, forbidden: bool) -> io::Result<()> {
    let access = if forbidden { libc::PROT_NONE } else { libc::PROT_READ | libc::PROT_WRITE };
    // SAFETY: the caller's promise.
    check(unsafe { libc::mprotect(range.start as *mut _, range.len(), access) }).map(drop)
}
