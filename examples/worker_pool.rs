//! A fixed pool of workers takes jobs from one channel and sends results down another.
//!
//! Run it with `cargo run --example worker_pool`.

use gmp::chan::{Receiver, Sender, bounded};
use gmp::go;

const WORKERS: usize = 8;
const JOBS: u64 = 10_000;

struct Outcome {
    start: u64,
    steps: u32,
}

/// How many steps the Collatz sequence takes from `start` down to 1.
fn collatz_steps(start: u64) -> u32 {
    let (mut n, mut steps) = (start, 0);
    while n != 1 {
        n = if n % 2 == 0 { n / 2 } else { 3 * n + 1 };
        steps += 1;
    }
    steps
}

/// Works until the jobs run out, and says how many it did.
fn worker(jobs: Receiver<u64>, results: Sender<Outcome>) -> u64 {
    let mut done = 0;
    for start in jobs {
        results.send(Outcome { start, steps: collatz_steps(start) }).expect("main reads every result");
        done += 1;
    }
    done
}

#[gmp::main]
fn main() {
    let (job_sender, jobs) = bounded(WORKERS);
    let (result_sender, results) = bounded(WORKERS);
    let workers: Vec<_> = (0..WORKERS).map(|_| go!(worker(jobs.clone(), result_sender.clone()))).collect();

    // A channel closes when its last sender is dropped. So the workers stop after the last job, and the results
    // end after the last worker.
    go!(move || (1..=JOBS).for_each(|job| job_sender.send(job).expect("the workers outlast the jobs")));
    drop(result_sender);

    let longest = results.iter().max_by_key(|outcome| outcome.steps).expect("there was a job");
    let shares: Vec<u64> =
        workers.into_iter().map(|worker| worker.join().expect("no worker panics")).collect();
    println!("jobs per worker: {shares:?}");
    println!("longest sequence: {} steps, from {}", longest.steps, longest.start);

    assert_eq!(shares.iter().sum::<u64>(), JOBS);
    assert_eq!(Some(longest.steps), (1..=JOBS).map(collatz_steps).max());
}
