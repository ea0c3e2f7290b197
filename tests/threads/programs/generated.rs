//! Programs that are drawn from a seed. Each is a tree of threads, and its result is all that they have seen.

use super::thread;
use crate::programs::{MOMENT, Notes, OnDrop, fail};
use fastrand::Rng;
use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

thread_local! {
    static NUMBER: Cell<u32> = const { Cell::new(1) };
    static TRAIL: Rc<RefCell<Vec<u8>>> = Rc::default();
    static EARLY: RefCell<Vec<OnDrop>> = const { RefCell::new(Vec::new()) };
    static LATE: RefCell<Vec<OnDrop>> = RefCell::default();
}

/// Runs a few steps on the calling thread. Only that thread adds to `notes`, so their order is fixed.
fn steps(mut rng: Rng, depth: u32, notes: &Notes) {
    for _ in 0..rng.u8(1..8) {
        let mut inner = rng.fork();
        match rng.u8(..if depth < 3 { 12 } else { 7 }) {
            0 | 1 => notes.add(NUMBER.replace(inner.u32(..100))),
            2 => {
                let Ok(trail) = TRAIL.try_with(Rc::clone) else { return notes.add("destroyed") };
                trail.borrow_mut().push(inner.u8(..));
                thread::yield_now();
                notes.add(format!("{:?}, held {} times", trail.borrow(), Rc::strong_count(&trail)));
            }
            3 => thread::sleep(MOMENT / 40),
            4 => notes.add(std::thread::panicking()),
            5 => {
                if inner.bool() {
                    thread::current().unpark()
                } else {
                    std::thread::current().unpark()
                }
                if inner.bool() { thread::park() } else { std::thread::park() }
            }
            6 => notes.add(format!("{:?}", thread::current().name())),
            7 | 8 => {
                let (key, later) = (if inner.bool() { &EARLY } else { &LATE }, notes.clone());
                let mut action = Some(move || (later.add("destructor"), steps(inner, depth + 1, &later)).1);
                let kept =
                    key.try_with(|actions| actions.borrow_mut().extend(action.take().map(OnDrop::new)));
                notes.add(kept.is_ok());
            }
            9 => {
                let unwinding = notes.clone();
                let caught = catch_unwind(AssertUnwindSafe(|| {
                    let _frame = OnDrop::new(move || steps(inner, depth + 1, &unwinding));
                    fail(())
                }));
                notes.add(caught.is_err());
            }
            _ => children(inner, depth + 1, notes),
        }
    }
}

/// Runs some threads at once, and notes what each has seen and how it has ended.
fn children(mut rng: Rng, depth: u32, notes: &Notes) {
    let start = |index| {
        let (inner, fails, own) = (rng.fork(), rng.u8(..4) == 0, Notes::default());
        let (builder, theirs) = (thread::Builder::new(), own.clone());
        let builder = if rng.bool() { builder.name(format!("{depth}.{index}")) } else { builder };
        let work = move || {
            steps(inner, depth, &theirs);
            if fails { fail(NUMBER.get()) } else { NUMBER.get() }
        };
        (builder.spawn(work).unwrap(), own)
    };
    for (child, own) in [0, 1, 2].map(start) {
        let end = child.join().map_err(|payload| payload.downcast::<u32>().ok());
        notes.add(format!("({}: {end:?})", own.take().join(", ")));
    }
}

pub fn random_trees_of_threads_see_the_same() -> Vec<String> {
    let notes = Notes::default();
    (0..20).for_each(|seed| children(Rng::with_seed(seed), 1, &notes));
    notes.take()
}
