//! Blocks by themselves, with no scheduler. A new real thread is the oracle for a renewed block.

use super::mount::call_opaque;
use super::{ControlBlock, Mount, can_leave_host, on_host, renew, run_destructors};
use libc::{c_int, c_void};
use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

unsafe extern "C" {
    fn __h_errno_location() -> *mut c_int;
    fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
    fn fegetround() -> c_int;
    fn fesetround(mode: c_int) -> c_int;
}

const ROUND_UP: c_int = if cfg!(target_arch = "x86_64") { 0x800 } else { 0x40_0000 };

thread_local!(static MARK: Cell<u32> = const { Cell::new(7) });

fn block() -> ControlBlock {
    crate::fiber::support().expect("control blocks");
    ControlBlock::new(super::layout::LAYOUT.get().unwrap()).unwrap()
}

/// Runs `body` as a whole virtual thread.
fn live<T>(block: &mut ControlBlock, body: impl Fn() -> T) -> T {
    let mut result = None;
    block.call(&mut || {
        result = Some(body());
        // SAFETY: the results of these tests refer to no thread-local.
        unsafe {
            run_destructors();
            renew();
        }
    });
    result.unwrap()
}

fn key(destructor: Option<unsafe extern "C" fn(*mut c_void)>) -> libc::pthread_key_t {
    let mut key = 0;
    // SAFETY: a valid out-pointer.
    assert_eq!(unsafe { libc::pthread_key_create(&mut key, destructor) }, 0);
    key
}

/// It is never freed.
fn mutex(configure: impl FnOnce(*mut libc::pthread_mutexattr_t) -> c_int) -> *mut libc::pthread_mutex_t {
    // SAFETY: all-zero is a valid value of both.
    unsafe {
        let (mutex, mut attributes) = (Box::into_raw(Box::new(std::mem::zeroed())), std::mem::zeroed());
        libc::pthread_mutexattr_init(&mut attributes);
        assert_eq!((configure(&mut attributes), libc::pthread_mutex_init(mutex, &attributes)), (0, 0));
        mutex
    }
}

#[test]
fn a_renewed_block_looks_like_a_new_thread() {
    let keys: Vec<_> = (0..40).map(|_| key(None)).collect();
    // SAFETY: calls with valid arguments, on the caller's own state.
    let look_and_change = || unsafe {
        let (errno, mut cancel_state) = (libc::__errno_location().replace(5), 0);
        pthread_setcancelstate(1, &mut cancel_state);
        let locale = libc::uselocale(libc::newlocale(libc::LC_ALL_MASK, c"C".as_ptr(), ptr::null_mut()));
        let values = keys.iter().filter(|&&key| !libc::pthread_getspecific(key).is_null()).count();
        keys.iter().for_each(|&key| _ = libc::pthread_setspecific(key, ptr::dangling()));
        let (rounding, has_message) = (fegetround(), !libc::dlerror().is_null());
        fesetround(ROUND_UP);
        libc::dlopen(c"/no/such/library".as_ptr(), libc::RTLD_NOW);
        let mut name = [0; 16];
        libc::pthread_getname_np(libc::pthread_self(), name.as_mut_ptr(), name.len());
        libc::pthread_setname_np(libc::pthread_self(), c"used".as_ptr());
        let h_errno = __h_errno_location().replace(3);
        (MARK.replace(8), errno, h_errno, cancel_state, locale.addr(), values, rounding, has_message, name)
    };
    let expected = std::thread::scope(|scope| scope.spawn(look_and_change).join().unwrap());
    let mut block = block();
    for _ in 0..3 {
        assert_eq!(live(&mut block, look_and_change), expected);
    }
    let ids = [(); 2].map(|()| live(&mut block, || std::thread::current().id()));
    assert_ne!(ids[0], ids[1]);
}

#[test]
fn a_key_that_is_set_anew_is_destroyed_as_often_as_on_a_thread() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    static KEY: AtomicU32 = AtomicU32::new(0);
    unsafe extern "C" fn set_anew(value: *mut c_void) {
        CALLS.fetch_add(1, Relaxed);
        // SAFETY: a live key.
        unsafe { libc::pthread_setspecific(KEY.load(Relaxed), value) };
    }
    KEY.store(key(Some(set_anew)), Relaxed);
    // SAFETY: the destructor does not read its value.
    let set = || unsafe { set_anew(ptr::dangling_mut()) };
    std::thread::spawn(set).join().unwrap();
    let (expected, mut block) = (CALLS.swap(0, Relaxed), block());
    live(&mut block, set);
    live(&mut block, || ());
    assert_eq!(CALLS.load(Relaxed), expected);
}

#[test]
fn no_later_user_of_a_block_owns_a_mutex_that_was_left_locked() {
    // SAFETY: valid attributes.
    let mutex = mutex(|attributes| unsafe {
        libc::pthread_mutexattr_settype(attributes, libc::PTHREAD_MUTEX_RECURSIVE)
    });
    // SAFETY: the mutex is never freed.
    let (try_lock, mut block) = (|| unsafe { libc::pthread_mutex_trylock(mutex) }, block());
    assert_eq!(live(&mut block, || [try_lock(), try_lock()]), [0, 0]);
    assert!((0..1000).all(|_| live(&mut block, try_lock) == libc::EBUSY));
}

#[test]
fn a_mount_carries_each_blocks_own_state() {
    #[inline(never)]
    fn tour(blocks: &[ControlBlock; 2], visit: &mut dyn FnMut()) {
        // SAFETY: the blocks are ours, and only `visit` uses thread-locals.
        unsafe {
            let mut mount = Mount::enter(&blocks[0]);
            for next in [1, 0, 0, 1] {
                call_opaque(visit);
                mount.switch_to(&blocks[next]);
            }
            call_opaque(visit);
            mount.leave();
        }
    }
    let (blocks, mut seen) = ([block(), block()], Vec::new());
    // SAFETY: no floating-point code runs in the changed mode, and nothing switches goroutines.
    tour(&blocks, &mut || unsafe {
        seen.push((MARK.replace(seen.len() as u32), fegetround(), can_leave_host()));
        if seen.len() == 1 {
            fesetround(ROUND_UP);
        }
        on_host(&mut || assert!(!can_leave_host()));
    });
    assert_eq!(seen, [(7, 0, true), (7, 0, true), (0, ROUND_UP, true), (2, ROUND_UP, true), (1, 0, true)]);
    // SAFETY: a query.
    assert_eq!((MARK.get(), unsafe { fegetround() }, can_leave_host()), (7, 0, false));
}

#[cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]
#[test]
fn the_trials_for_a_newer_glibc_pass_on_this_one_and_can_fail() {
    use super::library::trials::{dlopen_reaches, setuid_returns};
    let mut block = block();
    let (layout, base) = (block.header().layout, block.header().thread_pointer());
    assert_eq!(dlopen_reaches(base), Some(true));
    match setuid_returns(&mut block) {
        None if std::env::var_os("GMP_TEST_RUNNER").is_some() => {
            eprintln!("skipped: the emulator lacks such a clone")
        }
        outcome => assert_eq!(outcome, Some(true)),
    }
    let unlisted = ControlBlock::new(layout).unwrap();
    let base = unlisted.header().thread_pointer();
    let _finished = unlisted.finish();
    assert_eq!(dlopen_reaches(base), Some(false));
}
