//! `goroutine_local!`.

use crate::shuffle::{shuffled, until_moved};
use crate::support::{run, watchdog};
use gmp::{go, goroutine_local};
use std::cell::{Cell, RefCell};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Runs a closure when it is dropped.
struct OnDrop(Box<dyn Fn()>);

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0();
    }
}

goroutine_local! {
    /// Attributes, visibility and `const` are as in `thread_local!`.
    pub(crate) static NUMBER: Cell<usize> = const { Cell::new(0) };
    static SAME_TYPE: Cell<usize> = Cell::new(0);
    static FIRST: Cell<Option<OnDrop>> = Cell::new(None);
    static SECOND: Cell<Option<OnDrop>> = Cell::new(None);
}

#[test]
fn a_value_follows_its_goroutine_even_inside_with() {
    shuffled(16, |index| {
        assert_eq!(NUMBER.replace(index), 0);
        until_moved(200, || {
            NUMBER.with(|number| {
                gmp::yield_now();
                assert_eq!((number.get(), NUMBER.get(), SAME_TYPE.get()), (index, index, 0));
            });
        });
    });
}

#[test]
fn children_successors_and_plain_threads_start_afresh() {
    NUMBER.set(1);
    run(1, || {
        NUMBER.set(2);
        (0..500).for_each(|_| assert_eq!(go!(|| NUMBER.replace(3)).join().unwrap(), 0));
        assert_eq!((gmp::blocking(|| NUMBER.get()), gmp::grow(16 << 20, || NUMBER.get())), (2, 2));
    });
    assert_eq!((std::thread::spawn(|| NUMBER.get()).join().unwrap(), NUMBER.get()), (0, 1));
}

#[test]
fn an_initialiser_runs_once_and_may_wait_use_locals_or_panic() {
    goroutine_local!(static LAZY: RefCell<Vec<usize>> = {
        gmp::yield_now();
        if NUMBER.replace(NUMBER.get() + 1) == 0 {
            std::panic::resume_unwind(Box::new(()));
        }
        RefCell::new(vec![NUMBER.get()])
    });
    run(2, || {
        assert!(std::panic::catch_unwind(|| LAZY.with(|_| ())).is_err());
        LAZY.with_borrow_mut(|lazy| lazy.push(9));
        assert_eq!((LAZY.take(), NUMBER.get()), (vec![2, 9], 2));
    });
}

/// Sets two locals whose destructors wait, use a local, and write to the log.
fn leave_notes(log: Arc<Mutex<Vec<&'static str>>>) {
    let note = |name| {
        let log = log.clone();
        Some(OnDrop(Box::new(move || {
            gmp::sleep(Duration::from_millis(1));
            NUMBER.set(1);
            log.lock().unwrap().push(name);
        })))
    };
    FIRST.set(note("first"));
    SECOND.set(note("second"));
}

#[test]
fn values_are_dropped_latest_first_before_the_end_is_seen() {
    type Work = Box<dyn FnOnce() + Send>;
    fn then_panic(work: Work) {
        work();
        std::panic::resume_unwind(Box::new(()))
    }
    let ends: [fn(Work); 4] = [
        |work| gmp::spawn(work).join().unwrap(),
        |work| assert!(go!(then_panic(work)).join().is_err()),
        |work| gmp::scope(|scope| _ = scope.spawn(work)),
        |work| gmp::blocking(|| std::thread::spawn(work).join().unwrap()),
    ];
    for end in ends {
        let log = Arc::new(Mutex::new(Vec::new()));
        let shared = log.clone();
        let seen = run(2, || (end(Box::new(|| leave_notes(shared))), log.lock().unwrap().clone()).1);
        assert_eq!(seen, ["second", "first"]);
    }
}

#[test]
fn a_destructors_panic_spares_the_other_values_and_the_result() {
    let token = Arc::new(());
    let held = token.clone();
    let result = run(1, move || {
        FIRST.set(Some(OnDrop(Box::new(move || _ = Arc::strong_count(&held)))));
        SECOND.set(Some(OnDrop(Box::new(|| std::panic::resume_unwind(Box::new(()))))));
        5
    });
    assert_eq!((result, Arc::strong_count(&token)), (5, 1));
}

#[test]
fn a_destructor_that_uses_its_own_key_still_ends() {
    goroutine_local!(static PHOENIX: OnDrop = OnDrop(Box::new(|| PHOENIX.with(|_| ()))));
    assert_eq!(run(1, || PHOENIX.with(|_| 5)), 5);
    assert_eq!(watchdog(|| std::thread::spawn(|| PHOENIX.with(|_| 5)).join().unwrap()), 5);
}
