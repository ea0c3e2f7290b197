//! The heap that a burst of goroutines has freed goes back to the system.

use crate::support::{eventually, passes_in_child, process_status};
use crate::util::*;
use gmp::sync::Barrier;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

/// Each burst takes 100 MiB of heap, and keeps a few small pieces, so that `malloc` cannot just shorten its arenas.
fn comes_back(stays_busy: bool) {
    if std::env::var_os("GMP_TEST_RUNNER").is_some() {
        return crate::support::skip("it takes memory that is the program's own");
    }
    let (runtime, done, mut kept) = (runtime(2), AtomicBool::new(false), Vec::new());
    if runtime.run(crate::support::on_real_threads) {
        return crate::support::skip(
            "real threads fill many arenas, and glibc's trim leaves the end of each",
        );
    }
    let mut bursts = || {
        let _done = OnDrop(|| done.store(true, SeqCst));
        let before = process_status("RssAnon");
        for _ in 0..2 {
            let all_alive = Barrier::new(200);
            let work = || {
                let pieces = vec![vec![1u8; 8 << 10]; 64];
                let result = Box::new(pieces.len());
                all_alive.wait();
                result
            };
            runtime.run(|| {
                gmp::scope(|scope| {
                    let all: Vec<_> = (0..200).map(|_| scope.spawn(work)).collect();
                    kept.extend(all.into_iter().map(|one| one.join().unwrap()));
                });
            });
            eventually("the heap comes back", || process_status("RssAnon") < before + (20 << 10));
        }
    };
    std::thread::scope(|threads| {
        threads.spawn(|| {
            while stays_busy && !done.load(SeqCst) {
                runtime.run(|| gmp::sleep(MS));
            }
        });
        bursts();
    });
}

#[test]
fn it_comes_back_once_the_process_is_idle() {
    passes_in_child(&[], || comes_back(false));
}

#[test]
fn it_comes_back_while_the_process_stays_busy() {
    passes_in_child(&[], || comes_back(true));
}
