//! What is asked of each global allocator, plain and behind `compat::Allocator`.

#![allow(dead_code, reason = "each test binary uses a part")]

#[path = "../../support/shuffle.rs"]
mod shuffle;

use crate::support::{passes_in_child, process_status, watchdog};
use gmp::sync::Barrier;
use gmp::{Runtime, VirtualThreads};
use std::hint::black_box;
use std::time::Duration;

fn runtime(virtual_threads: bool) -> Runtime {
    Runtime::builder().procs(2).virtual_threads(virtual_threads).build().unwrap()
}

fn has_control_blocks(runtime: &Runtime) -> bool {
    runtime.run(|| ());
    let has = runtime.stats().virtual_threads == VirtualThreads::ControlBlocks;
    if !has {
        eprintln!("not checked: virtual threads are real ones here");
    }
    has
}

/// Blocks are filled on one thread, and checked and freed on another or by another goroutine.
pub fn blocks_survive_moves_and_their_maker() {
    let blocks =
        |index: usize| (1..20).map(|size| black_box(vec![index * size; size * 7])).collect::<Vec<_>>();
    let check = |index: usize, blocks: Vec<Vec<usize>>| {
        for (block, size) in blocks.into_iter().zip(1..) {
            gmp::yield_now();
            assert!(black_box(block) == vec![index * size; size * 7]);
        }
    };
    shuffle::shuffled_on(&runtime(false), 16, |index| {
        shuffle::until_moved(200, || check(index, blocks(index)))
    });
    let kept = watchdog(|| {
        let runtime = runtime(true);
        shuffle::shuffled_on(&runtime, 16, |index| {
            for _ in 0..20 {
                check(index, gmp::spawn(move || blocks(index)).join().unwrap());
                let own = blocks(index);
                gmp::sleep(Duration::from_micros(50));
                check(index, own);
            }
        });
        runtime.run(|| blocks(1))
    });
    check(1, kept);
}

/// Checks how many warnings that name the adapter a program gets that starts two runtimes.
pub fn warnings_about_the_adapter(expected: usize) {
    let output = passes_in_child(&[], || {
        for runtime in [runtime(true), runtime(true)] {
            runtime.run(|| gmp::spawn(|| black_box(vec![0; 100])).join().unwrap());
        }
    });
    let stderr = String::from_utf8(output.stderr).unwrap();
    let expected = if has_control_blocks(&runtime(true)) { expected } else { 0 };
    assert_eq!(stderr.matches("gmp::compat::Allocator").count(), expected, "{stderr}");
}

/// A heap of its own would take 70 KB or more, so the bound needs no fine measuring.
pub fn a_virtual_thread_gets_no_heap_of_its_own() {
    const COUNT: usize = 3000;
    passes_in_child(&[], || {
        let runtime = runtime(true);
        if !has_control_blocks(&runtime) {
            return;
        }
        let (before, steps) = (process_status("VmRSS"), &Barrier::new(COUNT + 1));
        let each = runtime.run(|| {
            gmp::scope(|scope| {
                for _ in 0..COUNT {
                    scope.spawn(|| (black_box([vec![1u8; 24], vec![2; 200]]), steps.wait(), steps.wait()));
                }
                steps.wait();
                ((process_status("VmRSS") - before) / COUNT, steps.wait()).0
            })
        });
        assert!(each < 40, "each takes {each} KiB");
    });
}
