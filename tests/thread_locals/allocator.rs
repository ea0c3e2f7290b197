//! An allocator with a cache for each thread, inlined into its callers.

use crate::probe::{shuffled, tempted_less_than, thread};
use std::cell::Cell;
use std::hint::black_box;

const WORDS: usize = 16;

struct Block {
    next: Option<Box<Block>>,
    words: [u64; WORDS],
}

/// It takes no lock, like the caches of jemalloc and mimalloc.
struct Cache {
    free: Cell<Option<Box<Block>>>,
    owner: Cell<u64>,
}

thread_local!(static CACHE: Cache = const { Cache { free: Cell::new(None), owner: Cell::new(0) } });

#[inline(always)]
fn allocate() -> Box<Block> {
    CACHE.with(|cache| {
        assert!([0, thread()].contains(&cache.owner.replace(thread())), "used another thread's cache");
        let mut block =
            cache.free.take().unwrap_or_else(|| Box::new(Block { next: None, words: [0; WORDS] }));
        cache.free.set(block.next.take());
        block
    })
}

#[inline(always)]
fn free(mut block: Box<Block>) {
    CACHE.with(|cache| {
        block.next = cache.free.take();
        cache.free.set(Some(block));
    });
}

#[test]
fn patterns_survive_allocating_filling_and_yielding() {
    shuffled(16, |index| {
        while tempted_less_than(500) {
            for step in 0..200 {
                let (mut block, pattern) = (allocate(), (index as u64) << 32 | step);
                black_box(&mut block).words.fill(pattern);
                gmp::yield_now();
                assert_eq!(black_box(&block).words, [pattern; WORDS]);
                free(block);
            }
        }
    });
}
