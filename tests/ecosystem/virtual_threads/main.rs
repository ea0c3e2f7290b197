//! Well-known crates on goroutines, used as they would be on threads.
//!
//! | variable | effect |
//! |---|---|
//! | `GMP_TEST_REPEAT=200` | runs each test so many times |
//! | `GMP_INTERCEPT=0` | leaves their blocking calls to hold threads |
//! | `GMP_VIRTUAL_THREADS=0` | runs them on pooled goroutines |
//!
//! `scripts/suite repeated` does all three.

#[path = "../../support/mod.rs"]
mod support;

mod epochs;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod fake_time;
mod identity;
#[cfg(feature = "openssl")]
mod openssl;
mod pools;
mod spans;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod stock_logger;
mod subscriber;
mod tokio_inside;
mod values;

use gmp::{Runtime, VirtualThreads};
use std::time::Duration;

gmp::intercept!();

/// Runs `test` as a goroutine, on a fresh runtime for each repetition.
fn on_goroutines(test: impl Fn() + Sync) {
    for _ in 0..std::env::var("GMP_TEST_REPEAT").map_or(1, |text| text.parse().unwrap()) {
        let runtime = Runtime::builder().procs(2).build().unwrap();
        support::watchdog(|| runtime.run(&test));
    }
}

/// Runs `work` in `count` goroutines at once, and returns their results.
fn each<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let work = &work;
    gmp::scope(|scope| {
        let workers: Vec<_> = (0..count).map(|index| scope.spawn(move || work(index))).collect();
        workers.into_iter().map(|worker| worker.join().expect("a worker has failed")).collect()
    })
}

/// Lets others run on this thread. Now and then it takes long enough for the caller to come back on another.
fn wait() {
    // `fastrand`'s own generator is a thread-local, which is what some tests are about.
    match fastrand::Rng::new().u8(..16) {
        0 => gmp::sleep(Duration::from_micros(50)),
        _ => gmp::yield_now(),
    }
}

/// `wanted`, or else as many as real threads can bear.
fn crowd(wanted: usize) -> usize {
    if matches!(gmp::stats().virtual_threads, VirtualThreads::RealThreads { .. }) {
        eprintln!("virtual threads are real ones here, so this runs 300 of them and not {wanted}");
        return 300;
    }
    wanted
}
