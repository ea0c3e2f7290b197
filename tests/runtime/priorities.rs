//! A higher level runs first, and no level starves.

use crate::support::{eventually, watchdog};
use crate::util::*;
use gmp::Priority::{self, High, Low, Max, Normal};
use gmp::{Builder, JoinHandle, Runtime, go};

const LEVELS: [Priority; 4] = [Max, High, Normal, Low];

fn at<T: Send + 'static>(level: Priority, body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    Builder::new().priority(level).spawn(body).unwrap()
}

/// A level that has waited for long goes first, and the kernel can make any wait long. So a few
/// rounds of 50 may come out otherwise.
#[track_caller]
fn assert_usually<T: PartialEq + std::fmt::Debug>(expected: T, round: impl Fn() -> T) {
    let odd: Vec<_> = (0..50).map(|_| round()).filter(|outcome| *outcome != expected).collect();
    assert!(odd.len() <= 3, "expected {expected:?}, got {odd:?}");
}

#[test]
fn levels_are_ordered_and_normal_is_the_default() {
    assert!(Low < Normal && Normal < High && High < Max && Priority::default() == Normal);
}

#[test]
fn new_goroutines_start_by_level() {
    without_chaos(|| {
        let runtime = unaided(1);
        assert_usually(vec![3, 2, 1, 0, 0, 3, 1, 2], || {
            runtime.run(|| {
                let turn = Count::default();
                let start = |level| {
                    at(level, {
                        let turn = turn.clone();
                        move || turn.bump() / 2
                    })
                };
                join_all([Low, Normal, High, Max, Max, Low, High, Normal].map(start))
            })
        });
    });
}

#[test]
fn woken_goroutines_resume_by_level() {
    without_chaos(|| {
        let runtime = unaided(1);
        for order in [[0, 1, 2, 3], [3, 2, 1, 0], [1, 3, 0, 2]] {
            assert_usually(vec![0, 1, 2, 3], || {
                let turn = Count::default();
                let start = |level| {
                    at(level, {
                        let turn = turn.clone();
                        move || (gmp::park(), turn.bump()).1
                    })
                };
                let parked = runtime.run(|| LEVELS.map(start));
                settle(&runtime);
                runtime.run(|| order.iter().for_each(|&index| parked[index].goroutine().unpark()));
                join_all(parked)
            });
        }
    });
}

#[test]
fn the_order_holds_across_processors() {
    without_chaos(|| {
        let runtime = unaided(2);
        assert_usually(vec![0, 41], || {
            let (turn, meetings) = (Count::default(), [Count::default(), Count::default()]);
            let (counted, theirs) = (turn.clone(), meetings.clone());
            let take_turn = move || counted.bump();
            let normal = take_turn.clone();
            // This P stays stuck, with half of the normal goroutines in its queue.
            let stuck = runtime.spawn(move || {
                theirs[0].meet(2);
                let ranked = [High, Low].map(|level| at(level, take_turn.clone()));
                (0..20).for_each(|_| _ = gmp::spawn(take_turn.clone()));
                theirs[1].meet(2);
                while turn.get() < 42 {
                    std::thread::yield_now();
                }
                join_all(ranked)
            });
            runtime.run(|| {
                meetings[0].meet(2);
                (0..20).for_each(|_| _ = gmp::spawn(normal.clone()));
                meetings[1].meet(2);
            });
            stuck.join().unwrap()
        });
    });
}

#[test]
fn a_level_is_not_inherited() {
    without_chaos(|| {
        let runtime = unaided(1);
        for level in [Low, Max] {
            assert_usually(vec![0, 1, 2], || {
                let family = || {
                    let turn = Count::default();
                    let take_turn = move || turn.bump();
                    [at(High, take_turn.clone()), gmp::spawn(take_turn.clone()), at(Low, take_turn)]
                };
                join_all(runtime.run(|| at(level, family).join().unwrap()))
            });
        }
    });
}

#[test]
fn a_high_sleeper_goes_ahead_of_a_long_queue() {
    without_chaos(|| {
        let (runtime, turns) = (unaided(1), Count::default());
        let counted = turns.clone();
        spawn_many(&runtime, 1000, move || {
            Flag::default().repeat(|| (counted.bump(), compute(MS / 50), gmp::yield_now()).2)
        });
        turns.reaches(2000);
        let sleeper = move || {
            // At most 50 turns fit in the sleep itself, and the rest of the queue takes 950.
            assert_usually(true, || {
                let before = turns.get();
                gmp::sleep(MS);
                turns.get() - before < 100
            });
        };
        runtime.run(|| at(High, sleeper)).join().unwrap();
    });
}

#[test]
fn a_higher_level_cuts_a_time_slice_short() {
    let (runtime, stop, started) = (unaided(1), Flag::default(), Count::default());
    let (stopped, counted) = (stop.clone(), started.clone());
    watchdog(|| {
        let urgent = runtime
            .run(|| at(High, move || (gmp::park(), (0..5).for_each(|_| gmp::sleep(MS)), stop.raise())));
        let worker = runtime.spawn(move || (counted.bump(), stopped.repeat(gmp::checkpoint)));
        started.reaches(1);
        urgent.goroutine().unpark();
        worker.join().unwrap();
    });
}

#[test]
fn no_level_starves() {
    let steps: [fn(); 3] = [gmp::yield_now, gmp::checkpoint, || go!(|| ()).join().unwrap()];
    for (procs, step) in [1, 2].into_iter().flat_map(|procs| steps.map(|step| (procs, step))) {
        let runtime = Runtime::builder().procs(procs).max_threads(procs).time_slice(MS).build().unwrap();
        let turns = LEVELS.map(|_| [(); 3].map(|()| Count::default()));
        let counts = turns.clone();
        runtime.spawn(move || {
            for (level, counts) in LEVELS.into_iter().zip(counts) {
                drop(
                    counts
                        .map(|count| at(level, move || Flag::default().repeat(|| (count.bump(), step()).1))),
                );
            }
        });
        eventually("turns for all", || turns.as_flattened().iter().all(|count| count.get() >= 5));
        watchdog(|| runtime.run(|| gmp::sleep(MS)));
    }
}

#[test]
fn a_higher_level_gets_most_of_the_turns() {
    for pair in LEVELS.windows(2) {
        let (runtime, turns) = (unaided(1), [Count::default(), Count::default()]);
        watchdog(|| {
            runtime.run(|| {
                for (&level, count) in pair.iter().zip(turns.clone()) {
                    at(level, move || Flag::default().repeat(|| (count.bump(), gmp::yield_now()).1));
                }
            })
        });
        turns[1].reaches(100);
        assert!(turns[1].get() * 10 < turns[0].get(), "{pair:?}: {:?}", turns.each_ref().map(Count::get));
    }
}

#[test]
fn a_level_is_served_when_its_own_processor_is_stuck_and_the_others_have_enough_of_it() {
    for level in [Low, High, Max] {
        let (runtime, met, has_run) = (unaided(2), Count::default(), Flag::default());
        let (busy_met, busy_until) = (met.clone(), has_run.clone());
        let busy = move || {
            busy_met.meet(2);
            busy_until.repeat(gmp::yield_now);
        };
        let busy = runtime.run(|| at(level, busy));
        watchdog(|| {
            runtime.run(|| {
                met.meet(2);
                let raised = has_run.clone();
                at(level, move || raised.raise());
                has_run.spin();
            })
        });
        busy.join().unwrap();
    }
}
