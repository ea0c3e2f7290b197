//! A panic ends only its goroutine.

use crate::support::{in_child, passes_in_child, run, runtime, watchdog};
use crate::util::*;
use gmp::{Builder, OnPanic, Runtime, go};
use std::panic::{catch_unwind, panic_any, resume_unwind};
use std::sync::{Arc, Mutex};

#[inline(never)]
fn is_panicking() -> bool {
    std::thread::panicking()
}

#[test]
fn join_gives_the_payload_and_the_rest_run_on() {
    run(2, || {
        let drops = Count::default();
        let spawn = |index: u32| {
            let local = drops.on_drop();
            go!(move || {
                let _local = local;
                gmp::yield_now();
                if index % 2 == 1 { resume_unwind(Box::new(index)) } else { index }
            })
        };
        for (index, handle) in (0..).zip((0..200).map(spawn).collect::<Vec<_>>()) {
            let outcome = handle.join().map_err(|payload| *payload.downcast::<u32>().unwrap());
            assert_eq!(outcome, if index % 2 == 1 { Err(index) } else { Ok(index) });
        }
        assert_eq!(drops.get(), 200);
    });
}

#[test]
fn run_resumes_the_panic_and_the_runtime_stays_usable() {
    let runtime = runtime(1);
    watchdog(|| {
        let payload = catch_unwind(|| runtime.run(|| panic_any(7u8))).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&7u8));
        assert_eq!(runtime.run(|| 8), 8);
    });
}

#[test]
fn the_report_names_the_goroutine_and_its_spawn_site() {
    let output = passes_in_child(&[], || {
        run(1, || {
            let (line, child) = (line!(), Builder::new().name("doomed".into()).spawn(|| panic!("no luck")));
            println!("\nexpect:goroutine {}", child.as_ref().unwrap().goroutine().id());
            println!("expect:{}:{line}", file!());
            child.unwrap().join().unwrap_err();
        })
    });
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), stderr(&output));
    let mut expected: Vec<_> = stdout.lines().filter_map(|line| line.strip_prefix("expect:")).collect();
    assert_eq!(expected.len(), 2);
    expected.extend(["doomed", "no luck"]);
    assert_mentions(stderr.lines().find(|line| line.starts_with("gmp:")).unwrap(), &expected);
}

#[test]
fn on_panic_abort_ends_the_process_but_not_for_a_caught_panic() {
    let output = in_child(&[], || {
        let strict = Runtime::builder().on_panic(OnPanic::Abort).build().unwrap();
        assert!(strict.run(|| catch_unwind(|| panic!("caught")).is_err()));
        assert!(runtime(1).spawn(|| panic!("on another runtime")).join().is_err());
        eprintln!("still alive");
        _ = strict.run(|| Builder::new().name("fatal".into()).spawn(|| panic!("the end")).unwrap().join());
    });
    assert_killed_by(&output, libc::SIGABRT);
    assert_mentions(stderr(&output), &["still alive", "fatal", "the end", file!()]);
}

#[test]
fn a_destructor_that_waits_during_unwinding_affects_nobody_else() {
    let waits: [fn(); 5] = [
        || gmp::sleep(5 * MS),
        || gmp::park_timeout(5 * MS),
        || (0..100).for_each(|_| gmp::yield_now()),
        || assert!(!go!(|| (gmp::sleep(MS), is_panicking()).1).join().unwrap()),
        || gmp::scope(|s| _ = s.spawn(|| gmp::sleep(MS))),
    ];
    for procs in [1, 3] {
        let (runtime, stop, unrelated) = (runtime(procs), Flag::default(), Arc::new(Mutex::new(())));
        let (stopped, mutex) = (stop.clone(), Arc::clone(&unrelated));
        let bystanders = spawn_many(&runtime, 3, move || {
            stopped.repeat(|| {
                let guard = mutex.try_lock();
                gmp::yield_now();
                assert!(!is_panicking());
                drop(guard);
                gmp::sleep(MS / 10);
            })
        });
        let unwind = |wait: fn()| {
            runtime.spawn(move || {
                let _waits = OnDrop(|| (wait(), assert!(is_panicking())).0);
                resume_unwind(Box::new("unwinding"))
            })
        };
        watchdog(|| {
            for handle in waits.map(unwind) {
                assert_eq!(message(handle.join().unwrap_err()), "unwinding");
            }
            stop.raise();
            join_all(bystanders);
        });
        assert!(!unrelated.is_poisoned());
    }
}

#[test]
fn a_goroutine_switches_again_after_a_caught_panic() {
    let runtime = Runtime::builder().procs(1).max_threads(1).build().unwrap();
    watchdog(|| {
        runtime.run(|| {
            assert!(catch_unwind(|| panic!("plain")).is_err());
            assert!(catch_unwind(|| gmp::blocking(|| panic!("in blocking"))).is_err());
            assert!(catch_unwind(|| gmp::grow(16 * MIB, || panic!("on a segment"))).is_err());
            // With one thread, this returns only if the caller can be parked.
            assert_eq!(go!(|| 1).join().unwrap(), 1);
        })
    });
}

#[test]
fn a_capture_that_panics_as_it_is_dropped_fails_the_join() {
    let bomb = OnDrop(|| panic!("in a destructor"));
    let outcome = run(1, || go!(move || _ = &bomb).join());
    assert_eq!(message(outcome.unwrap_err()), "in a destructor");
}
