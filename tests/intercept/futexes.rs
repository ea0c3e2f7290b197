//! Virtual threads, pooled goroutines and plain threads wake each other through the locks of std and other crates.

use crate::support::{eventually, watchdog};
use crate::util::*;
use gmp::{Builder, Runtime};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier, Condvar, Mutex, OnceLock, RwLock, mpsc};

const CROWD: usize = 50;

/// Has a crowd `wait` until `release`, which a virtual thread calls, and then a plain one.
#[track_caller]
fn parks<S: Sync>(new: impl Fn() -> S + Sync, wait: impl Fn(&S) + Sync, release: impl Fn(&S) + Sync) {
    for is_by_thread in [false, true] {
        run(2, || {
            let state = new();
            gmp::scope(|scope| {
                (0..CROWD).for_each(|_| drop(scope.spawn(|| wait(&state))));
                until_parked(CROWD, "futex");
                match is_by_thread {
                    true => std::thread::scope(|scope| drop(scope.spawn(|| release(&state)))),
                    false => release(&state),
                }
            });
        });
    }
}

#[test]
fn the_waits_of_std_park() {
    let open =
        |(flag, changed): &(Mutex<bool>, Condvar)| (*flag.lock().unwrap() = true, changed.notify_all()).1;
    parks(
        Default::default,
        |(flag, changed)| drop(changed.wait_while(flag.lock().unwrap(), |on| !*on)),
        open,
    );
    parks(|| Barrier::new(CROWD + 1), |barrier| _ = barrier.wait(), |barrier| _ = barrier.wait());
    parks(OnceLock::new, |cell| assert_eq!(*cell.wait(), 7), |cell| cell.set(7).unwrap());
    let channel =
        || Some(mpsc::sync_channel(0)).map(|(sender, receiver)| (sender, Mutex::new(receiver))).unwrap();
    let receive_all = |(_, receiver): &(_, Mutex<mpsc::Receiver<u8>>)| {
        assert_eq!(receiver.lock().unwrap().iter().take(CROWD).map(usize::from).sum::<usize>(), CROWD);
    };
    parks(channel, |(sender, _)| sender.send(1).unwrap(), receive_all);
}

#[test]
fn the_waits_of_parking_lot_and_crossbeam_park() {
    type Gate = (parking_lot::Mutex<bool>, parking_lot::Condvar);
    let open = |(flag, changed): &Gate| _ = (*flag.lock() = true, changed.notify_all());
    parks(Gate::default, |(flag, changed)| changed.wait_while(&mut flag.lock(), |on| !*on), open);
    parks(
        crossbeam_channel::unbounded,
        |(_, receiver)| assert_eq!(receiver.recv_timeout(HOUR), Ok(7)),
        |(sender, _)| (0..CROWD).for_each(|_| sender.send(7).unwrap()),
    );
}

/// Runs `work` with its index in virtual threads of two runtimes, a pooled goroutine, `blocking` and plain threads.
fn in_every_kind(work: impl Fn(usize) + Send + Sync + 'static) {
    let (work, runtimes): (_, [Runtime; 2]) = (Arc::new(work), [runtime(2), runtime(1)]);
    let task = |index| Some(Arc::clone(&work)).map(|work| move || work(index)).unwrap();
    let mut goroutines: Vec<_> = (0..4).map(|index| runtimes[index % 2].spawn(task(index))).collect();
    let (pooled, announced) = (task(4), task(5));
    goroutines.push(runtimes[0].run(|| Builder::new().virtual_thread(false).spawn(pooled).unwrap()));
    goroutines.push(runtimes[0].spawn(|| gmp::blocking(announced)));
    let threads = [6, 7].map(|index| std::thread::spawn(task(index)));
    watchdog(|| {
        goroutines.into_iter().for_each(|goroutine| goroutine.join().unwrap());
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

const KINDS: usize = 8;
const TURNS: usize = 40;

#[test]
fn all_kinds_exclude_each_other() {
    let counts = Arc::new((Mutex::new(0), RwLock::new(0), parking_lot::Mutex::new(0)));
    let (shared, slowly) =
        (Arc::clone(&counts), |count: &mut usize| *count = (*count, std::thread::sleep(MS / 20)).0 + 1);
    in_every_kind(move |_| {
        for _ in 0..TURNS {
            slowly(&mut shared.0.lock().unwrap());
            slowly(&mut shared.1.write().unwrap());
            assert!(*shared.1.read().unwrap() > 0);
            slowly(&mut shared.2.lock());
        }
    });
    assert_eq!([*counts.0.lock().unwrap(), *counts.1.read().unwrap(), *counts.2.lock()], [KINDS * TURNS; 3]);
}

#[test]
fn all_kinds_take_turns() {
    let (turn, changed) = (Mutex::new(0), Condvar::new());
    in_every_kind(move |index| {
        for _ in 0..TURNS {
            *changed.wait_while(turn.lock().unwrap(), |turn| *turn % KINDS != index).unwrap() += 1;
            changed.notify_all();
        }
    });

    let ring = [(); KINDS].map(|()| crossbeam_channel::bounded(1));
    ring[0].0.send(0).unwrap();
    in_every_kind(move |index| {
        for turn in 0..TURNS {
            assert_eq!(ring[index].1.recv(), Ok(turn * KINDS + index));
            ring[(index + 1) % KINDS].0.send(turn * KINDS + index + 1).unwrap();
        }
    });
}

#[test]
fn a_virtual_thread_and_a_plain_one_unpark_each_other() {
    run(1, || {
        let (own, ball) = (std::thread::current(), AtomicU32::new(0));
        let play = |parity, other: &std::thread::Thread| {
            for count in (parity..400).step_by(2) {
                while ball.load(SeqCst) != count {
                    std::thread::park();
                }
                ball.store(count + 1, SeqCst);
                other.unpark();
            }
        };
        std::thread::scope(|scope| play(0, scope.spawn(|| play(1, &own)).thread()));
        let began = std::time::Instant::now();
        assert!(mpsc::channel::<()>().1.recv_timeout(MS).is_err());
        let (_sender, receiver) = mpsc::channel::<()>();
        assert!(receiver.recv_timeout(5 * MS).is_err() && began.elapsed() >= 5 * MS);
    });
}

pub fn futex(word: &AtomicU32, operation: i32, value: u32, bits: u32) -> Result<usize, i32> {
    let operation = operation | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the word is a live one.
    outcome(unsafe { libc::syscall(libc::SYS_futex, word, operation, value, 0usize, 0usize, bits) })
}

#[test]
fn a_wake_up_takes_as_many_as_it_is_told_of_those_that_it_means() {
    run(2, || {
        let word = AtomicU32::new(0);
        gmp::scope(|scope| {
            for bits in [1, 1, 1, 2, 2, 4] {
                let word = &word;
                scope.spawn(move || assert_eq!(futex(word, libc::FUTEX_WAIT_BITSET, 0, bits), Ok(0)));
            }
            until_parked(6, "futex");
            if !is_on() {
                gmp::sleep(500 * MS);
            }
            assert_eq!(futex(&word, libc::FUTEX_WAKE_BITSET, 9, 8), Ok(0));
            assert_eq!(futex(&word, libc::FUTEX_WAKE_BITSET, 2, 1), Ok(2));
            assert_eq!(futex(&word, libc::FUTEX_WAKE_BITSET, 9, 2), Ok(2));
            until_parked(2, "futex");
            assert_eq!(futex(&word, libc::FUTEX_WAKE, 9, 0), Ok(2));
        });
    });
}

/// A runtime with goroutines that are parked in `wait`, unless they would be real threads.
fn with_waiters(wait: impl Fn() + Clone + Send + 'static) -> Option<Runtime> {
    let runtime = runtime(1);
    if !runtime.run(is_on) {
        crate::support::skip("a real thread is not abandoned in a futex");
        return None;
    }
    (0..3).for_each(|_| drop(runtime.spawn(wait.clone())));
    runtime.run(|| until_parked(3, "futex"));
    Some(runtime)
}

#[test]
fn the_waiters_of_a_dropped_runtime_are_passed_over() {
    static LOCK: Mutex<()> = Mutex::new(());
    watchdog(|| {
        let (guard, kept) = (LOCK.lock().unwrap(), runtime(1));
        let Some(dropped) = with_waiters(|| drop(LOCK.lock())) else { return };
        let (goroutine, thread) =
            (kept.spawn(|| drop(LOCK.lock())), std::thread::spawn(|| drop(LOCK.lock())));
        kept.run(|| until_parked(1, "futex"));
        drop(dropped);
        drop(guard);
        goroutine.join().unwrap();
        thread.join().unwrap();
    });
}

#[test]
fn a_wake_up_is_passed_on_if_its_goroutine_never_runs() {
    static LOCK: Mutex<()> = Mutex::new(());
    watchdog(|| {
        for _ in 0..20 {
            let (guard, kept) = (LOCK.lock().unwrap(), runtime(1));
            let Some(dropped) = with_waiters(|| drop(LOCK.lock())) else { return };
            let behind = kept.spawn(|| drop(LOCK.lock()));
            kept.run(|| until_parked(1, "futex"));
            // The only P is busy, so the goroutine that gets the wake-up is still queued at the end.
            let (started, is_busy) = mpsc::channel();
            drop(dropped.spawn(move || {
                started.send(()).unwrap();
                let began = std::time::Instant::now();
                while began.elapsed() < 5 * MS {}
            }));
            is_busy.recv().unwrap();
            drop(guard);
            drop(dropped);
            behind.join().unwrap();
        }
    });
}

#[test]
fn an_abandoned_waiters_thread_locals_stay_for_parking_lot_to_wake() {
    static GATE: parking_lot::RwLock<()> = parking_lot::RwLock::new(());
    watchdog(|| {
        let (guard, kept) = (GATE.write(), runtime(1));
        let Some(dropped) = with_waiters(|| drop(GATE.read())) else { return };
        drop(dropped);
        let readers = [(); 8].map(|()| kept.spawn(|| drop(GATE.read())));
        kept.run(|| until_parked(8, "futex"));
        drop(guard);
        eventually("the others are woken", || readers.iter().all(|reader| reader.is_finished()));
    });
}

#[test]
fn the_waiters_for_a_lock_do_not_each_wait_behind_the_whole_queue() {
    const WAITERS: u32 = 50;
    const BUSY: u32 = 100;
    if crate::support::on_real_threads() || std::env::var_os("GMP_DEBUG").is_some() {
        return crate::support::skip("it needs intercepted calls, and the scheduler's own order");
    }
    let rounds_taken = || {
        let (lock, turns, served) = (Mutex::new(()), AtomicU32::new(0), AtomicU32::new(0));
        let held = lock.lock().unwrap();
        gmp::scope(|scope| {
            for _ in 0..WAITERS {
                scope.spawn(|| {
                    drop(lock.lock());
                    // Both would push the next waiter to the back: a long run, and waking another goroutine.
                    let start = std::time::Instant::now();
                    while start.elapsed().as_micros() < 30 {}
                    gmp::spawn(|| ());
                    served.fetch_add(1, SeqCst);
                });
            }
            gmp::settle();
            for _ in 0..BUSY {
                scope.spawn(|| {
                    while served.load(SeqCst) < WAITERS {
                        turns.fetch_add(1, SeqCst);
                        gmp::yield_now();
                    }
                });
            }
            drop(held);
        });
        turns.into_inner() / BUSY
    };
    let rounds = run(1, rounds_taken);
    assert!(rounds < WAITERS / 2, "the line took {rounds} rounds of the queue");
}
