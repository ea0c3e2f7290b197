//! `compat::Allocator`, around an allocator that checks every call and keeps something for each thread.

mod support;

use gmp::compat::Allocator;
use gmp::{Runtime, VirtualThreads};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicIsize, AtomicUsize};
use support::watchdog;

/// Keeps each allocation's layout in front of it, and counts the threads that it sees.
#[derive(Default)]
struct Checking {
    threads: AtomicUsize,
    live: AtomicIsize,
}

const FRONT: usize = 4096;

// SAFETY: the system's memory, from `FRONT` bytes on. No test asks for a larger alignment.
unsafe impl GlobalAlloc for &Checking {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        thread_local!(static SEEN_BY: Cell<usize> = const { Cell::new(0) });
        if SEEN_BY.replace(std::ptr::from_ref(*self).addr()) != std::ptr::from_ref(*self).addr() {
            self.threads.fetch_add(1, SeqCst);
        }
        if layout.size() > 1 << 30 {
            return std::ptr::null_mut();
        }
        self.live.fetch_add(1, SeqCst);
        // SAFETY: the block has room for the layout in front, and is filled so that it is never zero by luck.
        unsafe {
            let start = System.alloc(Layout::from_size_align_unchecked(FRONT + layout.size(), FRONT));
            start.cast::<Layout>().write(layout);
            start.add(FRONT).write_bytes(0xee, layout.size());
            start.add(FRONT)
        }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        self.live.fetch_sub(1, SeqCst);
        // SAFETY: it came from `alloc`.
        unsafe {
            let start = memory.sub(FRONT);
            assert_eq!(start.cast::<Layout>().read(), layout);
            System.dealloc(start, Layout::from_size_align_unchecked(FRONT + layout.size(), FRONT));
        }
    }
}

#[global_allocator]
static GLOBAL: Allocator<System> = Allocator::new(System);

fn runtime() -> Runtime {
    Runtime::builder().procs(2).virtual_threads(true).build().unwrap()
}

/// An allocation that is filled with one byte.
struct Filled(usize, Layout, u8);

impl Filled {
    fn new(memory: *mut u8, layout: Layout, byte: u8) -> Self {
        assert!(!memory.is_null() && memory.addr().is_multiple_of(layout.align()), "{layout:?}");
        // SAFETY: it has just been allocated with that layout.
        unsafe { memory.write_bytes(byte, layout.size()) };
        Self(memory.expose_provenance(), layout, byte)
    }
}

fn holds(memory: *mut u8, len: usize, byte: u8) -> bool {
    // SAFETY: callers have initialised that much.
    unsafe { std::slice::from_raw_parts(memory, len) == vec![byte; len] }
}

/// Allocates, resizes and frees at random, also what others have allocated.
fn churn(allocator: &impl GlobalAlloc, shared: &std::sync::Mutex<Vec<Filled>>, seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    for _ in 0..400 {
        let bits = if rng.u8(..20) == 0 { 20 } else { rng.u32(1..13) };
        let layout = Layout::from_size_align(rng.usize(1..1 << bits), 1 << rng.u32(..10)).unwrap();
        let old = rng.bool().then(|| shared.lock().unwrap().pop()).flatten();
        // SAFETY: each allocation is given back once, with its own layout.
        let (memory, layout) = unsafe {
            match old {
                None if rng.bool() => (allocator.alloc(layout), layout),
                None => (
                    Some(allocator.alloc_zeroed(layout)).filter(|&new| holds(new, layout.size(), 0)).unwrap(),
                    layout,
                ),
                Some(Filled(memory, old, byte)) if rng.bool() => {
                    assert!(holds(memory as *mut u8, old.size(), byte));
                    allocator.dealloc(memory as *mut u8, old);
                    continue;
                }
                Some(Filled(memory, old, byte)) => {
                    let moved = allocator.realloc(memory as *mut u8, old, layout.size());
                    assert!(holds(moved, old.size().min(layout.size()), byte));
                    (moved, Layout::from_size_align(layout.size(), old.align()).unwrap())
                }
            }
        };
        let filled = Filled::new(memory, layout, rng.u8(..));
        shared.lock().unwrap().push(filled);
        gmp::yield_now();
    }
}

#[test]
fn memory_passes_between_all_kinds_of_caller_and_none_is_lost() {
    let (inner, shared) = (Checking::default(), std::sync::Mutex::default());
    let allocator = Allocator::new(&inner);
    let goroutines = || {
        gmp::scope(|scope| {
            for seed in 1..=8 {
                let (allocator, shared) = (&allocator, &shared);
                let builder = gmp::Builder::new().virtual_thread(seed > 2);
                builder.spawn_scoped(scope, move || churn(allocator, shared, seed)).unwrap();
            }
        })
    };
    watchdog(|| {
        std::thread::scope(|threads| {
            threads.spawn(|| churn(&allocator, &shared, 0));
            runtime().run(goroutines);
        })
    });
    for Filled(memory, layout, byte) in shared.into_inner().unwrap() {
        assert!(holds(memory as *mut u8, layout.size(), byte));
        // SAFETY: it is given back once, with its own layout.
        unsafe { allocator.dealloc(memory as *mut u8, layout) };
    }
    drop(allocator);
    assert_eq!(inner.live.load(SeqCst), 0);
}

#[test]
fn the_inner_allocator_sees_only_real_threads() {
    let (inner, runtime, all_alive) = (Checking::default(), runtime(), gmp::sync::Barrier::new(300));
    let allocator = Allocator::new(&inner);
    let allocate = || {
        for size in [24, 5000, 1 << 20] {
            let layout = Layout::from_size_align(size, 8).unwrap();
            // SAFETY: it is given back at once.
            unsafe { allocator.dealloc(allocator.alloc(layout), layout) };
        }
        all_alive.wait();
    };
    watchdog(|| runtime.run(|| gmp::scope(|scope| (0..300).for_each(|_| drop(scope.spawn(allocate))))));
    let (seen, stats) = (inner.threads.load(SeqCst) as u64, runtime.stats());
    match stats.virtual_threads {
        // The lifeguard may have started a few threads that are no Ms.
        VirtualThreads::ControlBlocks => {
            assert!(seen <= stats.threads + 30, "{seen} threads seen: {stats:?}")
        }
        _ => assert_eq!(seen, 300),
    }
}

#[test]
fn a_refusal_is_passed_on() {
    let inner = Checking::default();
    let (allocator, small) = (Allocator::new(&inner), Layout::new::<u64>());
    // SAFETY: valid layouts, and the one allocation is given back.
    let refuse = || unsafe {
        let memory = Filled::new(allocator.alloc(small), small, 9).0 as *mut u8;
        assert!(allocator.alloc(Layout::from_size_align(isize::MAX as usize, 1).unwrap()).is_null());
        assert!(allocator.realloc(memory, small, 1 << 40).is_null() && holds(memory, 8, 9));
        allocator.dealloc(memory, small);
    };
    refuse();
    watchdog(|| runtime().run(refuse));
}
