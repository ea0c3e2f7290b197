//! A waiter that is woken, and abandoned before it runs, passes on what it was given.

use crate::helpers::MOMENT;
use crate::stall::OneThread;
use crate::support::watchdog;
use gmp::sync::{Condvar, Context, Mutex, RwLock, Semaphore};

/// `release` wakes the first waiter, which is then abandoned. The second must get through.
fn passes_on(first: (&str, fn()), second: (&str, fn()), release: impl FnOnce()) {
    watchdog(|| {
        let (doomed, survivor) = (OneThread::new(), OneThread::new());
        let lost = doomed.park(1, first.0, first.1);
        let served = survivor.park(1, second.0, second.1);
        doomed.abandon_after(release);
        assert!(lost.join().is_err());
        served.join().unwrap();
    });
}

#[test]
fn a_turn_at_a_mutex() {
    static MUTEX: Mutex<()> = Mutex::new(());
    let (guard, lock) = (MUTEX.lock(), ("Mutex::lock", (|| drop(MUTEX.lock())) as fn()));
    passes_on(lock, lock, || drop(guard));
    assert!(MUTEX.try_lock().is_ok());
}

#[test]
fn a_turn_at_a_rwlock() {
    static LOCK: RwLock<()> = RwLock::new(());
    let read = ("RwLock::read", (|| drop(LOCK.read())) as fn());
    let write = ("RwLock::write", (|| drop(LOCK.write())) as fn());
    for (first, second) in [(read, write), (write, read), (write, write)] {
        let guard = LOCK.write();
        passes_on(first, second, || drop(guard));
        assert!(LOCK.try_write().is_ok());
    }
}

#[test]
fn a_lock_that_was_handed_over() {
    static LOCK: RwLock<()> = RwLock::new(());
    for wait in [|| drop(LOCK.read()), || drop(LOCK.write())] {
        watchdog(|| {
            let (doomed, guard) = (OneThread::new(), LOCK.write());
            doomed.park(1, "RwLock", wait);
            let guard = starve(&doomed, &LOCK, guard.unwrap());
            doomed.abandon_after(|| {
                drop(guard);
                assert!(LOCK.try_write().is_err(), "it was not handed over");
            });
            drop(LOCK.write());
        });
    }
}

/// Makes the one waiter lose a race after a long wait, so that the next unlock hands it the lock.
fn starve<'a>(
    waiter: &OneThread,
    lock: &'a RwLock<()>,
    guard: gmp::sync::RwLockWriteGuard<'a, ()>,
) -> gmp::sync::RwLockWriteGuard<'a, ()> {
    let stalled = waiter.stall();
    std::thread::sleep(MOMENT);
    drop(guard);
    let guard = lock.try_write().unwrap();
    drop(stalled);
    waiter.await_parked(1, "RwLock");
    guard
}

#[test]
fn permits() {
    static SEMAPHORE: Semaphore = Semaphore::new(3);
    let permits = SEMAPHORE.acquire_many(3);
    let acquire = ("Semaphore", (|| drop(SEMAPHORE.acquire_many(2))) as fn());
    passes_on(acquire, acquire, || drop(permits));
    assert_eq!(SEMAPHORE.available_permits(), 3);
}

#[test]
fn a_cancelled_request_gives_back_nothing() {
    static SEMAPHORE: Semaphore = Semaphore::new(1);
    watchdog(|| {
        let (doomed, _permit) = (OneThread::new(), SEMAPHORE.acquire());
        let (context, cancel) = Context::background().with_cancel();
        let lost = doomed.park(1, "Semaphore", move || drop(SEMAPHORE.acquire_context(&context, 1)));
        doomed.abandon_after(|| cancel.cancel());
        assert!(lost.join().is_err());
        assert_eq!(SEMAPHORE.available_permits(), 0);
    });
}

#[test]
fn a_notification() {
    static MUTEX: Mutex<()> = Mutex::new(());
    static CHANGED: Condvar = Condvar::new();
    let wait = ("Condvar", (|| drop(CHANGED.wait(MUTEX.lock().unwrap()))) as fn());
    passes_on(wait, wait, || CHANGED.notify_one());
}

#[test]
fn a_permit_that_was_collected_stays_taken() {
    static SEMAPHORE: Semaphore = Semaphore::new(1);
    watchdog(|| {
        let (doomed, permit) = (OneThread::new(), SEMAPHORE.acquire());
        let (collected, has_collected) = std::sync::mpsc::channel();
        let lost = doomed.park(1, "Semaphore", move || {
            let _permit = SEMAPHORE.acquire();
            collected.send(()).unwrap();
            loop {
                gmp::yield_now();
            }
        });
        drop(permit);
        has_collected.recv().unwrap();
        drop(doomed);
        assert!(lost.join().is_err());
        assert_eq!(SEMAPHORE.available_permits(), 0);
    });
}

/// The drop races with the unlock, so the turn may go down a whole queue of goroutines of a dead runtime.
#[test]
fn a_turn_goes_down_a_long_queue() {
    static MUTEX: Mutex<()> = Mutex::new(());
    watchdog(|| {
        let (doomed, guard) = (OneThread::new(), MUTEX.lock());
        let waiters: Vec<_> = (0..2000).map(|_| doomed.0.spawn(|| drop(MUTEX.lock()))).collect();
        doomed.0.run(|| crate::helpers::await_parked(waiters.len()));
        let survivor = OneThread::new();
        let served = survivor.park(1, "Mutex::lock", || drop(MUTEX.lock()));
        let _stalled = doomed.stall();
        let dropping = std::thread::spawn(|| drop(doomed));
        std::thread::yield_now();
        drop(guard);
        served.join().unwrap();
        dropping.join().unwrap();
    });
}
