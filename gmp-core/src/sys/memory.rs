//! Reserving, guarding and releasing address space.

use super::{check, os};
use std::io;
use std::ops::Range;
use std::ptr;

pub(crate) use os::{install_guard_marker, mapping_limit};

pub(crate) fn page_size() -> usize {
    // SAFETY: a query without pointers.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Reserves `len` bytes that cost memory only once touched.
pub(crate) fn reserve(len: usize) -> io::Result<Range<usize>> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_NORESERVE | os::MAP_STACK;
    // SAFETY: a new mapping at an address of the kernel's choice.
    let start = unsafe { libc::mmap(ptr::null_mut(), len, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
    if start == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    let range = start.expose_provenance()..start.addr() + len;
    os::refuse_huge_pages(&range);
    Ok(range)
}

/// # Safety
/// `range` came from [`reserve`], and nothing in it is used again if this succeeds.
pub(crate) unsafe fn unreserve(range: &Range<usize>) -> io::Result<()> {
    // SAFETY: the caller's promise.
    check(unsafe { libc::munmap(range.start as *mut _, range.len()) }).map(drop)
}

/// Gives the pages of `range` back to the system. Guards stay.
///
/// # Safety
/// `range` is whole pages from [`reserve`], whose contents nobody needs.
pub(crate) unsafe fn release(range: &Range<usize>) {
    // SAFETY: the caller's promise. Locked memory refuses, and just stays resident.
    unsafe { libc::madvise(range.start as *mut _, range.len(), os::MADV_RELEASE) };
}

/// Makes every access to `range` fault, or allows access again.
///
/// # Safety
/// `range` is whole pages from [`reserve`], which hold nothing.
pub(crate) unsafe fn protect(range: &Range<usize>, forbidden: bool) -> io::Result<()> {
    let access = if forbidden { libc::PROT_NONE } else { libc::PROT_READ | libc::PROT_WRITE };
    // SAFETY: the caller's promise.
    check(unsafe { libc::mprotect(range.start as *mut _, range.len(), access) }).map(drop)
}
