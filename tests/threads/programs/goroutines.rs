//! Programs that have no counterpart on std's threads.

use super::{MOMENT, Notes, at_exit};
use gmp::{Builder, JoinHandle};
use std::cell::Cell;
use std::rc::Rc;

thread_local! {
    /// What kind of code has last used these thread-locals.
    static USER: Cell<&'static str> = const { Cell::new("nobody") };
    static SHARED: Rc<Cell<usize>> = Rc::default();
}

fn pooled<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    Builder::new().virtual_thread(false).spawn(work).unwrap()
}

/// Holds a thread-local's `Rc` across waits, during which nobody else may have it.
fn hold_alone(index: usize) {
    for _ in 0..5 {
        let held = SHARED.with(Rc::clone);
        held.set(index);
        gmp::sleep(MOMENT / 4);
        assert_eq!((held.get(), Rc::strong_count(&held)), (index, 2));
        assert!(SHARED.with(|shared| Rc::ptr_eq(shared, &held)));
    }
}

/// Has virtual threads take turns with `other`, which returns whom it has found.
fn alternate_with(other: fn() -> &'static str) {
    for _ in 0..50 {
        assert_eq!(gmp::spawn(|| USER.replace("a virtual thread")).join().unwrap(), "nobody");
        assert_ne!(other(), "a virtual thread");
    }
}

/// std's scope does not wait for destructors.
pub fn destructors_have_run_before_a_scope_or_run_returns() {
    let notes = Notes::default();
    let work = || {
        let notes = notes.clone();
        at_exit(move || (gmp::sleep(MOMENT), notes.add("destroyed")).1);
    };
    gmp::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(work)));
    assert_eq!(notes.take().len(), 8);
    let runtime = gmp::Runtime::builder().procs(1).build().unwrap();
    runtime.run(work);
    assert_eq!(notes.take().len(), 1);
}

pub fn pooled_goroutines_have_thread_locals_to_themselves() {
    let all: Vec<_> =
        (0..64).map(|index| pooled(move || (hold_alone(index), gmp::is_virtual_thread()).1)).collect();
    all.into_iter().for_each(|one| assert!(!one.join().unwrap()));
}

pub fn pooled_goroutines_and_virtual_threads_leave_nothing_to_each_other() {
    alternate_with(|| pooled(|| USER.replace("a pooled goroutine")).join().unwrap());
}

pub fn pooled_goroutines_have_one_park_token() {
    for _ in 0..5 {
        let (introduce, introduced) = gmp::chan::bounded(0);
        let parked = pooled(move || {
            std::thread::park();
            introduce.send(std::thread::current()).unwrap();
            gmp::park();
        });
        gmp::sleep(MOMENT);
        parked.thread().unpark();
        let thread = introduced.recv().unwrap();
        gmp::sleep(MOMENT);
        thread.unpark();
        parked.join().unwrap();
    }
}

pub fn a_poll_has_thread_locals_to_itself() {
    let polls = |index| async move {
        for _ in 0..3 {
            hold_alone(index);
            gmp::sleep_async(MOMENT).await;
        }
    };
    let all: Vec<_> = (0..32).map(|index| gmp::spawn_future(polls(index))).collect();
    all.into_iter().for_each(|one| one.join().unwrap());
}

pub fn polls_and_virtual_threads_leave_nothing_to_each_other() {
    alternate_with(|| gmp::spawn_future(async { USER.replace("a poll") }).join().unwrap());
}

/// A goroutine-local need not be `Send`, so it could take an `Rc` from one thread's thread-locals to another's.
pub fn nothing_bound_to_a_thread_crosses_lock_os_thread() {
    gmp::goroutine_local!(static CARRIED: Cell<Option<Rc<Cell<usize>>>> = Cell::new(None));
    let is_own = |carried: Rc<Cell<usize>>| SHARED.with(|shared| Rc::ptr_eq(shared, &carried));
    let swap = move || CARRIED.replace(Some(SHARED.with(Rc::clone))).map(is_own);
    let seen = gmp::spawn(move || [swap(), gmp::lock_os_thread(swap), swap()]).join().unwrap();
    assert_eq!(seen, [None, None, Some(true)]);
}
