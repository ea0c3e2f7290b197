//! `pinned`, `lock_os_thread` and `migrate(false)`.

use crate::probe::{shuffled, shuffled_on, thread};
use crate::support::{eventually, run, watchdog};
use gmp::{Runtime, chan, go, lock_os_thread, pinned};
use std::cell::Cell;
use std::collections::BTreeSet;
use std::panic::{catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Barrier, Mutex};
use std::time::Duration;

const BRIEF: Duration = Duration::from_micros(100);

/// Waits in many ways, and must come back to the same thread from each.
fn stays() {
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

#[cfg(target_os = "linux")]
#[test]
fn a_pin_ends_with_its_call_and_is_not_inherited() {
    use crate::probe::moves;
    run(1, || {
        pinned(gmp::yield_now);
        assert!(moves());
        assert!(pinned(|| go!(moves())).join().unwrap());
    });
    run(1, || {
        assert!(catch_unwind(|| pinned(|| resume_unwind(Box::new(())))).is_err());
        // Unwinding may leave addresses behind. Then the scan decides, where a pin would not ask it.
        assert!(moves() || gmp::stats().held_back > 0);
    });
}

#[test]
fn pinned_may_wait_inside_a_thread_local() {
    thread_local!(static INSIDE: Cell<u64> = const { Cell::new(0) });
    let visit = |inside: &Cell<u64>| {
        inside.set(inside.get() + 1);
        gmp::sleep(BRIEF);
        assert!(INSIDE.with(|now| std::ptr::eq(now, inside)));
        inside.set(inside.get().checked_sub(1).unwrap());
    };
    shuffled(8, |_| (0..50).for_each(|_| pinned(|| INSIDE.with(visit))));
}

#[test]
fn others_share_the_thread_of_a_pinned_goroutine() {
    let runtime = Runtime::builder().procs(1).max_threads(1).build().unwrap();
    watchdog(|| runtime.run(|| pinned(|| assert_eq!(go!(thread()).join().unwrap(), thread()))));
}

#[test]
fn both_work_on_a_plain_thread() {
    let (here, id) = (thread(), gmp::current().id());
    assert_eq!(pinned(thread), here);
    let (there, seen) =
        watchdog(|| lock_os_thread(|| (thread(), (gmp::current().id(), gmp::in_goroutine()))));
    assert!(there != here && seen == (id, false));
}

#[test]
fn without_migration_nobody_moves() {
    let runtime = Runtime::builder().procs(2).migrate(false).build().unwrap();
    let stats = shuffled_on(&runtime, 8, |_| stays());
    assert_eq!((stats.migrations, stats.held_back), (0, 0));
}

/// Runs `work` in `count` goroutines, each pinned to a thread of its own.
fn on_own_threads(count: usize, work: impl Fn(usize) + Sync) {
    let (work, all_blocked, threads) = (&work, &Barrier::new(count), &Mutex::new(BTreeSet::new()));
    let start = move |index| {
        pinned(|| {
            gmp::blocking(|| all_blocked.wait());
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
fn a_bound_sleeper_gets_a_p_from_a_goroutine_that_never_yields() {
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
fn bound_goroutines_outlast_the_retirement_of_ps() {
    run(4, || {
        on_own_threads(4, |index| {
            for step in 0..40 {
                gmp::set_procs(1 + (index + step) % 4).unwrap();
                gmp::sleep(BRIEF);
                gmp::yield_now();
            }
        });
        assert!(gmp::stats().threads >= 4);
    });
}

#[test]
fn a_pinned_goroutine_waits_for_its_blocked_thread_and_then_runs() {
    let [blocked, tried, released] = [const { AtomicBool::new(false) }; 3];
    run(1, || {
        pinned(|| {
            let (home, me) = (thread(), gmp::current());
            gmp::scope(|scope| {
                // Under chaos a squatter may start elsewhere, and then another tries.
                while !blocked.load(SeqCst) {
                    scope.spawn(|| {
                        blocked.fetch_or(thread() == home, SeqCst);
                        me.unpark();
                        if thread() == home {
                            scope.spawn(|| tried.store(true, SeqCst));
                            gmp::blocking(|| {
                                eventually("the P goes on", || tried.load(SeqCst));
                                released.store(true, SeqCst);
                            });
                        }
                    });
                    gmp::park();
                }
                assert!(released.load(SeqCst) && thread() == home);
            })
        })
    });
}

#[test]
fn a_locked_thread_is_fresh_and_ends_with_the_call() {
    struct Farewell(Arc<AtomicU64>);
    impl Drop for Farewell {
        fn drop(&mut self) {
            self.0.fetch_add(1, SeqCst);
        }
    }
    thread_local!(static MARK: Cell<Option<Farewell>> = const { Cell::new(None) });
    run(1, || {
        let ended = Arc::new(AtomicU64::new(0));
        for call in 1..=3 {
            lock_os_thread(|| assert!(MARK.replace(Some(Farewell(ended.clone()))).is_none()));
            assert_eq!(ended.load(SeqCst), call);
        }
    });
}

#[test]
fn a_locked_thread_has_the_callers_identity_locals_and_runtime() {
    gmp::goroutine_local!(static REQUEST: Cell<u32> = Cell::new(0));
    let work = || {
        let (id, mut borrowed) = (gmp::current().id(), Vec::new());
        REQUEST.set(1);
        let mut check = || {
            assert!(gmp::in_goroutine());
            assert_eq!((gmp::current().id(), gmp::current().name()), (id, Some("caller")));
            assert_eq!((gmp::procs(), go!(gmp::procs()).join().unwrap()), (3, 3));
            borrowed.push(REQUEST.replace(REQUEST.get() + 1));
        };
        lock_os_thread(|| (check(), lock_os_thread(&mut check)));
        assert_eq!((borrowed, REQUEST.get()), (vec![1, 2], 3));
    };
    run(3, || gmp::Builder::new().name("caller".into()).spawn(work).unwrap().join().unwrap());
}

#[test]
fn a_locked_thread_waits_in_place_and_is_nobody_elses() {
    run(1, || {
        let home = lock_os_thread(|| {
            stays();
            let me = gmp::current();
            let waker = go!(move || (me.unpark(), thread()).1);
            gmp::park();
            (thread(), waker.join().unwrap())
        });
        assert!(home.0 != home.1 && home.0 != thread());
    });
}

#[test]
fn the_caller_of_a_locked_thread_parks() {
    let runtime = Runtime::builder().procs(1).max_threads(1).build().unwrap();
    let all_there = Barrier::new(8);
    let meet = || lock_os_thread(|| all_there.wait());
    watchdog(|| runtime.run(|| gmp::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(meet)))));
    assert_eq!(runtime.stats().threads, 1);
}

#[test]
fn an_unpark_does_not_end_the_callers_wait_and_is_not_lost() {
    run(2, || {
        let (me, mut finished) = (gmp::current(), false);
        lock_os_thread(|| {
            me.unpark();
            gmp::sleep(Duration::from_millis(5));
            finished = true;
        });
        assert!(finished);
        gmp::park();
    });
}

#[test]
fn a_locked_threads_panic_reaches_the_caller() {
    let panic = run(1, || catch_unwind(|| lock_os_thread(|| resume_unwind(Box::new(7)))).unwrap_err());
    assert_eq!(panic.downcast_ref(), Some(&7));
}
