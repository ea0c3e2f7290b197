//! What channels ask of the allocator. Each test runs in a child process, where nothing else allocates.

use crate::helpers::HOUR;
use crate::support::{passes_in_child, runtime};
use gmp::chan::{self, Select};
use gmp::select;
use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static CALLS: AtomicUsize = AtomicUsize::new(0);
static BYTES: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it passes every call on to `System`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        CALLS.fetch_add(1, Relaxed);
        BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promises are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// The fewest allocations that `body` makes in several runs, since the runtime and the test harness
/// allocate now and then.
fn allocations(mut body: impl FnMut()) -> usize {
    let count = |_| {
        let before = CALLS.load(Relaxed);
        body();
        CALLS.load(Relaxed) - before
    };
    (0..10).map(count).min().unwrap()
}

#[test]
fn a_select_allocates_nothing_whether_or_not_it_parks() {
    passes_in_child(&[], || {
        runtime(1).run(|| {
            let [(ping, pinged), (pong, ponged), (_open, idle)] = [(); 3].map(|()| chan::bounded::<usize>(0));
            gmp::spawn(move || pinged.iter().try_for_each(|n| pong.send(n)));
            let by_macro = allocations(|| {
                for n in 0..100 {
                    select! {
                        send(ping, n) -> result => result.unwrap(),
                        recv(ponged) -> _ => {},
                        recv(idle) -> _ => unreachable!(),
                        default(HOUR) => unreachable!(),
                    }
                }
            });
            let mut select = Select::new();
            let (sends, ..) = (select.send(&ping), select.recv(&ponged), select.recv(&idle));
            let dynamic = allocations(|| {
                for n in 0..100 {
                    match select.select() {
                        operation if operation.index() == sends => operation.send(&ping, n).unwrap(),
                        operation => _ = operation.recv(&ponged).unwrap(),
                    }
                }
            });
            assert_eq!((by_macro, dynamic), (0, 0));
        });
    });
}

#[test]
fn a_small_channel_is_one_allocation() {
    passes_in_child(&[], || {
        for capacity in [0, 1, 128] {
            let count = allocations(|| {
                let (tx, rx) = chan::bounded(capacity);
                (0..capacity).for_each(|n| tx.send(n).unwrap());
                assert_eq!(rx.try_iter().count(), capacity);
            });
            assert_eq!(count, 1);
        }
    });
}

#[test]
fn a_buffer_takes_memory_as_it_fills_and_gives_it_back() {
    passes_in_child(&[], || {
        let start = BYTES.load(Relaxed);
        let held = || BYTES.load(Relaxed).saturating_sub(start);
        for (tx, rx) in [chan::bounded(1 << 40), chan::unbounded()] {
            assert!(held() < 16 << 10);
            (0..200_000_u64).for_each(|n| tx.send(n).unwrap());
            assert!(held() > 1 << 20);
            assert_eq!(rx.try_iter().count(), 200_000);
            assert!(held() < 100 << 10);
        }
        assert!(held() < 16 << 10);
    });
}
