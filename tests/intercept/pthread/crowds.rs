//! Many goroutines on one object, beside plain threads. A lost wake-up is a hang.

use super::objects::Library::Program;
use super::objects::{Object, now};
use crate::support::{eventually, watchdog};
use crate::util::*;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

const GOROUTINES: usize = 24;
const THREADS: usize = 3;
const ALL: usize = GOROUTINES + THREADS;
const ROUNDS: usize = 150;

/// Runs `work` on goroutines and plain threads at once, each with its number.
fn mixed(work: impl Fn(usize) + Sync) {
    let work = &work;
    watchdog(|| {
        std::thread::scope(|scope| {
            (GOROUTINES..ALL).for_each(|number| drop(scope.spawn(move || work(number))));
            runtime(2).run(|| {
                gmp::scope(|scope| {
                    (0..GOROUTINES).for_each(|number| drop(scope.spawn(move || work(number))))
                });
            });
        });
    });
}

/// The call of that name on `objects`, which must succeed.
fn step(name: &str, objects: &[&Object]) -> impl Fn() + Sync + use<> {
    let (function, words) = (Program.find(name), objects.iter().map(|it| it.at()).collect::<Vec<_>>());
    move || assert_eq!(function.call(&words), 0)
}

/// The call of that name, which gives up very soon, until it succeeds.
fn impatient(name: &str, object: &Object) -> impl Fn() + Sync + use<> {
    let (function, object) = (Program.find(name), object.at());
    let attempt = move || {
        let time = timespec(now(libc::CLOCK_REALTIME) + MS / 10);
        function.call(&[object, &raw const time as usize])
    };
    move || while attempt() != 0 {}
}

/// Not atomically, and it lets others run in between.
fn add_one(count: &AtomicUsize) {
    let before = count.load(Relaxed);
    if fastrand::u8(..4) == 0 {
        std::thread::yield_now();
    }
    count.store(before + 1, Relaxed);
}

fn excludes(lock: impl Fn() + Sync, timed: impl Fn() + Sync, unlock: impl Fn() + Sync) {
    let count = AtomicUsize::new(0);
    mixed(|number| {
        for _ in 0..ROUNDS {
            if number % 5 == 0 {
                timed()
            } else {
                lock()
            }
            add_one(&count);
            unlock();
        }
    });
    assert_eq!(count.into_inner(), ALL * ROUNDS);
}

#[test]
fn mutexes_exclude() {
    for kind in 0..4 {
        let mutex = Object::new(Program, "mutex", &[("type", kind)], 0);
        let (lock, unlock) = (step("pthread_mutex_lock", &[&mutex]), step("pthread_mutex_unlock", &[&mutex]));
        excludes(lock, impatient("pthread_mutex_timedlock", &mutex), unlock);
    }
}

#[test]
fn a_semaphore_excludes() {
    let it = Object::semaphore(false, 1);
    excludes(step("sem_wait", &[&it]), impatient("sem_timedwait", &it), step("sem_post", &[&it]));
}

#[test]
fn writers_exclude_readers_and_each_other() {
    for kind in [0, 2] {
        let lock = Object::new(Program, "rwlock", &[("kind_np", kind)], 0);
        let [read, write, unlock] =
            ["rdlock", "wrlock", "unlock"].map(|it| step(&format!("pthread_rwlock_{it}"), &[&lock]));
        let (timed, count) = (impatient("pthread_rwlock_timedwrlock", &lock), AtomicUsize::new(0));
        let after_reading = |write: &dyn Fn()| {
            read();
            let seen = count.load(Relaxed);
            std::thread::yield_now();
            assert_eq!(count.load(Relaxed), seen);
            unlock();
            write();
            add_one(&count);
        };
        excludes(|| after_reading(&write), || after_reading(&timed), &unlock);
    }
}

#[test]
fn a_turn_goes_round_by_condition_variables() {
    let (mutex, turn) = (Object::new(Program, "mutex", &[], 0), AtomicUsize::new(0));
    let condvars = [(); ALL].map(|()| Object::new(Program, "cond", &[], 0));
    let (lock, unlock) = (step("pthread_mutex_lock", &[&mutex]), step("pthread_mutex_unlock", &[&mutex]));
    mixed(|number| {
        let wait = step("pthread_cond_wait", &[&condvars[number], &mutex]);
        let signal = step("pthread_cond_signal", &[&condvars[(number + 1) % ALL]]);
        for _ in 0..ROUNDS {
            lock();
            while turn.load(Relaxed) % ALL != number {
                wait();
            }
            add_one(&turn);
            signal();
            unlock();
        }
    });
    assert_eq!(turn.into_inner(), ALL * ROUNDS);
}

/// glibc unlocks the mutex itself there, and knows nothing of goroutines.
#[test]
fn a_threads_wait_on_a_condition_variable_passes_its_mutex_to_parked_goroutines() {
    let (mutex, condvar) = (Object::new(Program, "mutex", &[], 0), Object::new(Program, "cond", &[], 0));
    let (lock, unlock) = (step("pthread_mutex_lock", &[&mutex]), step("pthread_mutex_unlock", &[&mutex]));
    let (wait, signal) =
        (step("pthread_cond_wait", &[&condvar, &mutex]), step("pthread_cond_signal", &[&condvar]));
    let (runtime, count) = (runtime(1), AtomicUsize::new(0));
    let visit = || {
        lock();
        if count.fetch_add(1, Relaxed) == 19 {
            signal();
        }
        unlock();
    };
    watchdog(|| {
        lock();
        std::thread::scope(|scope| {
            scope
                .spawn(|| runtime.run(|| gmp::scope(|scope| (0..20).for_each(|_| drop(scope.spawn(visit))))));
            runtime.run(|| until_parked(20, "pthread_mutex_lock"));
            while count.load(Relaxed) < 20 {
                wait();
            }
            unlock();
        });
    });
}

#[test]
fn a_barrier_keeps_rounds_apart_and_names_one_in_each() {
    let barrier = Object::new(Program, "barrier", &[], ALL);
    let (wait, arrivals, named) =
        (Program.find("pthread_barrier_wait"), AtomicUsize::new(0), AtomicUsize::new(0));
    mixed(|_| {
        for round in 1..=ROUNDS {
            arrivals.fetch_add(1, Relaxed);
            let is_named = wait.call(&[barrier.at()]) == libc::PTHREAD_BARRIER_SERIAL_THREAD;
            named.fetch_add(is_named.into(), Relaxed);
            assert!((round * ALL..(round + 1) * ALL).contains(&arrivals.load(Relaxed)));
            if is_named && round == ROUNDS {
                step("pthread_barrier_destroy", &[&barrier])();
                // SAFETY: it is destroyed, so its memory is free for other uses.
                unsafe { (barrier.at() as *mut u8).write_bytes(0, 32) };
            }
        }
    });
    assert_eq!(named.into_inner(), ROUNDS);
}

#[test]
fn a_thousand_waiters_take_no_threads() {
    for kind in ["mutex", "rwlock"] {
        let (object, count) = (Object::new(Program, kind, &[], 0), AtomicUsize::new(0));
        let name = if kind == "mutex" { "pthread_mutex_lock" } else { "pthread_rwlock_wrlock" };
        let (lock, unlock) = (step(name, &[&object]), step(&format!("pthread_{kind}_unlock"), &[&object]));
        run(2, || {
            let waiters = if is_on() { 1000 } else { 20 };
            gmp::scope(|scope| {
                lock();
                (0..waiters).for_each(|_| drop(scope.spawn(|| (lock(), add_one(&count), unlock()))));
                until_parked(waiters, name);
                unlock();
            });
            assert_eq!(count.load(Relaxed), waiters);
            assert!(gmp::stats().threads < 40, "{:?}", gmp::stats());
        });
    }
}

#[test]
fn neither_readers_nor_preferred_writers_starve() {
    for (kind, busy, rare) in [(0, "wrlock", "rdlock"), (2, "rdlock", "wrlock")] {
        let lock = Object::new(Program, "rwlock", &[("kind_np", kind)], 0);
        let [busy, rare, unlock] =
            [busy, rare, "unlock"].map(|it| step(&format!("pthread_rwlock_{it}"), &[&lock]));
        let (turns, is_done) = (AtomicUsize::new(0), AtomicBool::new(false));
        let keep_busy = || {
            while !is_done.load(SeqCst) {
                busy();
                turns.fetch_add(1, SeqCst);
                std::thread::sleep(MS);
                unlock();
            }
        };
        run(1, || {
            gmp::scope(|scope| {
                (0..3).for_each(|_| drop(scope.spawn(keep_busy)));
                eventually("the lock is busy", || turns.load(SeqCst) > 3);
                rare();
                is_done.store(true, SeqCst);
                unlock();
            });
        });
    }
}

#[test]
fn a_signal_handler_posts_to_a_parked_goroutine() {
    static SEMAPHORE: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn post(_: i32) {
        // SAFETY: the test's semaphore.
        unsafe { libc::sem_post(SEMAPHORE.load(SeqCst) as *mut _) };
    }
    alone(|| {
        let semaphore = Object::semaphore(false, 0);
        SEMAPHORE.store(semaphore.at(), SeqCst);
        run(1, || {
            gmp::scope(|scope| {
                scope.spawn(step("sem_wait", &[&semaphore]));
                until_parked(1, "sem_wait");
                // SAFETY: the handler is async-signal-safe.
                unsafe {
                    libc::signal(libc::SIGUSR1, post as *const () as _);
                    libc::raise(libc::SIGUSR1);
                }
            });
        });
    });
}
