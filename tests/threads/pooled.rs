//! Pooled goroutines and polls keep their thread-locals warm, and goroutines are virtual threads unless asked.

use crate::support::{on_real_threads, passes_in_child, run, skip};
use std::cell::Cell;

thread_local!(static USES: Cell<u32> = const { Cell::new(0) });

fn count_use() -> u32 {
    USES.replace(USES.get() + 1)
}

fn mostly_find_an_earlier_value(start: fn() -> gmp::JoinHandle<u32>) {
    run(1, || {
        let warm = (0..100).filter(|_| start().join().unwrap() > 0).count();
        if on_real_threads() {
            return skip("real threads are not reused");
        }
        assert!(warm > 50, "{warm} of 100");
    });
}

#[test]
fn a_pooled_goroutine_finds_what_an_earlier_one_left() {
    mostly_find_an_earlier_value(|| gmp::Builder::new().virtual_thread(false).spawn(count_use).unwrap());
}

#[test]
fn a_poll_finds_what_an_earlier_one_left() {
    mostly_find_an_earlier_value(|| gmp::spawn_future(async { count_use() }));
}

#[test]
fn goroutines_are_virtual_threads_unless_the_environment_says_0() {
    for (setting, expected) in [(None, true), (Some("1"), true), (Some("0"), false)] {
        let environment = setting.map(|value| ("GMP_VIRTUAL_THREADS", value));
        let output = passes_in_child(environment.as_slice(), || {
            println!("virtual: {}", gmp::spawn(gmp::is_virtual_thread).join().unwrap());
        });
        let is_inherited = setting.is_none() && std::env::var_os("GMP_VIRTUAL_THREADS").is_some();
        assert!(
            is_inherited || String::from_utf8_lossy(&output.stdout).contains(&format!("virtual: {expected}"))
        );
    }
}
