//! Goroutines that block or compute do not hold up the rest.

use crate::support::{eventually, runtime, watchdog};
use crate::util::*;
use gmp::{Runtime, go};
use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

fn tick(times: usize) {
    (0..times).for_each(|_| gmp::sleep(MS));
}

/// On one P, with no preemption, 20 goroutines `block` at once while a sleeper keeps running.
fn assert_hands_off(block: impl FnOnce() + Clone + Send + 'static, release: impl FnOnce()) {
    let (runtime, entered) = (unpreempted(1), Count::default());
    watchdog(|| {
        let counted = entered.clone();
        let blockers = spawn_many(&runtime, 20, move || (counted.bump(), block(), gmp::yield_now()));
        runtime.run(|| (entered.reaches(20), tick(10)));
        let stats = runtime.stats();
        assert!(stats.handoffs >= 20 && stats.threads >= 21 && stats.preemptions == 0, "{stats:?}");
        release();
        join_all(blockers);
    });
}

#[test]
fn an_announced_call_hands_its_processor_off() {
    let gate = Gate::default();
    let closed = gate.clone();
    assert_hands_off(move || gmp::blocking(|| closed.block()), || gate.open());
}

#[test]
fn an_announced_call_hands_off_even_if_it_computes() {
    let (runtime, stop) = (unpreempted(1), Flag::default());
    watchdog(|| {
        runtime.run(|| {
            let raised = stop.clone();
            go!(move || raised.raise());
            gmp::blocking(|| stop.spin());
        })
    });
    assert_eq!((runtime.stats().handoffs > 0, runtime.stats().preemptions), (true, 0));
}

#[test]
fn an_unannounced_wait_for_a_lock_hands_off() {
    let gate = Gate::default();
    let closed = gate.clone();
    assert_hands_off(move || closed.block(), || gate.open());
}

#[test]
fn an_unannounced_read_hands_off() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let reader = Arc::new(reader);
    assert_hands_off(
        move || (&*reader).read_exact(&mut [0]).unwrap(),
        || writer.write_all(&[0; 20]).unwrap(),
    );
}

#[test]
fn a_loop_of_unannounced_sleeps_starves_nobody() {
    for nap in [MS / 100, MS, 20 * MS] {
        let (runtime, stop) = (runtime(1), Flag::default());
        let stopped = stop.clone();
        let nappers = spawn_many(&runtime, 4, move || stopped.repeat(|| std::thread::sleep(nap)));
        watchdog(|| {
            runtime.run(|| tick(20));
            stop.raise();
            join_all(nappers);
        });
        assert!(runtime.stats().handoffs > 0);
    }
}

#[test]
fn work_that_arrives_long_after_the_call_began_still_runs() {
    for announced in [true, false] {
        let (runtime, gate) = (unpreempted(1), Gate::default());
        let closed = gate.clone();
        // Long enough, both times, for sysmon to back off or go to sleep.
        gmp::sleep(50 * MS);
        let blocker =
            runtime.spawn(move || if announced { gmp::blocking(|| closed.block()) } else { closed.block() });
        gmp::sleep(100 * MS);
        watchdog(|| (runtime.run(|| gate.open()), blocker.join().unwrap()));
    }
}

#[test]
fn a_short_announced_call_keeps_its_processor() {
    let (runtime, stop, calls) = (unpreempted(1), Flag::default(), 100_000);
    watchdog(|| {
        let stopped = stop.clone();
        runtime.spawn(move || stopped.repeat(gmp::yield_now));
        runtime.run(|| (0..calls).for_each(|_| gmp::blocking(|| ())));
        stop.raise();
    });
    // The kernel can make any call a long one, by running another thread.
    assert!(runtime.stats().handoffs < calls / 100, "{:?}", runtime.stats());
}

#[test]
fn threads_are_reused_and_the_processors_limit_returns_after_blocking() {
    let (runtime, running, crowded) = (unpreempted(2), Arc::new(AtomicUsize::new(0)), Count::default());
    watchdog(|| {
        for _ in 0..10 {
            let (running, crowded) = (Arc::clone(&running), crowded.clone());
            join_all(spawn_many(&runtime, 16, move || {
                gmp::blocking(|| std::thread::sleep(5 * MS));
                if running.fetch_add(1, SeqCst) >= 2 {
                    crowded.bump();
                }
                compute(MS / 4);
                running.fetch_sub(1, SeqCst);
            }));
        }
    });
    assert!(crowded.get() < 16, "{} ran without a P", crowded.get());
    assert!(runtime.stats().threads <= 24, "{:?}", runtime.stats());
}

#[test]
fn checkpoint_yields_once_the_slice_is_over() {
    without_chaos(|| {
        // With one thread, only yielding can let the sleeper run.
        let runtime = Runtime::builder().procs(1).max_threads(1).time_slice(2 * MS).build().unwrap();
        let stop = Flag::default();
        let stopped = stop.clone();
        let workers = spawn_many(&runtime, 3, move || stopped.repeat(gmp::checkpoint));
        watchdog(|| {
            runtime.run(|| tick(10));
            stop.raise();
            join_all(workers);
        });
        assert!(runtime.stats().preemptions >= 5, "{:?}", runtime.stats());
    });
}

#[test]
fn checkpoint_does_nothing_within_the_slice() {
    without_chaos(|| {
        let runtime = Runtime::builder().procs(1).max_threads(1).time_slice(Duration::MAX).build().unwrap();
        runtime.run(|| {
            let (other, start) = (go!(|| ()), Instant::now());
            while start.elapsed() < 40 * MS {
                gmp::checkpoint();
            }
            assert!(!other.is_finished());
        });
        assert_eq!(runtime.stats().preemptions, 0);
        gmp::checkpoint();
    });
}

#[test]
fn spinners_starve_nobody() {
    without_chaos(|| {
        let (runtime, stop, started) = (runtime(1), Flag::default(), Count::default());
        let (stopped, counted) = (stop.clone(), started.clone());
        let spinners = spawn_many(&runtime, 3, move || (counted.bump(), stopped.spin()));
        watchdog(|| {
            runtime.run(|| (started.reaches(3), tick(10)));
            stop.raise();
            join_all(spinners);
        });
        let stats = runtime.stats();
        assert!(stats.preemptions >= 3, "{stats:?}");
    });
}

#[test]
fn a_spinner_that_holds_up_nobody_gets_no_thread_of_its_own() {
    without_chaos(|| {
        let runtime = Runtime::builder().procs(1).time_slice(MS).build().unwrap();
        runtime.run(|| {
            compute(50 * MS);
        });
        assert_eq!((runtime.stats().handoffs, runtime.stats().threads), (0, 1));
    });
}

#[test]
fn max_threads_holds_while_2000_goroutines_block() {
    let runtime = Runtime::builder().procs(2).max_threads(64).build().unwrap();
    let turn = Count::default();
    let blockers = spawn_many(&runtime, 2000, move || {
        let nap = || (std::thread::sleep(50 * MS), thread_id()).1;
        if turn.bump() % 8 == 0 { nap() } else { gmp::blocking(nap) }
    });
    let threads: std::collections::HashSet<_> = watchdog(|| join_all(blockers)).into_iter().collect();
    assert!((3..=64).contains(&threads.len()), "{} threads", threads.len());
    assert!(runtime.stats().threads <= 64);
}

#[test]
fn at_max_threads_work_and_timers_wait_for_a_thread() {
    let runtime = Runtime::builder().procs(4).max_threads(2).build().unwrap();
    let (gate, entered) = (Gate::default(), Count::default());
    let sleeper = runtime.spawn(|| gmp::sleep(30 * MS));
    eventually("the timer is set", || runtime.stats().timers == 1 || sleeper.is_finished());
    let (closed, counted) = (gate.clone(), entered.clone());
    let blockers = spawn_many(&runtime, 5, move || (counted.bump(), closed.block()));
    entered.reaches(2);
    gmp::sleep(60 * MS);
    assert_eq!((entered.get(), runtime.stats().threads), (2, 2));
    gate.open();
    watchdog(|| (join_all(blockers), sleeper.join().unwrap()));
}

#[test]
fn at_max_threads_no_goroutine_is_left_on_an_idle_processor() {
    watchdog(|| {
        gmp::Runtime::builder().procs(2).max_threads(1).build().unwrap().run(|| {
            let child = gmp::spawn(|| ());
            gmp::blocking(|| std::thread::sleep(50 * MS));
            while !child.is_finished() {
                gmp::yield_now();
            }
        });
    });
}
