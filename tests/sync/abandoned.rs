//! A waiter that its runtime has abandoned holds nobody up.

use crate::helpers::await_parked;
use crate::stall::OneThread;
use crate::support::{run, runtime, watchdog};
use gmp::Runtime;
use gmp::sync::{Condvar, Mutex, OnceLock, RwLock, Semaphore};

/// A runtime whose only goroutine is parked in `wait`.
fn parked_in(wait: fn()) -> Runtime {
    let runtime = runtime(1);
    runtime.spawn(wait);
    runtime.run(|| await_parked(1));
    runtime
}

/// `wait` parks twice. The first waiter is abandoned, and one `release` must serve the second.
fn is_skipped(wait: fn(), release: impl FnOnce()) {
    watchdog(|| {
        let (doomed, survivor) = (parked_in(wait), parked_in(wait));
        drop(doomed);
        release();
        crate::support::eventually("the second waiter ends", || survivor.stats().goroutines == 0);
    });
}

#[test]
fn a_mutex_skips_it() {
    static MUTEX: Mutex<()> = Mutex::new(());
    let guard = MUTEX.lock();
    is_skipped(|| drop(MUTEX.lock()), || drop(guard));
    assert!(MUTEX.try_lock().is_ok());
}

#[test]
fn a_rwlock_skips_it() {
    static LOCK: RwLock<()> = RwLock::new(());
    let writer = LOCK.write();
    is_skipped(|| drop(LOCK.read()), || drop(writer));
    let reader = LOCK.read();
    is_skipped(|| drop(LOCK.write()), || drop(reader));
    assert!(LOCK.try_write().is_ok());
}

#[test]
fn it_swallows_no_notification() {
    static MUTEX: Mutex<()> = Mutex::new(());
    static CHANGED: Condvar = Condvar::new();
    is_skipped(|| drop(CHANGED.wait(MUTEX.lock().unwrap())), || CHANGED.notify_one());
}

#[test]
fn it_swallows_no_permit() {
    static SEMAPHORE: Semaphore = Semaphore::new(1);
    let permit = SEMAPHORE.acquire();
    is_skipped(|| drop(SEMAPHORE.acquire()), || drop(permit));
    assert_eq!(SEMAPHORE.available_permits(), 1);
}

#[test]
fn a_cell_skips_it() {
    static CELL: OnceLock<()> = OnceLock::new();
    is_skipped(|| _ = CELL.wait(), || CELL.set(()).unwrap());
}

#[test]
fn an_abandoned_writer_keeps_no_reader_out() {
    static LOCK: RwLock<()> = RwLock::new(());
    let _reader = LOCK.read();
    drop(watchdog(|| parked_in(|| drop(LOCK.write()))));
    run(1, || drop(LOCK.read()));
    assert!(LOCK.try_read().is_ok());
}

#[test]
fn an_abandoned_large_request_blocks_no_small_one() {
    static SEMAPHORE: Semaphore = Semaphore::new(2);
    let _permit = SEMAPHORE.acquire();
    drop(watchdog(|| parked_in(|| drop(SEMAPHORE.acquire_many(2)))));
    assert!(SEMAPHORE.try_acquire().is_some());
}

/// `second` parks behind `first`, and needs nothing but that one's end.
fn goes_on_without(first: fn(), second: fn()) {
    watchdog(|| {
        let (doomed, survivor) = (parked_in(first), parked_in(second));
        drop(doomed);
        crate::support::eventually("the second waiter ends", || survivor.stats().goroutines == 0);
    });
}

#[test]
fn readers_parked_behind_it_go_on() {
    static LOCK: RwLock<()> = RwLock::new(());
    let _reader = LOCK.read();
    goes_on_without(|| drop(LOCK.write()), || drop(LOCK.read()));
    drop(watchdog(|| parked_in(|| drop(LOCK.write()))));
    assert!(LOCK.try_read().is_ok());
}

#[test]
fn small_requests_parked_behind_it_go_on() {
    static SEMAPHORE: Semaphore = Semaphore::new(2);
    let _permit = SEMAPHORE.acquire();
    goes_on_without(|| drop(SEMAPHORE.acquire_many(2)), || drop(SEMAPHORE.acquire()));
}

#[test]
fn readers_go_on_behind_a_writer_that_was_woken_and_overtaken() {
    static LOCK: RwLock<()> = RwLock::new(());
    watchdog(|| {
        let (doomed, survivor) = (OneThread::new(), OneThread::new());
        let mut held = LOCK.read().ok();
        doomed.park(1, "RwLock::write", || drop(LOCK.write()));
        let reader = survivor.park(1, "RwLock::read", || drop(LOCK.read()));
        doomed.abandon_after(|| {
            drop(held.take());
            held = Some(LOCK.try_read().unwrap());
        });
        reader.join().unwrap();
    });
}
