//! The counters tell what has happened.

use crate::support::{eventually, runtime, watchdog};
use crate::util::*;
use gmp::{ProcStats, go};

#[test]
fn a_new_runtime_has_done_nothing() {
    let stats = runtime(3).stats();
    assert_eq!([stats.goroutines, stats.spawned, stats.steals, stats.handoffs, stats.preemptions], [0; 5]);
    assert_eq!((stats.threads, stats.idle_procs, stats.per_proc), (1, 3, vec![ProcStats::default(); 3]));
}

#[test]
fn goroutines_are_counted_wherever_they_come_from_and_however_they_end() {
    let (runtime, other) = (runtime(3), runtime(1));
    watchdog(|| {
        let mut parked = spawn_many(&runtime, 100, gmp::park);
        parked.extend(runtime.run(|| spawn_many(&runtime, 100, gmp::park)));
        parked.extend(other.run(|| spawn_many(&runtime, 100, gmp::park)));
        runtime.spawn(|| std::panic::resume_unwind(Box::new(()))).join().unwrap_err();
        assert_eq!((runtime.stats().spawned, runtime.stats().goroutines), (302, 300));
        assert_eq!(runtime.run(gmp::stats).goroutines, 301);
        unpark_all(&parked);
        join_all(parked);
    });
    assert_eq!((runtime.stats().spawned, runtime.stats().goroutines, other.stats().spawned), (303, 0, 1));
}

#[test]
fn queues_timers_and_switches_add_up_over_the_processors() {
    let (runtime, meetings) = (unaided(2), [Count::default(), Count::default()]);
    spawn_many(&runtime, 10, || gmp::sleep(HOUR));
    eventually("the timers are set", || runtime.stats().timers == 10);
    let theirs = meetings.clone();
    let holders = spawn_many(&runtime, 2, move || {
        theirs[0].meet(2);
        let children: Vec<_> = (0..300).map(|_| go!(gmp::yield_now())).collect();
        theirs[1].meet(3);
        join_all(children);
    });
    meetings[1].reaches(2);
    let stats = runtime.stats();
    meetings[1].bump();
    let sum = |field: fn(&ProcStats) -> u64| stats.per_proc.iter().map(field).sum::<u64>();
    assert_eq!((stats.queued, stats.idle_procs, stats.threads), (600, 0, 2));
    assert_eq!(
        (sum(|p| p.timers), sum(|p| p.switches), sum(|p| p.steals)),
        (10, stats.switches, stats.steals)
    );
    assert!(stats.per_proc.iter().all(|p| p.busy && (1..=300).contains(&p.queued)), "{stats:?}");
    watchdog(|| join_all(holders));
    assert!(runtime.stats().switches >= stats.switches + 1200);
}

#[test]
fn a_thief_takes_many_goroutines_at_a_time() {
    let (runtime, meetings, ran) = (unaided(2), [Count::default(), Count::default()], Count::default());
    let theirs = meetings.clone();
    runtime.spawn(move || theirs.iter().for_each(|meeting| meeting.meet(2)));
    watchdog(|| {
        runtime.run(|| {
            meetings[0].meet(2);
            let (before, counted) = (gmp::stats().steals, ran.clone());
            spawn_many(&runtime, 200, move || counted.bump());
            meetings[1].meet(2);
            ran.meet(201);
            assert!((1..50).contains(&(gmp::stats().steals - before)), "{:?}", gmp::stats());
        })
    });
}

#[test]
fn a_full_queue_spills_to_the_shared_one() {
    let runtime = unaided(1);
    let parked = spawn_many(&runtime, 3000, gmp::park);
    settle(&runtime);
    let stats = watchdog(|| runtime.run(|| (unpark_all(&parked), gmp::stats()).1));
    assert!(stats.queued == 3000 && (128..=1025).contains(&stats.per_proc[0].queued), "{stats:?}");
    watchdog(|| join_all(parked));
}

#[test]
fn readings_under_load_are_sane() {
    let runtime = runtime(3);
    let parents = spawn_many(&runtime, 4, || (0..5000).for_each(|_| go!(|| ()).join().unwrap()));
    let mut last = runtime.stats();
    eventually("all have finished", || {
        let now = runtime.stats();
        assert!(now.spawned >= last.spawned && now.switches >= last.switches && now.steals >= last.steals);
        assert!(now.goroutines <= now.spawned && now.idle_procs <= 3 && now.queued <= 100, "{now:?}");
        last = now;
        last.goroutines == 0
    });
    assert_eq!((join_all(parents).len(), last.spawned), (4, 20_004));
}
