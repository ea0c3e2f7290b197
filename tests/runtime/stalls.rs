//! Crowds of goroutines that block or compute hold up nobody else.
//! How long the others wait is measured in `benches/limits/crowds.rs`.

use crate::support::{passes_in_child, runtime, watchdog};
use crate::util::*;
use gmp::net::{TcpListener, TcpStream};
use gmp::{Builder, Priority, Runtime, chan};
use std::io::{Read, Write};

/// Runs `body` on a runtime of 2 Ps, unless its goroutines would all be real threads.
fn on_processors(body: impl FnOnce(&Runtime)) {
    let runtime = runtime(2);
    runtime.run(|| ());
    match runtime.stats().switches {
        0 => crate::support::skip("every goroutine has a thread of its own"),
        _ => watchdog(|| body(&runtime)),
    }
}

const BLOCKERS: usize = 2400;

/// The most blockers that have started during any one `step` of a goroutine that began beside them.
fn blockers_ahead_of(runtime: &Runtime, announced: bool, mut step: impl FnMut() + Send) -> usize {
    let (gate, entered) = (Gate::default(), Count::default());
    let (closed, counted) = (gate.clone(), entered.clone());
    let block = move || if announced { gmp::blocking(|| closed.block()) } else { closed.block() };
    let (blockers, most) = runtime.run(|| {
        let (blockers, mut most) = (spawn_many(runtime, BLOCKERS, move || (counted.bump(), block())), 0);
        while entered.get() < BLOCKERS {
            let before = entered.get();
            step();
            most = most.max(entered.get() - before);
        }
        (blockers, most)
    });
    gate.open();
    join_all(blockers);
    most
}

#[test]
fn a_sleeper_does_not_wait_for_a_crowd_of_blockers_to_start() {
    for announced in [true, false] {
        on_processors(|runtime| {
            let ahead = blockers_ahead_of(runtime, announced, || gmp::sleep(MS));
            assert!(ahead < BLOCKERS / 4, "{ahead} went first");
        });
    }
}

#[test]
fn a_goroutine_that_a_thread_wakes_does_not_wait_for_them_either() {
    on_processors(|runtime| {
        let (sender, receiver) = chan::bounded(0);
        std::thread::spawn(move || (0..).try_for_each(|n| (std::thread::sleep(MS), sender.send(n)).1));
        let ahead = blockers_ahead_of(runtime, true, || _ = receiver.recv());
        assert!(ahead < BLOCKERS / 4, "{ahead} went first");
    });
}

#[test]
fn an_accept_loop_answers_beside_any_number_of_computing_goroutines() {
    for (count, priority) in [(40, Priority::Normal), (10_000, Priority::Normal), (1000, Priority::High)] {
        on_processors(|runtime| {
            let (stop, started) = (Flag::default(), Count::default());
            let _stop = OnDrop(|| stop.raise());
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let address = listener.local_addr().unwrap();
            runtime.spawn(move || listener.incoming().try_for_each(|stream| stream?.write_all(b"!")));
            settle(runtime);
            let spawn = move |(stop, started): (Flag, Count)| {
                Builder::new().priority(priority).spawn(move || (started.bump(), stop.spin())).unwrap();
            };
            let shared = std::iter::repeat_n((stop.clone(), started.clone()), count);
            runtime.spawn(move || shared.for_each(spawn));
            started.reaches(18);
            for _ in 0..5 {
                TcpStream::connect(address).unwrap().read_exact(&mut [0]).unwrap();
            }
            // Frequent signals give many more a turn in the same time.
            let most = if std::env::var("GMP_DEBUG").is_ok_and(|flags| flags.contains("preempt")) {
                9000
            } else {
                500
            };
            assert!(started.get() < most, "{} went first", started.get());
        });
    }
}

#[test]
fn a_sleeper_does_not_wait_for_a_crowd_that_computes_and_yields_when_told() {
    let spin = |stop: &Flag| stop.repeat(|| (std::thread::yield_now(), gmp::checkpoint()).1);
    without_chaos(|| {
        on_processors(|runtime| {
            let (stop, started) = (Flag::default(), Count::default());
            let _stop = OnDrop(|| stop.raise());
            let (stopped, counted) = (stop.clone(), started.clone());
            runtime.run(|| {
                spawn_many(runtime, 2000, move || (counted.bump(), spin(&stopped)));
                (0..5).for_each(|_| gmp::sleep(MS));
            });
            assert!(started.get() < 400, "{} went first", started.get());
        });
    });
}

#[test]
fn forty_that_spin_until_all_have_started_do_start() {
    on_processors(|runtime| {
        let arrived = Count::default();
        join_all(spawn_many(runtime, 40, move || arrived.meet(40)));
    });
}

#[test]
fn with_no_descriptor_free_computing_goroutines_are_not_taken_for_blocked_ones() {
    passes_in_child(&[], || {
        on_processors(|runtime| {
            set_limit(libc::RLIMIT_NOFILE, 64);
            let _all: Vec<_> = std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()).collect();
            // Blocked ones still get their threads.
            let (gate, entered) = (Gate::default(), Count::default());
            let (closed, counted) = (gate.clone(), entered.clone());
            let blockers = spawn_many(runtime, 200, move || (counted.bump(), closed.block()));
            entered.reaches(200);
            gate.open();
            join_all(blockers);

            let (stop, started) = (Flag::default(), Count::default());
            let (stopped, counted) = (stop.clone(), started.clone());
            let _stop = OnDrop(|| stop.raise());
            spawn_many(runtime, 10_000, move || (counted.bump(), stopped.spin()));
            started.reaches(17);
            let end = std::time::Instant::now() + 1500 * MS;
            while std::time::Instant::now() < end {
                let stats = runtime.stats();
                assert!(stats.blocked_threads + stats.computing_threads < 100, "{stats:?}");
                std::thread::sleep(10 * MS);
            }
        });
    });
}
