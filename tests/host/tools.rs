//! What the tests of this binary share.

pub use crate::support::skip;
use crate::support::{c_compiler, eventually};
use crate::util::{Count, is_emulated, spawn_many};
use gmp::{JoinHandle, Runtime};
use libc::{c_int, c_void, siginfo_t};
use std::ffi::CString;
use std::path::{Path, PathBuf};
use std::ptr::null;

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
    let is_native = !is_emulated();
    if !is_native {
        skip("an emulator stands between the program and the kernel");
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
        let path = CString::new(self.0.0.join("library.so").to_str().unwrap()).unwrap();
        // SAFETY: a valid string, and the library is the test's own.
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) };
        assert!(!handle.is_null());
        handle
    }
}

/// Shows the calling thread, and those that it starts, `text` in place of each file. It needs CAP_SYS_ADMIN.
pub fn replace_files(files: &[(&str, &str)]) -> bool {
    let scratch = Scratch::new();
    // SAFETY: valid strings. The mounts are made only in a namespace of the caller's own, which shares nothing.
    let replaced = unsafe {
        libc::unshare(libc::CLONE_NEWNS) == 0
            && libc::mount(null(), c"/".as_ptr(), null(), libc::MS_REC | libc::MS_PRIVATE, null()) == 0
            && files.iter().enumerate().all(|(index, (path, text))| {
                let source = scratch.0.join(index.to_string());
                std::fs::write(&source, text).unwrap();
                let [source, path] = [source.to_str().unwrap(), path].map(|path| CString::new(path).unwrap());
                libc::mount(source.as_ptr(), path.as_ptr(), null(), libc::MS_BIND, null()) == 0
            })
    };
    if !replaced {
        skip("it needs a mount namespace");
    }
    replaced
}
