//! With no threads, address space or descriptors left, the cause is named and nothing is lost.

use crate::support::{eventually, passes_in_child, process_status, runtime};
use crate::util::*;
use gmp::{Builder, Runtime, go};
use std::panic::catch_unwind;

/// Runs `body` in a child process and returns its stderr, unless the test is skipped.
fn with_memory_limits(body: fn()) -> Option<String> {
    // A thread's first allocation would otherwise try to reserve an arena.
    let env = [("MALLOC_ARENA_MAX", "1"), ("RUST_BACKTRACE", "0")];
    if is_emulated() {
        crate::support::skip("an emulator ignores limits on memory");
        return None;
    }
    Some(stderr(&passes_in_child(&env, body)))
}

fn leave_address_space(bytes: usize) {
    set_limit(libc::RLIMIT_AS, process_status("VmSize") * KIB + bytes);
}

fn lift_limits() {
    set_limit(libc::RLIMIT_AS, usize::MAX);
    set_limit(libc::RLIMIT_NOFILE, usize::MAX);
}

#[test]
fn without_new_threads_work_waits_and_finishes() {
    let stderr = with_memory_limits(|| {
        let runtime = Runtime::builder().procs(4).stack_size(64 * KIB).build().unwrap();
        // Too little for a thread's stack, and enough for a few goroutines'.
        leave_address_space(1900 * KIB);
        let nappers = spawn_many(&runtime, 8, || {
            gmp::blocking(|| std::thread::sleep(10 * MS));
            gmp::sleep(MS);
            std::thread::sleep(10 * MS);
        });
        assert_eq!(join_all(nappers).len(), 8);
        eventually("refused threads are not counted", || runtime.stats().threads == 1);

        let gate = Gate::default();
        let (closed, entered) = (gate.clone(), Count::default());
        let counted = entered.clone();
        let blockers = spawn_many(&runtime, 6, move || (counted.bump(), closed.block()));
        entered.reaches(1);
        gmp::sleep(50 * MS);
        // One has the thread. If a signal has switched another out, a rescuer, whose stack is small, has resumed it.
        assert!(entered.get() < 6);
        lift_limits();
        entered.reaches(6);
        gate.open();
        join_all(blockers);
    });
    if let Some(stderr) = stderr {
        assert_eq!(stderr.matches("cannot start a thread").count(), 1, "{stderr}");
    }
}

#[test]
fn a_runtime_that_cannot_have_its_threads_says_so_and_leaves_none() {
    with_memory_limits(|| {
        let before = (process_status("Threads"), open_descriptors());
        let mut failures = 0;
        let runtime = loop {
            leave_address_space(MIB + failures * MIB / 2);
            let built = Runtime::builder().procs(2).build();
            lift_limits();
            match built {
                Ok(runtime) => break runtime,
                Err(error) => assert_mentions(error, &["cannot start a thread"]),
            }
            eventually("nothing is left", || (process_status("Threads"), open_descriptors()) == before);
            failures += 1;
        };
        assert!(runtime.run(|| failures) > 0);
    });
}

#[test]
fn a_goroutine_without_a_stack_does_not_run_and_the_others_do() {
    let stderr = with_memory_limits(|| {
        let (runtime, started, drops) = (unaided(1), Count::default(), Count::default());
        leave_address_space(200 * MIB);
        let spawn = |_| {
            let (started, capture) = (started.clone(), drops.on_drop());
            runtime.spawn(move || (started.bump(), gmp::park(), drop(capture)).1)
        };
        let handles: Vec<_> = (0..100).map(spawn).collect();
        eventually("each has started or failed", || started.get() + drops.get() == 100);
        assert!((20..25).contains(&started.get()), "{} have started", started.get());
        assert_mentions(message(catch_unwind(|| runtime.run(|| ())).unwrap_err()), &["address space"]);

        unpark_all(&handles);
        let failures: Vec<_> = handles.into_iter().filter_map(|handle| handle.join().err()).collect();
        assert_eq!((failures.len(), drops.get()), (100 - started.get(), 100));
        failures.into_iter().for_each(|why| assert_mentions(message(why), &["address space", "8192 KiB"]));
        assert_eq!(join_all(spawn_many(&runtime, 100, || 1)), [1; 100]);
        assert_eq!(runtime.stats().goroutines, 0);
    });
    stderr.inspect(|stderr| assert_mentions(stderr, &["could not start", "address space"]));
}

#[test]
fn scopes_and_grow_report_the_lack_of_address_space() {
    with_memory_limits(|| {
        unaided(1).run(|| {
            leave_address_space(100 * MIB);
            let huge = || Builder::new().stack_size(1 << 30);
            gmp::scope(|s| {
                let refused = huge().spawn_scoped(s, || ()).unwrap().join();
                assert_mentions(message(refused.unwrap_err()), &["address space"]);
            });
            assert!(catch_unwind(|| gmp::scope(|s| drop(huge().spawn_scoped(s, || ())))).is_err());
            let refused = go!(gmp::grow(1 << 30, || ())).join();
            assert_mentions(message(refused.unwrap_err()), &["cannot grow the stack", "address space"]);
            assert_eq!(gmp::grow(20 * MIB, || descend(19 * MIB, || 1)), 1);
        })
    });
}

#[test]
fn idle_stacks_of_one_size_give_way_to_another() {
    with_memory_limits(|| {
        unaided(1).run(|| {
            leave_address_space(600 * MIB);
            for size in [400 * MIB, 399 * MIB, 400 * MIB] {
                let outcome = Builder::new().stack_size(size).spawn(move || size).unwrap().join();
                assert_eq!(outcome.map_err(message), Ok(size));
            }
        })
    });
}

/// Opens files until there is no descriptor left.
fn hoard_descriptors() -> Vec<std::fs::File> {
    set_limit(libc::RLIMIT_NOFILE, 64);
    std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()).collect()
}

#[test]
fn a_runtime_that_cannot_have_its_descriptors_says_so_and_keeps_none() {
    passes_in_child(&[], || {
        let before = (process_status("Threads"), open_descriptors());
        let mut hoard = hoard_descriptors();
        let error = Builder::new().spawn(|| ()).unwrap_err();
        assert_mentions(error, &["descriptors", "Too many open files"]);
        while let Err(error) = Runtime::builder().build() {
            assert_mentions(error, &["descriptors", "Too many open files"]);
            hoard.pop().unwrap();
        }
        drop(hoard);
        eventually("nothing is left", || (process_status("Threads"), open_descriptors()) == before);
        assert_eq!(go!(|| 1).join().unwrap(), 1);
    });
}

#[test]
fn a_running_runtime_needs_no_more_descriptors() {
    passes_in_child(&[], || {
        let (runtime, gate, entered) = (runtime(2), Gate::default(), Count::default());
        let _hoard = hoard_descriptors();
        let (closed, counted) = (gate.clone(), entered.clone());
        let blockers = spawn_many(&runtime, 30, move || (gmp::sleep(MS), counted.bump(), closed.block()));
        entered.reaches(30);
        runtime.run(|| (gmp::sleep(MS), gate.open()));
        join_all(blockers);
    });
}

#[test]
fn sockets_and_timers_outlive_a_descriptor_limit_of_zero() {
    use std::io::{Read, Write};
    passes_in_child(&[], || {
        let (runtime, (mut near, mut far)) = (runtime(2), gmp::net::unix::UnixStream::pair().unwrap());
        set_limit(libc::RLIMIT_NOFILE, 0);
        for _ in 0..20 {
            let reader = runtime.spawn(move || near.read_exact(&mut [0]).map(|()| near));
            runtime.run(|| gmp::sleep(MS));
            far.write_all(&[1]).unwrap();
            near = reader.join().unwrap().unwrap();
        }
    });
}
