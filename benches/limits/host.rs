//! What a crowd of goroutines costs the process: as it starts, when it has gone, and at a fork.

use super::{MS, memory, verdict};
use gmp::sync::WaitGroup;
use gmp::{JoinHandle, go};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

const CROWD: usize = 100_000;

fn park_a_crowd() -> Vec<JoinHandle<()>> {
    let arrived = WaitGroup::new();
    arrived.add(CROWD);
    let park = |arrived: WaitGroup| go!(move || (arrived.done(), gmp::park()).1);
    let crowd = (0..CROWD).map(|_| park(arrived.clone())).collect();
    arrived.wait();
    crowd
}

fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: a valid out-pointer.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// One goroutine in 700 outlives the others.
pub fn survivors() -> bool {
    let Some(before) = memory() else {
        println!("  not measured: this system has no /proc/self/status");
        return true;
    };
    let taken = || [0, 1].map(|part| memory().unwrap()[part].saturating_sub(before[part]));
    let (start, crowd) = (Instant::now(), go!(park_a_crowd()).join().unwrap());
    println!("  {CROWD} parked after {:.0?}, with {:.0?} of CPU time", start.elapsed(), cpu_time());
    let peak = taken();
    let others: Vec<_> = crowd.into_iter().enumerate().filter(|(index, _)| index % 700 != 0).collect();
    others.iter().for_each(|(_, other)| other.goroutine().unpark());
    others.into_iter().for_each(|(_, other)| other.join().unwrap());
    let start = Instant::now();
    while taken()[1] > peak[1] / 20 && start.elapsed() < 10_000 * MS {
        gmp::sleep(10 * MS);
    }
    let (waited, met) = (start.elapsed(), taken()[1] <= peak[1] / 20);
    gmp::sleep(2000 * MS);
    let [peak, left] = [peak, taken()].map(|bytes| bytes.map(|bytes| bytes as f64 / f64::from(1 << 20)));
    println!(
        "  {} survivors; a twentieth of the page tables is left after {waited:.1?}",
        gmp::stats().goroutines
    );
    println!(
        "  page tables go from {:.0} to {:.1} MiB, and resident memory from {:.0} to {:.0} MiB",
        peak[1], left[1], peak[0], left[0]
    );
    verdict("a twentieth of the page tables within 10 s", met)
}

/// `pre_exec` makes `Command` call `fork`.
pub fn pre_exec() -> bool {
    fn median() -> Duration {
        let mut times = [(); 5].map(|()| {
            let (start, mut command) = (Instant::now(), Command::new("true"));
            // SAFETY: the closure does nothing.
            assert!(unsafe { command.pre_exec(|| Ok(())) }.status().unwrap().success());
            start.elapsed()
        });
        times.sort();
        times[2]
    }
    let alone = go!(median()).join().unwrap();
    let _crowd = park_a_crowd();
    let beside = go!(median()).join().unwrap();
    println!("  `true` takes {alone:.1?} alone, and {beside:.1?} beside {CROWD} parked goroutines");
    verdict("under 100 ms", beside < 100 * MS)
}
