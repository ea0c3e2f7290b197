//! Runtimes of virtual threads, and ways to make them change kernel threads.

use crate::support::watchdog;
pub use crate::support::{kernel_thread, on_real_threads};
use gmp::Runtime;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::time::Duration;

pub const MS: Duration = Duration::from_millis(1);

pub fn runtime(procs: usize) -> Runtime {
    Runtime::builder().procs(procs).virtual_threads(true).build().unwrap()
}

/// Runs `body` as a virtual thread on a runtime of its own, under the watchdog.
pub fn run<T: Send>(procs: usize, body: impl FnOnce() -> T + Send) -> T {
    watchdog(|| runtime(procs).run(body))
}

/// Returns on another kernel thread, because a pooled goroutine blocks this one until then. A real thread only waits.
pub fn change_kernel_thread() {
    if on_real_threads() {
        return gmp::sleep(MS);
    }
    let first = kernel_thread();
    while kernel_thread() == first {
        let (caller, (resumed, blocked)) = (gmp::current(), mpsc::channel::<()>());
        let block = move || {
            caller.unpark();
            gmp::blocking(|| blocked.recv()).unwrap_err();
        };
        gmp::Builder::new().virtual_thread(false).spawn(block).unwrap();
        gmp::park();
        drop(resumed);
    }
}

/// Runs `work` in `count` virtual threads at once, and returns their results in order.
pub fn together<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    run(2, || {
        gmp::scope(|scope| {
            let work = &work;
            let all: Vec<_> = (0..count).map(|index| scope.spawn(move || work(index))).collect();
            all.into_iter().map(|one| one.join().unwrap()).collect()
        })
    })
}

/// Keeps a virtual thread computing on an M while `body` runs.
pub fn beside_a_running_one<T>(runtime: &Runtime, body: impl FnOnce() -> T) -> T {
    let (stop, (started, running)) = (Arc::new(AtomicBool::new(false)), gmp::chan::bounded(1));
    let spinner = runtime.spawn({
        let stop = Arc::clone(&stop);
        move || {
            started.send(()).unwrap();
            while !stop.load(SeqCst) {
                std::hint::spin_loop();
            }
        }
    });
    running.recv().unwrap();
    let result = body();
    stop.store(true, SeqCst);
    spinner.join().unwrap();
    result
}

/// Calls a closure when it is dropped.
pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
