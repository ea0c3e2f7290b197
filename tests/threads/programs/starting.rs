//! A new thread finds nothing of any other.

use super::thread;
use crate::programs::{MOMENT, fail};
use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::panic::catch_unwind;
use std::rc::Rc;

/// Runs `work` on 100 threads, each of which starts when the last has been joined.
fn in_turn<T: Send + 'static>(work: impl Fn() -> T + Copy + Send + 'static) -> Vec<T> {
    (0..100).map(|_| thread::spawn(work).join().unwrap()).collect()
}

pub fn an_rc_from_a_thread_local_is_held_across_sleep() {
    thread_local!(static SHARED: Rc<Cell<usize>> = Rc::default());
    let hold = |index| {
        for _ in 0..10 {
            let held = vec![SHARED.with(Rc::clone); 50];
            held[0].set(index);
            thread::sleep(MOMENT / 4);
            assert_eq!((held[0].get(), Rc::strong_count(&held[0])), (index, 51));
        }
    };
    thread::scope(|scope| (0..64).for_each(|index| _ = scope.spawn(move || hold(index))));
}

pub fn each_starts_with_fresh_thread_locals() {
    thread_local! {
        static ZEROED: Cell<u64> = const { Cell::new(0) };
        static CONSTANT: Cell<[u8; 3000]> = const { Cell::new([7; 3000]) };
        static LAZY: Cell<usize> = Cell::new("lazy".parse().unwrap_or(4));
        static OWNING: RefCell<Vec<u8>> = RefCell::new(vec![1]);
    }
    let is_fresh = || {
        let seen = (ZEROED.replace(1), CONSTANT.replace([8; 3000]), LAZY.replace(5), OWNING.replace(vec![2]));
        seen == (0, [7; 3000], 4, vec![1])
    };
    assert_eq!(in_turn(is_fresh).iter().filter(|&&is_fresh| is_fresh).count(), 100);
}

pub fn each_starts_with_fresh_pthread_keys() {
    // More than the 32 whose values glibc keeps in the thread's descriptor.
    let keys = [0; 40].map(|mut key| {
        // SAFETY: `key` is a place for the result.
        assert_eq!(unsafe { libc::pthread_key_create(&mut key, None) }, 0);
        key
    });
    // SAFETY: the key exists, and nobody follows its value.
    let was_set = |&key: &_| unsafe {
        let old = libc::pthread_getspecific(key);
        libc::pthread_setspecific(key, std::ptr::dangling());
        !old.is_null()
    };
    assert_eq!(in_turn(move || keys.into_iter().filter(was_set).count()), [0; 100]);
    // SAFETY: the key exists, and nobody uses it any more.
    keys.into_iter().for_each(|key| _ = unsafe { libc::pthread_key_delete(key) });
}

pub fn each_has_a_thread_id_of_its_own() {
    let mut ids = in_turn(|| {
        let id = std::thread::current().id();
        thread::yield_now();
        assert_eq!(std::thread::current().id(), id);
        id
    });
    ids.push(std::thread::current().id());
    assert_eq!(ids.iter().collect::<HashSet<_>>().len(), 101);
}

pub fn nothing_is_left_of_a_predecessors_panic() {
    thread_local!(static BORROWED: RefCell<()> = const { RefCell::new(()) });
    for _ in 0..20 {
        let doomed = thread::spawn(|| {
            BORROWED.with(|cell| std::mem::forget(cell.borrow_mut()));
            fail(());
        });
        assert!(doomed.join().is_err());
        let next =
            thread::spawn(|| (std::thread::panicking(), BORROWED.with(|cell| cell.try_borrow().is_ok())));
        assert_eq!(next.join().unwrap(), (false, true));
    }
}

pub fn nothing_is_left_of_a_predecessors_name() {
    let names = || [thread::current().name(), std::thread::current().name()].map(|it| it.map(str::to_owned));
    for _ in 0..20 {
        let [name, _] = thread::Builder::new().name("first".into()).spawn(names).unwrap().join().unwrap();
        assert_eq!(name.as_deref(), Some("first"));
        assert_eq!(thread::spawn(names).join().unwrap(), [None, None]);
    }
}

pub fn an_initialiser_that_panics_is_tried_again() {
    thread_local! {
        static TRIES: Cell<u32> = const { Cell::new(0) };
        static SHY: u32 = match TRIES.replace(TRIES.get() + 1) {
            0 => fail(()),
            tries => (thread::yield_now(), tries).1,
        };
    }
    let seen = in_turn(|| [(); 3].map(|()| catch_unwind(|| SHY.with(|&tries| tries)).ok()));
    assert_eq!(seen, [[None, Some(1), Some(1)]; 100]);
}

pub fn children_inherit_no_thread_locals() {
    thread_local!(static DEPTH: Cell<u32> = const { Cell::new(0) });
    fn descend(depth: u32) {
        assert_eq!(DEPTH.replace(depth), 0);
        if depth < 4 {
            thread::scope(|scope| (0..2).for_each(|_| _ = scope.spawn(move || descend(depth + 1))));
        }
        assert_eq!(DEPTH.get(), depth);
    }
    thread::spawn(|| descend(1)).join().unwrap();
}
