//! gmp can be used from a library's constructor, while `dlopen` holds the loader's lock.

use crate::support::{c_compiler, passes_in_child};
use crate::tools::*;
use std::ffi::CString;
use std::process::Command;
use std::sync::Mutex;

#[test]
fn a_constructor_can_spawn_and_the_goroutine_runs_once_dlopen_has_returned() {
    static SPAWNED: Mutex<Option<gmp::JoinHandle<u8>>> = Mutex::new(None);
    extern "C" fn constructor() {
        *SPAWNED.lock().unwrap() = Some(gmp::spawn(|| (gmp::sleep(crate::util::MS), 7).1));
    }
    if cfg!(target_feature = "crt-static") {
        return skip("a static program has no dlopen");
    }
    passes_in_child(&[], || {
        let scratch = Scratch::new();
        let [source, library] = ["library.c", "library.so"].map(|name| scratch.0.join(name));
        let call = format!("((void (*)(void)){}ul)();", (constructor as *const ()).addr());
        std::fs::write(&source, format!("__attribute__((constructor)) static void start(void) {{ {call} }}"))
            .unwrap();
        assert!(
            Command::new(c_compiler())
                .args(["-shared", "-fPIC", "-o"])
                .args([&library, &source])
                .status()
                .unwrap()
                .success()
        );
        let path = CString::new(library.to_str().unwrap()).unwrap();
        // SAFETY: the library only calls `constructor`.
        assert!(!unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) }.is_null());
        assert_eq!(SPAWNED.lock().unwrap().take().unwrap().join().unwrap(), 7);
    });
}
