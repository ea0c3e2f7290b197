//! Crates that tell their callers apart by their thread.

use crate::{each, on_goroutines, wait};
use rayon::prelude::*;
use std::cell::Cell;

#[test]
fn parking_lots_reentrant_mutex_admits_only_its_holder() {
    on_goroutines(|| {
        let counter = parking_lot::ReentrantMutex::new(Cell::new(0));
        each(8, |_| {
            for _ in 0..10 {
                let (outer, before) = (counter.lock(), counter.lock().get());
                wait();
                counter.lock().set(before + 1);
                drop(outer);
            }
        });
        assert_eq!(counter.into_inner().get(), 80);
    });
}

#[test]
fn parking_lots_waiters_are_each_woken_once() {
    on_goroutines(|| {
        let (turn, changed) = (parking_lot::Mutex::new(0), parking_lot::Condvar::new());
        each(8, |index| {
            for round in 0..5 {
                let mut turn = turn.lock();
                changed.wait_while(&mut turn, |turn| *turn != round * 8 + index);
                wait();
                *turn += 1;
                changed.notify_all();
            }
        });
        assert_eq!(turn.into_inner(), 40);
    });
}

#[test]
fn rayon_returns_each_its_own_result() {
    on_goroutines(|| {
        each(8, |index| {
            for _ in 0..5 {
                assert_eq!((0..100).into_par_iter().map(|n| n * index).sum::<usize>(), 4950 * index);
                wait();
            }
        });
    });
}
