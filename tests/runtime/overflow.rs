//! Overflowing a stack aborts with advice, under both kinds of guard. Other faults stay what they are.

use crate::support::{in_child, run, runtime};
use crate::util::*;
use gmp::{Builder, Runtime};
use std::hint::black_box;

const ADVICE: [&str; 3] = ["GMP_STACK_SIZE", "stack_size", "gmp::grow"];

fn recurse_for_ever() {
    descend(usize::MAX, || ());
}

fn as_culprit(builder: Builder, body: impl FnOnce() + Send + 'static) {
    builder.name("culprit".into()).spawn(body).unwrap().join().unwrap();
}

#[track_caller]
fn assert_overflows(parts: &[&str], body: fn()) {
    for env in GUARD_KINDS {
        let output = in_child(env, body);
        assert_killed_by(&output, libc::SIGABRT);
        assert_mentions(stderr(&output), &[&["stack overflow"], parts].concat());
    }
}

#[test]
fn endless_recursion() {
    let parts = [&["goroutine", "culprit", file!(), "8 MiB"][..], &ADVICE].concat();
    assert_overflows(&parts, || run(1, || as_culprit(Builder::new(), recurse_for_ever)));
}

#[test]
fn one_frame_larger_than_the_stack() {
    #[inline(never)]
    fn huge_frame() {
        black_box(&mut std::mem::MaybeUninit::<[u8; 3 * MIB]>::uninit());
    }
    assert_overflows(&["culprit", "64 KiB"], || {
        run(1, || {
            // Neighbours, so that a frame that jumped the guard would land in mapped memory.
            for _ in 0..100 {
                Builder::new().stack_size(64 * KIB).spawn(gmp::park).unwrap();
            }
            gmp::sleep(5 * MS);
            as_culprit(Builder::new().stack_size(64 * KIB), huge_frame);
        })
    });
}

#[test]
fn inside_a_wrapped_allocator() {
    use std::alloc::{GlobalAlloc, Layout};
    struct Endless;
    // SAFETY: it hands nothing out.
    unsafe impl GlobalAlloc for Endless {
        unsafe fn alloc(&self, _: Layout) -> *mut u8 {
            (recurse_for_ever(), std::ptr::null_mut()).1
        }
        unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
    }
    // SAFETY: the size is not zero.
    let allocate = || _ = unsafe { gmp::compat::Allocator::new(Endless).alloc(Layout::new::<u8>()) };
    for env in GUARD_KINDS {
        let output = in_child(env, || run(1, || as_culprit(Builder::new(), allocate)));
        assert_mentions(stderr(&output), &["stack overflow", "culprit"]);
    }
}

#[test]
fn the_limit_is_the_runtimes() {
    assert_overflows(&["256 KiB"], || {
        Runtime::builder().stack_size(256 * KIB).build().unwrap().run(|| descend(300 * KIB, || ()))
    });
}

#[test]
fn on_a_reused_stack_after_many_switches() {
    assert_overflows(&["culprit"], || {
        let runtime = runtime(4);
        join_all(spawn_many(&runtime, 100, || descend(MIB, gmp::yield_now)));
        runtime.run(|| {
            as_culprit(Builder::new(), || {
                (0..20).for_each(|_| gmp::sleep(MS / 10));
                recurse_for_ever();
            })
        });
    });
}

#[test]
fn on_a_stack_that_has_been_shrunk() {
    assert_overflows(&["culprit"], || {
        run(1, || as_culprit(Builder::new(), || (gmp::sleep(400 * MS), recurse_for_ever()).1))
    });
}

#[test]
fn inside_blocking_after_a_hand_off() {
    assert_overflows(&["culprit"], || {
        let body = || gmp::blocking(|| (gmp::sleep(20 * MS), recurse_for_ever()).1);
        run(1, || as_culprit(Builder::new(), body))
    });
}

#[test]
fn in_a_segment() {
    assert_overflows(&["culprit", "segment", "gmp::grow"], || {
        let body = || gmp::grow(16 * MIB, || (gmp::sleep(MS), recurse_for_ever()).1);
        run(2, || as_culprit(Builder::new(), body))
    });
}

#[test]
fn on_the_stack_itself_after_a_segment() {
    assert_overflows(&["culprit", "its stack", "8 MiB"], || {
        let body = || (gmp::grow(16 * MIB, gmp::yield_now), recurse_for_ever()).1;
        run(1, || as_culprit(Builder::new(), body))
    });
}

#[test]
fn in_a_plain_threads_segment() {
    assert_overflows(&["plain", "segment"], || {
        let plain = std::thread::Builder::new().name("plain".into());
        plain.spawn(|| gmp::grow(16 * MIB, recurse_for_ever)).unwrap().join().unwrap();
    });
}

#[test]
fn by_the_last_of_100_000_parked_goroutines() {
    assert_overflows(&["all have parked", "all the others have finished", "culprit"], || {
        let (runtime, started, count) = (runtime(2), Count::default(), 100_000);
        let counted = started.clone();
        let body = move || _ = (counted.bump(), gmp::park());
        let crowd = spawn_many(&runtime, count - 1, body.clone());
        started.reaches(count - 1);
        let named = Builder::new().name("culprit".into());
        let last = runtime.run(|| named.spawn(move || (body(), recurse_for_ever())).unwrap());
        started.reaches(count);
        eprintln!("all have parked");
        unpark_all(&crowd);
        join_all(crowd);
        eprintln!("all the others have finished");
        last.goroutine().unpark();
        last.join().unwrap();
    });
}

#[test]
fn a_plain_thread_gets_the_message_of_std() {
    let output = in_child(&[], || {
        let runtime = runtime(1);
        runtime.run(|| ());
        let plain = std::thread::Builder::new().name("plain".into());
        plain.spawn(|| (gmp::sleep(MS), recurse_for_ever())).unwrap().join().unwrap();
    });
    assert_killed_by(&output, libc::SIGABRT);
    assert_mentions(stderr(&output), &["thread 'plain'", "has overflowed its stack"]);
    assert!(!stderr(&output).contains("GMP_STACK_SIZE"));
}

#[test]
fn a_null_read_is_a_plain_segmentation_fault() {
    fn read_null() {
        // SAFETY: none; the fault is the point. Through C, so that no check of Rust's comes first.
        black_box(unsafe { libc::strlen(black_box(std::ptr::null())) });
    }
    for place in ["goroutine", "segment", "thread"] {
        let output = in_child(&[("PLACE", place)], || {
            let runtime = runtime(1);
            match std::env::var("PLACE").unwrap().as_str() {
                "goroutine" => runtime.run(read_null),
                "segment" => runtime.run(|| gmp::grow(16 * MIB, read_null)),
                _ => read_null(),
            }
        });
        assert_killed_by(&output, libc::SIGSEGV);
        assert!(!stderr(&output).contains("overflow"), "{}", stderr(&output));
    }
}
