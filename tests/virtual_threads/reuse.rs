//! Control blocks are many, and are reused. A goroutine can tell neither.

use crate::support::{passes_in_child, process_status};
use crate::util::*;
use gmp::sync::Barrier;
use std::cell::Cell;
use std::collections::HashSet;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

/// `scripts/libcs` asks for the full crowd, which takes more than a gigabyte.
#[test]
fn a_crowd_lives_on_a_few_threads() {
    static ENDED: AtomicUsize = AtomicUsize::new(0);
    struct Number(Cell<Option<usize>>);
    impl Drop for Number {
        fn drop(&mut self) {
            ENDED.fetch_add(1, SeqCst);
        }
    }
    thread_local!(static NUMBER: Number = const { Number(Cell::new(None)) });
    passes_in_child(&[], || {
        if run(1, on_real_threads) {
            return crate::support::skip("it takes control blocks");
        }
        let count = if std::env::var_os("GMP_TEST_EXPECT").is_some() { 100_000 } else { 2000 };
        let (all_alive, threads) = (Barrier::new(count), AtomicUsize::new(0));
        let ids = together(count, |index| {
            assert_eq!(NUMBER.with(|number| number.0.replace(Some(index))), None);
            if all_alive.wait().is_leader() {
                threads.store(process_status("Threads"), SeqCst);
            }
            assert_eq!(NUMBER.with(|number| number.0.get()), Some(index));
            std::thread::current().id()
        });
        assert_eq!((ids.into_iter().collect::<HashSet<_>>().len(), ENDED.load(SeqCst)), (count, count));
        assert!(threads.load(SeqCst) < 40, "{threads:?} threads");
    });
}

#[test]
fn the_c_librarys_state_starts_as_in_a_new_thread() {
    unsafe extern "C" {
        fn __h_errno_location() -> *mut libc::c_int;
        fn pthread_setcancelstate(state: libc::c_int, old: *mut libc::c_int) -> libc::c_int;
    }
    // More than the 32 whose values glibc keeps in the descriptor itself.
    let keys = [0; 40].map(|mut key| {
        // SAFETY: a valid out-pointer.
        assert_eq!(unsafe { libc::pthread_key_create(&mut key, None) }, 0);
        key
    });
    // SAFETY: calls with valid arguments, on the caller's own state. Nobody follows the keys' values.
    let look_and_change = move || unsafe {
        let (h_errno, mut cancel_state) = (__h_errno_location().replace(3), 0);
        pthread_setcancelstate(1, &mut cancel_state);
        let locale =
            libc::uselocale(libc::newlocale(1 << libc::LC_CTYPE, c"C".as_ptr(), std::ptr::null_mut()));
        let values = keys.iter().filter(|&&key| !libc::pthread_getspecific(key).is_null()).count();
        keys.iter().for_each(|&key| _ = libc::pthread_setspecific(key, std::ptr::dangling()));
        let has_message = !libc::dlerror().is_null();
        libc::dlsym(libc::RTLD_DEFAULT, c"no such symbol".as_ptr());
        (h_errno, cancel_state, locale.addr(), values, has_message)
    };
    let expected = std::thread::spawn(look_and_change).join().unwrap();
    run(1, || (0..20).for_each(|_| assert_eq!(gmp::spawn(look_and_change).join().unwrap(), expected)));
    // SAFETY: nobody uses them any more.
    keys.iter().for_each(|&key| _ = unsafe { libc::pthread_key_delete(key) });
}

#[test]
fn a_new_key_has_no_value_from_a_deleted_one() {
    // In a process of its own, where the new key is sure to get the old one's number.
    passes_in_child(&[], || {
        // SAFETY: valid out-pointers, and keys that exist. Nobody follows the values.
        run(1, || unsafe {
            let mut key = 0;
            libc::pthread_key_create(&mut key, None);
            libc::pthread_setspecific(key, std::ptr::dangling());
            let old = key;
            let replace = || (libc::pthread_key_delete(old), libc::pthread_key_create(&mut key, None));
            assert_eq!(gmp::scope(|scope| scope.spawn(replace).join().unwrap()), (0, 0));
            assert_eq!((key, libc::pthread_getspecific(key).addr()), (old, 0));
        });
    });
}

#[test]
fn an_abort_is_by_its_signal() {
    let abort = || {
        change_kernel_thread();
        std::process::abort()
    };
    let output = crate::support::in_child(&[], || run(1, abort));
    assert_eq!(output.status.signal(), Some(libc::SIGABRT));
}

/// In a static link these calls are gmp's own, for real threads too.
#[test]
fn a_real_thread_can_be_named_and_asked_about_by_another() {
    use std::os::unix::thread::JoinHandleExt;
    let (release, released) = std::sync::mpsc::channel::<()>();
    let other = std::thread::spawn(move || _ = released.recv());
    let thread = other.as_pthread_t() as usize;
    // SAFETY: valid pointers, and a thread that lives until it is released.
    run(1, || unsafe {
        let (thread, mut name, mut clock, mut time) =
            (thread as libc::pthread_t, [0; 16], 0, std::mem::zeroed());
        assert_eq!(libc::pthread_setname_np(thread, c"the other".as_ptr()), 0);
        assert_eq!(libc::pthread_getname_np(thread, name.as_mut_ptr(), name.len()), 0);
        assert_eq!(std::ffi::CStr::from_ptr(name.as_ptr()), c"the other");
        assert_eq!(
            (libc::pthread_getcpuclockid(thread, &mut clock), libc::clock_gettime(clock, &mut time)),
            (0, 0)
        );
        assert_eq!((libc::pthread_kill(thread, 0), libc::pthread_kill(thread, 1000)), (0, libc::EINVAL));
    });
    drop(release);
    other.join().unwrap();
}
