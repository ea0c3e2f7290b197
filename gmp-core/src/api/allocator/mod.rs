//! Running an allocator on real threads' thread-locals.
//!
//! Moving the thread pointer there and back costs several times what an allocation does. So each real thread has
//! lists of free memory, which its virtual threads use, and which are filled and emptied in batches.
//!
//! Invariants:
//! 1. Memory whose layout has a [`Class`] comes from the inner allocator with the class's layout, whoever asks.
//! 2. A [`Cache`] is used only by the thread that has its number, and nothing switches goroutines meanwhile.

mod class;

use crate::sched::context;
use crate::shim::Unintercepted;
use crate::sys::control_block;
use crate::util::thread_number::NUMBERS;
use class::{CLASSES, Class};
use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, ptr};

/// About how many bytes one list may hold, and the bounds on its length.
const LIST_BYTES: usize = 32 << 10;
const LIST_LENGTHS: (usize, usize) = (2, 128);

/// Makes an allocator keep one heap for each real thread, not one for each virtual thread.
///
/// Allocators such as mimalloc and jemalloc set tens or hundreds of KB aside for each thread that they see. glibc's,
/// which is Rust's default, needs no wrapping.
///
/// ```
/// # mod gmp { pub mod compat { pub use gmp_core::Allocator; } }
/// # use std::alloc::System as MiMalloc;
/// #[global_allocator]
/// static ALLOCATOR: gmp::compat::Allocator<MiMalloc> = gmp::compat::Allocator::new(MiMalloc);
/// # fn main() { assert_eq!(vec![1; 100].len(), 100); }
/// ```
///
/// The inner allocator sees sizes of up to 32 KiB rounded up, by at most a quarter or to their alignment. Each
/// thread that runs virtual threads keeps up to about 2 MB of freed memory for them, which that allocator counts as in use.
pub struct Allocator<A: GlobalAlloc> {
    inner: A,
    /// By thread number.
    caches: [AtomicPtr<Cache>; NUMBERS],
}

/// All-zero is an empty one.
struct Cache([List; CLASSES]);

/// Free memory, linked through its first words.
struct List {
    first: Cell<*mut u8>,
    len: Cell<usize>,
}

impl List {
    #[inline(always)]
    fn pop(&self) -> Option<*mut u8> {
        let first = Some(self.first.get()).filter(|first| !first.is_null())?;
        // SAFETY: `push` has put the link there.
        self.first.set(unsafe { first.cast::<*mut u8>().read() });
        self.len.set(self.len.get() - 1);
        Some(first)
    }

    /// # Safety
    /// `memory` is of this list's class, and nobody uses it.
    #[inline(always)]
    unsafe fn push(&self, memory: *mut u8) {
        // SAFETY: every class has room for an aligned pointer.
        unsafe { memory.cast::<*mut u8>().write(self.first.replace(memory)) };
        self.len.set(self.len.get() + 1);
    }

    #[inline(always)]
    fn is_full(&self, class: Class) -> bool {
        let len = self.len.get();
        len >= LIST_LENGTHS.1 || len >= LIST_LENGTHS.0 && len * class.size() >= LIST_BYTES
    }
}

/// How much is moved to or from the inner allocator at once: half a full list.
fn batch(class: Class) -> usize {
    (LIST_BYTES / class.size()).clamp(LIST_LENGTHS.0, LIST_LENGTHS.1) / 2
}

/// Calls the inner allocator.
#[inline(always)]
fn on_host<T>(call: impl FnOnce() -> T) -> T {
    if !control_block::is_on_block() {
        return call();
    }
    let (mut call, mut result) = (Some(call), None);
    // SAFETY: an allocator does not call gmp, and on a real thread's block nothing is intercepted.
    unsafe { control_block::on_host(&mut || result = call.take().map(|call| call())) };
    result.expect("`call` has returned")
}

impl<A: GlobalAlloc> Allocator<A> {
    /// Wraps `inner`.
    pub const fn new(inner: A) -> Self {
        Self { inner, caches: [const { AtomicPtr::new(ptr::null_mut()) }; NUMBERS] }
    }

    /// The allocator that it wraps.
    pub fn get_ref(&self) -> &A {
        &self.inner
    }

    /// The list that the caller is to use, if it is a virtual thread and its host can have a cache.
    #[inline(always)]
    fn list<'a>(&'a self, class: Class, stays: &'a Unintercepted) -> Option<&'a List> {
        if !control_block::is_on_block() {
            return None;
        }
        let place = self.caches.get(context::thread_number(stays)?)?;
        // SAFETY: invariant 2. A cache lasts as long as the allocator.
        unsafe { place.load(Relaxed).as_ref().or_else(|| self.add_cache(place).as_ref()) }?.0.get(class.index)
    }

    #[cold]
    fn add_cache(&self, place: &AtomicPtr<Cache>) -> *mut Cache {
        // SAFETY: the size is not zero.
        let cache = on_host(|| unsafe { self.inner.alloc_zeroed(Layout::new::<Cache>()) }).cast();
        place.store(cache, Relaxed);
        cache
    }

    #[inline(never)]
    fn refill(&self, list: &List, class: Class) -> *mut u8 {
        on_host(|| {
            // SAFETY: invariant 1.
            let fresh = std::iter::repeat_with(|| unsafe { self.inner.alloc(class.layout()) });
            // SAFETY: as above.
            let keep = |memory| unsafe { list.push(memory) };
            fresh.take(batch(class)).take_while(|memory| !memory.is_null()).for_each(keep);
        });
        list.pop().unwrap_or(ptr::null_mut())
    }

    #[inline(never)]
    fn drain(&self, list: &List, class: Class, count: usize) {
        // SAFETY: invariant 1.
        let free = |memory| unsafe { self.inner.dealloc(memory, class.layout()) };
        on_host(|| std::iter::from_fn(|| list.pop()).take(count).for_each(free));
    }
}

/// What the inner allocator is told.
#[inline(always)]
fn inner_layout(layout: Layout) -> Layout {
    Class::of(layout).map_or(layout, Class::layout)
}

// SAFETY: by invariant 1 memory goes back with the layout that it came with, which is at least what was asked for.

unsafe impl<A: GlobalAlloc> GlobalAlloc for Allocator<A> {
    #[inline(never)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let stays = Unintercepted::enter();
        if let Some(class) = Class::of(layout)
            && let Some(list) = self.list(class, &stays)
        {
            return list.pop().unwrap_or_else(|| self.refill(list, class));
        }
        // SAFETY: the caller's promise.
        on_host(|| unsafe { self.inner.alloc(inner_layout(layout)) })
    }

    #[inline(never)]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        let stays = Unintercepted::enter();
        if let Some(class) = Class::of(layout)
            && let Some(list) = self.list(class, &stays)
        {
            if list.is_full(class) {
                self.drain(list, class, batch(class));
            }
            // SAFETY: the caller's promise.
            return unsafe { list.push(memory) };
        }
        // SAFETY: the caller's promise.
        on_host(|| unsafe { self.inner.dealloc(memory, inner_layout(layout)) });
    }

    #[inline(never)]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise, and new memory of that size.
        unsafe {
            if !control_block::is_on_block() || layout.size() > LIST_BYTES {
                return on_host(|| self.inner.alloc_zeroed(inner_layout(layout)));
            }
            let memory = self.alloc(layout);
            if !memory.is_null() {
                memory.write_bytes(0, layout.size());
            }
            memory
        }
    }

    #[inline(never)]
    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller's promise, which covers the new size. The old memory stays if there is no new.
        unsafe {
            let new_layout = Layout::from_size_align_unchecked(new_size, layout.align());
            let (old, new) = (inner_layout(layout), inner_layout(new_layout));
            if old == new {
                return memory;
            }
            if old.align() == new.align() && (!control_block::is_on_block() || new_size > LIST_BYTES) {
                return on_host(|| self.inner.realloc(memory, old, new.size()));
            }
            let moved = self.alloc(new_layout);
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(memory, layout.size().min(new_size));
                self.dealloc(memory, layout);
            }
            moved
        }
    }
}

impl<A: GlobalAlloc> Drop for Allocator<A> {
    fn drop(&mut self) {
        for cache in self.caches.iter().map(|place| place.load(Relaxed)).filter(|cache| !cache.is_null()) {
            // SAFETY: nobody else can use the allocator any more, and `add_cache` has made the cache.
            unsafe {
                for (index, list) in (*cache).0.iter().enumerate() {
                    self.drain(list, Class::at(index), usize::MAX);
                }
                on_host(|| self.inner.dealloc(cache.cast(), Layout::new::<Cache>()));
            }
        }
    }
}

impl<A: GlobalAlloc> fmt::Debug for Allocator<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Allocator").finish_non_exhaustive()
    }
}
