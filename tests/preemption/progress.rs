//! Programs that are right on threads finish on few of them.

use crate::support::{eventually, passes_in_child};
use crate::util::*;
use crate::{on, with_signals};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

#[test]
fn a_spin_barrier_of_100_opens() {
    open_a_spin_barrier();
}

fn open_a_spin_barrier() {
    with_signals(on(2), |runtime| {
        let arrived = Count::default();
        join_all(spawn_many(runtime, 100, move || {
            arrived.bump();
            while arrived.get() < 100 {}
        }));
        assert!(runtime.stats().threads < 20, "{:?}", runtime.stats());
    });
}

/// gmp has a handler of its own for `SIGQUIT`, which a server may block in order to wait for it.
#[test]
fn a_signal_that_is_blocked_for_sigwait_costs_no_threads() {
    passes_in_child(&[], || {
        // SAFETY: the set is a live value.
        unsafe {
            let mut set = std::mem::zeroed();
            [libc::SIGTERM, libc::SIGQUIT].into_iter().for_each(|it| _ = libc::sigaddset(&mut set, it));
            libc::pthread_sigmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
        }
        open_a_spin_barrier();
    });
}

/// The slow checks rely on these signals. A new runtime's threads start in any order, hence the repeats.
#[test]
fn the_debug_setting_switches_a_goroutine_out_many_times_in_a_slice() {
    // The first version of `perf_event_attr`, for a task clock that leaves the kernel out.
    let attributes: [u64; 8] = [1 | 64 << 32, 1, 100_000, 0, 0, 3 << 5, 0, 0];
    // SAFETY: the attributes are live, and the descriptor, if any, is new.
    if unsafe { libc::close(libc::syscall(libc::SYS_perf_event_open, &attributes, 0, -1, -1, 0) as i32) } != 0
    {
        return crate::support::skip("the kernel allows no perf event");
    }
    passes_in_child(&[("GMP_DEBUG", "preempt=100")], || {
        for _ in 0..30 {
            with_signals(on(1).time_slice(Duration::from_secs(1)), |runtime| {
                let stop = Flag::default();
                let (_stop, stopped) = (OnDrop(|| stop.raise()), stop.clone());
                runtime.spawn(move || stopped.spin());
                eventually("it is switched out", || runtime.stats().switches >= 300);
            });
        }
    });
}

#[test]
fn a_short_job_runs_behind_100_endless_ones_from_the_same_spawn() {
    with_signals(on(2), |runtime| {
        let stop = Flag::default();
        let job = |index: usize| {
            let stop = stop.clone();
            runtime.spawn(move || if index == 100 { stop.raise() } else { stop.spin() })
        };
        join_all((0..=100).map(job).collect::<Vec<_>>());
    });
}

#[test]
fn every_spinner_has_turn_after_turn() {
    with_signals(on(2).time_slice(MS), |runtime| {
        let (stop, steps) = (Flag::default(), Arc::new([const { AtomicU64::new(0) }; 100]));
        let _stop = OnDrop(|| stop.raise());
        for index in 0..steps.len() {
            let (stop, steps) = (stop.clone(), Arc::clone(&steps));
            runtime.spawn(move || stop.repeat(|| _ = steps[index].fetch_add(1, Relaxed)));
        }
        for _ in 0..3 {
            steps.iter().for_each(|steps| steps.store(0, Relaxed));
            eventually("each has run", || steps.iter().all(|steps| steps.load(Relaxed) > 0));
        }
        assert!(runtime.stats().threads < 20, "{:?}", runtime.stats());
    });
}

fn process_cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: a valid out-pointer.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[test]
fn spinners_on_one_processor_use_one_cpu() {
    passes_in_child(&[], || {
        with_signals(on(1), |runtime| {
            let (stop, started) = (Flag::default(), Count::default());
            let (stopped, counted) = (stop.clone(), started.clone());
            let _stop = OnDrop(|| stop.raise());
            spawn_many(runtime, 20, move || (counted.bump(), stopped.spin()));
            started.reaches(20);
            let (start, before) = (Instant::now(), process_cpu_time());
            std::thread::sleep(500 * MS);
            let cpus = (process_cpu_time() - before).div_duration_f64(start.elapsed());
            assert!(cpus < 1.25, "they use {cpus} CPUs");
        });
    });
}

/// 200 jobs `block`, which gives each a thread, and then compute.
fn assert_they_need_a_processor(block: fn(&Gate)) {
    with_signals(on(2), |runtime| {
        let (gate, stop, blocked, computing) =
            (Gate::default(), Flag::default(), Count::default(), Count::default());
        let _stop = OnDrop(|| stop.raise());
        let shared = (gate.clone(), stop.clone(), blocked.clone(), computing.clone());
        spawn_many(runtime, 200, move || {
            (shared.2.bump(), block(&shared.0), shared.3.bump(), shared.1.spin())
        });
        blocked.reaches(200);
        gate.open();
        computing.reaches(200);
        eventually("no more of them run than there are Ps", || runtime.stats().queued >= 198);
    });
}

#[test]
fn jobs_that_come_back_from_fsync_wait_for_a_processor() {
    assert_they_need_a_processor(|gate| {
        gate.block();
        _ = std::fs::File::open(env!("CARGO_TARGET_TMPDIR")).unwrap().sync_all();
    });
}

#[test]
fn jobs_that_come_back_from_an_announced_call_wait_for_a_processor() {
    assert_they_need_a_processor(|gate| gmp::blocking(|| gate.block()));
}

#[test]
fn at_max_threads_the_goroutine_that_would_release_them_still_runs() {
    for is_announced in [true, false] {
        with_signals(on(2).max_threads(8), |runtime| {
            let (gate, entered) = (Gate::default(), Count::default());
            let (closed, counted) = (gate.clone(), entered.clone());
            let block = move || (counted.bump(), closed.block());
            let blockers =
                spawn_many(runtime, 9, move || if is_announced { gmp::blocking(block) } else { block() });
            entered.reaches(6);
            runtime.run(|| (gmp::sleep(50 * MS), gate.open()));
            join_all(blockers);
        });
    }
}

#[test]
fn goroutines_that_compute_inside_a_library_get_threads() {
    with_signals(on(1), |runtime| {
        let mut lock = 0;
        // SAFETY: the lock outlives the scope, and is initialised and taken before anybody else sees it.
        unsafe { (libc::pthread_spin_init(&mut lock, 0), libc::pthread_spin_lock(&mut lock)) };
        let (address, started) = ((&raw mut lock).expose_provenance(), Count::default());
        let lock = || std::ptr::with_exposed_provenance_mut(address);
        runtime.run(|| {
            gmp::scope(|scope| {
                for _ in 0..4 {
                    // SAFETY: as above.
                    scope.spawn(|| unsafe {
                        (started.bump(), libc::pthread_spin_lock(lock()), libc::pthread_spin_unlock(lock()))
                    });
                }
                started.reaches(4);
                // SAFETY: as above.
                unsafe { libc::pthread_spin_unlock(lock()) };
            })
        });
    });
}
