//! `set_procs`, up and down.

use crate::support::{eventually, runtime, watchdog};
use crate::util::*;
use gmp::{Builder, Priority, Runtime, go};
use std::time::Instant;

#[test]
fn new_processors_take_up_waiting_work() {
    let runtime = Runtime::builder().procs(1).max_threads(4).time_slice(HOUR).build().unwrap();
    for _ in 0..20 {
        let arrived = Count::default();
        let members = spawn_many(&runtime, 4, move || arrived.meet(4));
        runtime.set_procs(4).unwrap();
        watchdog(|| join_all(members));
        runtime.set_procs(1).unwrap();
    }
    assert_eq!(runtime.stats().preemptions, 0);
}

#[test]
fn fewer_processors_run_fewer_goroutines_at_once() {
    let (runtime, entries, exits, overlaps) =
        (unaided(4), Count::default(), Count::default(), Count::default());
    let (entered, overlapped) = (entries.clone(), overlaps.clone());
    spawn_many(&runtime, 16, move || {
        Flag::default().repeat(|| {
            if entered.bump() > exits.get() {
                overlapped.bump();
            }
            std::thread::yield_now();
            exits.bump();
            gmp::yield_now();
        })
    });
    overlaps.reaches(1);
    runtime.set_procs(1).unwrap();
    eventually("200 turns with no overlap", || {
        let before = overlaps.get();
        entries.reaches(entries.get() + 200);
        overlaps.get() == before
    });
    assert_eq!((runtime.procs(), runtime.stats().per_proc.len()), (1, 1));
}

/// Runs `body` on each of the four Ps at once.
fn on_every_processor<T: Send + 'static>(
    runtime: &Runtime,
    body: impl FnOnce() -> T + Clone + Send + 'static,
) -> Vec<gmp::JoinHandle<T>> {
    let arrived = Count::default();
    let counted = arrived.clone();
    let handles = spawn_many(runtime, 4, move || (counted.meet(4), body()).1);
    arrived.reaches(4);
    handles
}

#[test]
fn the_timers_of_retired_processors_fire() {
    let meanwhile: [fn(Gate); 3] = [drop, |_| Flag::default().repeat(gmp::yield_now), |gate| gate.block()];
    for activity in meanwhile {
        let runtime = unaided(4);
        let sleepers = on_every_processor(&runtime, || gmp::sleep(60 * MS));
        settle(&runtime);
        runtime.set_procs(1).unwrap();
        let gate = Gate::default();
        let closed = gate.clone();
        runtime.spawn(move || activity(closed));
        watchdog(|| join_all(sleepers));
        gate.open();
        assert_eq!(runtime.stats().timers, 0);
    }
}

#[test]
fn a_retired_processors_queue_moves_even_if_its_goroutine_never_yields() {
    let runtime = Runtime::builder().procs(4).time_slice(MS).build().unwrap();
    let (ran, stop) = (Count::default(), Flag::default());
    let (counted, stopped) = (ran.clone(), stop.clone());
    let parents = on_every_processor(&runtime, move || {
        gmp::set_procs(1).unwrap();
        let child = move || counted.bump();
        (0..100).for_each(|_| _ = gmp::spawn(child.clone()));
        stopped.repeat(std::thread::yield_now);
    });
    ran.reaches(400);
    stop.raise();
    watchdog(|| join_all(parents));
}

#[test]
fn pinned_goroutines_outlast_their_processors() {
    let runtime = unaided(4);
    let pinned = on_every_processor(&runtime, || {
        gmp::pinned(|| {
            let thread = thread_id();
            gmp::park();
            (0..20).for_each(|_| (gmp::yield_now(), gmp::sleep(MS / 10)).1);
            assert_eq!(thread_id(), thread);
        })
    });
    runtime.set_procs(1).unwrap();
    unpark_all(&pinned);
    watchdog(|| join_all(pinned));
}

#[test]
fn constant_resizing_under_load_loses_nothing() {
    fn work(index: usize, steps: Count) {
        for step in 0..100 {
            match (index + step) % 5 {
                0 => gmp::yield_now(),
                1 => go!(gmp::yield_now()).join().unwrap(),
                2 => gmp::blocking(std::thread::yield_now),
                3 => gmp::set_procs(1 + (index * step) % 7).unwrap(),
                _ => {
                    let deadline = Instant::now() + MS / 8 * (index as u32 % 16);
                    gmp::sleep_until(deadline);
                    assert!(Instant::now() >= deadline);
                }
            }
            steps.bump();
        }
    }
    let (runtime, steps) = (runtime(3), Count::default());
    watchdog(|| {
        let start = |index: usize| {
            let level = [Priority::Normal, Priority::High, Priority::Normal, Priority::Low][index % 4];
            let steps = steps.clone();
            Builder::new().priority(level).spawn(move || work(index, steps)).unwrap()
        };
        let workers: Vec<_> = runtime.run(|| (0..200).map(start).collect());
        for procs in [1, 8, 2, 5].into_iter().cycle().take_while(|_| steps.get() < 19_000) {
            runtime.set_procs(procs).unwrap();
            gmp::sleep(MS / 5);
        }
        join_all(workers);
    });
    settle(&runtime);
    let stats = runtime.stats();
    assert_eq!((steps.get(), stats.spawned, stats.goroutines, stats.timers), (20_000, 4201, 0, 0));
}

#[test]
fn a_bad_number_changes_nothing() {
    let runtime = runtime(3);
    for procs in [0, 4097, usize::MAX] {
        assert_mentions(runtime.set_procs(procs).unwrap_err(), &["procs", "from 1 to 4096"]);
        assert_mentions(runtime.run(|| gmp::set_procs(procs)).unwrap_err(), &["procs", "from 1 to 4096"]);
    }
    assert_eq!(runtime.procs(), 3);
    runtime.set_procs(4096).unwrap();
    assert_eq!(watchdog(|| join_all(spawn_many(&runtime, 10, gmp::procs))), [4096; 10]);
}
