//! Starting the callers, and counting threads.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::sleep;
use std::time::Duration;

pub const CALLERS: usize = 1000;

/// Runs `call` on `count` goroutines, which it gives their numbers. Once `waiting` has counted all of them, they are
/// left to wait for a second, and then `release` ends that.
pub fn wait_at_once(
    count: usize,
    call: impl Fn(usize) + Sync,
    mut waiting: impl FnMut() -> usize,
    release: impl FnOnce(),
) {
    let (started, finished) = (AtomicUsize::new(0), AtomicUsize::new(0));
    gmp::scope(|scope| {
        for _ in 0..count {
            scope.spawn(|| {
                call(started.fetch_add(1, SeqCst));
                finished.fetch_add(1, SeqCst);
            });
        }
        while started.load(SeqCst) < count || waiting() < count {
            sleep(Duration::from_millis(50));
        }
        sleep(Duration::from_secs(1));
        assert_eq!(finished.load(SeqCst), 0, "a caller did not wait");
        release();
    });
    assert_eq!(finished.into_inner(), count);
}

/// The kernel's count for the whole process, asked every 5 ms. The thread that asks is left out.
pub fn most_threads_during(body: impl FnOnce()) -> usize {
    static IS_OVER: AtomicBool = AtomicBool::new(false);
    let sampler = std::thread::spawn(|| {
        let mut most = 0;
        while !IS_OVER.load(SeqCst) {
            let status = std::fs::read_to_string("/proc/self/status").unwrap();
            let threads = status.lines().find_map(|line| line.strip_prefix("Threads:")).unwrap();
            most = most.max(threads.trim().parse::<usize>().unwrap() - 1);
            sleep(Duration::from_millis(5));
        }
        most
    });
    body();
    IS_OVER.store(true, SeqCst);
    sampler.join().unwrap()
}
