//! Global allocators whose heaps belong to threads, bare and behind `compat::Allocator`. Each runs in a child process.

#[path = "../../support/allocator.rs"]
mod allocator;
#[path = "../../support/shuffle.rs"]
mod shuffle;
#[path = "../../support/mod.rs"]
mod support;

use gmp::sync::Barrier;
use gmp::{Runtime, VirtualThreads};
use std::hint::black_box;
use std::time::Duration;
use support::{passes_in_child, process_status, watchdog};

/// jemalloc builds slowly, so it is left to the slow checks.
const ADAPTED: &[&str] = if cfg!(gmp_allocators) { &["mimalloc", "jemalloc"] } else { &["mimalloc"] };
const BARE: &[&str] =
    if cfg!(gmp_allocators) { &["bare-mimalloc", "bare-jemalloc"] } else { &["bare-mimalloc"] };

/// Runs `body` in a process that has this allocator, and returns what it wrote to stderr.
fn on_allocator(name: &str, body: impl FnOnce()) -> String {
    println!("on {name}");
    String::from_utf8(passes_in_child(&[("GMP_TEST_ALLOCATOR", name)], body).stderr).unwrap()
}

fn runtime(virtual_threads: bool) -> Runtime {
    Runtime::builder().procs(2).virtual_threads(virtual_threads).build().unwrap()
}

fn has_control_blocks(runtime: &Runtime) -> bool {
    runtime.run(|| ());
    let has = runtime.stats().virtual_threads == VirtualThreads::ControlBlocks;
    if !has {
        support::skip("virtual threads are real ones here");
    }
    has
}

#[test]
fn blocks_survive_moves_and_their_maker() {
    ADAPTED.iter().chain(BARE).for_each(|name| _ = on_allocator(name, pass_blocks_around));
}

/// Blocks are filled on one thread, and checked and freed on another or by another goroutine.
fn pass_blocks_around() {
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

#[test]
fn only_a_bare_allocator_gets_a_warning_and_only_one() {
    let start_two_runtimes = || {
        for runtime in [runtime(true), runtime(true)] {
            runtime.run(|| gmp::spawn(|| black_box(vec![0; 100])).join().unwrap());
        }
    };
    for name in ADAPTED.iter().chain(BARE) {
        let stderr = on_allocator(name, start_two_runtimes);
        let expected = usize::from(BARE.contains(name) && has_control_blocks(&runtime(true)));
        assert_eq!(stderr.matches("gmp::compat::Allocator").count(), expected, "{stderr}");
    }
}

/// A heap of its own would take 70 KB or more, so the bound needs no fine measuring.
#[cfg(target_os = "linux")]
#[test]
fn a_virtual_thread_gets_no_heap_of_its_own() {
    const COUNT: usize = 3000;
    let measure = || {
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
    };
    ADAPTED.iter().for_each(|name| _ = on_allocator(name, measure));
}
