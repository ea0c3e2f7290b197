//! What the locks do beyond std's, or beyond the oldest std that gmp builds with.

use crate::helpers::{MOMENT, await_parked, panic_message};
use crate::support::run;
use gmp::sync::{Barrier, Condvar, LazyLock, Mutex, Once, OnceLock, RwLock, RwLockWriteGuard};

#[test]
fn a_waiting_goroutine_holds_no_thread() {
    const EACH: usize = 100;
    run(1, || {
        let (mutex, lock, barrier) = (Mutex::new(()), RwLock::new(()), Barrier::new(EACH + 1));
        let (ready, changed, cell) = (Mutex::new(false), Condvar::new(), OnceLock::new());
        gmp::scope(|s| {
            let _held = (mutex.lock(), lock.write());
            for _ in 0..EACH {
                s.spawn(|| drop(mutex.lock()));
                s.spawn(|| drop(lock.read()));
                s.spawn(|| drop(lock.write()));
                s.spawn(|| drop(changed.wait_while(ready.lock().unwrap(), |ready| !*ready)));
                s.spawn(|| barrier.wait());
                s.spawn(|| cell.wait());
            }
            await_parked(6 * EACH);
            let dump = gmp::dump().to_string();
            for call in ["Mutex::lock", "RwLock::read", "RwLock::write", "Condvar::wait", "Barrier::wait"] {
                assert!(dump.contains(call), "{dump}");
            }
            assert!(gmp::stats().threads < EACH as u64 / 2);
            *ready.lock().unwrap() = true;
            changed.notify_all();
            barrier.wait();
            cell.set(()).unwrap();
        });
    });
}

#[test]
fn waiting_readers_enter_together() {
    run(2, || {
        let (lock, all_inside) = (RwLock::new(()), Barrier::new(10));
        gmp::scope(|s| {
            let _writer = lock.write();
            (0..10).for_each(|_| _ = s.spawn(|| drop((lock.read(), all_inside.wait()))));
            await_parked(10);
        });
        assert!(lock.try_write().is_ok());
    });
}

#[test]
fn a_waiting_writer_keeps_new_readers_out() {
    run(2, || {
        let lock = RwLock::new(0);
        gmp::scope(|s| {
            let _reader = lock.read();
            s.spawn(|| *lock.write().unwrap() = 1);
            await_parked(1);
            assert!(lock.try_read().is_err());
            s.spawn(|| assert_eq!(*lock.read().unwrap(), 1));
            await_parked(2);
        });
    });
}

#[test]
fn downgrading_admits_readers_but_no_writer() {
    run(2, || {
        let lock = RwLock::new(0);
        gmp::scope(|s| {
            let mut writer = lock.write().unwrap();
            let early_reader = s.spawn(|| *lock.read().unwrap());
            await_parked(1);
            s.spawn(|| *lock.write().unwrap() = 2);
            await_parked(2);
            *writer = 1;
            let reader = RwLockWriteGuard::downgrade(writer);
            assert_eq!(early_reader.join().unwrap(), 1);
            gmp::sleep(MOMENT);
            assert_eq!(*reader, 1);
        });
        assert_eq!(lock.into_inner().unwrap(), 2);
    });
}

#[test]
fn notify_one_wakes_the_longest_waiter_only() {
    run(2, || {
        let (mutex, changed) = (Mutex::new(()), Condvar::new());
        gmp::scope(|s| {
            let waiters = [1, 2, 3].map(|count| {
                let waiter = s.spawn(|| drop(changed.wait(mutex.lock().unwrap())));
                await_parked(count);
                waiter
            });
            for (waiter, left) in waiters.into_iter().zip([2, 1, 0]) {
                changed.notify_one();
                waiter.join().unwrap();
                await_parked(left);
            }
        });
    });
}

#[test]
fn an_initialiser_that_waits_for_itself_panics() {
    static LOOP: LazyLock<u8> = LazyLock::new(|| *LOOP + 1);
    let check = || {
        let (once, cell) = (Once::new(), OnceLock::<u8>::new());
        assert!(panic_message(|| once.call_once(|| once.call_once(|| ()))).contains("its own result"));
        assert!(panic_message(|| cell.get_or_init(|| *cell.wait())).contains("its own result"));
        assert_eq!(cell.set(1), Ok(()));
    };
    check();
    run(1, check);
    assert!(run(1, || panic_message(|| *LOOP)).contains("its own result"));
}

#[test]
fn a_lazy_lock_can_be_inspected_and_changed() {
    let mut lazy = LazyLock::new(|| 1);
    assert!(LazyLock::get(&lazy).is_none() && LazyLock::get_mut(&mut lazy).is_none());
    *lazy += 1;
    *LazyLock::force_mut(&mut lazy) += 1;
    *LazyLock::get_mut(&mut lazy).unwrap() += 1;
    assert_eq!((LazyLock::get(&lazy), *lazy), (Some(&4), 4));

    let mut broken: LazyLock<u8> = LazyLock::new(|| panic!("no value"));
    assert_eq!(panic_message(|| *broken = 1), "no value");
    assert!(panic_message(|| *broken).contains("poisoned"));
}
