//! The loader's locks, which glibc takes unseen: in `dlopen` and `dlclose` whoever calls them, when it loads a module
//! for itself, and around the callbacks of `dl_iterate_phdr`.
//!
//! A goroutine that holds one must not park, since those that want the lock block their threads. And its own thread may
//! be kept waiting by a constructor, so the runtime must be able to start another. std starts each thread by
//! registering a thread-local's destructor, for which glibc takes the loader's lock to keep that library loaded.
//!
//! So a thread's destructors are kept here, all in one list so that their order never depends on who has the lock.
//! glibc only learns of a call that runs the list: once for each destructor of a library, which must stay loaded, and
//! for the program's first two. While the lock is taken, a pthread key's destructor stands in for those.

use super::link::hidden_definitions;
use super::thread_id;
use libc::{c_int, c_void, pthread_mutex_t};
use std::cell::Cell;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

/// The owners of `dlopen`'s lock and of the lock of the list of libraries, which follows it in `_rtld_global`.
static OWNERS: OnceLock<[&'static AtomicI32; 2]> = OnceLock::new();
/// A key whose destructor runs the thread's list.
static DESTRUCTORS: OnceLock<libc::pthread_key_t> = OnceLock::new();

type Destroy = unsafe extern "C" fn(*mut c_void);

hidden_definitions! {
    __cxa_thread_atexit_impl(destroy: Destroy, value: *mut c_void, library: *const c_void) -> c_int;
}

/// The words of a mutex that hold its state, its depth, its owner and its kind.
const FIELDS: [usize; 4] = [0, 1, 2, 4];
const MUTEX_WORDS: usize = size_of::<pthread_mutex_t>() / 4;

/// The loader's variables.
fn globals() -> Option<&'static [AtomicI32]> {
    const RTLD_DL_SYMENT: c_int = 1;
    // SAFETY: the symbol's entry gives the size of the variable, which is aligned and lasts.
    unsafe {
        let start = libc::dlsym(libc::RTLD_DEFAULT, c"_rtld_global".as_ptr());
        libc::dlerror(); // a failure is not the program's
        let mut symbol: *const libc::Elf64_Sym = ptr::null();
        libc::dladdr1(start, &mut std::mem::zeroed(), (&raw mut symbol).cast(), RTLD_DL_SYMENT);
        Some(std::slice::from_raw_parts(start.cast(), symbol.as_ref()?.st_size as usize / 4))
    }
}

/// Runs before `main`. It finds the second lock as the recursive mutex that `dl_iterate_phdr` holds.
pub(super) fn start(has_thread_ids: bool) {
    unsafe extern "C" fn look(_: *mut libc::dl_phdr_info, _: usize, globals: *mut c_void) -> c_int {
        // SAFETY: it is the slice that is passed below.
        let globals = unsafe { *globals.cast::<&'static [AtomicI32]>() };
        let read = |mutex: &[AtomicI32]| FIELDS.map(|field| mutex[field].load(Relaxed));
        let is_pair = |pair: &&[AtomicI32]| {
            let ([.., first_kind], [state, depth, owner, kind]) = (read(pair), read(&pair[MUTEX_WORDS..]));
            [first_kind, kind] == [libc::PTHREAD_MUTEX_RECURSIVE; 2]
                && (state != 0, depth, owner) == (true, 1, thread_id::own())
        };
        if let Some(pair) = globals.windows(2 * MUTEX_WORDS).step_by(2).find(is_pair) {
            _ = OWNERS.set([&pair[FIELDS[2]], &pair[MUTEX_WORDS + FIELDS[2]]]);
        }
        1
    }
    next::look_up_all();
    let (Some(mut globals), mut key) = (has_thread_ids.then(globals).flatten(), 0) else { return };
    // SAFETY: `look` expects that pointer, and the key is written to a local.
    unsafe {
        libc::dl_iterate_phdr(Some(look), (&raw mut globals).cast());
        if OWNERS.get().is_some() && libc::pthread_key_create(&mut key, Some(run_destructors)) == 0 {
            _ = DESTRUCTORS.set(key);
        }
    }
}

/// Whether the caller holds one of the locks.
#[inline]
pub(super) fn is_own() -> bool {
    let is_own = |owner| owner != 0 && owner == thread_id::own();
    OWNERS.get().is_some_and(|owners| owners.iter().any(|owner| is_own(owner.load(Relaxed))))
}

struct Destructor {
    destroy: Destroy,
    value: *mut c_void,
    earlier: *mut Destructor,
}

thread_local! {
    static LATEST: Cell<*mut Destructor> = const { Cell::new(ptr::null_mut()) };
    /// How many times glibc is to run the list.
    static CALLS: Cell<u8> = const { Cell::new(0) };
}

/// glibc forgets a call before it makes it. If a destructor calls `exit`, the second call runs the rest.
const ENOUGH_CALLS: u8 = 2;

/// Runs the latest first, and that includes those which a destructor adds.
unsafe extern "C" fn run_destructors(_: *mut c_void) {
    while let Some(latest) = ptr::NonNull::new(LATEST.get()) {
        // SAFETY: `register_destructor` has made it, and its thread is ending.
        unsafe {
            let Destructor { destroy, value, earlier } = latest.read();
            LATEST.set(earlier);
            libc::free(latest.as_ptr().cast());
            destroy(value);
        }
    }
    CALLS.set(0);
}

/// `__cxa_thread_atexit_impl`
pub(super) unsafe extern "C-unwind" fn register_destructor(
    destroy: Destroy,
    value: *mut c_void,
    library: *const c_void,
) -> c_int {
    // The linker defines these at the two ends of the program.
    unsafe extern "C" {
        static __ehdr_start: u8;
        static _end: u8;
    }
    let is_programs = (&raw const __ehdr_start..&raw const _end).contains(&library.cast());
    let would_wait = OWNERS.get().is_some_and(|[owner, _]| owner.load(Relaxed) != 0) && !is_own();
    // `exit` runs the main thread's destructors, but not those of its keys.
    let is_main = || thread_id::own() == std::process::id() as c_int;
    // SAFETY: invariant 1. The list is this thread's, in memory from `malloc`.
    unsafe {
        let latest = libc::malloc(size_of::<Destructor>()).cast::<Destructor>();
        let Some(&key) = DESTRUCTORS.get().filter(|_| !latest.is_null()) else {
            libc::free(latest.cast());
            return next::__cxa_thread_atexit_impl(destroy, value, library);
        };
        latest.write(Destructor { destroy, value, earlier: LATEST.replace(latest) });
        let set_key = || libc::pthread_setspecific(key, latest.cast()) == 0;
        if is_programs && (CALLS.get() >= ENOUGH_CALLS || would_wait && !is_main() && set_key()) {
            return 0;
        }
        CALLS.set(CALLS.get().saturating_add(1));
        next::__cxa_thread_atexit_impl(run_destructors, ptr::null_mut(), library)
    }
}
