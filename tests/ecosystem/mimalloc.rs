//! mimalloc, whose heaps belong to threads, as the global allocator.

#[path = "../thread_locals/probe.rs"]
mod probe;
#[path = "../support/mod.rs"]
mod support;

use std::hint::black_box;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[test]
fn blocks_are_filled_on_one_thread_and_checked_and_freed_on_another() {
    probe::shuffled(16, |index| {
        while probe::tempted_less_than(1000) {
            let blocks: Vec<_> = (1..20).map(|size| black_box(vec![index * size; size * 7])).collect();
            for (block, size) in blocks.into_iter().zip(1..) {
                gmp::yield_now();
                assert!(black_box(block) == vec![index * size; size * 7]);
            }
        }
    });
}
