// Included once for each implementation, which supplies `sync`, `scope`, `sleep` and `run`.

use crate::helpers::{MOMENT, panic_message};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::{Duration, Instant};
use sync::atomic::{AtomicUsize, Ordering::SeqCst};
use sync::{Arc, Barrier, Condvar, LazyLock, Mutex, Once, OnceLock, RwLock, TryLockError, mpsc};

fn panic_holding<Guard>(lock: impl FnOnce() -> Guard) {
    panic_message(|| {
        let _guard = lock();
        panic!("under the lock")
    });
}

#[test]
fn auto_traits_and_variance() {
    fn shareable<T: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe>() {}
    fn movable<T: Send + Unpin + UnwindSafe + RefUnwindSafe>() {}
    fn guard<T: Sync + Unpin + UnwindSafe + RefUnwindSafe>() {}
    fn shorten<'a>(guard: sync::RwLockReadGuard<'a, &'static str>) -> sync::RwLockReadGuard<'a, &'a str> {
        guard
    }
    type NotSync = std::cell::Cell<u8>;
    shareable::<(Mutex<NotSync>, RwLock<u8>, Condvar, Barrier, Once, OnceLock<u8>, LazyLock<u8>)>();
    shareable::<(Mutex<[u8]>,)>();
    shareable::<(mpsc::Sender<NotSync>, mpsc::SyncSender<NotSync>)>();
    movable::<mpsc::Receiver<NotSync>>();
    guard::<(sync::MutexGuard<u8>, sync::RwLockReadGuard<u8>, sync::RwLockWriteGuard<u8>)>();
    assert_eq!(*shorten(RwLock::new("text").read().unwrap()), "text");
}

#[test]
fn formatting() {
    let (mutex, lock) = (Mutex::from(1), RwLock::from("a"));
    assert_eq!(format!("{mutex:?}"), "Mutex { data: 1, poisoned: false, .. }");
    assert_eq!(format!("{lock:?}"), r#"RwLock { data: "a", poisoned: false, .. }"#);
    assert_eq!(format!("{0} {0:?}", lock.read().unwrap()), r#"a "a""#);
    let (guard, writer) = (mutex.lock().unwrap(), lock.write().unwrap());
    assert_eq!(format!("{guard:02} {guard:?} {writer} {writer:?}"), r#"01 1 a "a""#);
    assert_eq!(format!("{mutex:?}"), r#"Mutex { data: "<locked>", poisoned: false, .. }"#);
    assert_eq!(format!("{lock:?}"), "RwLock { data: <locked>, poisoned: false, .. }");
    let others = (Condvar::default(), Once::new(), Barrier::new(1), Barrier::new(0).wait());
    let expected = "(Condvar { .. }, Once { .. }, Barrier { .. }, BarrierWaitResult { is_leader: true })";
    assert_eq!(format!("{others:?}"), expected);
    let cells = (OnceLock::<u8>::default(), OnceLock::from(1), LazyLock::<u8>::default());
    assert_eq!(format!("{cells:?}"), "(OnceLock(<uninit>), OnceLock(1), LazyLock(<uninit>))");
    assert_eq!(format!("{} {:?}", *cells.2, cells.2), "0 LazyLock(0)");
    let sides = (mpsc::channel::<()>(), mpsc::sync_channel::<()>(0).0);
    assert_eq!(format!("{sides:?}"), "((Sender { .. }, Receiver { .. }), SyncSender { .. })");
}

#[test]
fn try_locks_and_unsized_values() {
    run(|| {
        let mutex: Arc<Mutex<[u8]>> = Arc::new(Mutex::new([1, 2]));
        let mut guard = mutex.try_lock().unwrap();
        guard[0] = 3;
        assert!(matches!(mutex.try_lock(), Err(TryLockError::WouldBlock)));
        drop(guard);
        assert_eq!(*mutex.lock().unwrap(), [3, 2]);

        let lock: &RwLock<[u8]> = &RwLock::new([1, 2]);
        let readers = (lock.try_read().unwrap(), lock.read().unwrap());
        assert!(matches!(lock.try_write(), Err(TryLockError::WouldBlock)));
        drop(readers);
        let _writer = lock.try_write().unwrap();
        assert!(matches!(lock.try_read(), Err(TryLockError::WouldBlock)));
    });
}

#[test]
fn a_panic_poisons_a_mutex() {
    run(|| {
        let mut mutex = Mutex::<u8>::default();
        panic_holding(|| mutex.lock());
        assert!(mutex.is_poisoned());
        *mutex.lock().unwrap_err().into_inner() += 1;
        assert!(matches!(mutex.try_lock(), Err(TryLockError::Poisoned(_))));
        *mutex.get_mut().unwrap_err().into_inner() += 1;
        mutex.clear_poison();
        assert_eq!(*mutex.lock().unwrap(), 2);
        panic_holding(|| mutex.try_lock());
        assert_eq!(mutex.into_inner().unwrap_err().into_inner(), 2);
    });
}

#[test]
fn only_a_writer_poisons_a_rwlock() {
    run(|| {
        let mut lock = RwLock::<u8>::default();
        panic_holding(|| lock.read());
        assert!(!lock.is_poisoned());
        panic_holding(|| lock.write());
        assert!(lock.is_poisoned() && lock.read().is_err() && lock.get_mut().is_err());
        assert!(matches!(lock.try_read(), Err(TryLockError::Poisoned(_))));
        assert!(matches!(lock.try_write(), Err(TryLockError::Poisoned(_))));
        *lock.write().unwrap_err().into_inner() = 1;
        lock.clear_poison();
        assert_eq!(lock.into_inner().unwrap(), 1);
    });
}

#[test]
fn locking_while_unwinding_poisons_nothing() {
    struct LocksOnDrop<'a>(&'a Mutex<u8>, &'a RwLock<u8>);
    impl Drop for LocksOnDrop<'_> {
        fn drop(&mut self) {
            *self.0.lock().unwrap() += 1;
            *self.1.write().unwrap() += 1;
        }
    }
    run(|| {
        let (mutex, lock) = (Mutex::new(0), RwLock::new(0));
        let held = mutex.lock().unwrap();
        scope(|s| {
            s.spawn(|| panic_holding(|| LocksOnDrop(&mutex, &lock)));
            sleep(MOMENT * 5);
            drop(held);
        });
        assert_eq!((mutex.into_inner().unwrap(), lock.into_inner().unwrap()), (1, 1));
    });
}

#[test]
fn condvar_timeouts() {
    run(|| {
        let (mutex, changed, start) = (Mutex::new(0), Condvar::new(), Instant::now());
        changed.notify_one();
        let (guard, result) = changed.wait_timeout(mutex.lock().unwrap(), MOMENT).unwrap();
        assert!(result.timed_out() && start.elapsed() >= MOMENT);
        let (guard, result) = changed.wait_timeout_while(guard, MOMENT, |_| true).unwrap();
        assert!(result.timed_out() && start.elapsed() >= 2 * MOMENT);
        let (guard, result) = changed.wait_timeout_while(guard, Duration::ZERO, |_| false).unwrap();
        assert!(!result.timed_out());
        #[expect(deprecated)]
        let (_guard, notified) = changed.wait_timeout_ms(guard, 1).unwrap();
        assert!(!notified);
    });
}

#[test]
fn condvar_waits_for_duration_max() {
    run(|| {
        let (step, changed) = (Mutex::new(0), Condvar::new());
        let advance = || {
            sleep(MOMENT);
            *step.lock().unwrap() += 1;
            changed.notify_all();
        };
        scope(|s| {
            let guard = step.lock().unwrap();
            s.spawn(advance);
            let (guard, result) = changed.wait_timeout(guard, Duration::MAX).unwrap();
            assert_eq!((*guard, result.timed_out()), (1, false));
            s.spawn(advance);
            let (guard, result) = changed.wait_timeout_while(guard, Duration::MAX, |step| *step < 2).unwrap();
            assert_eq!((*guard, result.timed_out()), (2, false));
        });
    });
}

#[test]
fn condvar_reports_poison_on_waking() {
    run(|| {
        let (mutex, changed) = (Mutex::new(7), Condvar::new());
        scope(|s| {
            let guard = mutex.lock().unwrap();
            s.spawn(|| panic_holding(|| (mutex.lock(), changed.notify_one())));
            assert_eq!(*changed.wait_while(guard, |_| true).unwrap_err().into_inner(), 7);
        });
    });
}

#[test]
fn once_poisons_and_recovers() {
    run(|| {
        let once = Once::new();
        scope(|s| {
            s.spawn(|| {
                once.wait_force();
                assert!(once.is_completed());
            });
            let waiter = s.spawn(|| panic_message(|| once.wait()));
            sleep(MOMENT);
            assert_eq!(panic_message(|| once.call_once(|| panic!("first"))), "first");
            assert!(waiter.join().unwrap().contains("poisoned"));
            assert!(panic_message(|| once.call_once(|| ())).contains("poisoned"));
            assert!(!once.is_completed());
            once.call_once_force(|state| assert_eq!(format!("{state:?}"), "OnceState { poisoned: true }"));
        });
        once.call_once(|| unreachable!());
        once.wait();
        Once::new().call_once_force(|state| assert!(!state.is_poisoned()));
    });
}

#[test]
fn once_lock_is_written_once() {
    run(|| {
        let mut cell = OnceLock::new();
        panic_message(|| cell.get_or_init(|| panic!("no value")));
        assert_eq!((cell.get(), cell.clone().into_inner()), (None, None));
        scope(|s| {
            s.spawn(|| assert_eq!(*cell.wait(), 1));
            sleep(MOMENT);
            assert_eq!((cell.set(1), cell.set(2), *cell.get_or_init(|| 3)), (Ok(()), Err(2), 1));
        });
        *cell.get_mut().unwrap() += 1;
        let mut copy = cell.clone();
        assert!(copy == cell && copy.set(9) == Err(9) && *copy.wait() == 2);
        assert_eq!((cell.take(), cell.take(), copy.take()), (Some(2), None, Some(2)));
        assert_eq!((cell.set(4), cell.into_inner()), (Ok(()), Some(4)));
    });
}

#[test]
fn lazy_lock_runs_once_and_stays_poisoned() {
    run(|| {
        let runs = AtomicUsize::new(0);
        let lazy = LazyLock::new(|| {
            sleep(MOMENT);
            runs.fetch_add(1, SeqCst)
        });
        scope(|s| (0..8).for_each(|_| _ = s.spawn(|| assert_eq!(*LazyLock::force(&lazy), 0))));
        assert_eq!(runs.load(SeqCst), 1);

        let broken: LazyLock<u8> = LazyLock::new(|| panic!("no value"));
        assert_eq!(panic_message(|| *broken), "no value");
        assert!(panic_message(|| *broken).contains("poisoned"));
    });
}

#[test]
fn mpsc_drains_and_then_disconnects() {
    run(|| {
        let (tx, rx) = mpsc::channel();
        assert_eq!(rx.try_recv(), Err(mpsc::TryRecvError::Empty));
        assert_eq!(rx.recv_timeout(MOMENT), Err(mpsc::RecvTimeoutError::Timeout));
        (0..6).for_each(|n| tx.clone().send(n).unwrap());
        assert_eq!((rx.recv(), rx.iter().next()), (Ok(0), Some(1)));
        assert_eq!(IntoIterator::into_iter(&rx).next(), Some(2));
        assert_eq!(rx.try_iter().collect::<Vec<_>>(), [3, 4, 5]);
        scope(|s| {
            s.spawn(move || {
                sleep(MOMENT);
                tx.send(6)
            });
            assert_eq!(rx.recv_timeout(Duration::MAX), Ok(6));
        });
        assert_eq!(rx.recv(), Err(mpsc::RecvError));
        assert_eq!(rx.try_recv(), Err(mpsc::TryRecvError::Disconnected));
        assert_eq!(rx.recv_timeout(MOMENT), Err(mpsc::RecvTimeoutError::Disconnected));
        assert_eq!(rx.into_iter().next(), None);
    });
}

#[test]
fn mpsc_drops_what_is_queued_with_its_receiver() {
    let (value, (tx, rx), (sync_tx, sync_rx)) = (Arc::new(()), mpsc::channel(), mpsc::sync_channel(1));
    tx.send(value.clone()).unwrap();
    sync_tx.send(value.clone()).unwrap();
    drop((rx, sync_rx));
    assert_eq!(Arc::strong_count(&value), 1);
}

#[test]
fn mpsc_gives_back_what_it_cannot_send() {
    run(|| {
        let (tx, _) = mpsc::channel();
        assert_eq!(tx.send(1), Err(mpsc::SendError(1)));
        for bound in [0, 1, 3] {
            let (tx, rx) = mpsc::sync_channel(bound);
            (0..bound).for_each(|n| tx.clone().try_send(n).unwrap());
            assert_eq!(tx.try_send(9), Err(mpsc::TrySendError::Full(9)));
            scope(|s| {
                s.spawn(|| assert_eq!(tx.send(9), Err(mpsc::SendError(9))));
                sleep(MOMENT);
                drop(rx);
            });
            assert_eq!(tx.try_send(9), Err(mpsc::TrySendError::Disconnected(9)));
        }
    });
}
