//! `pinned`, which is Go's `LockOSThread`.

use crate::shuffle::{shuffled, until_moved};
use crate::support::{eventually, kernel_thread as thread, on_real_threads, run, skip};
use gmp::sync::Barrier;
use gmp::{chan, go, pinned};
use std::cell::Cell;
use std::collections::BTreeSet;
use std::panic::{catch_unwind, resume_unwind};
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

const BRIEF: Duration = Duration::from_micros(100);

/// Waits in many ways, and must come back to the same thread from each.
pub fn stays() {
    let home = thread();
    for _ in 0..30 {
        let (sender, receiver) = chan::bounded(0);
        let child = go!(move || sender.send(()).unwrap());
        let waits: [&dyn Fn(); 4] =
            [&|| receiver.recv().unwrap(), &gmp::yield_now, &|| gmp::sleep(BRIEF), &|| {
                gmp::blocking(|| std::thread::sleep(BRIEF))
            }];
        for wait in waits {
            wait();
            assert_eq!(thread(), home);
        }
        child.join().unwrap();
    }
}

#[test]
fn pinned_stays_through_every_kind_of_wait() {
    shuffled(8, |_| pinned(stays));
}

#[test]
fn pinned_nests() {
    shuffled(4, |_| {
        pinned(|| {
            pinned(gmp::yield_now);
            stays();
        })
    });
}

#[test]
fn pinned_nests_to_any_depth() {
    fn nest(depth: usize) {
        pinned(|| {
            if depth > 0 {
                nest(depth - 1);
            }
            if depth.is_multiple_of(128) {
                stays();
            }
        })
    }
    shuffled(4, |_| nest(256));
}

#[test]
fn a_pin_outlasts_one_that_began_before_it() {
    use corosensei::Coroutine;
    shuffled(4, |_| {
        let mut generator = Coroutine::<(), (), ()>::new(|yielder, ()| pinned(|| yielder.suspend(())));
        generator.resume(());
        pinned(|| {
            generator.resume(());
            stays();
        })
    });
}

#[test]
fn a_pin_ends_with_its_call_or_its_panic_and_is_not_inherited() {
    let moves = || {
        let home = thread();
        while thread() == home {
            gmp::sleep(BRIEF);
        }
    };
    shuffled(4, |_| {
        if on_real_threads() {
            return skip("real threads never move");
        }
        pinned(gmp::yield_now);
        moves();
        assert!(catch_unwind(|| pinned(|| resume_unwind(Box::new(())))).is_err());
        moves();
        pinned(|| gmp::spawn(moves).join().unwrap());
    });
}

#[test]
fn a_pinned_goroutine_keeps_its_thread_locals() {
    thread_local!(static OWNER: Cell<usize> = const { Cell::new(0) });
    shuffled(8, |index| {
        OWNER.set(index);
        until_moved(50, || assert_eq!(pinned(|| (gmp::sleep(BRIEF), OWNER.get()).1), index));
    });
}

#[test]
fn no_other_goroutine_or_poll_runs_on_a_pinned_thread() {
    for procs in [1, 2] {
        run(procs, || {
            pinned(|| {
                let visit = || [thread(), (gmp::yield_now(), thread()).1, (gmp::sleep(BRIEF), thread()).1];
                let mut others: Vec<_> = (0..50).map(|_| gmp::spawn(visit)).collect();
                others.push(gmp::Builder::new().virtual_thread(false).spawn(visit).unwrap());
                others.push(gmp::spawn_future(async move { visit() }));
                others.into_iter().for_each(|other| assert!(!other.join().unwrap().contains(&thread())));
            })
        });
    }
}

#[test]
fn a_pinned_goroutine_is_not_held_up_by_another_that_blocks() {
    run(1, || {
        pinned(|| {
            let ((release, released), (started, has_started)) =
                (std::sync::mpsc::channel(), chan::bounded(1));
            let blocker = go!(move || (started.send(()), gmp::blocking(|| released.recv())).1);
            has_started.recv().unwrap();
            release.send(7).unwrap();
            assert_eq!(blocker.join().unwrap(), Ok(7));
        })
    });
}

#[test]
fn pinned_works_on_a_plain_thread() {
    assert_eq!(pinned(thread), thread());
}

/// Runs `work` in `count` goroutines, each pinned to a thread of its own.
fn on_own_threads(count: usize, work: impl Fn(usize) + Sync) {
    let (work, all_pinned, threads) = (&work, &Barrier::new(count), &Mutex::new(BTreeSet::new()));
    let start = move |index| {
        pinned(|| {
            all_pinned.wait();
            assert!(threads.lock().unwrap().insert(thread()));
            work(index);
        })
    };
    gmp::scope(|scope| (0..count).for_each(|index| _ = scope.spawn(move || start(index))));
}

#[test]
fn a_token_circles_more_threads_than_there_are_ps() {
    for procs in [1, 2] {
        let ring: Vec<_> = (0..6).map(|_| chan::bounded(1)).collect();
        ring[0].0.send(0).unwrap();
        let pass = |index: usize| {
            (0..200).for_each(|_| ring[(index + 1) % 6].0.send(ring[index].1.recv().unwrap() + 1).unwrap())
        };
        run(procs, || on_own_threads(6, pass));
        assert_eq!(ring[0].1.recv(), Ok(1200));
    }
}

/// Nobody stops before everybody has had many turns, so one who starves hangs the test.
#[test]
fn busy_threads_take_turns_on_one_p_with_free_goroutines_and_sleepers() {
    let ways: [fn(); 3] = [gmp::yield_now, gmp::checkpoint, || _ = chan::never::<()>().try_recv()];
    for way in ways {
        let (turns, latest) = ([const { AtomicU64::new(0) }; 6], AtomicU64::new(u64::MAX));
        let compete = |index: usize, way: fn()| {
            while turns.iter().any(|turns| turns.load(SeqCst) < 5) {
                turns[index].fetch_add((latest.swap(index as u64, SeqCst) != index as u64).into(), SeqCst);
                way();
            }
        };
        run(1, || {
            gmp::scope(|scope| {
                scope.spawn(|| compete(4, way));
                scope.spawn(|| compete(5, || gmp::sleep(BRIEF)));
                on_own_threads(4, |index| compete(index, way));
            })
        });
    }
}

#[test]
fn a_pinned_sleeper_gets_a_p_from_a_goroutine_that_never_yields() {
    let (spinning, woke) = (AtomicBool::new(false), AtomicBool::new(false));
    let work = |index| match index {
        0 => {
            spinning.store(true, SeqCst);
            while !woke.load(SeqCst) {
                std::hint::spin_loop();
            }
        }
        _ => {
            eventually("the other spins", || spinning.load(SeqCst));
            (0..3).for_each(|_| gmp::sleep(BRIEF));
            woke.store(true, SeqCst);
        }
    };
    run(1, || on_own_threads(2, work));
}

#[test]
fn pinned_goroutines_outlast_the_retirement_of_ps() {
    run(4, || {
        on_own_threads(4, |index| {
            for step in 0..40 {
                gmp::set_procs(1 + (index + step) % 4).unwrap();
                gmp::sleep(BRIEF);
                gmp::yield_now();
            }
        });
    });
}
