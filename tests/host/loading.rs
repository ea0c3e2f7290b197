//! gmp can be used from a library's constructor, while `dlopen` holds the loader's lock.

use crate::support::passes_in_child;
use crate::tools::*;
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
        let call = format!("((void (*)(void)){}ul)();", (constructor as *const ()).addr());
        Library::build(&format!("__attribute__((constructor)) static void start(void) {{ {call} }}")).open();
        assert_eq!(SPAWNED.lock().unwrap().take().unwrap().join().unwrap(), 7);
    });
}
