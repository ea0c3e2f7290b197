//! The stats that tell of a stall.

use crate::support::{eventually, passes_in_child, watchdog};
use crate::util::Leash;
use gmp::Runtime;
use std::sync::mpsc;
use std::time::Duration;

fn builder(procs: usize) -> gmp::RuntimeBuilder {
    Runtime::builder().procs(procs)
}

#[test]
fn the_histogram_shows_how_long_work_has_waited() {
    const STALL: Duration = Duration::from_millis(100);
    watchdog(|| {
        let runtime = builder(1).max_threads(1).build().unwrap();
        let before = runtime.stats().scheduling_latency;
        assert_eq!((before.count(), before.quantile(0.5)), (0, Duration::ZERO));
        let waiting = runtime.run(|| {
            let waiting: Vec<_> = (0..5).map(|_| gmp::spawn(|| ())).collect();
            std::thread::sleep(STALL);
            waiting
        });
        waiting.into_iter().for_each(|handle| handle.join().unwrap());
        let stats = runtime.stats();
        let latency = stats.scheduling_latency.since(&before);
        assert_eq!(latency.count(), stats.switches, "{latency:?}");
        let long: u64 = latency.buckets().filter(|&(bound, _)| bound > STALL).map(|(_, count)| count).sum();
        assert!(long >= 5 && latency.quantile(1.0) > STALL && latency.sum() >= 5 * STALL, "{latency:?}");
    });
}

#[test]
fn time_spent_parked_is_not_latency() {
    watchdog(|| {
        let runtime = builder(1).build().unwrap();
        let start = std::time::Instant::now();
        runtime.run(|| (0..5).for_each(|_| gmp::sleep(Duration::from_millis(20))));
        let latency = runtime.stats().scheduling_latency;
        assert!(
            latency.count() >= 6 && latency.sum() < start.elapsed() - Duration::from_millis(99),
            "{latency:?}"
        );
    });
}

#[test]
fn samples_of_a_busy_runtime_add_up_to_its_switches() {
    watchdog(|| {
        // One that is alone on its P yields without waiting, and is not timed. On one P, only the last can be alone.
        let runtime = builder(1).build().unwrap();
        runtime.run(|| {
            gmp::scope(|s| (0..10).for_each(|_| _ = s.spawn(|| (0..20_000).for_each(|_| gmp::yield_now()))))
        });
        let stats = runtime.stats();
        assert!(stats.scheduling_latency.count().abs_diff(stats.switches) < stats.switches / 5, "{stats:?}");
    });
}

#[test]
fn threads_that_block_or_compute_are_counted() {
    // With frequent signals, no run would last long enough to count as computing.
    passes_in_child(&[("GMP_DEBUG", "")], || {
        let (runtime, leash) = (builder(2).build().unwrap(), Leash::default());
        let counts = || Some(runtime.stats()).map(|stats| (stats.blocked_threads, stats.computing_threads));
        let ((a, announced), (b, unannounced)) = (mpsc::channel::<()>(), mpsc::channel::<()>());
        runtime.spawn(move || gmp::blocking(|| announced.recv()));
        runtime.spawn(move || unannounced.recv());
        runtime.spawn(gmp::park);
        runtime.spawn(leash.spinner());
        eventually("two block and one computes", || counts() == Some((2, 1)));
        drop((a, b, leash));
        eventually("none is left", || counts() == Some((0, 0)));
    });
}
