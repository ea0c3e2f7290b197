//! Seeded schedules that pass.

use crate::secs;
use gmp::sync::{Condvar, Mutex, RwLock};
use gmp::{chan, now, sleep};
use std::collections::BTreeSet;

#[gmp::test(schedules = 300)]
fn every_order_of_two_steps_each_comes_up() {
    static SEEN: std::sync::Mutex<(u32, BTreeSet<String>)> = std::sync::Mutex::new((0, BTreeSet::new()));
    assert_eq!(gmp::procs(), 1);
    let order = Mutex::new(String::new());
    gmp::scope(|scope| {
        scope.spawn(|| (0..2).for_each(|_| order.lock().unwrap().push('a')));
        scope.spawn(|| (0..2).for_each(|_| order.lock().unwrap().push('b')));
    });
    let order = order.into_inner().unwrap();
    let (runs, orders) = &mut *SEEN.lock().unwrap();
    *runs += 1;
    orders.insert(order);
    assert!(*runs < 300 || orders.len() == 6, "{orders:?}");
}

#[gmp::test(schedules = 50, fake_time, no_leaks)]
fn right_code_passes_whatever_the_order() {
    let (start, (sender, receiver)) = (now(), chan::bounded(1));
    let (total, turn, changed) = (RwLock::new(0), Mutex::new(0), Condvar::new());
    gmp::scope(|scope| {
        for index in 0..3 {
            let (sender, total, turn, changed) = (sender.clone(), &total, &turn, &changed);
            scope.spawn(move || {
                gmp::pinned(|| sleep(secs(1)));
                gmp::blocking(|| *total.write().unwrap() += index);
                let mut turn = changed.wait_while(turn.lock().unwrap(), |turn| *turn != index).unwrap();
                sender.send(index).unwrap();
                *turn += 1;
                changed.notify_all();
            });
        }
        drop(sender);
        assert_eq!(receiver.iter().collect::<Vec<_>>(), [0, 1, 2]);
    });
    assert_eq!((total.into_inner().unwrap(), now() - start), (3, secs(1)));
}
