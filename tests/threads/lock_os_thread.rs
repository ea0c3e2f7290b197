//! `lock_os_thread`.

use crate::pinned::stays;
use crate::support::{kernel_thread as thread, run, watchdog};
use gmp::{Runtime, go, lock_os_thread};
use std::cell::Cell;
use std::panic::{catch_unwind, resume_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier};
use std::time::Duration;

#[test]
fn it_works_on_a_plain_thread() {
    let (here, id) = (thread(), gmp::current().id());
    let (there, seen) =
        watchdog(|| lock_os_thread(|| (thread(), (gmp::current().id(), gmp::in_goroutine()))));
    assert!(there != here && seen == (id, false));
}

#[test]
fn a_locked_thread_is_fresh_and_ends_with_the_call() {
    struct Farewell(Arc<AtomicU64>);
    impl Drop for Farewell {
        fn drop(&mut self) {
            self.0.fetch_add(1, SeqCst);
        }
    }
    thread_local!(static MARK: Cell<Option<Farewell>> = const { Cell::new(None) });
    run(1, || {
        let ended = Arc::new(AtomicU64::new(0));
        for call in 1..=3 {
            lock_os_thread(|| assert!(MARK.replace(Some(Farewell(ended.clone()))).is_none()));
            assert_eq!(ended.load(SeqCst), call);
        }
    });
}

#[test]
fn a_locked_thread_has_the_callers_identity_locals_and_runtime() {
    gmp::goroutine_local!(static REQUEST: Cell<u32> = Cell::new(0));
    let work = || {
        let (id, mut borrowed) = (gmp::current().id(), Vec::new());
        REQUEST.set(1);
        let mut check = || {
            assert!(gmp::in_goroutine());
            assert_eq!((gmp::current().id(), gmp::current().name()), (id, Some("caller")));
            assert_eq!((gmp::procs(), go!(gmp::procs()).join().unwrap()), (3, 3));
            borrowed.push(REQUEST.replace(REQUEST.get() + 1));
        };
        lock_os_thread(|| (check(), lock_os_thread(&mut check)));
        assert_eq!((borrowed, REQUEST.get()), (vec![1, 2], 3));
    };
    run(3, || gmp::Builder::new().name("caller".into()).spawn(work).unwrap().join().unwrap());
}

#[test]
fn a_locked_thread_waits_in_place_and_is_nobody_elses() {
    run(1, || {
        let home = lock_os_thread(|| {
            stays();
            let me = gmp::current();
            let waker = go!(move || (me.unpark(), thread()).1);
            gmp::park();
            (thread(), waker.join().unwrap())
        });
        assert!(home.0 != home.1 && home.0 != thread());
    });
}

#[test]
fn the_caller_of_a_locked_thread_parks() {
    let runtime = Runtime::builder().procs(1).max_threads(1).build().unwrap();
    let all_there = Barrier::new(8);
    let meet = || lock_os_thread(|| all_there.wait());
    watchdog(|| runtime.run(|| gmp::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(meet)))));
    assert_eq!(runtime.stats().threads, 1);
}

#[test]
fn an_unpark_does_not_end_the_callers_wait_and_is_not_lost() {
    run(2, || {
        let (me, mut finished) = (gmp::current(), false);
        lock_os_thread(|| {
            me.unpark();
            gmp::sleep(Duration::from_millis(5));
            finished = true;
        });
        assert!(finished);
        gmp::park();
    });
}

#[test]
fn a_locked_threads_panic_reaches_the_caller() {
    let panic = run(1, || catch_unwind(|| lock_os_thread(|| resume_unwind(Box::new(7)))).unwrap_err());
    assert_eq!(panic.downcast_ref(), Some(&7));
}
