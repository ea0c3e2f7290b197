//! Nobody starves. Each test ends only if its victim gets through while the others press on without a gap.

use crate::support::run;
use gmp::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use gmp::sync::{Mutex, RwLock, Semaphore};
use std::time::Duration;

/// Four hogs each take a guard, hold it across a wait, and ask again at once. The victim must get 5 turns.
fn outlasts_hogs<H, V>(hog: impl Fn() -> H + Sync, victim: impl Fn() -> V + Sync) {
    for procs in [1, 2, 8] {
        let (served, turns) = (AtomicBool::new(false), AtomicUsize::new(0));
        run(procs, || {
            gmp::scope(|s| {
                for _ in 0..4 {
                    s.spawn(|| {
                        while !served.load(SeqCst) {
                            let _held = hog();
                            turns.fetch_add(1, SeqCst);
                            gmp::sleep(Duration::from_micros(200));
                        }
                    });
                }
                for _ in 0..5 {
                    let before = turns.load(SeqCst);
                    crate::support::eventually("the hogs go on", || turns.load(SeqCst) > before + 4);
                    drop(victim());
                }
                served.store(true, SeqCst);
            })
        });
    }
}

#[test]
fn a_mutex_waiter_is_served() {
    let mutex = Mutex::new(());
    outlasts_hogs(|| mutex.lock(), || mutex.lock());
}

#[test]
fn a_writer_is_served_among_readers_or_writers() {
    let lock = RwLock::new(());
    outlasts_hogs(|| lock.read(), || lock.write());
    outlasts_hogs(|| lock.write(), || lock.write());
}

#[test]
fn a_reader_is_served_among_writers() {
    let lock = RwLock::new(());
    outlasts_hogs(|| lock.write(), || lock.read());
}

#[test]
fn a_large_request_is_served_among_small_ones() {
    let semaphore = Semaphore::new(3);
    outlasts_hogs(|| semaphore.acquire(), || semaphore.acquire_many(3));
}

/// The holder takes the lock back with a call that never yields, so only a hand-off can get past it.
#[test]
fn a_waiter_that_keeps_losing_is_handed_the_lock() {
    run(1, || {
        let served = Mutex::new(false);
        gmp::scope(|s| {
            let mut held = served.try_lock();
            s.spawn(|| *served.lock().unwrap() = true);
            while held.as_deref().is_ok_and(|served| !served) {
                gmp::sleep(Duration::from_micros(200));
                drop(held);
                held = served.try_lock();
            }
        });
        assert!(served.into_inner().unwrap());
    });
}

/// On one P that is never taken away, the setter runs only if the loop gives way.
#[test]
fn a_loop_on_a_lock_lets_others_run() {
    let (free, held, lock, semaphore) = (Mutex::new(()), Mutex::new(()), RwLock::new(()), Semaphore::new(1));
    let (written, empty, group) = (RwLock::new(()), Semaphore::new(0), gmp::sync::WaitGroup::new());
    let (barrier, changed) = (gmp::sync::Barrier::new(1), gmp::sync::Condvar::new());
    let _held = (held.lock(), written.write());
    let calls: [&(dyn Fn() + Sync); 11] = [
        &|| drop(free.lock()),
        &|| drop(held.try_lock()),
        &|| drop(lock.read()),
        &|| drop(lock.write()),
        &|| drop(written.try_read()),
        &|| drop(written.try_write()),
        &|| drop(semaphore.acquire()),
        &|| drop(empty.try_acquire()),
        &|| group.wait(),
        &|| _ = barrier.wait(),
        &|| drop(changed.wait_timeout(free.try_lock().unwrap(), Duration::ZERO)),
    ];
    for call in calls {
        let stop = AtomicBool::new(false);
        crate::never_switch::on_one_patient_p(|| {
            gmp::scope(|s| {
                s.spawn(|| stop.store(true, SeqCst));
                while !stop.load(SeqCst) {
                    call();
                }
            })
        });
    }
}
