//! Locks that know their owner.

use crate::support::passes_in_child;
use crate::util::*;
use std::cell::UnsafeCell;
use std::io::Write;
use std::mem::zeroed;

struct Mutex(UnsafeCell<libc::pthread_mutex_t>);

// SAFETY: it is a mutex.
unsafe impl Sync for Mutex {}

impl Mutex {
    fn new(configure: impl FnOnce(*mut libc::pthread_mutexattr_t) -> i32) -> Box<Self> {
        // SAFETY: all-zero is a valid value of both, and the mutex does not move once it is set up.
        unsafe {
            let (mutex, mut attributes) = (Box::new(Self(zeroed())), zeroed());
            libc::pthread_mutexattr_init(&mut attributes);
            assert_eq!(configure(&mut attributes), 0);
            assert_eq!(libc::pthread_mutex_init(mutex.0.get(), &attributes), 0);
            mutex
        }
    }

    fn of_kind(kind: i32) -> Box<Self> {
        // SAFETY: valid attributes.
        Self::new(|attributes| unsafe { libc::pthread_mutexattr_settype(attributes, kind) })
    }

    fn call(&self, operation: unsafe extern "C" fn(*mut libc::pthread_mutex_t) -> i32) -> i32 {
        // SAFETY: an initialised mutex, of a kind that checks its owner wherever a test misuses it.
        unsafe { operation(self.0.get()) }
    }

    /// What the operation gives in each of several other virtual threads.
    fn others_get(&self, operation: unsafe extern "C" fn(*mut libc::pthread_mutex_t) -> i32, status: i32) {
        for _ in 0..10 {
            assert_eq!(gmp::scope(|scope| scope.spawn(|| self.call(operation)).join().unwrap()), status);
        }
    }
}

#[test]
fn a_recursive_mutex_admits_only_its_owner() {
    let mutex = Mutex::of_kind(libc::PTHREAD_MUTEX_RECURSIVE);
    run(1, || {
        assert_eq!(mutex.call(libc::pthread_mutex_lock), 0);
        mutex.others_get(libc::pthread_mutex_trylock, libc::EBUSY);
        change_kernel_thread();
        assert_eq!(mutex.call(libc::pthread_mutex_trylock), 0);
        assert_eq!([0; 3].map(|_| mutex.call(libc::pthread_mutex_unlock)), [0, 0, libc::EPERM]);
    });
}

#[test]
fn an_error_checking_mutex_knows_its_owner() {
    let mutex = Mutex::of_kind(libc::PTHREAD_MUTEX_ERRORCHECK);
    run(1, || {
        assert_eq!(mutex.call(libc::pthread_mutex_lock), 0);
        mutex.others_get(libc::pthread_mutex_unlock, libc::EPERM);
        change_kernel_thread();
        assert_eq!(mutex.call(libc::pthread_mutex_lock), libc::EDEADLK);
        assert_eq!(mutex.call(libc::pthread_mutex_unlock), 0);
    });
}

#[test]
fn contended_mutexes_of_every_kind_exclude() {
    // SAFETY: valid attributes.
    let kinds: [fn(*mut libc::pthread_mutexattr_t) -> i32; 4] = unsafe {
        [
            |attributes| libc::pthread_mutexattr_settype(attributes, libc::PTHREAD_MUTEX_RECURSIVE),
            |attributes| libc::pthread_mutexattr_settype(attributes, libc::PTHREAD_MUTEX_ERRORCHECK),
            |attributes| libc::pthread_mutexattr_setrobust(attributes, libc::PTHREAD_MUTEX_ROBUST),
            |attributes| libc::pthread_mutexattr_setprotocol(attributes, libc::PTHREAD_PRIO_INHERIT),
        ]
    };
    for (number, kind) in kinds.into_iter().enumerate() {
        if number == 2 && std::env::var_os("GMP_TEST_RUNNER").is_some() {
            crate::support::skip("the emulator has no robust mutexes");
            continue;
        }
        let (mutex, inside) = (run(1, || Mutex::new(kind)), std::sync::Mutex::new(()));
        together(8, |_| {
            assert_eq!(mutex.call(libc::pthread_mutex_lock), 0);
            let alone = inside.try_lock().expect("another is inside");
            change_kernel_thread();
            drop(alone);
            assert_eq!(mutex.call(libc::pthread_mutex_unlock), 0);
        });
    }
}

#[test]
fn no_later_one_owns_a_mutex_that_was_left_locked() {
    let mutex = Box::leak(Mutex::of_kind(libc::PTHREAD_MUTEX_RECURSIVE));
    run(1, || {
        assert_eq!(
            gmp::scope(|scope| scope.spawn(|| mutex.call(libc::pthread_mutex_lock)).join().unwrap()),
            0
        );
        (0..30).for_each(|_| mutex.others_get(libc::pthread_mutex_trylock, libc::EBUSY));
    });
}

#[test]
fn robust_mutexes_are_recovered_when_their_owner_ends() {
    if std::env::var_os("GMP_TEST_RUNNER").is_some() {
        return crate::support::skip("the emulator has no robust mutexes");
    }
    // SAFETY: valid attributes.
    let robust =
        |attributes| unsafe { libc::pthread_mutexattr_setrobust(attributes, libc::PTHREAD_MUTEX_ROBUST) };
    let (mutexes, locked) = ([(); 3].map(|()| Mutex::new(robust)), gmp::sync::Barrier::new(2));
    together(2, |index| {
        if index == 0 {
            mutexes.iter().for_each(|mutex| assert_eq!(mutex.call(libc::pthread_mutex_lock), 0));
            locked.wait();
            return gmp::sleep(5 * MS);
        }
        locked.wait();
        for mutex in &mutexes {
            let calls =
                [libc::pthread_mutex_lock, libc::pthread_mutex_consistent, libc::pthread_mutex_unlock];
            assert_eq!(calls.map(|call| mutex.call(call)), [libc::EOWNERDEAD, 0, 0]);
        }
    });
}

#[test]
fn a_write_lock_is_unlocked_as_one_after_a_move() {
    run(1, || {
        let mut lock = libc::PTHREAD_RWLOCK_INITIALIZER;
        // SAFETY: an initialised lock, which its owner unlocks.
        unsafe {
            assert_eq!(libc::pthread_rwlock_wrlock(&mut lock), 0);
            change_kernel_thread();
            assert_eq!(libc::pthread_rwlock_unlock(&mut lock), 0);
            assert_eq!(libc::pthread_rwlock_trywrlock(&mut lock), 0);
        }
    });
}

#[test]
fn a_locked_stdout_keeps_lines_whole() {
    let output = passes_in_child(&[], || {
        println!();
        together(8, |index| {
            let mut out = std::io::stdout().lock();
            write!(out, "line {index}").unwrap();
            change_kernel_thread();
            println!(" ends {index}");
        });
    });
    let text = String::from_utf8(output.stdout).unwrap();
    (0..8).for_each(|index| assert!(text.contains(&format!("\nline {index} ends {index}\n")), "{text}"));
}
