//! A panic never unwinds out of a call while others still use its caller's frames.

use crate::support::{in_child, runtime};
use crate::util::*;
use gmp_core::parking::Wait;

/// Runs `lend` with a wait left open, which makes its own wait panic.
fn assert_aborts(lend: fn(&Flag)) {
    let output = in_child(&[], || {
        let never = Flag::default();
        std::mem::forget(Wait::new());
        _ = std::panic::catch_unwind(|| lend(&never));
        eprintln!("unwound");
    });
    assert_killed_by(&output, libc::SIGABRT);
    assert_mentions(stderr(&output), &["a wait began inside another", "still in use"]);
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
