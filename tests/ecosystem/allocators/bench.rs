//! What `compat::Allocator` costs, in time and in memory:
//!
//! ```text
//! cargo run --release -p gmp-ecosystem                                    # mimalloc
//! RUSTFLAGS='--cfg gmp_allocators' cargo run --release -p gmp-ecosystem   # jemalloc
//! ```
//!
//! The exit status is 1 if a target is missed.

#[cfg(not(gmp_allocators))]
use mimalloc::MiMalloc as Inner;
#[cfg(gmp_allocators)]
use tikv_jemallocator::Jemalloc as Inner;

use gmp::compat::Allocator;
use gmp::sync::Barrier;
use gmp::{Runtime, VirtualThreads};
use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;
use std::process::ExitCode;
use std::time::Instant;

#[global_allocator]
static ALLOCATOR: Allocator<Inner> = Allocator::new(Inner);

/// The smallest and the largest size, and how many blocks are allocated before they are all freed.
type Pattern = (usize, usize, usize);

const PATTERNS: [Pattern; 7] = [
    (8, 8, 1),
    (64, 64, 1),
    (8, 1024, 1),
    (8, 1024, 100),
    (64, 64, 10_000),
    (16_384, 16_384, 1),
    (1 << 20, 1 << 20, 1),
];
const PAIRS: usize = 100_000;
const SAMPLES: usize = 25;
const PARKED: usize = 20_000;

/// A program reaches its allocator through two such functions.
#[derive(Clone, Copy)]
struct Calls(unsafe fn(Layout) -> *mut u8, unsafe fn(*mut u8, Layout));

// SAFETY: each passes its caller's promise on.
const PLAIN: Calls = Calls(|it| unsafe { Inner.alloc(it) }, |at, it| unsafe { Inner.dealloc(at, it) });
// SAFETY: as above.
const ADAPTED: Calls =
    Calls(|it| unsafe { ALLOCATOR.alloc(it) }, |at, it| unsafe { ALLOCATOR.dealloc(at, it) });

fn main() -> ExitCode {
    let runtime = Runtime::builder().virtual_threads(true).build().unwrap();
    runtime.run(|| ());
    if runtime.stats().virtual_threads != VirtualThreads::ControlBlocks {
        println!("not measured: virtual threads are real ones here");
        return ExitCode::SUCCESS;
    }
    let each = runtime.run(resident_bytes_each);
    println!(
        "{}: {each} bytes resident for each of {PARKED} virtual threads",
        std::any::type_name::<Inner>()
    );
    let mut met = verdict("under 16,000 bytes", each < 16_000);

    println!(
        "| bytes | live | ns without it | on a virtual thread | on a plain thread |\n|---|---|---|---|---|"
    );
    let mut worst = 0f64;
    for pattern @ (smallest, largest, live) in PATTERNS {
        let mut best = [f64::MAX; 3];
        for _ in 0..SAMPLES {
            let sample =
                [time(PLAIN, pattern), runtime.run(|| time(ADAPTED, pattern)), time(ADAPTED, pattern)];
            best = [0, 1, 2].map(|index| best[index].min(sample[index]));
        }
        let [plain, on_virtual, on_thread] = best;
        let cell = |nanos: f64| format!("{nanos:.1} ({:.2} ×)", nanos / plain);
        println!(
            "| {smallest} to {largest} | {live} | {plain:.1} | {} | {} |",
            cell(on_virtual),
            cell(on_thread)
        );
        worst = worst.max(on_virtual.max(on_thread) / plain);
    }
    met &= verdict("at most twice the time", worst <= 2.0);
    ExitCode::from(u8::from(!met))
}

fn verdict(target: &str, met: bool) -> bool {
    println!("target: {target}: {}", if met { "met" } else { "MISSED" });
    met
}

/// Nanoseconds for one allocation, a write to it, and its free.
fn time(calls: Calls, (smallest, largest, live): Pattern) -> f64 {
    let Calls(alloc, dealloc) = black_box(calls);
    let layout =
        |index: usize| Layout::from_size_align(smallest + index * 104 % (largest - smallest + 8), 8).unwrap();
    let layouts: Vec<_> = (0..PAIRS).map(layout).collect();
    let (mut blocks, start) = (vec![std::ptr::null_mut(); live], Instant::now());
    for layouts in layouts.chunks(live) {
        // SAFETY: no size is zero, and each block is freed once, with its own layout.
        unsafe {
            for (block, &layout) in blocks.iter_mut().zip(layouts) {
                *block = alloc(layout);
                *block.as_mut().expect("there is memory") = 1;
            }
            blocks.iter().zip(layouts).for_each(|(&block, &layout)| dealloc(block, layout));
        }
    }
    start.elapsed().as_nanos() as f64 / PAIRS as f64
}

/// Of virtual threads that have each allocated a few small blocks, and wait.
fn resident_bytes_each() -> usize {
    let (before, steps) = (resident_bytes(), Barrier::new(PARKED + 1));
    gmp::scope(|scope| {
        for _ in 0..PARKED {
            scope.spawn(|| {
                (black_box([vec![1u8; 24], vec![2; 100], vec![3; 500]]), steps.wait(), steps.wait())
            });
        }
        steps.wait();
        ((resident_bytes() - before) / PARKED, steps.wait()).0
    })
}

fn resident_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let row = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    row.split_whitespace().next().unwrap().parse::<usize>().unwrap() * 1024
}
