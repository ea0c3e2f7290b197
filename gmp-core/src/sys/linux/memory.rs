//! Linux's advice about memory, and its limits on it.

use super::{proc, seccomp};
use crate::sys::check;
use crate::sys::common::{Room, page_size};
use crate::sys::memo::Memo;
use libc::c_int;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, ptr};

pub(in crate::sys) const MAP_STACK: c_int = libc::MAP_STACK;
const MADV_GUARD_INSTALL: c_int = 102;
/// Stands for the calling thread's pidfd, from Linux 6.15 on.
const PIDFD_SELF: c_int = -10_000;
const DEFAULT_MAPPING_LIMIT: usize = 65_530;

/// Both are false until the first marker has been tried.
static MARKERS_WORK: AtomicBool = AtomicBool::new(false);
static MARKERS_ARE_IGNORED: AtomicBool = AtomicBool::new(false);
static BULK_REFUSED: AtomicBool = AtomicBool::new(false);

unsafe fn advise(range: &Range<usize>, advice: c_int) -> io::Result<()> {
    // SAFETY: the caller's promise.
    check(unsafe { libc::madvise(range.start as *mut _, range.len(), advice) }).map(drop)
}

/// Whether advice was refused in the way that it is for locked memory.
fn is_locked(advised: io::Result<()>) -> bool {
    advised.is_err_and(|error| error.raw_os_error() == Some(libc::EINVAL))
}

/// Sees to it that a touch makes one page resident, and nothing else makes any.
///
/// After `mlockall(MCL_FUTURE)` the kernel would fill the whole range as it becomes accessible. Locking each page at
/// its first touch still keeps it out of swap, which is what the program asked for.
///
/// # Safety
/// `range` is a new mapping.
pub(in crate::sys) unsafe fn keep_sparse(range: &Range<usize>) {
    // SAFETY: it holds nothing yet. The first call fails only where there are no huge pages.
    unsafe {
        _ = advise(range, libc::MADV_NOHUGEPAGE);
        if is_locked(advise(range, libc::MADV_DONTNEED)) {
            // It has its effect even where it reports that it could not fill an inaccessible range.
            libc::syscall(libc::SYS_mlock2, range.start, range.len(), libc::MLOCK_ONFAULT);
        }
    }
}

/// # Safety
/// Nobody needs the contents of `range`.
pub(in crate::sys) unsafe fn release(range: &Range<usize>) {
    // SAFETY: the caller's promise. Before Linux 5.18, locked pages just stay.
    unsafe {
        if is_locked(advise(range, libc::MADV_DONTNEED)) {
            _ = advise(range, libc::MADV_DONTNEED_LOCKED);
        }
    }
}

/// Puts `range` in core files, or leaves it out. False if refused. A signal handler may call this.
pub(crate) fn set_dumped(range: &Range<usize>, dumped: bool) -> bool {
    // SAFETY: advice that changes no contents.
    unsafe { advise(range, if dumped { libc::MADV_DODUMP } else { libc::MADV_DONTDUMP }) }.is_ok()
}

/// Has `fork` copy `range`, or leave it unmapped in the child. If refused, it may have been done for a part.
///
/// # Safety
/// A child uses nothing that it does not inherit.
pub(crate) unsafe fn set_inherited(range: &Range<usize>, inherited: bool) -> bool {
    // SAFETY: the caller's promise.
    unsafe { advise(range, if inherited { libc::MADV_DOFORK } else { libc::MADV_DONTFORK }) }.is_ok()
}

/// Guards `range` in the page tables, which splits no mapping. Returns false where that cannot be
/// done: before Linux 6.13, in locked memory, and under emulators that only claim to do it.
///
/// # Safety
/// `range` is whole reserved pages, which are accessible and hold nothing.
pub(crate) unsafe fn install_guard_marker(range: &Range<usize>) -> bool {
    // SAFETY: the caller's promise.
    if MARKERS_ARE_IGNORED.load(Relaxed) || unsafe { advise(range, MADV_GUARD_INSTALL) }.is_err() {
        return false;
    }
    MARKERS_WORK.load(Relaxed) || {
        // SAFETY: as above.
        let works = unsafe { is_inaccessible(range.end - page_size()) };
        if works { &MARKERS_WORK } else { &MARKERS_ARE_IGNORED }.store(true, Relaxed);
        works
    }
}

/// Whether [`prepare_in_bulk`] may be tried.
pub(crate) fn can_prepare_in_bulk() -> bool {
    MARKERS_WORK.load(Relaxed) && !BULK_REFUSED.load(Relaxed) && seccomp::allows_rare_calls()
}

/// Puts markers in `guards` and makes `pages` resident, with one system call for each list, and no fault.
/// Returns whether every marker is in place.
///
/// # Safety
/// `guards` are as [`install_guard_marker`] demands, and [`can_prepare_in_bulk`] has just said yes.
pub(crate) unsafe fn prepare_in_bulk(
    guards: impl Iterator<Item = Range<usize>>,
    pages: impl Iterator<Item = Range<usize>>,
) -> bool {
    unsafe fn advise_all(ranges: impl Iterator<Item = Range<usize>>, advice: c_int) -> bool {
        let list: Vec<_> = ranges
            .map(|range| libc::iovec { iov_base: range.start as *mut _, iov_len: range.len() })
            .collect();
        // SAFETY: the caller's promise, and the pointer and length are a live slice's.
        let advised = unsafe {
            libc::syscall(libc::SYS_process_madvise, PIDFD_SELF, list.as_ptr(), list.len(), advice, 0)
        };
        usize::try_from(advised) == Ok(list.iter().map(|range| range.iov_len).sum())
    }
    // SAFETY: the caller's promise. Making a page resident changes no contents.
    unsafe {
        let guarded = advise_all(guards, MADV_GUARD_INSTALL);
        if guarded {
            _ = advise_all(pages, libc::MADV_POPULATE_WRITE)
        } else {
            BULK_REFUSED.store(true, Relaxed)
        }
        guarded
    }
}

/// Whether a write to `address` would fault. It needs no descriptor, and a signal handler may call it.
///
/// # Safety
/// The few words from there on hold nothing.
pub(crate) unsafe fn is_inaccessible(address: usize) -> bool {
    // SAFETY: the kernel checks the pointer, and writes only a description of the signal stack there.
    unsafe {
        let errno = libc::__errno_location();
        let earlier = *errno;
        libc::sigaltstack(ptr::null(), address as *mut _) != 0 && errno.replace(earlier) == libc::EFAULT
    }
}

/// How many mappings the process may have. gVisor reports the largest `int`, and is itself a process of a host
/// with a real limit.
pub(crate) fn mapping_limit() -> usize {
    let reported = proc::number("/proc/sys/vm/max_map_count");
    reported.filter(|&limit| limit < c_int::MAX as usize).unwrap_or(DEFAULT_MAPPING_LIMIT)
}

/// How many mappings the process has. It takes about a microsecond for each.
pub(crate) fn count_mappings() -> Option<usize> {
    let maps = BufReader::new(std::fs::File::open("/proc/self/maps").ok()?);
    maps.split(b'\n').try_fold(0, |count, line| line.ok().map(|_| count + 1))
}

/// What the limits leave. Without `/proc`, the process is taken to use only `reserved` and `committed` bytes.
pub(crate) fn room(reserved: usize, committed: usize) -> Room {
    const STRICT: usize = 2;
    static OVERCOMMIT: Memo = Memo::new(|| proc::number("/proc/sys/vm/overcommit_memory").unwrap_or(0));
    let left = |resource, row: &str, at_least: usize| {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
        // SAFETY: a valid out-pointer.
        unsafe { libc::getrlimit(resource, &mut limit) };
        let used = || proc::field("/proc/self/status", row).map_or(at_least, |kib| kib << 10);
        (limit.rlim_cur != libc::RLIM_INFINITY).then(|| (limit.rlim_cur as usize).saturating_sub(used()))
    };
    let uncommitted = || {
        let [limit, used] = ["CommitLimit", "Committed_AS"].map(|row| proc::field("/proc/meminfo", row));
        Some(limit?.saturating_sub(used?) << 10)
    };
    let commit = [
        left(libc::RLIMIT_DATA, "VmData", committed),
        (OVERCOMMIT.get() == STRICT).then(uncommitted).flatten(),
    ];
    Room {
        address_space: left(libc::RLIMIT_AS, "VmSize", reserved),
        commit: commit.into_iter().flatten().min(),
    }
}
