//! A waiter that its runtime has abandoned holds nobody up.

use crate::helpers::await_parked;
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
