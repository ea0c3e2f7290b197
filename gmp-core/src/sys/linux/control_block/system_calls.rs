//! System calls behind more than one of the functions that gmp defines in a static link.

use libc::{c_int, c_long, cpu_set_t};

/// As the system call, but it clears the part of the set that the kernel has not filled.
pub(super) unsafe fn get_affinity(id: c_long, size: usize, set: *mut cpu_set_t) -> c_long {
    // SAFETY: the caller gives a set of that size.
    unsafe {
        let filled = libc::syscall(libc::SYS_sched_getaffinity, id, size, set);
        if let Ok(filled) = usize::try_from(filled) {
            set.cast::<u8>().add(filled).write_bytes(0, size - filled);
        }
        filled.min(0)
    }
}

/// Sends a signal to the calling kernel thread.
pub(super) fn raise(signal: c_int) -> c_long {
    // SAFETY: calls without pointers.
    unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), libc::syscall(libc::SYS_gettid), signal) }
}
