//! Spawning, joining, identity, parking and `blocking`.

use crate::support::{eventually, run, runtime, watchdog};
use crate::util::*;
use gmp::{Builder, Goroutine, JoinHandle, Runtime, go};
use std::collections::HashSet;
use std::time::Instant;

#[test]
fn every_goroutine_runs_once_and_gives_its_result() {
    for procs in [1, 2, 8] {
        let runs = Count::default();
        let results = run(procs, || {
            let spawn = |index| {
                let runs = runs.clone();
                go!(move || (runs.bump(), index).1)
            };
            join_all((0..10_000).map(spawn).collect::<Vec<_>>())
        });
        assert!(results.into_iter().eq(0..10_000));
        assert_eq!(runs.get(), 10_000);
    }
}

#[test]
fn a_tree_of_goroutines_adds_up() {
    fn leaves(depth: u32) -> u64 {
        if depth == 0 { 1 } else { join_all([(); 4].map(|()| go!(leaves(depth - 1)))).iter().sum() }
    }
    for procs in [1, 4] {
        assert_eq!(run(procs, || leaves(7)), 4u64.pow(7));
    }
}

#[test]
fn closures_and_results_of_any_size_and_alignment_arrive_whole() {
    #[derive(Clone, Copy)]
    #[repr(align(256))]
    struct Aligned(u8);

    fn round_trip<const N: usize>() {
        let bytes: [u8; N] = std::array::from_fn(|index| index as u8);
        assert!(go!(move || bytes).join().unwrap() == bytes);
        assert!(go!(|| [7u8; N]).join().unwrap() == [7; N]);
    }
    run(2, || {
        round_trip::<0>();
        round_trip::<1>();
        round_trip::<63>();
        round_trip::<129>();
        round_trip::<1025>();
        round_trip::<100_000>();
        let aligned = Aligned(9);
        let (misalignment, back) = go!(move || ((&raw const aligned).addr() % 256, aligned)).join().unwrap();
        assert_eq!((misalignment, back.0), (0, 9));
    });
}

#[test]
fn captures_and_results_are_dropped_once_however_the_handle_ends() {
    let (runtime, drops) = (runtime(2), Count::default());
    let spawn = || {
        let (capture, result) = (drops.on_drop(), drops.on_drop());
        runtime.spawn(move || (drop(capture), result))
    };
    watchdog(|| {
        for _ in 0..1000 {
            drop(spawn());
            drop(spawn().join());
            let finished = spawn();
            while !finished.is_finished() {
                gmp::yield_now();
            }
        }
    });
    eventually("all have ended", || runtime.stats().goroutines == 0);
    drops.reaches(6000);
    assert_eq!(drops.get(), 6000);
}

#[test]
fn the_result_of_a_detached_goroutine_may_wait_as_it_is_dropped() {
    let drops = Count::default();
    run(1, || {
        let counted = drops.clone();
        drop(go!(move || {
            gmp::park_timeout(MS);
            OnDrop(move || _ = (gmp::sleep(MS), counted.bump()))
        }));
        drops.reaches(1);
    });
}

#[test]
fn is_finished_follows_the_goroutine() {
    run(1, || {
        let child = go!(|| gmp::park());
        gmp::sleep(2 * MS);
        assert!(!child.is_finished());
        child.goroutine().unpark();
        eventually("it finishes", || child.is_finished());
        child.join().unwrap();
    });
}

#[test]
fn ids_are_never_reused_and_match_the_handle() {
    let ids = run(4, || {
        let one = |_| {
            let child = go!(|| gmp::current().id());
            let id = child.goroutine().id();
            assert_eq!(child.join().unwrap(), id);
            id
        };
        join_all([(); 4].map(|()| go!(move || (0..2000).map(one).collect::<Vec<_>>()))).concat()
    });
    assert_eq!(ids.iter().collect::<HashSet<_>>().len(), 8000);
}

#[test]
fn a_handle_keeps_its_id_and_name_after_the_end() {
    run(1, || {
        let kept = Builder::new().name("early".into()).spawn(gmp::current).unwrap().join().unwrap();
        let id = kept.id();
        for _ in 0..100 {
            assert_eq!(go!(|| gmp::current().name().map(String::from)).join().unwrap(), None);
        }
        assert_eq!((kept.id(), kept.name()), (id, Some("early")));
    });
}

#[test]
fn a_plain_thread_has_a_handle_too() {
    let plain = std::thread::Builder::new().name("plain".into());
    let body = || {
        assert!(!gmp::in_goroutine());
        assert_eq!(gmp::current().id(), gmp::current().id());
        gmp::current()
    };
    let handle = plain.spawn(body).unwrap().join().unwrap();
    assert_eq!(handle.name(), Some("plain"));
    assert_ne!(handle.id(), gmp::current().id());
    handle.unpark();
    assert!(run(1, gmp::in_goroutine));
    assert!(!run(1, || std::thread::spawn(gmp::in_goroutine).join().unwrap()));
}

/// Runs `body` as a goroutine and then as a plain thread.
fn as_both(body: impl Fn() + Sync) {
    run(2, &body);
    watchdog(body);
}

#[test]
fn unparks_before_a_park_leave_one_permit() {
    as_both(|| {
        gmp::current().unpark();
        gmp::current().unpark();
        gmp::park();
        let start = Instant::now();
        gmp::park_timeout(10 * MS);
        assert!(start.elapsed() >= 10 * MS);
    });
}

#[test]
fn other_waits_neither_take_nor_feel_the_permit() {
    as_both(|| {
        let (sleeper, start) = (gmp::current(), Instant::now());
        let waker = std::thread::spawn(move || (gmp::sleep(2 * MS), sleeper.unpark()));
        gmp::sleep(20 * MS);
        assert!(start.elapsed() >= 20 * MS);
        gmp::park();
        waker.join().unwrap();
    });
}

#[test]
fn a_permit_does_not_pass_to_a_later_goroutine() {
    run(1, || {
        for _ in 0..20 {
            go!(|| gmp::current().unpark()).join().unwrap();
            let start = Instant::now();
            go!(gmp::park_timeout(MS)).join().unwrap();
            assert!(start.elapsed() >= MS);
        }
    });
}

#[test]
fn no_unpark_is_lost_between_goroutines_threads_and_runtimes() {
    fn rally(rounds: usize, other: &Runtime) {
        let (server, hits) = (gmp::current(), Count::default());
        let counted = hits.clone();
        let returner = other.spawn(move || {
            for _ in 0..rounds {
                gmp::park();
                counted.bump();
                server.unpark();
            }
        });
        for round in 1..=rounds {
            returner.goroutine().unpark();
            gmp::park();
            assert_eq!(hits.get(), round);
        }
    }
    let (one, two) = (runtime(1), runtime(2));
    watchdog(|| {
        one.run(|| rally(scaled(100_000), &one));
        two.run(|| rally(scaled(100_000), &two));
        one.run(|| rally(2000, &two));
        rally(2000, &two);
    });
}

#[test]
fn a_goroutine_that_has_no_handle_keeps_the_token_that_std_gives_it() {
    for is_virtual in [true, false] {
        run(1, || {
            let (finished, end) = gmp::chan::bounded(0);
            let body = move || (std::thread::current().unpark(), gmp::park(), finished.send(()));
            drop(gmp::Builder::new().virtual_thread(is_virtual).spawn(body));
            end.recv().unwrap();
        });
    }
}

#[test]
fn a_timeout_that_races_an_unpark_loses_nothing() {
    run(3, || {
        let stop = Flag::default();
        let stopped = stop.clone();
        let waiter = go!(move || {
            stopped.repeat(|| gmp::park_timeout(MS / 50));
            gmp::current().unpark();
            gmp::park();
        });
        for round in 0..1000 {
            gmp::sleep(MS / 100 * (round % 4));
            waiter.goroutine().unpark();
        }
        stop.raise();
        waiter.join().unwrap();
        assert_eq!(gmp::stats().timers, 0);
    });
}

#[test]
fn blocking_runs_in_place_and_may_borrow() {
    run(1, || {
        let (mut seen, id) = (None, gmp::current().id());
        let thread = thread_id();
        gmp::blocking(|| {
            gmp::sleep(5 * MS);
            gmp::yield_now();
            seen = Some((thread_id(), gmp::blocking(|| gmp::current().id())));
        });
        assert_eq!(seen, Some((thread, id)));
    });
    assert_eq!(gmp::blocking(|| 3), 3);
}

#[test]
fn blocking_may_wait_for_goroutines_of_the_only_processor() {
    run(1, || {
        let sum = gmp::blocking(|| join_all((0..10).map(|n| go!(move || n)).collect::<Vec<_>>()));
        assert_eq!(sum.iter().sum::<u32>(), 45);
        let parent = gmp::current();
        go!(move || (gmp::sleep(MS), parent.unpark()));
        gmp::blocking(gmp::park);
    });
}

#[test]
fn spawn_unpark_and_drop_never_switch() {
    let runtime = unaided(1);
    watchdog(|| {
        runtime.run(|| {
            let ran = Count::default();
            let counted = ran.clone();
            unpark_all(&spawn_many(&runtime, 5000, move || counted.bump()));
            assert_eq!(ran.get(), 0);
        })
    });
}

#[test]
fn handles_cross_threads() {
    fn shareable<T: Send + Sync + Unpin>() {}
    shareable::<(Goroutine, JoinHandle<std::cell::Cell<u8>>, Runtime, Builder, gmp::Stats)>();
    let runtime = runtime(1);
    let handle = runtime.spawn(|| 5);
    assert_eq!(watchdog(|| std::thread::spawn(|| handle.join().unwrap()).join().unwrap()), 5);
}
