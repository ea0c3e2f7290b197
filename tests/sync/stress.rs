//! Threads and the goroutines of two runtimes share each primitive.

use crate::helpers::{CROWD, in_a_crowd};
use gmp::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use gmp::sync::{Barrier, Condvar, Context, Mutex, OnceLock, RwLock, RwLockWriteGuard, Semaphore, WaitGroup};
use std::collections::VecDeque;
use std::time::Duration;

const PROCS: [usize; 3] = [1, 2, 8];

/// Now and then lets others run, or waits long enough to make them ask for a hand-off.
fn dawdle(round: usize) {
    match round % 500 {
        499 => gmp::sleep(Duration::from_micros(1200)),
        round if round % 37 == 0 && gmp::in_goroutine() => gmp::yield_now(),
        _ => {}
    }
}

#[test]
fn a_mutex_excludes() {
    const ROUNDS: usize = 3000;
    for procs in PROCS {
        let total = Mutex::new(0);
        in_a_crowd(procs, |id| {
            for round in 0..ROUNDS {
                let mut guard = total.try_lock().unwrap_or_else(|_| total.lock().unwrap());
                let before = *guard;
                dawdle(round + id);
                *guard = before + 1;
            }
        });
        assert_eq!(total.into_inner().unwrap(), CROWD * ROUNDS);
    }
}

#[test]
fn readers_never_see_half_a_write() {
    const ROUNDS: usize = 3000;
    for procs in PROCS {
        let pair = RwLock::new((0, 0));
        in_a_crowd(procs, |id| {
            for round in id..id + ROUNDS {
                let reader = if round % 3 == 0 {
                    let mut writer = pair.try_write().unwrap_or_else(|_| pair.write().unwrap());
                    writer.0 += 1;
                    dawdle(round);
                    writer.1 += 1;
                    if round % 2 == 0 {
                        continue;
                    }
                    RwLockWriteGuard::downgrade(writer)
                } else {
                    pair.try_read().unwrap_or_else(|_| pair.read().unwrap())
                };
                let first = reader.0;
                dawdle(round);
                assert_eq!(first, std::hint::black_box(&reader).1);
            }
        });
        assert_eq!(pair.try_write().unwrap().1, CROWD * ROUNDS / 3);
    }
}

/// Half the consumers time out all the time. A notification that one of them swallowed would strand another.
#[test]
fn a_condvar_queue_loses_nothing() {
    const EACH: usize = 400;
    for procs in PROCS {
        let (queue, filled, emptied) = (Mutex::new(VecDeque::new()), Condvar::new(), Condvar::new());
        let sum = AtomicUsize::new(0);
        in_a_crowd(procs, |id| {
            for n in 0..EACH {
                let mut items = queue.lock().unwrap();
                if id % 2 == 0 {
                    emptied.wait_while(items, |items| items.len() == 2).unwrap().push_back(n);
                    filled.notify_one();
                    continue;
                }
                while items.is_empty() {
                    let patience = if id % 4 == 1 { Duration::from_micros(n as u64) } else { Duration::MAX };
                    items = filled.wait_timeout(items, patience).unwrap().0;
                }
                sum.fetch_add(items.pop_front().unwrap(), Relaxed);
                emptied.notify_one();
            }
        });
        assert_eq!(sum.into_inner(), CROWD / 2 * (0..EACH).sum::<usize>());
    }
}

#[test]
fn a_barrier_keeps_rounds_apart() {
    const ROUNDS: usize = 200;
    for procs in PROCS {
        let (barrier, arrivals, leaders) = (Barrier::new(CROWD), AtomicUsize::new(0), AtomicUsize::new(0));
        in_a_crowd(procs, |_| {
            for round in 1..=ROUNDS {
                arrivals.fetch_add(1, Relaxed);
                leaders.fetch_add(barrier.wait().is_leader().into(), Relaxed);
                assert_eq!(arrivals.load(Relaxed) / CROWD, round);
            }
        });
        assert_eq!(leaders.into_inner(), ROUNDS);
    }
}

#[test]
fn each_cell_is_initialised_once() {
    for procs in PROCS {
        let cells: Vec<_> = (0..2000).map(|_| (OnceLock::new(), AtomicUsize::new(0))).collect();
        in_a_crowd(procs, |id| {
            for (index, (cell, runs)) in cells.iter().enumerate() {
                let init = || {
                    dawdle(index);
                    runs.fetch_add(1, Relaxed) + index
                };
                assert_eq!(*if id % 3 == 0 { cell.wait() } else { cell.get_or_init(init) }, index);
            }
        });
        assert!(cells.iter().all(|(_, runs)| runs.load(Relaxed) == 1));
    }
}

#[test]
fn a_wait_group_releases_only_at_zero() {
    for procs in PROCS {
        let rounds: Vec<_> = (0..200).map(|_| (WaitGroup::new(), AtomicUsize::new(0))).collect();
        rounds.iter().for_each(|(group, _)| group.add(CROWD));
        in_a_crowd(procs, |_| {
            for (group, finished) in &rounds {
                finished.fetch_add(1, Relaxed);
                group.done();
                group.wait();
                assert_eq!(finished.load(Relaxed), CROWD);
            }
        });
    }
}

#[test]
fn a_semaphore_neither_exceeds_nor_loses_permits() {
    const PERMITS: usize = 5;
    for procs in PROCS {
        let (semaphore, held) = (Semaphore::new(PERMITS), AtomicUsize::new(0));
        let (shared, cancel) = Context::background().with_cancel();
        in_a_crowd(procs, |id| {
            for round in id..id + 600 {
                let wanted = 1 + round % 3;
                let (hasty, _) = Context::background().with_timeout(Duration::from_micros(round as u64));
                let permit = match round % 4 {
                    0 => Some(semaphore.acquire_many(wanted)),
                    1 => semaphore.try_acquire_many(wanted),
                    2 => semaphore.acquire_context(&hasty, wanted).ok(),
                    _ => semaphore.acquire_context(&shared, wanted).ok(),
                };
                if permit.is_some() {
                    assert!(held.fetch_add(wanted, Relaxed) + wanted <= PERMITS);
                    dawdle(round);
                    held.fetch_sub(wanted, Relaxed);
                }
            }
            cancel.cancel();
        });
        assert_eq!(semaphore.available_permits(), PERMITS);
    }
}

/// Children are made, dropped, cancelled, timed out and watched while the root is cancelled.
#[test]
fn done_and_err_agree_under_races() {
    for procs in PROCS {
        let roots: Vec<_> = (0..200).map(|_| Context::background().with_cancel()).collect();
        let barrier = Barrier::new(CROWD);
        in_a_crowd(procs, |id| {
            for (round, (root, cancel)) in roots.iter().enumerate() {
                let (leaf, _) = root.with_cancel().0.with_timeout(Duration::from_micros(round as u64 * 5));
                let is_closed = || leaf.done().try_recv().is_err_and(|error| error.is_disconnected());
                barrier.wait();
                root.with_cancel().1.cancel();
                if (id + round) % 5 == 0 {
                    cancel.cancel_with(id.to_string());
                    assert!(leaf.err().is_some());
                }
                assert!(leaf.err().is_none() || is_closed());
                assert!(!is_closed() || leaf.err().is_some());
                _ = leaf.done().recv();
                let cause = leaf.cause().unwrap().to_string();
                _ = root.done().recv();
                assert!(cause == root.cause().unwrap().to_string() || cause.contains("deadline"));
            }
        });
    }
}
