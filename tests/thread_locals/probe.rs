//! Ways to see where a goroutine runs, and to tempt it to move.

#![allow(dead_code, reason = "only Linux has a scan to probe")]

pub use crate::support::kernel_thread as thread;
use crate::support::{lean_runtime, patience, watchdog};
use gmp::{Runtime, Stats};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

/// Waits while another goroutine blocks this thread, until the runtime has moved the caller or held it
/// back. Returns whether it moved. It needs one P, and to be alone on it.
#[inline(never)]
pub fn moves() -> bool {
    let (home, before) = (thread(), gmp::stats().held_back);
    loop {
        let (me, resumed) = (gmp::current(), Arc::new(AtomicBool::new(false)));
        let squatter = gmp::spawn({
            let resumed = resumed.clone();
            move || {
                me.unpark();
                let start = Instant::now();
                gmp::blocking(|| {
                    while thread() == home && !resumed.load(SeqCst) && gmp::stats().held_back == before {
                        assert!(start.elapsed() < patience() / 4, "neither moved nor held back");
                        std::thread::sleep(Duration::from_micros(200));
                    }
                });
            }
        });
        gmp::park();
        resumed.store(true, SeqCst);
        let moved = thread() != home;
        squatter.join().unwrap();
        // Under chaos the squatter may have landed elsewhere, and then nothing is decided.
        if moved || gmp::stats().held_back > before {
            return moved;
        }
    }
}

/// Runs `work` in `count` goroutines, on a runtime that keeps trying to move them, and returns its counters.
pub fn shuffled(count: usize, work: impl Fn(usize) + Sync) -> Stats {
    shuffled_on(&lean_runtime(2), count, work)
}

/// The Ps keep changing threads, because another goroutine blocks again and again.
pub fn shuffled_on(runtime: &Runtime, count: usize, work: impl Fn(usize) + Sync) -> Stats {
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
    runtime.stats()
}

/// Whether the caller's runtime has yet to be asked `times` times to move a goroutine.
#[inline(never)]
pub fn tempted_less_than(times: u64) -> bool {
    let stats = gmp::stats();
    stats.migrations + stats.held_back < times
}
