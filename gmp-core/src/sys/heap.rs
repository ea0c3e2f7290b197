//! Asking the C library to give the heap's free pages back. Only glibc needs that: the others do it by themselves.

use std::time::Duration;

/// Whether [`trim`] can do anything.
pub(crate) const KEEPS_FREE_PAGES: bool = cfg!(all(not(loom), target_os = "linux", target_env = "gnu"));

/// The bytes of the process's memory that are resident and are not a file's, if that is known.
pub(crate) fn resident() -> Option<usize> {
    #[cfg(target_os = "linux")]
    return super::os::proc::field("/proc/self/status", "RssAnon").map(|kibibytes| kibibytes << 10);
    #[cfg(not(target_os = "linux"))]
    None
}

/// Gives back each whole page within a free piece of the heap, and returns the CPU time that it took. Each arena is
/// locked while it has its turn.
pub(crate) fn trim() -> Duration {
    let thread = super::ThreadProbe::current();
    let start = thread.cpu_time().unwrap_or(0);
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        type Trim = unsafe extern "C" fn(usize) -> libc::c_int;
        #[cfg(not(target_feature = "crt-static"))]
        let trim: Option<Trim> = Some(libc::malloc_trim);
        // A static link that has another `malloc` must not be made to take glibc's too.
        #[cfg(target_feature = "crt-static")]
        // SAFETY: that is the function's signature.
        let trim = super::control_block::linking::linked!("malloc_trim")
            .map(|at| unsafe { std::mem::transmute::<usize, Trim>(at) });
        // SAFETY: it takes the number of bytes to leave at the heap's end.
        trim.inspect(|trim| _ = unsafe { trim(0) });
    }
    Duration::from_nanos(thread.cpu_time().unwrap_or(0).saturating_sub(start))
}
