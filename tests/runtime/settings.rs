//! Settings come from the builder, or else the environment. A bad one is named, with what it accepts.

use crate::support::{in_child, passes_in_child};
use crate::util::*;
use gmp::{Builder, Runtime};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

#[test]
fn bad_settings_are_refused() {
    let cases = [
        (Runtime::builder().procs(0), ["procs", "from 1"]),
        (Runtime::builder().procs(usize::MAX), ["procs", "to 4096"]),
        (Runtime::builder().max_threads(0), ["max_threads", "from 1"]),
        (Runtime::builder().stack_size((1 << 30) + 1), ["stack_size", "1 GiB"]),
        (Runtime::builder().stack_size(usize::MAX), ["stack_size", "1 GiB"]),
        (Runtime::builder().time_slice(Duration::ZERO), ["time_slice", "above zero"]),
    ];
    for (builder, parts) in cases {
        let error = builder.build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert_mentions(error, &parts);
    }
    assert_mentions(Builder::new().stack_size(2 << 30).spawn(|| ()).unwrap_err(), &["stack_size", "1 GiB"]);
}

#[test]
fn extreme_settings_work() {
    let builders = [
        Runtime::builder().procs(64).max_threads(1),
        Runtime::builder().max_threads(usize::MAX),
        Runtime::builder().stack_size(0),
        Runtime::builder().stack_size(1 << 30),
        Runtime::builder().time_slice(Duration::from_nanos(1)),
        Runtime::builder().time_slice(Duration::MAX),
    ];
    for builder in builders {
        let runtime = builder.build().unwrap();
        let jobs = spawn_many(&runtime, 50, || (gmp::sleep(MS), compute(MS / 10), gmp::yield_now(), 1).3);
        assert_eq!(crate::support::watchdog(|| join_all(jobs)), [1; 50]);
    }
}

#[test]
fn bad_variables_are_refused() {
    let cases = [
        ("GMP_PROCS", "from 1 to 4096", &["0", "-1", "two", "1.5", "4097", "99999999999999999999999"][..]),
        ("GMP_STACK_SIZE", "at most 1 GiB", &["big", "-4K", "2G", "1.5M", "8 bits", "18446744073709551615K"]),
        ("GMP_DEBUG", "guards=mprotect", &["verbose", "guards=none", "chaos=x", "schedtrace=0", "trace="]),
    ];
    for (name, accepted, values) in cases {
        for value in values {
            let output = passes_in_child(&[(name, value), ("RUST_BACKTRACE", "0")], || {
                let error = Runtime::builder().build().unwrap_err();
                assert_eq!(Builder::new().spawn(|| ()).unwrap_err().to_string(), error.to_string());
                let panic = std::panic::catch_unwind(|| gmp::spawn(|| ())).unwrap_err();
                assert_mentions(message(panic), &[&error.to_string()]);
            });
            assert_mentions(stderr(&output), &[name, value, accepted]);
        }
    }
}

#[test]
fn a_variable_that_is_not_text_is_refused() {
    passes_in_child(&[], || {
        // SAFETY: the only other thread waits for this test.
        unsafe { std::env::set_var("GMP_PROCS", std::ffi::OsStr::from_bytes(b"\xff")) };
        assert_mentions(Runtime::builder().build().unwrap_err(), &["GMP_PROCS"]);
    });
}

#[test]
fn the_builder_wins_over_the_environment() {
    passes_in_child(&[("GMP_PROCS", "7"), ("GMP_STACK_SIZE", "64K")], || {
        assert_eq!((gmp::procs(), gmp::spawn(gmp::procs).join().unwrap()), (7, 7));
        let runtime = Runtime::builder().procs(2).stack_size(4 * MIB).build().unwrap();
        assert_eq!(runtime.run(|| descend(3 * MIB, gmp::procs)), 2);
    });
}

#[test]
fn the_stack_size_variable_sets_the_limit() {
    for (value, limit) in
        [("65536", 64 * KIB), ("192K", 192 * KIB), ("12MiB", 12 * MIB), ("1", 64 * KIB), ("", 8 * MIB)]
    {
        let output = in_child(&[("GMP_STACK_SIZE", value), ("LIMIT", &limit.to_string())], || {
            let limit: usize = std::env::var("LIMIT").unwrap().parse().unwrap();
            _ = gmp::spawn(move || {
                descend(limit - 16 * KIB, || ());
                eprintln!("nearly all fits");
                descend(limit + 16 * KIB, || ());
            })
            .join();
        });
        assert_killed_by(&output, libc::SIGABRT);
        assert_mentions(stderr(&output), &["nearly all fits", &format!("({limit} bytes)")]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn by_default_there_is_a_processor_for_each_cpu_that_may_be_used() {
    passes_in_child(&[("GMP_PROCS", "")], || {
        assert_eq!(Runtime::builder().build().unwrap().procs(), cpus());
        // SAFETY: a zeroed set is an empty one, and its size is given.
        unsafe {
            let mut only_this_cpu = std::mem::zeroed();
            libc::CPU_SET(libc::sched_getcpu() as usize, &mut only_this_cpu);
            assert_eq!(libc::sched_setaffinity(0, size_of::<libc::cpu_set_t>(), &only_this_cpu), 0);
        }
        assert_eq!(gmp::spawn(gmp::procs).join().unwrap(), 1);
    });
}
