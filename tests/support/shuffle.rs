//! Making goroutines change kernel threads.

#![allow(dead_code, reason = "each test binary uses a part")]

use crate::support::{on_real_threads, watchdog};
use gmp::Runtime;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// Like [`shuffled_on`], on a runtime of its own.
pub fn shuffled(count: usize, work: impl Fn(usize) + Sync) {
    shuffled_on(&Runtime::builder().procs(2).virtual_threads(true).build().unwrap(), count, work);
}

/// Runs `work` in `count` goroutines. Their Ps keep changing threads, because another goroutine blocks again and again.
pub fn shuffled_on(runtime: &Runtime, count: usize, work: impl Fn(usize) + Sync) {
    let (work, done) = (&work, AtomicBool::new(false));
    let block = || {
        while !done.load(SeqCst) {
            gmp::blocking(|| std::thread::sleep(Duration::from_micros(300)));
            gmp::yield_now();
        }
    };
    let all = || {
        gmp::scope(|scope| {
            scope.spawn(block);
            let workers: Vec<_> = (0..count).map(|index| scope.spawn(move || work(index))).collect();
            let failures = workers.into_iter().filter_map(|worker| worker.join().err()).count();
            done.store(true, SeqCst);
            assert_eq!(failures, 0);
        })
    };
    watchdog(|| runtime.run(all));
}

/// Repeats `step` until the caller's runtime has moved goroutines `times` times. Real threads never move, and take
/// one step.
pub fn until_moved(times: u64, mut step: impl FnMut()) {
    step();
    while !on_real_threads() && gmp::stats().migrations < times {
        step();
    }
}
