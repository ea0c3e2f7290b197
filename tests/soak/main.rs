//! Mixed work on runtimes of 1, 2 and 16 Ps at once, for as long as asked. Every job checks its own
//! totals, and the process must not grow.
//!
//! ```sh
//! GMP_SOAK_SECONDS=600 GMP_DEBUG=chaos=1 cargo test --release --test soak
//! ```
//!
//! `GMP_SOAK_SEED` chooses the jobs and their sizes. This binary has one test, because it measures
//! the whole process.

#![cfg(target_os = "linux")]

#[path = "../support/allocator.rs"]
mod allocator;
mod intercepted;
mod jobs;
#[path = "../support/mod.rs"]
mod support;

use fastrand::Rng;
use gmp::Runtime;
use jobs::{JOBS, Job};
use std::io::Write;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use support::{eventually, open_descriptors, patience, process_status};

gmp::intercept!();

const PROCS: [usize; 3] = [1, 2, 16];
/// The work stops this many times, for the process to be measured.
const LAPS: u32 = 12;
/// The Ms that a runtime may have beyond its Ps: no round has as many goroutines blocked or computing.
const SPARE_THREADS: u64 = 64;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is a number")))
}

/// Runs some of the jobs side by side. Often it is just one, so that no other job's wake-ups can make
/// up for a lost one.
fn round(runtime: &Runtime, rng: &mut Rng) {
    let how_many = if rng.bool() { 1 } else { rng.usize(2..=JOBS.len()) };
    let chosen = rng.choose_multiple(JOBS, how_many);
    let (alive, ended) = mpsc::channel::<()>();
    let start = |&(name, job): &(&'static str, Job)| {
        let (mut rng, alive) = (rng.fork(), alive.clone());
        (name, runtime.spawn(move || (job(&mut rng), drop(alive))))
    };
    let started: Vec<_> = chosen.into_iter().map(start).collect();
    drop(alive);
    if ended.recv_timeout(patience()) == Err(mpsc::RecvTimeoutError::Timeout) {
        let stuck: Vec<_> =
            started.iter().filter(|(_, job)| !job.is_finished()).map(|(name, _)| name).collect();
        panic!("{stuck:?} hang: {:?}\n{}", runtime.stats(), runtime.dump());
    }
    started.into_iter().for_each(|(name, job)| assert!(job.join().is_ok(), "{name} failed"));
}

/// Runs rounds until `end`, and returns how many.
fn lap(runtime: &Runtime, mut rng: Rng, end: Instant) -> u64 {
    let mut rounds = 0;
    while rounds == 0 || Instant::now() < end {
        round(runtime, &mut rng);
        rounds += 1;
    }
    eventually("every goroutine ends, and every timer goes", || {
        let stats = runtime.stats();
        (stats.goroutines, stats.timers, stats.queued) == (0, 0, 0)
    });
    rounds
}

fn machines(runtimes: &[Runtime]) -> usize {
    runtimes.iter().map(|runtime| runtime.stats().threads as usize).sum()
}

#[test]
fn mixed_work_adds_up_and_nothing_grows() {
    let (seconds, seed) = (setting("GMP_SOAK_SECONDS", 4), setting("GMP_SOAK_SEED", 1));
    let mut rng = Rng::with_seed(seed);
    let runtimes = PROCS.map(support::runtime);
    // Each runtime may start a lifeguard, and one thread serves the timers that belong to no runtime. Each P may open
    // one set for intercepted calls.
    let (most_descriptors, most_helpers) = (
        open_descriptors() + PROCS.iter().sum::<usize>(),
        process_status("Threads") - machines(&runtimes) + runtimes.len() + 1,
    );
    let mut resident = Vec::new();

    for number in 1..=LAPS {
        let end = Instant::now() + Duration::from_secs(seconds) / LAPS;
        let rounds = std::thread::scope(|scope| {
            let drivers = runtimes.each_ref().map(|runtime| {
                let (name, rng) = (format!("lap {number} on {} Ps", runtime.procs()), rng.fork());
                std::thread::Builder::new().name(name).spawn_scoped(scope, move || lap(runtime, rng, end))
            });
            drivers.map(|driver| driver.unwrap().join().unwrap())
        });

        let threads = runtimes.each_ref().map(|runtime| runtime.stats().threads);
        for (procs, threads) in PROCS.into_iter().zip(threads) {
            assert!(threads <= procs as u64 + SPARE_THREADS, "{threads} Ms for {procs} Ps");
        }
        eventually("other threads end", || process_status("Threads") <= most_helpers + machines(&runtimes));
        eventually("descriptors are closed", || open_descriptors() <= most_descriptors);
        // Those two allocators keep up to 10 MB of free pages for each thread, and fill that slowly.
        let in_use = match allocator::COUNTED_BYTES.load(std::sync::atomic::Ordering::Relaxed) {
            0 => process_status("VmRSS"),
            bytes => bytes >> 10,
        };
        resident.push(in_use + process_status("VmPTE"));
        if std::env::var_os("GMP_SOAK_SECONDS").is_some() {
            let (memory, descriptors) = (resident[resident.len() - 1], open_descriptors());
            let preemptions = runtimes.each_ref().map(|runtime| runtime.stats().preemptions);
            let line = format!("{rounds:?} rounds, {preemptions:?} preemptions, {threads:?} Ms");
            _ = writeln!(
                std::io::stderr(),
                "lap {number:2} of {LAPS}: {line}, {descriptors} fds, {memory} KiB"
            );
        }
    }

    let [one, two, _] = runtimes.each_ref().map(Runtime::stats);
    assert!(one.handoffs > 0 && two.migrations > 0, "the work was too tame: {one:?}, {two:?}");
    // An emulator keeps records of every page ever mapped.
    if std::env::var_os("GMP_TEST_RUNNER").is_none() {
        // The first third warms caches and pools. Of the others, the lows show what is kept for good.
        let lows: Vec<_> =
            resident.chunks(LAPS as usize / 3).map(|third| third.iter().min().unwrap()).collect();
        let slack = lows[1] / 8 + if seconds < 60 { 32 << 10 } else { 4 << 10 }; // a brief run never gets warm
        assert!(*lows[2] <= lows[1] + slack, "memory grows: {resident:?} KiB");
    }
}
