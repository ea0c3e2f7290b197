//! The end of thread-locals: those that pooled goroutines leave behind, and a virtual thread's keys and memory.

use crate::support::{eventually, open_descriptors, passes_in_child, process_status, watchdog};
use crate::util::*;
use gmp::sync::Barrier;
use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

thread_local!(static KEPT: RefCell<Vec<Box<dyn Send>>> = const { RefCell::new(Vec::new()) });

fn pooled(procs: usize) -> gmp::Runtime {
    gmp::Runtime::builder().procs(procs).virtual_threads(false).build().unwrap()
}

/// Has `count` goroutines, all alive at once, call `work`.
fn burst(runtime: &gmp::Runtime, count: usize, work: impl Fn() + Sync) {
    let all_alive = Barrier::new(count);
    let one = || (work(), all_alive.wait());
    runtime.run(|| gmp::scope(|scope| (0..count).for_each(|_| drop(scope.spawn(one)))));
}

#[test]
fn rust_destructors_run_once_the_runtime_is_idle() {
    let (runtime, token) = (pooled(2), Arc::new(()));
    watchdog(|| {
        burst(&runtime, 300, || KEPT.with_borrow_mut(|kept| kept.push(Box::new(Arc::clone(&token)))))
    });
    eventually("every value is dropped", || Arc::strong_count(&token) == 1);
}

#[test]
fn they_run_while_the_runtime_stays_busy() {
    let (runtime, token) = (pooled(2), Arc::new(()));
    watchdog(|| {
        burst(&runtime, 300, || KEPT.with_borrow_mut(|kept| kept.push(Box::new(Arc::clone(&token)))));
        // Each P keeps taking the same few fibers from the pool, and so their values stay.
        eventually("all but the values in use are dropped", || {
            runtime.run(|| ());
            Arc::strong_count(&token) < 50
        });
    });
}

#[test]
fn they_run_when_the_runtime_is_dropped() {
    let token = Arc::new(());
    watchdog(|| pooled(1).run(|| KEPT.with_borrow_mut(|kept| kept.push(Box::new(Arc::clone(&token))))));
    eventually("the value is dropped", || Arc::strong_count(&token) == 1);
}

#[test]
fn a_destructor_sees_its_own_thread_and_may_use_gmp() {
    let (report, reported) = gmp::chan::bounded(1);
    let runtime = pooled(1);
    let id = runtime.run(|| {
        let farewell = OnDrop(move || {
            gmp::sleep(MS);
            report.send(std::thread::current().id()).unwrap();
        });
        KEPT.with_borrow_mut(|kept| kept.push(Box::new(farewell)));
        std::thread::current().id()
    });
    assert_eq!(watchdog(|| reported.recv()), Ok(id));
}

#[test]
fn a_destructor_that_blocks_holds_up_no_later_ones() {
    let (runtime, token) = (pooled(1), Arc::new(()));
    if runtime.run(on_real_threads) {
        return crate::support::skip("a real thread runs its destructors before it is joined");
    }
    let ((entered, inside), (release, released)) = (gmp::chan::bounded(1), gmp::chan::bounded::<()>(0));
    let stuck = OnDrop(move || _ = (entered.send(()), released.recv()));
    runtime.run(|| KEPT.with_borrow_mut(|kept| kept.push(Box::new(stuck))));
    watchdog(|| inside.recv().unwrap());
    runtime.run(|| KEPT.with_borrow_mut(|kept| kept.push(Box::new(Arc::clone(&token)))));
    eventually("the later value is dropped", || Arc::strong_count(&token) == 1);
    drop(release);
}

#[test]
fn the_destructors_of_pthread_keys_run_and_may_set_them_again() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    unsafe extern "C" fn destroy(value: *mut libc::c_void) {
        CALLS.fetch_add(1, SeqCst);
        let (key, again) = (value.addr() >> 2, value.addr() & 2 != 0);
        if again {
            // SAFETY: the key exists.
            unsafe { libc::pthread_setspecific(key as _, (key << 2 | 1) as *const _) };
        }
    }
    let keys = [0; 40].map(|mut key| {
        // SAFETY: a valid out-pointer.
        assert_eq!(unsafe { libc::pthread_key_create(&mut key, Some(destroy)) }, 0);
        key
    });
    let set = || {
        // SAFETY: the keys exist.
        keys.iter().for_each(|&key| _ = unsafe { libc::pthread_setspecific(key, (key << 2 | 3) as *const _) })
    };
    let runtime = runtime(2);
    watchdog(|| burst(&runtime, 50, set));
    eventually("two calls for each value", || CALLS.load(SeqCst) >= 50 * 40 * 2);
    assert_eq!(CALLS.load(SeqCst), 50 * 40 * 2);
}

#[test]
fn bursts_leave_no_memory_or_descriptor_behind() {
    passes_in_child(&[], || {
        let runtime = runtime(2);
        if runtime.run(on_real_threads) || std::env::var_os("GMP_TEST_RUNNER").is_some() {
            return crate::support::skip("it takes control blocks, and memory that is the program's own");
        }
        let work = || {
            drop((std::thread::current(), std::collections::HashSet::<u8>::new()));
            // SAFETY: a C string. The failure leaves a message for `dlerror`.
            unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"no such symbol".as_ptr()) };
        };
        burst(&runtime, 10, work);
        let (memory, open) = (process_status("RssAnon"), open_descriptors());
        for _ in 0..2 {
            burst(&runtime, 10_000, work);
            // The blocks and stacks took 80 MiB. Slots stay, and so does some of what `malloc` has had back.
            eventually("memory comes back", || process_status("RssAnon") < memory + (16 << 10));
        }
        assert_eq!(open_descriptors(), open);
    });
}

#[test]
fn dropping_the_runtime_runs_them_first() {
    // The joiner often overtakes the M, which has yet to put the thread-locals aside.
    for _ in 0..50 {
        let (runtime, token) = (pooled(1), Arc::new(()));
        let slow = (OnDrop(|| std::thread::sleep(MS)), Arc::clone(&token));
        runtime.run(|| KEPT.with_borrow_mut(|kept| kept.push(Box::new(slow))));
        watchdog(|| drop(runtime));
        assert_eq!(Arc::strong_count(&token), 1);
    }
}
