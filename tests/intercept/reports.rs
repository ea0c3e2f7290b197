//! What dumps, traces and `stats()` show. `tests/debugging/deadlock.rs` has the deadlock reports.

use crate::parking::{gives_one, unix};
use crate::support::{eventually, passes_in_child};
use crate::util::*;
use gmp::{Interception, Runtime};
use std::io::Read;
use std::os::fd::AsRawFd;

#[inline(never)]
fn some_crate_locks_a_file(file: &std::fs::File) {
    // SAFETY: it takes no pointer.
    assert_eq!(unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX) }, 0);
}

#[test]
fn a_call_that_cannot_park_is_announced_shown_and_counted() {
    run(1, || {
        let holder = file_of(&[]);
        let same = std::fs::File::open(format!("/proc/self/fd/{}", holder.as_raw_fd())).unwrap();
        some_crate_locks_a_file(&holder);
        let (before, waiter) = (gmp::stats().held_calls, gmp::spawn(move || some_crate_locks_a_file(&same)));
        if is_on() {
            let is_shown = |heading: &str| heading.contains("[flock(), holding its thread");
            eventually("the dump names the call", || count_in_dump(is_shown) == 1);
            assert!(
                gmp::dump().to_string().contains("reports.rs"),
                "it says where the goroutine was started"
            );
        }
        gmp::sleep(5 * MS);
        // SAFETY: it takes no pointer.
        unsafe { libc::flock(holder.as_raw_fd(), libc::LOCK_UN) };
        waiter.join().unwrap();
        assert_eq!(gmp::stats().held_calls > before, is_on());
    });
}

#[test]
fn fast_calls_are_not_counted() {
    run(1, || {
        let mut file = file_of(&[7; 2000]);
        (0..2000).for_each(|_| file.read_exact(&mut [0]).unwrap());
        assert!(gmp::stats().held_calls < 200, "{:?}", gmp::stats());
    });
}

#[inline(never)]
fn some_crate_reads(fd: i32) {
    assert_eq!(read(fd, &mut [0]), Ok(1));
}

#[test]
fn a_dump_and_a_trace_name_a_parked_call() {
    let path = std::env::temp_dir().join(format!("gmp-intercept-{}.json", std::process::id()));
    run(1, || {
        let (trace, (own, peer)) = (gmp::trace::start(&path).unwrap(), unix());
        let reader = gmp::spawn(move || some_crate_reads(own.as_raw_fd()));
        until_parked(1, "read");
        let dump = gmp::dump().to_string();
        gives_one(peer);
        reader.join().unwrap();
        trace.finish().unwrap();
        let trace = std::fs::read_to_string(&path).unwrap();
        std::fs::remove_file(&path).unwrap();
        assert!(!is_on() || dump.contains("some_crate_reads"), "{dump}");
        assert!(!is_on() || trace.contains("read()"), "{trace}");
    });
}

#[test]
fn stats_say_why_calls_do_not_park() {
    let report = || {
        let runtime = Runtime::builder().virtual_threads(true).build().unwrap();
        runtime.run(|| std::thread::sleep(MS));
        match runtime.stats().interception {
            Interception::Unavailable { reason, .. } => println!("unavailable: {reason}"),
            other => println!("{other:?}"),
        }
    };
    let says = |variable| String::from_utf8(passes_in_child(&[variable], report).stdout).unwrap();
    assert!(says(("GMP_INTERCEPT", "0")).contains("Off"));
    assert!(says(("GMP_DEBUG", "real_threads")).contains("unavailable: "));
}
