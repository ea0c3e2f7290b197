//! Several runtimes in one process, and the default one.

use crate::support::{passes_in_child, process_status, runtime, watchdog};
use crate::util::*;
use gmp::{Runtime, Stats, chan, go, sync};
use std::io::{ErrorKind, Read, Write};

#[test]
fn a_goroutine_spawns_onto_its_own_runtime() {
    let (two, three) = (runtime(2), runtime(3));
    let of_child = || go!(gmp::procs()).join().unwrap();
    let seen = watchdog(|| two.run(|| [of_child(), three.run(of_child), gmp::blocking(of_child)]));
    assert_eq!(seen, [2, 3, 2]);
    assert_eq!((two.stats().spawned, three.stats().spawned), (3, 2));
}

#[test]
fn run_borrows_nests_and_leaves_its_children_running() {
    let (runtime, mut total) = (unaided(1), 0);
    watchdog(|| {
        let child = runtime.run(|| {
            runtime.run(|| total += 1);
            go!(|| (gmp::park(), 2).1)
        });
        child.goroutine().unpark();
        total += child.join().unwrap();
    });
    assert_eq!(total, 3);
}

#[test]
fn a_stuck_runtime_does_not_hold_up_another() {
    let (stuck, free, gate) = (unaided(1), unaided(1), Gate::default());
    let closed = gate.clone();
    let blocker = stuck.spawn(move || closed.block());
    watchdog(|| {
        free.run(|| (gmp::sleep(5 * MS), gate.open(), blocker.join().unwrap()));
    });
}

#[test]
fn a_woken_goroutine_stays_on_its_own_runtime() {
    let runtimes = [1, 2, 3].map(runtime);
    let (first, mut next) = chan::bounded(0);
    for runtime in &runtimes {
        let ((send, receive), procs) = (chan::bounded(0), runtime.procs());
        let input = std::mem::replace(&mut next, receive);
        runtime.spawn(move || {
            input.iter().for_each(|sum: usize| send.send(sum + usize::from(gmp::procs() == procs)).unwrap())
        });
    }
    watchdog(|| {
        for _ in 0..500 {
            first.send(0).unwrap();
            assert_eq!(next.recv(), Ok(3));
        }
    });
}

#[test]
fn install_sets_the_default_runtime_once() {
    passes_in_child(&[("GMP_PROCS", "2")], || {
        assert!(Runtime::builder().procs(0).install().is_err());
        Runtime::builder().procs(5).install().unwrap();
        assert_eq!((gmp::procs(), go!(gmp::procs()).join().unwrap()), (5, 5));
        let error = Runtime::builder().procs(6).install().unwrap_err();
        assert_eq!((error.kind(), gmp::procs()), (ErrorKind::AlreadyExists, 5));
        assert_mentions(error, &["already started"]);
    });
}

#[test]
fn a_spawn_or_set_procs_starts_the_default_runtime() {
    for starter in ["go", "builder", "scope", "wait group", "set_procs"] {
        passes_in_child(&[("STARTER", starter)], || {
            match std::env::var("STARTER").unwrap().as_str() {
                "go" => drop(go!(|| ())),
                "builder" => drop(gmp::Builder::new().spawn(|| ())),
                "scope" => gmp::scope(|s| _ = s.spawn(|| ())),
                "wait group" => sync::WaitGroup::new().go(|| ()),
                _ => gmp::set_procs(3).unwrap(),
            }
            assert_eq!(Runtime::builder().install().unwrap_err().kind(), ErrorKind::AlreadyExists);
        });
    }
}

#[test]
fn nothing_else_starts_the_default_runtime() {
    passes_in_child(&[], || {
        let threads = process_status("Threads");
        gmp::yield_now();
        gmp::checkpoint();
        gmp::sleep(MS);
        gmp::park_timeout(MS);
        gmp::current().unpark();
        gmp::park();
        gmp::blocking(|| gmp::pinned(|| gmp::grow(64 * MIB, || ())));
        #[cfg(not(feature = "tokio"))] // whose runtime needs a host
        gmp::block_on(async {});
        gmp::scope(|_| ());
        assert!(gmp::procs() > 0 && gmp::set_procs(0).is_err() && gmp::stats() == Stats::default());
        assert!(gmp::Builder::new().stack_size(usize::MAX).spawn(|| ()).is_err());
        assert_eq!(process_status("Threads"), threads);

        chan::after(MS).recv().unwrap();
        chan::Ticker::new(MS).receiver().recv().unwrap();
        sync::Context::background().with_timeout(MS).0.done().recv().unwrap_err();
        let (mut near, mut far) = gmp::net::unix::UnixStream::pair().unwrap();
        std::thread::spawn(move || (gmp::sleep(5 * MS), near.write_all(b"x")));
        far.read_exact(&mut [0]).unwrap();
        gmp::lock_os_thread(|| ());
        runtime(1).run(|| go!(|| ()).join().unwrap());
        Runtime::builder().install().unwrap();
    });
}

#[test]
fn threads_that_race_to_start_the_default_runtime_share_one() {
    passes_in_child(&[], || {
        let arrived = Count::default();
        std::thread::scope(|threads| {
            for _ in 0..8 {
                threads.spawn(|| (arrived.meet(8), go!(|| ()).join().unwrap()));
            }
        });
        assert_eq!(gmp::stats().spawned, 8);
    });
}
