//! Facts about the whole process, and hooks at its start and its end.

use super::{barrier, os};
use std::ops::Range;
use std::sync::Once;

/// For before a runtime starts any thread. It takes microseconds in a process with one thread,
/// and otherwise some 10 ms.
pub(crate) fn prepare() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        barrier::init();
        stay_loaded();
        os::reserve_descriptors();
    });
}

/// Keeps `dlclose` from unmapping the library that gmp is in, if it is in one. Its threads, its fault handler and
/// its hooks at a thread's end would be left without code.
fn stay_loaded() {
    // musl and macOS never unload such a library.
    #[cfg(all(target_os = "linux", target_env = "gnu", not(target_feature = "crt-static")))]
    // SAFETY: all-zero is a valid value, which the call only fills in. The name is that of a loaded library.
    unsafe {
        let [own, program] = [(stay_loaded as *const ()).addr(), libc::getauxval(libc::AT_PHDR) as usize]
            .map(|at| {
                let mut info: libc::Dl_info = std::mem::zeroed();
                libc::dladdr(at as *const _, &mut info);
                info
            });
        if !own.dli_fname.is_null() && own.dli_fbase != program.dli_fbase {
            libc::dlopen(own.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
        }
    }
}

/// Has `hook` called when the process exits in an orderly way.
pub(crate) fn at_exit(hook: extern "C" fn()) {
    // SAFETY: a function with the right signature. It fails only for lack of memory.
    unsafe { libc::atexit(hook) };
}

/// How many threads the process has. Unknown without `/proc`, or without a spare descriptor.
#[cfg(target_os = "linux")]
pub(crate) fn thread_count() -> Option<usize> {
    os::proc::field("/proc/self/status", "Threads")
}

/// How many threads the process has.
#[cfg(target_os = "macos")]
pub(crate) fn thread_count() -> Option<usize> {
    let size = size_of::<libc::proc_taskinfo>() as libc::c_int;
    // SAFETY: all-zero is a valid value, and `size` is its size.
    unsafe {
        let mut info: libc::proc_taskinfo = std::mem::zeroed();
        let filled =
            libc::proc_pidinfo(libc::getpid(), libc::PROC_PIDTASKINFO, 0, (&raw mut info).cast(), size);
        (filled == size).then_some(info.pti_threadnum as usize)
    }
}

/// The token of each descriptor in an epoll set. Unknown without `/proc`, or without a spare descriptor.
pub(crate) fn epoll_tokens(set: std::os::fd::RawFd) -> Option<Vec<u64>> {
    let text = std::fs::read_to_string(format!("/proc/self/fdinfo/{set}")).ok()?;
    let token =
        |line: &str| u64::from_str_radix(line.split_once("data:")?.1.split_whitespace().next()?, 16).ok();
    text.lines().filter(|line| line.starts_with("tfd:")).map(token).collect()
}

/// The executable parts of the program and its libraries.
#[cfg(target_os = "linux")]
pub(crate) fn code_segments() -> Vec<Range<usize>> {
    unsafe extern "C" fn visit(
        info: *mut libc::dl_phdr_info,
        _: usize,
        found: *mut libc::c_void,
    ) -> libc::c_int {
        // SAFETY: the loader passes a valid description, and `found` is the one given below.
        let (info, found) = unsafe { (&*info, &mut *found.cast::<Vec<Range<usize>>>()) };
        for index in 0..usize::from(info.dlpi_phnum) {
            // SAFETY: there are `dlpi_phnum` program headers.
            let header = unsafe { &*info.dlpi_phdr.add(index) };
            if header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_X != 0 {
                let start = info.dlpi_addr.wrapping_add(header.p_vaddr) as usize;
                found.push(start..start + header.p_memsz as usize);
            }
        }
        0
    }
    let mut found = Vec::new();
    // SAFETY: `visit` expects just this pointer.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut found).cast()) };
    found
}

/// The code of the image that gmp is in, which lies between its header and its writable data.
#[cfg(target_os = "macos")]
pub(crate) fn code_segments() -> Vec<Range<usize>> {
    static WRITABLE: std::sync::atomic::AtomicU8 = std::sync::atomic::AtomicU8::new(1);
    // SAFETY: all-zero is a valid value, which the call only fills in.
    let header = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(WRITABLE.as_ptr().cast(), &mut info);
        info.dli_fbase.addr()
    };
    std::iter::once(header..WRITABLE.as_ptr().addr()).collect()
}
