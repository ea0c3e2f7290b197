//! The spinning protocol, pinning, the poller's alarm and stopping, on a whole runtime: its own Ms,
//! queues and goroutines.
//!
//! A goroutine that waits on a [`Bell`] keeps its M and its P, as one that computes does. sysmon is held
//! back, so whatever it waits for must get to run by the protocol alone.

use super::*;
use crate::shim::model::thread::{Bell, settle, without_sysmon};
use crate::shim::model::unexplored;
use crate::shim::{Ordering::SeqCst, fence};
use crate::{Config, RawRuntime as Runtime};

const fn bounded(preemptions: usize) -> Model {
    Model { atomics: 256, executions: 15_000, ..Model::bounded(preemptions) }
}

/// An idle runtime with as many Ms as Ps.
fn idle_runtime(procs: usize) -> Runtime {
    unexplored(|| {
        let config = Config {
            procs: Some(procs),
            max_threads: procs,
            stack_size: Some(64 << 10),
            time_slice: Duration::MAX,
            ..Config::default()
        };
        let runtime = config.start().unwrap();
        runtime.keep_memory();
        if procs > 1 {
            meet(&runtime);
        }
        settle();
        runtime
    })
}

pub(super) fn check(procs: usize, preemptions: usize, body: fn(&Runtime)) {
    check_within(procs, bounded(preemptions), body);
}

fn check_within(procs: usize, model: Model, body: fn(&Runtime)) {
    model.check(move || {
        let runtime = idle_runtime(procs);
        without_sysmon(|| body(&runtime));
        unexplored(|| {
            settle();
            runtime.scheduler.idle.snapshot(); // synchronises with the Ms, by the idle lock
            let idle_counts = &runtime.scheduler.idle.counts;
            assert_eq!((idle_counts.idle(), idle_counts.spinning()), (runtime.procs(), 0));
            drop(runtime);
            settle();
        });
    });
}

/// Two goroutines from outside, the first of which cannot end before the second has run.
fn meet(runtime: &Runtime) {
    let [arrived, done] = shared::<[Bell; 2]>();
    runtime.spawn(|| {
        arrived.wait();
        done.ring();
    });
    runtime.spawn(|| arrived.ring());
    done.wait();
}

/// Has `spawn` start a goroutine, and waits for it to run. Its P then goes idle.
fn await_child(spawn: impl Fn(Box<dyn FnOnce() + Send>) -> crate::RawJoinHandle<()>) {
    let ran = shared::<Bell>();
    fence(SeqCst); // or the stand-ins would make up for an earlier write with one in the middle of the spawn
    spawn(Box::new(|| ran.ring()));
    ran.wait();
}

#[test]
fn work_from_outside_against_the_last_p_going_idle() {
    check(1, 3, |runtime| (0..2).for_each(|_| await_child(|child| runtime.spawn(child))));
}

#[test]
fn a_spinner_that_finds_work_is_replaced() {
    check(2, 2, meet);
}

#[test]
fn work_in_next_against_the_other_p_going_idle() {
    check(2, 2, |runtime| {
        let done = shared::<Bell>();
        runtime.spawn(|| {
            (0..2).for_each(|_| await_child(crate::spawn));
            done.ring();
        });
        done.wait();
    });
}

/// The waker runs on the other M, which then finds the sleeper in its own queue and hands it over with its P.
#[test]
fn a_pinned_goroutines_turn_against_its_m_going_to_sleep() {
    check(2, 1, |runtime| {
        let [waker_runs, parks, done] = shared::<[Bell; 3]>();
        runtime.spawn(move || {
            start_waker(waker_runs, parks);
            crate::pinned(|| (parks.ring(), crate::park()));
            done.ring();
        });
        done.wait();
    });
}

/// The sleeper is woken from the other M as it parks, and may go on there. Its block must have been left by then.
/// Within this bound other steps also order the two Ms, so it does not show that the park word alone does.
#[test]
fn a_virtual_thread_against_its_next_m() {
    // Each execution takes new stacks, and so some milliseconds.
    check_within(2, Model { executions: 2000, ..bounded(1) }, |runtime| {
        let [waker_runs, parks, resumed, done] = shared::<[Bell; 4]>();
        let sleep = move || {
            unexplored(|| {
                start_waker(waker_runs, parks);
                // It has started, so the M goes straight from the sleeper's block to this one's.
                let next = crate::spawn(move || {
                    crate::park();
                    resumed.wait();
                    done.ring();
                });
                crate::yield_now();
                next.goroutine().unpark();
            });
            parks.ring();
            crate::park();
            resumed.ring();
        };
        runtime.spawn(sleep);
        done.wait();
    });
}

#[test]
fn an_unpark_against_the_goroutines_start() {
    check(1, 2, |runtime| {
        let done = shared::<Bell>();
        runtime.spawn(|| (crate::park(), done.ring())).goroutine().unpark();
        done.wait();
    });
}

#[test]
fn a_timer_against_the_poller_going_to_sleep() {
    check(2, 2, |runtime| {
        await_child(|child| {
            runtime.spawn(|| {
                crate::sleep(A_WHILE);
                child();
            })
        });
    });
}

#[test]
fn a_timer_from_outside_against_its_p_going_to_sleep() {
    check(1, 3, |runtime| {
        await_child(|child| runtime.spawn(child));
        let (bell, deadline) = (Arc::<Bell>::default(), crate::clock::now() + crate::clock::span(A_WHILE));
        let _timer = crate::sched::SetTimer::new(&runtime.scheduler, deadline, Arc::clone(&bell).into());
        bell.wait();
    });
}

/// Both Ps are busy, so one child is queued on the P that retires.
#[test]
fn work_against_its_p_retiring() {
    check(2, 2, |runtime| {
        let parents = shared::<[[Bell; 3]; 2]>();
        unexplored(|| {
            for [runs, may_spawn, child_ran] in parents {
                runtime.spawn(|| {
                    runs.ring();
                    may_spawn.wait();
                    // With a stack of the same size, it would follow its parent at once.
                    let options = crate::SpawnOptions { stack_size: Some(256 << 10), ..Default::default() };
                    options.spawn(|| child_ran.ring()).unwrap();
                });
                runs.wait();
            }
        });
        parents.iter().for_each(|[_, may_spawn, _]| may_spawn.ring());
        runtime.set_procs(1).unwrap();
        parents.iter().for_each(|[.., child_ran]| child_ran.wait());
    });
}

#[test]
fn stopping_against_a_goroutine_that_parks() {
    bounded(2).check(|| {
        let runtime = idle_runtime(1);
        let sleeper = without_sysmon(|| runtime.spawn(crate::park));
        drop(runtime);
        assert!(sleeper.join().is_err());
        unexplored(settle);
    });
}

/// Returns once a goroutine runs on another M, which unparks the caller when `parks` rings.
fn start_waker(runs: &'static Bell, parks: &'static Bell) {
    let sleeper = crate::current();
    crate::spawn(move || {
        runs.ring();
        parks.wait();
        sleeper.unpark();
    });
    runs.wait();
}
