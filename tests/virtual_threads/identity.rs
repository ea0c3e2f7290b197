//! What is a virtual thread's own.

use crate::support::watchdog;
use crate::util::*;
use gmp::sync::Barrier;
use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::panic::{catch_unwind, resume_unwind};
use std::rc::Rc;

#[test]
fn a_thread_local_stays_borrowed_across_moves() {
    thread_local!(static TRAIL: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) });
    together(40, |index| {
        TRAIL.with_borrow_mut(|trail| {
            trail.clear();
            for _ in 0..5 {
                trail.push(index);
                change_kernel_thread();
            }
        });
        assert_eq!(TRAIL.take(), [index; 5]);
    });
}

#[test]
fn an_rc_from_a_thread_local_is_shared_with_nobody() {
    thread_local!(static SHARED: Rc<Cell<usize>> = Rc::default());
    together(40, |index| {
        let held = SHARED.with(Rc::clone);
        held.set(index);
        change_kernel_thread();
        assert_eq!((held.get(), Rc::strong_count(&held)), (index, 2));
        assert!(SHARED.with(|shared| Rc::ptr_eq(shared, &held)));
    });
}

#[test]
fn a_loop_that_caches_a_thread_locals_address_counts_right() {
    thread_local!(static COUNT: Cell<u64> = const { Cell::new(0) });
    together(8, |_| {
        COUNT.set(0);
        for turn in 0..2000 {
            COUNT.set(COUNT.get() + 1);
            if turn % 500 == 0 { change_kernel_thread() } else { gmp::yield_now() }
        }
        assert_eq!(COUNT.get(), 2000);
    });
}

#[test]
fn errno_is_its_own() {
    let all_set = Barrier::new(20);
    let places = together(20, |index| {
        // SAFETY: the caller's own errno.
        let errno = unsafe { libc::__errno_location() };
        all_set.wait();
        change_kernel_thread();
        // SAFETY: as above.
        assert_eq!(errno, unsafe { libc::__errno_location() });
        // SAFETY: as above.
        unsafe { errno.write(1000 + index as i32) };
        for _ in 0..10 {
            gmp::yield_now();
        }
        assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(1000 + index as i32));
        all_set.wait();
        errno.addr()
    });
    assert_eq!(places.into_iter().collect::<HashSet<_>>().len(), 20);
}

#[test]
fn pthread_keys_are_its_own() {
    // More than the 32 whose values glibc keeps in the descriptor itself.
    let keys = [0; 40].map(|mut key| {
        // SAFETY: a valid out-pointer.
        assert_eq!(unsafe { libc::pthread_key_create(&mut key, None) }, 0);
        key
    });
    together(20, |index| {
        let value = |key| 1 + index * 10_000 + key as usize;
        // SAFETY: the keys exist, and nobody follows the values.
        unsafe {
            keys.iter()
                .for_each(|&key| assert_eq!(libc::pthread_setspecific(key, value(key) as *const _), 0));
            change_kernel_thread();
            keys.iter().for_each(|&key| assert_eq!(libc::pthread_getspecific(key).addr(), value(key)));
        }
    });
}

#[test]
fn live_ones_differ_in_identity_and_each_keeps_its_own() {
    let all_alive = Barrier::new(100);
    // SAFETY: it takes nothing.
    let identity = || (std::thread::current().id(), unsafe { libc::pthread_self() } as usize);
    let identities = together(100, |_| {
        let first = identity();
        all_alive.wait();
        change_kernel_thread();
        assert_eq!((identity(), gmp::blocking(identity), gmp::pinned(identity)), (first, first, first));
        first
    });
    let (ids, descriptors): (HashSet<_>, HashSet<_>) = identities.into_iter().unzip();
    assert_eq!((ids.len(), descriptors.len()), (100, 100));
}

#[test]
fn it_parks_while_it_unwinds_and_nobody_else_is_panicking() {
    // With one M, a wait that held the thread would never end.
    let builder = gmp::Runtime::builder().procs(1).virtual_threads(true);
    let real = run(1, on_real_threads);
    let runtime = if real { builder } else { builder.max_threads(1) }.build().unwrap();
    let ((ask, asked), (answer, answered)) = (gmp::chan::bounded(0), gmp::chan::bounded(0));
    let bystander = runtime.spawn(move || {
        asked.recv().unwrap();
        answer.send(std::thread::panicking()).unwrap();
    });
    let unwinder = runtime.spawn(move || {
        let mut seen = None;
        let unwound = catch_unwind(std::panic::AssertUnwindSafe(|| {
            let _wait = OnDrop(|| {
                ask.send(()).unwrap();
                seen = Some((answered.recv().unwrap(), std::thread::panicking()));
            });
            resume_unwind(Box::new(()))
        }));
        (unwound.is_err(), seen, std::thread::panicking())
    });
    watchdog(|| {
        assert_eq!(unwinder.join().unwrap(), (true, Some((false, true)), false));
        bystander.join().unwrap();
    });
}

#[test]
fn an_unwinding_one_moves_and_poisons_only_its_own_lock() {
    let locks: Vec<_> = (0..20).map(|_| std::sync::Mutex::new(())).collect();
    together(20, |index| {
        _ = catch_unwind(|| {
            let _held = locks[index].lock().unwrap();
            let _moves = OnDrop(change_kernel_thread);
            if index % 2 == 0 {
                resume_unwind(Box::new(()));
            }
        });
    });
    locks.iter().enumerate().for_each(|(index, lock)| assert_eq!(lock.is_poisoned(), index % 2 == 0));
}

#[test]
fn goroutine_locals_are_always_fresh() {
    gmp::goroutine_local!(static USES: Cell<u32> = Cell::new(0));
    run(1, || (0..50).for_each(|_| assert_eq!(gmp::spawn(|| USES.replace(1)).join().unwrap(), 0)));
}

#[test]
fn a_backtrace_shows_its_frames() {
    #[inline(never)]
    fn a_recognisable_frame() -> String {
        change_kernel_thread();
        std::hint::black_box(std::backtrace::Backtrace::force_capture()).to_string()
    }
    assert!(run(1, a_recognisable_frame).contains("a_recognisable_frame"));
}

#[test]
fn the_rounding_mode_is_its_own() {
    #[link(name = "m")]
    unsafe extern "C" {
        safe fn fegetround() -> i32;
        fn fesetround(mode: i32) -> i32;
    }
    const TO_NEAREST: i32 = 0;
    const TOWARD_ZERO: i32 = if cfg!(target_arch = "x86_64") { 3 << 10 } else { 3 << 22 };
    together(20, |index| {
        let mode = [TO_NEAREST, TOWARD_ZERO][index % 2];
        assert_eq!(fegetround(), TO_NEAREST);
        // SAFETY: this goroutine computes nothing in floating point.
        assert_eq!(unsafe { fesetround(mode) }, 0);
        for _ in 0..3 {
            change_kernel_thread();
            assert_eq!(fegetround(), mode);
        }
    });
}
