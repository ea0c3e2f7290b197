//! A panic never unwinds out of a call while others still use its caller's frames.

use crate::support::{in_child, run, runtime};
use crate::util::*;
use gmp_core::parking::Wait;

/// Runs `lend` with a wait left open, which makes its own wait panic: on a plain thread, and in each kind of goroutine.
fn assert_aborts(lend: fn(&Flag)) {
    let attempt = || {
        let never = Flag::default();
        std::mem::forget(Wait::new());
        _ = std::panic::catch_unwind(|| lend(&never));
        eprintln!("unwound");
        std::process::exit(0);
    };
    for (caller, is_virtual) in [("thread", "0"), ("goroutine", "0"), ("goroutine", "1")] {
        let output = in_child(&[("CALLER", caller), ("GMP_VIRTUAL_THREADS", is_virtual)], || {
            if std::env::var("CALLER").unwrap() == "thread" { attempt() } else { run(2, attempt) }
        });
        assert_killed_by(&output, libc::SIGABRT);
        assert_mentions(stderr(&output), &["a wait began inside another", "still in use"]);
    }
}

fn borrow(never: &Flag) {
    never.repeat(|| std::thread::sleep(MS));
}

#[test]
fn scope_aborts() {
    assert_aborts(|never| gmp::scope(|scope| drop(scope.spawn(|| borrow(never)))));
}

#[test]
fn run_aborts() {
    assert_aborts(|never| std::mem::ManuallyDrop::new(runtime(1)).run(|| borrow(never)));
}

#[test]
fn lock_os_thread_aborts() {
    assert_aborts(|never| gmp::lock_os_thread(|| borrow(never)));
}
