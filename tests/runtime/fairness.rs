//! Work finds idle Ps, and nothing starves. Where the time slice is an hour, sysmon cannot be the reason.

use crate::support::{eventually, runtime, watchdog};
use crate::util::*;
use gmp::{Runtime, go};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

#[test]
fn a_goroutine_woken_by_one_that_then_spins_goes_to_an_idle_processor() {
    let runtime = unpreempted(2);
    watchdog(|| {
        for round in 0..100 {
            let (woken, spawned) = (Flag::default(), Flag::default());
            let (raise_woken, raise_spawned) = (woken.clone(), spawned.clone());
            let parked = runtime.spawn(move || (gmp::park(), raise_woken.raise()));
            settle(&runtime);
            runtime.run(|| {
                // Quick switches first make this P look as if it would get to its own work.
                (0..round % 2 * 1000).for_each(|_| go!(|| ()).join().unwrap());
                parked.goroutine().unpark();
                woken.spin();
                go!(move || raise_spawned.raise());
                spawned.spin();
            });
        }
    });
    assert_eq!(runtime.stats().preemptions, 0);
}

/// Spins until `count` have arrived. It lets the kernel run other threads, but is no yield point.
fn meet(arrived: &AtomicUsize, count: usize) {
    arrived.fetch_add(1, SeqCst);
    for spins in 0u64.. {
        match (arrived.load(SeqCst) >= count, spins < 1000) {
            (true, _) => return,
            (false, true) => std::hint::spin_loop(),
            (false, false) => std::thread::yield_now(),
        }
    }
}

/// With a thread per P and no more, a lost wake-up is a hang that no hand-off can end.
fn meet_repeatedly(procs: usize, rounds: usize) {
    let runtime = Runtime::builder().procs(procs).max_threads(procs).time_slice(HOUR).build().unwrap();
    let give_up = Instant::now() + Duration::from_secs(10);
    watchdog(|| {
        // On a machine that is busy with other things, a round can take a whole slice of the kernel's.
        for round in (0..rounds).take_while(|&round| round < 500 || Instant::now() < give_up) {
            let arrived = Arc::new(AtomicUsize::new(0));
            let member = move || meet(&arrived, procs);
            if round % 2 == 0 {
                join_all(spawn_many(&runtime, procs, member));
            } else {
                runtime.run(|| {
                    let others = spawn_many(&runtime, procs - 1, member.clone());
                    member();
                    join_all(others);
                });
            }
        }
    });
    assert_eq!(runtime.stats().preemptions, 0);
}

#[test]
fn as_many_spinners_as_processors_always_all_run() {
    meet_repeatedly(cpus().clamp(2, 4), scaled(100_000));
}

#[test]
fn a_wake_up_spreads_to_more_processors_than_cpus() {
    meet_repeatedly(8, 200);
}

/// Starts `hog` on the only P and thread. Local, outside and sleeping goroutines must all still run.
pub fn assert_starves_nobody(hog: impl FnOnce(Flag) + Send + 'static) {
    let runtime = Runtime::builder().procs(1).max_threads(1).time_slice(HOUR).build().unwrap();
    let (stop, ran) = (Flag::default(), Count::default());
    watchdog(|| {
        let (stopped, counted) = (stop.clone(), ran.clone());
        let hog = runtime.spawn(move || {
            let note = move || _ = counted.bump();
            let sleeper_note = note.clone();
            go!(move || ((0..10).for_each(|_| gmp::sleep(MS)), sleeper_note()));
            (0..1000).for_each(|_| _ = gmp::spawn(note.clone()));
            hog(stopped);
        });
        ran.reaches(1001);
        (0..10).for_each(|_| runtime.run(gmp::yield_now));
        stop.raise();
        hog.join().unwrap();
    });
}

#[test]
fn a_ping_pong_pair_starves_nobody() {
    assert_starves_nobody(|stop| {
        let first = gmp::current();
        let second = go!(move || Flag::default().repeat(|| (gmp::park(), first.unpark()).1));
        stop.repeat(|| (second.goroutine().unpark(), gmp::park()).1);
    });
}

#[test]
fn a_spawn_chain_starves_nobody() {
    fn link(stop: Flag) {
        if !stop.is_raised() {
            go!(link(stop));
        }
    }
    assert_starves_nobody(link);
}

#[test]
fn a_spawn_chain_that_leaves_a_backlog_starves_nobody() {
    fn link(stop: Flag) {
        if !stop.is_raised() {
            go!(|| ());
            go!(link(stop));
        }
    }
    assert_starves_nobody(link);
}

#[test]
fn a_loop_on_a_call_that_is_always_ready_starves_nobody() {
    let calls: [fn(); 8] = [
        gmp::yield_now,
        || gmp::sleep(Duration::ZERO),
        || gmp::sleep_until(Instant::now()),
        || gmp::park_timeout(Duration::ZERO),
        || (gmp::current().unpark(), gmp::park()).1,
        || gmp::blocking(|| ()),
        || gmp::block_on(async {}),
        || go!(|| ()).join().unwrap(),
    ];
    for call in calls {
        assert_starves_nobody(move |stop| stop.repeat(call));
    }
}

#[test]
fn yielding_goroutines_all_get_turns() {
    for procs in [1, 3] {
        let (runtime, satisfied) = (unpreempted(procs), Count::default());
        let yielders = spawn_many(&runtime, 600, move || {
            (0..20).for_each(|_| gmp::yield_now());
            satisfied.bump();
            let mut extra = 0;
            while satisfied.get() < 600 {
                gmp::yield_now();
                extra += 1;
            }
            extra
        });
        assert_eq!(watchdog(|| join_all(yielders)).iter().min(), Some(&0));
    }
}

#[test]
fn the_latest_spawn_runs_next_and_the_rest_in_order() {
    without_chaos(|| {
        let runtime = Runtime::builder().procs(1).max_threads(1).build().unwrap();
        let mut latest_was_first = 0;
        for _ in 0..100 {
            let places = runtime.run(|| {
                let turn = Count::default();
                join_all(spawn_many(&runtime, 8, move || turn.bump()))
            });
            assert!(places[..7].is_sorted(), "{places:?}");
            latest_was_first += usize::from(places[7] == 0);
        }
        // Now and then the queue goes first, so that it cannot starve.
        assert!(latest_was_first > 0);
    });
}

#[test]
fn a_spawner_that_never_yields_has_all_its_children_stolen() {
    let runtime = unpreempted(2);
    watchdog(|| {
        runtime.run(|| {
            let ran = Count::default();
            let counted = ran.clone();
            drop(spawn_many(&runtime, 5000, move || counted.bump()));
            while ran.get() < 5000 {
                std::hint::spin_loop();
            }
        })
    });
    let stats = runtime.stats();
    assert!(stats.steals + stats.handoffs > 0 && stats.preemptions == 0, "{stats:?}");
}

#[test]
fn a_std_mutex_held_across_sleep_stalls_nobody_for_good() {
    for procs in [1, 4] {
        let (runtime, mutex) = (runtime(procs), Arc::new(std::sync::Mutex::new(0)));
        let shared = Arc::clone(&mutex);
        let contenders = spawn_many(&runtime, 51, move || {
            let mut turns = shared.lock().unwrap();
            gmp::sleep(MS);
            *turns += 1;
        });
        eventually("all finish", || contenders.iter().all(gmp::JoinHandle::is_finished));
        assert_eq!(*mutex.lock().unwrap(), 51);
    }
}
