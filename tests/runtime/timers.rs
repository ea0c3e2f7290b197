//! Timed calls are never early, end in order, and take any duration.

use crate::support::{eventually, run, runtime, watchdog};
use crate::util::*;
use gmp::go;
use std::time::{Duration, Instant};

fn assert_not_early(duration: Duration) {
    let waits: [fn(Duration); 3] =
        [gmp::sleep, gmp::park_timeout, |duration| gmp::sleep_until(Instant::now() + duration)];
    for wait in waits {
        let start = Instant::now();
        wait(duration);
        assert!(start.elapsed() >= duration, "{:?} into {duration:?}", start.elapsed());
    }
}

#[test]
fn never_early() {
    let durations = || (0..400u64).map(|step| Duration::from_nanos(step.pow(3)));
    for procs in [1, 4] {
        run(procs, || {
            join_all(durations().map(|duration| go!(assert_not_early(duration))).collect::<Vec<_>>())
        });
    }
    watchdog(|| durations().take(100).step_by(5).for_each(assert_not_early));
    run(1, || gmp::blocking(|| assert_not_early(MS)));
}

/// The order in which sleepers run would not do, since sysmon may fire some timers and queue those elsewhere.
#[test]
fn no_timer_fires_before_one_with_an_earlier_deadline() {
    without_chaos(|| {
        unaided(1).run(|| {
            let first = Instant::now() + 50 * MS;
            let sleep = move |rank: u32| {
                let switches = gmp::stats().switches;
                gmp::sleep_until(first + MS / 50 * rank * rank);
                let stats = gmp::stats();
                // One that starts after its deadline sets no timer.
                let has_slept = stats.switches > switches;
                assert!(!has_slept || stats.timers < u64::from(40 - rank), "{} left at {rank}", stats.timers);
            };
            join_all((0..40).map(|n| gmp::spawn(move || sleep(n * 17 % 40))).collect::<Vec<_>>());
        });
    });
}

#[test]
fn the_longest_durations_neither_panic_nor_end() {
    let mut waits: Vec<Box<dyn FnOnce() + Send>> = Vec::new();
    let centuries = HOUR * 24 * 365 * 500;
    for duration in [Duration::MAX, Duration::from_nanos(u64::MAX), Duration::from_secs(1 << 55), centuries] {
        waits.push(Box::new(move || gmp::sleep(duration)));
        waits.push(Box::new(move || gmp::park_timeout(duration)));
        if let Some(deadline) = Instant::now().checked_add(duration) {
            waits.push(Box::new(move || gmp::sleep_until(deadline)));
        }
    }
    let runtime = runtime(2);
    let sleepers: Vec<_> = waits.into_iter().map(|wait| runtime.spawn(wait)).collect();
    settle(&runtime);
    watchdog(|| runtime.run(|| gmp::sleep(30 * MS)));
    assert!(!sleepers.iter().any(gmp::JoinHandle::is_finished));
}

#[test]
fn an_endless_timeout_is_ended_by_unpark_and_nothing_else() {
    let body = || {
        let (waiter, unparked) = (gmp::current(), Flag::default());
        let unparking = unparked.clone();
        std::thread::spawn(move || (gmp::sleep(20 * MS), unparking.raise(), waiter.unpark()));
        gmp::park_timeout(Duration::MAX);
        assert!(unparked.is_raised());
    };
    run(1, body);
    watchdog(body);
}

#[test]
fn a_deadline_in_the_past_sets_no_timer() {
    let long_ago = (0..12).rev().find_map(|power| Instant::now().checked_sub(MS * 4u32.pow(power))).unwrap();
    run(1, || {
        gmp::sleep_until(long_ago);
        gmp::sleep(Duration::ZERO);
        gmp::park_timeout(Duration::ZERO);
        assert_eq!(gmp::stats().timers, 0);
    });
}

#[test]
fn a_timeout_that_does_not_win_is_removed() {
    let runtime = runtime(2);
    let waiters = spawn_many(&runtime, 1000, || gmp::park_timeout(HOUR));
    eventually("all timers are set", || runtime.stats().timers == 1000);
    unpark_all(&waiters);
    watchdog(|| join_all(waiters));
    assert_eq!(runtime.stats().timers, 0);
}

#[test]
fn a_short_timer_overtakes_the_long_one_that_an_idle_runtime_waits_for() {
    for procs in [1, 4] {
        let runtime = runtime(procs);
        let long = runtime.spawn(|| gmp::sleep(HOUR));
        for _ in 0..50 {
            settle(&runtime);
            watchdog(|| runtime.run(|| gmp::sleep(MS / 4)));
        }
        assert!(!long.is_finished());
    }
}

#[test]
fn the_timers_of_a_stuck_processor_fire_elsewhere() {
    let (runtime, stop) = (unaided(2), Flag::default());
    watchdog(|| {
        runtime.run(|| {
            let stopped = stop.clone();
            // It runs next, on the P that has this goroutine's timer.
            let spinner = go!(move || stopped.spin());
            (0..10).for_each(|_| gmp::sleep(MS));
            stop.raise();
            spinner.join().unwrap();
        })
    });
    assert_eq!(runtime.stats().preemptions, 0);
}
