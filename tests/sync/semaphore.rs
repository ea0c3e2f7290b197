//! `Semaphore`.

use crate::helpers::{MOMENT, await_parked, panic_message};
use crate::support::run;
use gmp::sync::{Arc, Context, ContextError, Mutex, Semaphore};

#[test]
fn waiters_are_served_in_order_and_not_overtaken() {
    run(2, || {
        let (semaphore, order) = (&Semaphore::new(3), &Mutex::new(Vec::new()));
        gmp::scope(|s| {
            let _held = semaphore.acquire_many(2);
            for (place, wanted) in [(1, 3), (2, 1), (3, 3), (4, 2)] {
                s.spawn(move || drop((semaphore.acquire_many(wanted), order.lock().unwrap().push(place))));
                await_parked(place);
            }
            assert!(semaphore.available_permits() == 1 && semaphore.try_acquire().is_none());
        });
        assert_eq!(*order.lock().unwrap(), [1, 2, 3, 4]);
    });
}

#[test]
fn a_waiter_that_gives_up_lets_the_next_one_in() {
    run(2, || {
        let (semaphore, (ctx, cancel)) = (Semaphore::new(2), Context::background().with_cancel());
        let _held = semaphore.acquire();
        gmp::scope(|s| {
            let large = s.spawn(|| semaphore.acquire_context(&ctx, 2).err());
            await_parked(1);
            s.spawn(|| drop(semaphore.acquire()));
            await_parked(2);
            cancel.cancel();
            assert_eq!(large.join().unwrap(), Some(ContextError::Canceled));
        });
        assert_eq!(semaphore.acquire_context(&ctx, 1).err(), Some(ContextError::Canceled));
        let (brief, _) = Context::background().with_timeout(MOMENT);
        assert_eq!(semaphore.acquire_context(&brief, 2).err(), Some(ContextError::DeadlineExceeded));
        assert_eq!(semaphore.available_permits(), 1);
    });
}

#[test]
fn an_owned_permit_comes_back_from_a_panicking_goroutine() {
    run(1, || {
        let semaphore = Arc::new(Semaphore::new(1));
        let permit = semaphore.clone().acquire_owned();
        assert!(semaphore.clone().try_acquire_owned().is_none());
        assert!(gmp::spawn(move || panic!("holding {permit:?}")).join().is_err());
        assert!(semaphore.try_acquire_owned().is_some());
    });
}

#[test]
fn extreme_sizes_work_or_panic() {
    let (none, all) = (Semaphore::new(0), Semaphore::new(usize::MAX));
    assert!(none.try_acquire().is_none() && none.try_acquire_many(0).is_some());
    assert_eq!(panic_message(|| none.acquire()), "cannot acquire 1 of a Semaphore's 0 permits");
    drop((all.acquire(), all.acquire_many(usize::MAX - 1)));
    assert_eq!(all.available_permits(), usize::MAX);
}
