//! A global allocator that `GMP_TEST_ALLOCATOR` chooses, so that one build of a test serves them all.
//!
//! | value | allocator |
//! |---|---|
//! | none | the C library's |
//! | `locked`, `spinning` | the same behind one lock, whose holder a signal can switch out |
//! | `mimalloc`, `jemalloc` | those, in `compat::Allocator` |
//! | `bare-mimalloc`, `bare-jemalloc` | those, with no adapter |
//!
//! jemalloc needs `--cfg gmp_allocators`, and so does mimalloc outside the package `gmp-ecosystem`.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ffi::CStr;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{LockResult, Mutex, MutexGuard, OnceLock};

#[global_allocator]
static CHOSEN: Chosen = Chosen;

struct Chosen;

type Allocator = &'static (dyn GlobalAlloc + Sync);

fn chosen() -> Allocator {
    static CHOICE: OnceLock<Allocator> = OnceLock::new();
    #[cfg(any(gmp_allocators, feature = "mimalloc"))]
    static MIMALLOC: gmp::compat::Allocator<Counted<mimalloc::MiMalloc>> =
        gmp::compat::Allocator::new(Counted(mimalloc::MiMalloc));
    #[cfg(gmp_allocators)]
    static JEMALLOC: gmp::compat::Allocator<Counted<tikv_jemallocator::Jemalloc>> =
        gmp::compat::Allocator::new(Counted(tikv_jemallocator::Jemalloc));
    *CHOICE.get_or_init(|| {
        // SAFETY: a C string goes in, and null or a C string comes out. std's own call would allocate.
        let name =
            unsafe { libc::getenv(c"GMP_TEST_ALLOCATOR".as_ptr()).as_ref().map(|name| CStr::from_ptr(name)) };
        match name.unwrap_or_default().to_bytes() {
            b"" => &System,
            b"locked" => Locked::<false>::install(),
            b"spinning" => Locked::<true>::install(),
            #[cfg(any(gmp_allocators, feature = "mimalloc"))]
            b"mimalloc" => &MIMALLOC,
            #[cfg(gmp_allocators)]
            b"jemalloc" => &JEMALLOC,
            #[cfg(any(gmp_allocators, feature = "mimalloc"))]
            b"bare-mimalloc" => &mimalloc::MiMalloc,
            #[cfg(gmp_allocators)]
            b"bare-jemalloc" => &tikv_jemallocator::Jemalloc,
            _ => std::process::abort(),
        }
    })
}

// SAFETY: every call goes to one and the same allocator.
unsafe impl GlobalAlloc for Chosen {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { chosen().alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { chosen().dealloc(block, layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { chosen().alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { chosen().realloc(block, layout, size) }
    }
}

/// How many bytes mimalloc or jemalloc has handed out and not had back, which includes what the adapter caches. It is 0
/// with any other allocator.
#[allow(dead_code, reason = "only the soak reads it")]
pub static COUNTED_BYTES: AtomicUsize = AtomicUsize::new(0);

#[allow(dead_code, reason = "only some builds have those allocators")]
struct Counted<A>(A);

// SAFETY: every call goes to the inner allocator.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Counted<A> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        COUNTED_BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { self.0.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        COUNTED_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { self.0.dealloc(block, layout) }
    }
}

struct Locked<const SPINS: bool>;

static LOCK: Mutex<()> = Mutex::new(());
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The lock, while the caller forks.
    static FORKING: Cell<Option<ManuallyDrop<Held>>> = const { Cell::new(None) };
}

struct Held(
    #[expect(dead_code, reason = "it unlocks when dropped")] Option<LockResult<MutexGuard<'static, ()>>>,
);

impl Drop for Held {
    fn drop(&mut self) {
        IS_TAKEN.store(false, Release);
    }
}

impl<const SPINS: bool> Locked<SPINS> {
    /// As any real allocator does, it holds its lock across `fork`, so that the child finds it free.
    fn install() -> Allocator {
        extern "C" fn before<const SPINS: bool>() {
            FORKING.set(Some(ManuallyDrop::new(Locked::<SPINS>::lock())));
        }
        extern "C" fn after() {
            drop(FORKING.take().map(ManuallyDrop::into_inner));
        }
        // SAFETY: the handlers are functions of this program.
        unsafe { libc::pthread_atfork(Some(before::<SPINS>), Some(after), Some(after)) };
        &Self
    }

    fn lock() -> Held {
        let sleeps = (!SPINS).then(|| LOCK.lock());
        while IS_TAKEN.swap(true, Acquire) {
            std::hint::spin_loop();
        }
        Held(sleeps)
    }

    fn exclusively<T>(&self, call: impl FnOnce() -> T) -> T {
        let _held = Self::lock();
        call()
    }
}

// SAFETY: every call goes to the system's allocator.
unsafe impl<const SPINS: bool> GlobalAlloc for Locked<SPINS> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        self.exclusively(|| unsafe { System.alloc(layout) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        self.exclusively(|| unsafe { System.dealloc(block, layout) })
    }
}
