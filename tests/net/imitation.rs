//! Hosts that the tests cannot run on, imitated by defining some of libc's functions in this binary.
//!
//! Each does what libc's does, unless a variable in a child's environment, or the name looked up, says otherwise.

use libc::{c_char, c_int, c_uint, loff_t, size_t, ssize_t};
use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The number of `splice` calls that succeed before a sandbox refuses the rest.
pub const REFUSED_SPLICE: &str = "GMP_TEST_REFUSED_SPLICE";
/// epoll knows no `EPOLLRDHUP`, as under gVisor. gmp tells an emulator by that.
pub const NO_RDHUP: &str = "GMP_TEST_NO_RDHUP";
/// A name whose server never answers, for it or for any name that ends with it.
pub const SILENT_NAME: &str = "silent.invalid";
/// Any name that ends with this one is 127.0.0.1.
pub const PROMPT_NAME: &str = "prompt.invalid";

static SPLICES: AtomicUsize = AtomicUsize::new(0);

fn allowed_splices() -> Option<usize> {
    std::env::var(REFUSED_SPLICE).ok()?.parse().ok()
}

pub fn has_refused_splice() -> bool {
    allowed_splices().is_some_and(|allowed| SPLICES.load(Relaxed) > allowed)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn splice(
    from: c_int,
    from_offset: *mut loff_t,
    to: c_int,
    to_offset: *mut loff_t,
    count: size_t,
    flags: c_uint,
) -> ssize_t {
    SPLICES.fetch_add(1, Relaxed);
    // SAFETY: the arguments are the caller's, and errno is this thread's.
    unsafe {
        if has_refused_splice() {
            *libc::__errno_location() = libc::EPERM;
            return -1;
        }
        libc::syscall(libc::SYS_splice, from, from_offset, to, to_offset, count, flags) as ssize_t
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn epoll_ctl(
    set: c_int,
    operation: c_int,
    fd: c_int,
    event: *mut libc::epoll_event,
) -> c_int {
    static IS_IMITATING: std::sync::LazyLock<bool> =
        std::sync::LazyLock::new(|| std::env::var_os(NO_RDHUP).is_some());
    // SAFETY: the arguments are the caller's, whose event is null or writable.
    unsafe {
        if let Some(event) = event.as_mut().filter(|_| *IS_IMITATING) {
            event.events &= !(libc::EPOLLRDHUP as u32);
        }
        libc::syscall(libc::SYS_epoll_ctl, set, operation, fd, event) as c_int
    }
}

#[cfg(target_env = "gnu")]
#[unsafe(no_mangle)]
unsafe extern "C" fn getaddrinfo(
    name: *const c_char,
    service: *const c_char,
    hints: *const libc::addrinfo,
    answer: *mut *mut libc::addrinfo,
) -> c_int {
    type GetAddrInfo = unsafe extern "C" fn(
        *const c_char,
        *const c_char,
        *const libc::addrinfo,
        *mut *mut libc::addrinfo,
    ) -> c_int;
    // SAFETY: the arguments are the caller's, and libc's function has this signature.
    unsafe {
        while !name.is_null() && CStr::from_ptr(name).to_bytes().ends_with(SILENT_NAME.as_bytes()) {
            std::thread::park();
        }
        let is_prompt = !name.is_null() && CStr::from_ptr(name).to_bytes().ends_with(PROMPT_NAME.as_bytes());
        let name = if is_prompt { c"127.0.0.1".as_ptr() } else { name };
        let libcs = libc::dlsym(libc::RTLD_NEXT, c"getaddrinfo".as_ptr());
        std::mem::transmute::<*mut libc::c_void, GetAddrInfo>(libcs)(name, service, hints, answer)
    }
}
