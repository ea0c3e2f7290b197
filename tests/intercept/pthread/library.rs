//! `library.c`, as a shared library.

use std::ffi::CString;
use std::path::PathBuf;
use std::process::Command;

pub struct Library(PathBuf);

impl Library {
    /// Each is a file of its own, which the loader takes for another library.
    pub fn build(flags: &[&str]) -> Self {
        let path =
            std::env::temp_dir().join(format!("gmp-pthread-{}-{}.so", std::process::id(), fastrand::u64(..)));
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/intercept/pthread/library.c");
        let mut compiler = Command::new(crate::support::c_compiler());
        compiler.args(["-shared", "-fPIC", source, "-lm", "-o"]).arg(&path).args(flags);
        assert!(compiler.status().unwrap().success());
        Self(path)
    }

    pub fn path(&self) -> CString {
        CString::new(self.0.to_str().unwrap()).unwrap()
    }

    pub fn function(&self, name: &str) -> extern "C" fn(usize) -> isize {
        // SAFETY: the constructor is harmless, and every function of the library has that type.
        unsafe {
            let library = libc::dlopen(self.path().as_ptr(), libc::RTLD_NOW);
            let function = libc::dlsym(library, CString::new(name).unwrap().as_ptr());
            assert!(!library.is_null() && !function.is_null());
            std::mem::transmute(function)
        }
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        _ = std::fs::remove_file(&self.0);
    }
}
