//! Dropping a runtime abandons its goroutines, waits for none of them, and leaves nothing running.

use crate::support::{eventually, in_child, passes_in_child, process_status, runtime, watchdog};
use crate::util::*;
use gmp::{JoinHandle, Runtime, go};
use std::sync::{Arc, Mutex};

const WAITS: [fn(); 8] = [
    || _ = gmp::chan::never::<()>().recv(),
    || _ = gmp::net::TcpListener::bind("127.0.0.1:0").unwrap().accept(),
    gmp::park,
    || gmp::sleep(HOUR),
    || gmp::park_timeout(HOUR),
    || _ = go!(gmp::sleep(HOUR)).join(),
    || gmp::scope(|s| _ = s.spawn(gmp::park)),
    || gmp::grow(16 * MIB, gmp::park),
];

#[track_caller]
fn assert_abandoned<T>(handle: JoinHandle<T>) {
    assert_mentions(message(handle.join().err().expect("an error")), &["runtime was dropped"]);
}

#[test]
fn parked_goroutines_are_abandoned_and_never_unwound() {
    let (runtime, drops) = (runtime(2), Count::default());
    let handles = WAITS.map(|wait| {
        let local = drops.on_drop();
        runtime.spawn(move || (wait(), drop(local)))
    });
    eventually("all have parked", || runtime.stats().goroutines == 10);
    settle(&runtime);
    watchdog(|| {
        drop(runtime);
        unpark_all(&handles);
        handles.into_iter().for_each(assert_abandoned);
    });
    assert_eq!(drops.get(), 0);
}

#[test]
fn queued_goroutines_stop() {
    let (runtime, turns) = (runtime(2), Count::default());
    let counted = turns.clone();
    let yielders =
        spawn_many(&runtime, 600, move || Flag::default().repeat(|| (counted.bump(), gmp::yield_now()).1));
    turns.reaches(5000);
    watchdog(|| {
        drop(runtime);
        yielders.into_iter().for_each(assert_abandoned);
    });
    let last = turns.get();
    gmp::sleep(10 * MS);
    assert_eq!(turns.get(), last);
}

#[test]
fn unstarted_goroutines_have_their_closures_dropped() {
    let runtime = unaided(1);
    let (gate, drops, ran) = (Gate::default(), Count::default(), Count::default());
    let (counted, running) = (drops.clone(), ran.clone());
    let job = move || {
        let (capture, running) = (counted.on_drop(), running.clone());
        move || (running.bump(), drop(capture))
    };
    let (closed, local_job) = (gate.clone(), job.clone());
    let (send, local) = std::sync::mpsc::channel();
    runtime.spawn(move || {
        send.send((0..500).map(|_| gmp::spawn(local_job())).collect::<Vec<_>>()).unwrap();
        closed.block();
    });
    watchdog(|| {
        let mut handles = local.recv().unwrap();
        handles.extend((0..500).map(|_| runtime.spawn(job())));
        drop(runtime);
        assert_eq!(drops.get(), 1000);
        handles.into_iter().for_each(assert_abandoned);
        gate.open();
    });
    assert_eq!(ran.get(), 0);
}

#[test]
fn blocked_and_spinning_goroutines_are_not_waited_for_and_may_still_finish() {
    for waits_again in [false, true] {
        let (runtime, gate, stop, entered) = (runtime(2), Gate::default(), Flag::default(), Count::default());
        let start = |kind: usize| {
            let (gate, stop, entered) = (gate.clone(), stop.clone(), entered.clone());
            runtime.spawn(move || {
                entered.bump();
                if kind == 0 {
                    gate.block()
                } else {
                    stop.spin()
                }
                if waits_again {
                    gmp::sleep(MS);
                }
                kind
            })
        };
        let handles = [0, 1].map(start);
        let (closed, counted) = (gate.clone(), entered.clone());
        let announced = runtime.spawn(move || gmp::blocking(|| (counted.bump(), closed.block())));
        entered.reaches(3);
        watchdog(|| {
            drop(runtime);
            assert!(!handles.iter().any(JoinHandle::is_finished) && !announced.is_finished());
            gate.open();
            stop.raise();
            assert_abandoned(announced);
            match waits_again {
                true => handles.into_iter().for_each(assert_abandoned),
                false => assert_eq!(join_all(handles), [0, 1]),
            }
        });
    }
}

#[test]
fn what_a_survivor_spawns_never_runs() {
    let (runtime, gate, entered) = (runtime(1), Gate::default(), Count::default());
    let (closed, counted) = (gate.clone(), entered.clone());
    let survivor = runtime.spawn(move || (counted.bump(), closed.block(), go!(|| ())).2);
    entered.reaches(1);
    watchdog(|| {
        drop(runtime);
        gate.open();
        assert_abandoned(survivor.join().unwrap());
    });
}

#[test]
fn joiners_elsewhere_are_woken() {
    let (doomed, other) = (runtime(1), runtime(1));
    let [first, second] = [(); 2].map(|()| doomed.spawn(gmp::park));
    let (goroutine, thread) =
        (other.spawn(|| assert_abandoned(first)), std::thread::spawn(|| assert_abandoned(second)));
    settle(&other);
    watchdog(|| {
        drop(doomed);
        goroutine.join().unwrap();
        thread.join().unwrap();
    });
}

#[test]
fn an_abandoned_goroutine_swallows_no_message_and_keeps_its_locks() {
    let (runtime, (send, receive)) = (runtime(2), gmp::chan::bounded(1));
    let (mutex, theirs) = (Arc::new(gmp::sync::Mutex::new(())), receive.clone());
    let held = Arc::clone(&mutex);
    spawn_many(&runtime, 10, move || theirs.recv());
    runtime.spawn(move || drop((held.lock(), gmp::park())));
    eventually("the lock is held", || mutex.try_lock().is_err());
    settle(&runtime);
    watchdog(|| drop(runtime));
    send.send(5).unwrap();
    assert_eq!(receive.try_recv(), Ok(5));
    assert!(mutex.try_lock().is_err());
}

#[test]
fn thread_locals_outlive_the_runtime_only_if_their_goroutine_is_abandoned() {
    thread_local!(static LOCAL: std::cell::Cell<Option<Box<dyn Send>>> = const { std::cell::Cell::new(None) });
    let cases: [(fn(), usize); 4] = [
        (|| gmp::pinned(gmp::park), 0),
        (gmp::park, 0),
        (|| gmp::pinned(|| gmp::pinned(gmp::yield_now)), 1),
        (gmp::yield_now, 1),
    ];
    passes_in_child(&[], || {
        let threads = process_status("Threads");
        for (wait, destroyed) in cases {
            let runtime = Runtime::builder().procs(1).max_threads(1).build().unwrap();
            let drops = Count::default();
            let value = drops.on_drop();
            let waiter = runtime.spawn(move || (LOCAL.set(Some(Box::new(value))), wait()).1);
            settle(&runtime);
            drop(runtime);
            assert_eq!(waiter.join().is_ok(), destroyed == 1);
            eventually("its threads end", || process_status("Threads") == threads);
            assert_eq!(drops.get(), destroyed);
        }
        // SAFETY: no pointers. The C library passes this on to every thread that it knows of.
        assert_eq!(unsafe { libc::setuid(libc::getuid()) }, 0);
    });
}

#[test]
fn a_goroutine_may_drop_its_own_runtime_or_another() {
    watchdog(|| {
        for procs in [1, 3] {
            let shared = Arc::new(Mutex::new(None));
            let own = Arc::clone(&shared);
            let mut slot = shared.lock().unwrap();
            let runtime_ref: &Runtime = slot.insert(runtime(procs));
            let parked = runtime_ref.spawn(gmp::park);
            let dropper = runtime_ref.spawn(move || {
                let taken = own.lock().unwrap().take();
                drop(taken);
                "done"
            });
            drop(slot);
            assert_eq!(dropper.join().unwrap(), "done");
            assert_abandoned(parked);
        }
        runtime(1).run(|| {
            let inner = runtime(2);
            let parked = inner.spawn(gmp::park);
            drop(inner);
            assert_abandoned(parked);
        });
    });
}

#[test]
fn a_drop_at_any_moment_settles_every_join() {
    watchdog(|| {
        for round in 0..scaled(300) as u32 {
            let (runtime, turn) = (runtime(1 + round as usize % 4), Count::default());
            let calls: [fn(); 5] = [
                gmp::yield_now,
                || gmp::sleep(MS / 20),
                || _ = go!(|| ()).join(),
                || gmp::blocking(|| std::thread::sleep(MS / 10)),
                gmp::park,
            ];
            let handles = spawn_many(&runtime, 20, move || Flag::default().repeat(calls[turn.bump() % 5]));
            gmp::sleep(MS / 10 * (round % 10));
            std::thread::scope(|threads| {
                threads.spawn(|| (0..20).for_each(|_| unpark_all(&handles)));
                drop(runtime);
            });
            handles.into_iter().for_each(assert_abandoned);
        }
    });
}

#[test]
fn threads_and_descriptors_go_back_to_their_number() {
    passes_in_child(&[], || {
        let census = || (process_status("Threads"), open_descriptors());
        let before = census();
        for round in 0..20 {
            let (runtime, gate, entered) = (runtime(4), Gate::default(), Count::default());
            let (closed, counted) = (gate.clone(), entered.clone());
            spawn_many(&runtime, 6, move || (counted.bump(), closed.block(), gmp::park()));
            // Not the one with a socket, which stays open on its leaked stack.
            WAITS[2..].iter().for_each(|&wait| _ = runtime.spawn(wait));
            entered.reaches(6);
            assert!(census().0 >= before.0 + 6);
            if round % 2 == 0 {
                drop(runtime);
            } else {
                let (send, receive) = std::sync::mpsc::channel::<Runtime>();
                let dropper = runtime.spawn(move || drop(receive.recv()));
                send.send(runtime).unwrap();
                dropper.join().unwrap();
            }
            eventually("only the blocked threads are left", || census().0 == before.0 + 6);
            gate.open();
            eventually("nothing is left", || census() == before);
        }
    });
}

#[test]
fn the_process_exits_with_its_own_status_whatever_goroutines_do() {
    let output = in_child(&[], || {
        let busy: [fn(); 4] = [
            || Flag::default().spin(),
            || Flag::default().repeat(gmp::yield_now),
            || Gate::default().block(),
            || gmp::blocking(gmp::park),
        ];
        let (private, started) = (runtime(2), Count::default());
        for activity in WAITS.into_iter().chain(busy) {
            let counted = started.clone();
            let body = move || (counted.bump(), activity());
            private.spawn(body.clone());
            gmp::spawn(body);
        }
        started.reaches(24);
        // What returning from `main` comes to.
        std::process::exit(7);
    });
    assert_eq!((output.status.code(), stderr(&output).as_str()), (Some(7), ""));
}
