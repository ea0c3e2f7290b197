//! Figures that depend too much on the machine to be tests: memory, lateness and balance.
//!
//! ```text
//! cargo bench --bench limits [-- NAME...]
//! ```
//!
//! Each case runs in a fresh process with gmp's default settings. The exit status is 1 if one misses
//! its target. `million` needs about 14 GB of memory.

#[path = "limits/crowds.rs"]
mod crowds;
#[path = "limits/fake_time.rs"]
mod fake_time;

#[path = "limits/heap.rs"]
mod heap;
#[path = "limits/host.rs"]
mod host;

use gmp::sync::WaitGroup;
use gmp::{Builder, Priority, Runtime, chan, go};
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

struct Case {
    name: &'static str,
    /// The value of `GMP_DEBUG`.
    debug: &'static str,
    /// Prints its figures, and returns whether they meet the target.
    measure: fn() -> bool,
}

const CASES: [Case; 14] = [
    Case { name: "million", debug: "", measure: || parked(1_000_000) },
    Case { name: "mprotect", debug: "guards=mprotect", measure: || parked(200_000) },
    Case { name: "survivors", debug: "", measure: host::survivors },
    Case { name: "bursts", debug: "", measure: heap::bursts },
    Case { name: "pre_exec", debug: "", measure: host::pre_exec },
    Case { name: "blockers", debug: "", measure: beside_blockers },
    Case { name: "spinners", debug: "", measure: beside_spinners },
    Case { name: "blocker-crowd", debug: "", measure: crowds::blockers },
    Case { name: "spinner-crowd", debug: "", measure: crowds::spinners },
    Case { name: "spinner-turns", debug: "", measure: crowds::turns },
    Case { name: "thread-burst", debug: "", measure: crowds::thread_burst },
    Case { name: "priority", debug: "", measure: priority },
    Case { name: "balance", debug: "", measure: balance },
    Case { name: "fake-day", debug: "", measure: fake_time::day },
];

/// Tells a child process which case is its own.
const CHILD: &str = "GMP_LIMITS_CASE";
const MS: Duration = Duration::from_millis(1);

fn main() -> ExitCode {
    let find = |name: &str| CASES.iter().find(|case| case.name == name);
    if let Some(case) = std::env::var(CHILD).ok().and_then(|name| find(&name)) {
        return ExitCode::from(u8::from(!(case.measure)()));
    }
    let (flags, names): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|word| word.starts_with('-'));
    if let Some(unknown) = names.iter().find(|name| find(name).is_none()) {
        eprintln!("limits: there is no case {unknown:?}; choose from {:?}", CASES.map(|case| case.name));
        return ExitCode::from(2);
    }
    // `cargo test --all-targets` runs this program too, without the flag.
    if names.is_empty() && !flags.iter().any(|flag| flag == "--bench") {
        println!("limits: nothing measured; use `cargo bench --bench limits`, or name a case");
        return ExitCode::SUCCESS;
    }
    let chosen = CASES.iter().filter(|case| names.is_empty() || names.iter().any(|name| name == case.name));
    let missed: Vec<_> = chosen.filter(|case| !run_in_child(case)).map(|case| case.name).collect();
    if !missed.is_empty() {
        eprintln!("limits: missed {}", missed.join(", "));
    }
    ExitCode::from(u8::from(!missed.is_empty()))
}

fn run_in_child(case: &Case) -> bool {
    println!("{}", case.name);
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.env(CHILD, case.name).env("GMP_DEBUG", case.debug);
    let status = command.env_remove("GMP_PROCS").env_remove("GMP_STACK_SIZE").status().unwrap();
    if !matches!(status.code(), Some(0 | 1)) {
        println!("  ended with {status}");
    }
    status.success()
}

fn verdict(target: &str, met: bool) -> bool {
    println!("  target: {target}: {}", if met { "met" } else { "MISSED" });
    met
}

/// Parks `count` goroutines on one channel, and then lets them finish.
fn parked(count: usize) -> bool {
    let Some(before) = memory() else {
        println!("  not measured: this system has no /proc/self/status");
        return true;
    };
    let (gate, opened) = chan::bounded::<()>(0);
    let (arrived, start) = (WaitGroup::new(), Instant::now());
    arrived.add(count);
    for _ in 0..count {
        let (arrived, opened) = (arrived.clone(), opened.clone());
        go!({
            arrived.done();
            _ = opened.recv();
        });
    }
    arrived.wait();
    let (starting, after, alive) = (start.elapsed(), memory().unwrap(), gmp::stats().goroutines);
    let [resident, tables] = [0, 1].map(|part| (after[part] - before[part]) / count);
    let mappings = std::fs::read_to_string("/proc/self/maps").unwrap().lines().count();
    println!("  {alive} parked after {starting:.1?}, in {mappings} mappings");
    println!("  {} bytes each: {resident} resident, {tables} of page tables", resident + tables);

    let start = Instant::now();
    gate.close();
    while gmp::stats().goroutines > 0 && start.elapsed() < Duration::from_secs(120) {
        gmp::sleep(MS);
    }
    let finished = alive - gmp::stats().goroutines;
    println!("  {finished} finished after {:.1?}", start.elapsed());
    let most = 14_000;
    verdict(
        &format!("at most {most} bytes each, and all finish"),
        resident + tables <= most && finished == count as u64,
    )
}

/// Resident memory and page tables, in bytes.
fn memory() -> Option<[usize; 2]> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let bytes = |row: &str| {
        let value = status.lines().find_map(|line| line.strip_prefix(row))?;
        Some(value.split_whitespace().next()?.parse::<usize>().ok()? * 1024)
    };
    Some([bytes("VmRSS:")?, bytes("VmPTE:")?])
}

/// How late each of a goroutine's 1 ms sleeps ended, from least to most.
struct Lateness(Vec<Duration>);

impl Lateness {
    fn measure(span: Duration) -> Self {
        let (end, mut samples) = (Instant::now() + span, Vec::new());
        while Instant::now() < end {
            let deadline = Instant::now() + MS;
            gmp::sleep_until(deadline);
            samples.push(deadline.elapsed());
        }
        samples.sort();
        Self(samples)
    }

    fn percentile(&self, percent: usize) -> Duration {
        self.0[(self.0.len() * percent).div_ceil(100) - 1]
    }

    fn print(&self, label: &str) {
        let [median, p99, worst] = [50, 99, 100].map(|percent| self.percentile(percent));
        let sleeps = self.0.len();
        println!(
            "  {label:<32} late by: median {median:>8.1?}, p99 {p99:>8.1?}, worst {worst:>8.1?} ({sleeps} sleeps)"
        );
    }
}

/// On one P, measures a sleeper while `count` others repeat `step`. Returns its worst lateness.
fn sleep_beside(label: &str, count: usize, step: fn()) -> Duration {
    let (runtime, stop) = (Runtime::builder().procs(1).build().unwrap(), AtomicBool::new(false));
    let lateness = runtime.run(|| {
        gmp::scope(|s| {
            for _ in 0..count {
                s.spawn(|| {
                    while !stop.load(Relaxed) {
                        step();
                    }
                });
            }
            let lateness = Lateness::measure(2000 * MS);
            stop.store(true, Relaxed);
            lateness
        })
    });
    lateness.print(label);
    lateness.percentile(100)
}

/// The others never stop by themselves, so a sleeper that waited for them would be late for ever.
fn keeps_running(worst: &[Duration]) -> bool {
    verdict("the sleeper is never 250 ms late", worst.iter().all(|&worst| worst < 250 * MS))
}

fn beside_blockers() -> bool {
    fn nap() {
        std::thread::sleep(20 * MS);
        gmp::yield_now();
    }
    keeps_running(&[
        sleep_beside("alone", 0, || ()),
        sleep_beside("1 in std::thread::sleep", 1, nap),
        sleep_beside("8 in std::thread::sleep", 8, nap),
        sleep_beside("8 that announce it", 8, || gmp::blocking(|| std::thread::sleep(20 * MS))),
    ])
}

fn beside_spinners() -> bool {
    keeps_running(&[
        sleep_beside("1 spinner", 1, std::hint::spin_loop),
        sleep_beside("4 spinners", 4, std::hint::spin_loop),
        sleep_beside("4 spinners that call checkpoint", 4, gmp::checkpoint),
    ])
}

fn compute(duration: Duration) {
    let start = Instant::now();
    while start.elapsed() < duration {}
}

/// A `High` and a `Normal` sleeper among 1,000 goroutines that compute for 50 µs between yields.
fn priority() -> bool {
    let runtime = Runtime::builder().build().unwrap();
    for _ in 0..1000 {
        runtime.spawn(|| {
            loop {
                compute(MS / 20);
                gmp::yield_now();
            }
        });
    }
    gmp::sleep(200 * MS);
    let sleeper = |level| Builder::new().priority(level).spawn(|| Lateness::measure(5000 * MS)).unwrap();
    let sleepers = runtime.run(|| [Priority::High, Priority::Normal].map(sleeper));
    let [high, normal] = sleepers.map(|sleeper| sleeper.join().unwrap());
    high.print("High");
    normal.print("Normal");
    let ratio = normal.percentile(99).div_duration_f64(high.percentile(99));
    println!("  High's p99 is {ratio:.1} times lower");
    verdict("at least 10 times lower", ratio >= 10.0)
}

/// Every P is busy from the start: one with 200 goroutines, and the others with 2 each.
fn balance() -> bool {
    let procs = gmp::procs().max(2);
    let (runtime, ready) = (
        Runtime::builder().procs(procs).time_slice(Duration::MAX).build().unwrap(),
        Arc::new(AtomicUsize::new(0)),
    );
    let queues: Vec<Vec<Arc<AtomicU64>>> = (0..procs)
        .map(|index| (0..if index == 0 { 200 } else { 2 }).map(|_| Arc::default()).collect())
        .collect();
    for queue in queues.clone() {
        let ready = Arc::clone(&ready);
        // Each spawner holds its P until all the queues are full, so that no P is ever idle.
        let wait_for_all = move |round| {
            ready.fetch_add(1, Relaxed);
            while ready.load(Relaxed) < round * procs {
                std::hint::spin_loop();
            }
        };
        runtime.spawn(move || {
            wait_for_all(1);
            for turns in queue {
                go!(move || loop {
                    compute(MS / 50);
                    turns.fetch_add(1, Relaxed);
                    gmp::yield_now();
                });
            }
            wait_for_all(2);
        });
    }
    gmp::sleep(2000 * MS);
    drop(runtime);

    let mut turns: Vec<_> = queues.iter().flatten().map(|turns| turns.load(Relaxed) as f64).collect();
    turns.sort_by(f64::total_cmp);
    let (least, most) = (turns[0], turns[turns.len() - 1]);
    let mean = turns.iter().sum::<f64>() / turns.len() as f64;
    println!("  {} goroutines on {procs} Ps, for 2 s: {mean:.0} turns of 20 µs each on average", turns.len());
    println!(
        "  shares run from {:.2} to {:.2} of that; with no balancing they would differ 100-fold",
        least / mean,
        most / mean
    );
    verdict("the largest share is at most twice the smallest", most <= 2.0 * least)
}
