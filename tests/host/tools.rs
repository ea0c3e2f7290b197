//! What the tests of this binary share.

pub use crate::support::skip;
use crate::support::{c_compiler, eventually};
use crate::util::{Count, is_emulated, spawn_many};
use gmp::{JoinHandle, Runtime};
use libc::{c_int, c_void, siginfo_t};
use std::io::Write;
use std::path::{Path, PathBuf};

pub type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

/// Installs `handler` with `flags`, and with the signals of `mask` blocked while it runs.
pub fn handle(signal: c_int, handler: Handler, flags: c_int, mask: &[c_int]) {
    // SAFETY: all-zero is a valid `sigaction`, and the handler has the signature that SA_SIGINFO asks for.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handler as usize;
        action.sa_flags = libc::SA_SIGINFO | flags;
        mask.iter().for_each(|&masked| _ = libc::sigaddset(&mut action.sa_mask, masked));
        assert_eq!(libc::sigaction(signal, &action, std::ptr::null_mut()), 0);
    }
}

/// Whether the kernel sees the program's own calls and memory. If not, the test is reported as skipped.
pub fn is_native() -> bool {
    let is_native = !is_emulated() && std::env::var_os("GMP_TEST_SANITIZED").is_none();
    if !is_native {
        skip("an emulator or a sanitizer stands between the program and the kernel");
    }
    is_native
}

/// Like [`is_native`], for a test that needs more goroutines than there can be threads.
pub fn is_native_with_stacks() -> bool {
    let has_threads = has_flag("real_threads");
    if has_threads {
        skip("its goroutines would be real threads");
    }
    !has_threads && is_native()
}

/// `count` goroutines that have started, and wait to be unparked.
pub fn parked(runtime: &Runtime, count: usize) -> Vec<JoinHandle<()>> {
    let started = Count::default();
    let counted = started.clone();
    let crowd = spawn_many(runtime, count, move || (counted.bump(), gmp::park()).1);
    eventually("all have started", || started.get() == count);
    crowd
}

pub fn has_flag(flag: &str) -> bool {
    std::env::var("GMP_DEBUG").is_ok_and(|flags| flags.contains(flag))
}

/// A new directory, which is removed with its contents when this drops.
pub struct Scratch(pub PathBuf);

impl Scratch {
    pub fn new() -> Self {
        let name = format!("host-{}-{}", std::process::id(), fastrand::u64(..));
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        std::fs::create_dir_all(&path).unwrap();
        Self(path)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        _ = std::fs::remove_dir_all(&self.0);
    }
}

/// A shared library.
pub struct Library(Scratch);

impl Library {
    pub fn build(c_source: &str) -> Self {
        let scratch = Scratch::new();
        std::fs::write(scratch.0.join("library.c"), c_source).unwrap();
        let mut compiler = std::process::Command::new(c_compiler());
        compiler.args(["-shared", "-fPIC", "-o", "library.so", "library.c"]).current_dir(&scratch.0);
        assert!(compiler.status().unwrap().success());
        Self(scratch)
    }

    /// Returns the handle from `dlopen`.
    pub fn open(&self) -> *mut c_void {
        let path = std::ffi::CString::new(self.0.0.join("library.so").to_str().unwrap()).unwrap();
        // SAFETY: a valid string, and the library is the test's own.
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) };
        assert!(!handle.is_null());
        handle
    }
}
