//! A waiter that blocks its M gets a lock that nobody uses, although the waiter ahead needs that M to run.

use crate::helpers::MOMENT;
use crate::rescue::starve;
use crate::stall::OneThread;
use crate::support::watchdog;
use gmp::sync::{Mutex, RwLock};
use std::sync::mpsc;

/// Calls a function where the goroutine cannot leave its thread.
type Hold = fn(&dyn Fn());

const HOLDS: [Hold; 2] = [|call| gmp::blocking(call), while_unwinding];

fn while_unwinding(call: &dyn Fn()) {
    struct OnDrop<'a>(&'a dyn Fn());
    impl Drop for OnDrop<'_> {
        fn drop(&mut self) {
            self.0();
        }
    }
    _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        let _call = OnDrop(call);
        std::panic::resume_unwind(Box::new(()));
    }));
}

/// Has a goroutine hold the thread, then runs `before`, and then lets the goroutine call `lock`.
fn hold_and_lock(thread: &OneThread, hold: Hold, lock: fn(), before: impl FnOnce()) -> gmp::JoinHandle<()> {
    let ((holding, is_holding), (go, may_go)) = (mpsc::channel(), mpsc::channel());
    let holder = thread.0.spawn(move || {
        hold(&|| {
            holding.send(()).unwrap();
            may_go.recv().unwrap();
            lock();
        })
    });
    is_holding.recv().unwrap();
    before();
    go.send(()).unwrap();
    std::thread::sleep(10 * MOMENT); // as a rule it now waits, though either order must work
    holder
}

#[test]
fn behind_a_woken_mutex_waiter() {
    static MUTEX: Mutex<()> = Mutex::new(());
    for hold in HOLDS {
        watchdog(|| {
            let (thread, guard) = (OneThread::new(), MUTEX.lock());
            let bound = thread.park(1, "Mutex::lock", || gmp::pinned(|| drop(MUTEX.lock())));
            let holder = hold_and_lock(&thread, hold, || drop(MUTEX.lock()), || ());
            drop(guard);
            holder.join().unwrap();
            bound.join().unwrap();
        });
    }
}

#[test]
fn behind_a_rwlock_waiter_that_is_woken_or_handed_the_lock() {
    static LOCK: RwLock<()> = RwLock::new(());
    let locks: [fn(); 2] = [|| drop(LOCK.read()), || drop(LOCK.write())];
    for case in 0..32 {
        let [first, second, hold, starving, unlocks_first] = [0, 1, 2, 3, 4].map(|bit| case >> bit & 1);
        watchdog(|| {
            let (thread, mut guard) = (OneThread::new(), LOCK.write().ok());
            let bound = thread.park(1, "RwLock", move || gmp::pinned(locks[first]));
            if starving == 1 {
                guard = guard.map(|guard| starve(&thread, &LOCK, guard));
            }
            let before = || drop(guard.take_if(|_| unlocks_first == 1));
            let holder = hold_and_lock(&thread, HOLDS[hold], locks[second], before);
            drop(guard);
            holder.join().unwrap();
            bound.join().unwrap();
            assert!(LOCK.try_write().is_ok());
        });
    }
}
