//! What crowds of goroutines that block or compute cost the others, on 2 Ps.

use super::{Lateness, MS, verdict};
use gmp::net::TcpListener;
use gmp::{Runtime, go};
use std::io::{Read, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

fn runtime() -> Runtime {
    Runtime::builder().procs(2).build().unwrap()
}

/// A sleeper's lateness while 1,500 goroutines start to block their threads.
pub fn blockers() -> bool {
    let mut worst = Duration::ZERO;
    for announced in [true, false] {
        let (runtime, gate) = (runtime(), Arc::new(OnceLock::new()));
        let sleeper = runtime.spawn(|| Lateness::measure(1500 * MS));
        std::thread::sleep(50 * MS);
        let block = |gate: Arc<OnceLock<()>>| {
            runtime.spawn(move || *if announced { gmp::blocking(|| gate.wait()) } else { gate.wait() })
        };
        let blockers: Vec<_> = std::iter::repeat_n(Arc::clone(&gate), 1500).map(block).collect();
        let lateness = sleeper.join().unwrap();
        let how = if announced { "announced" } else { "silent" };
        lateness.print(&format!("{how}, {} threads", runtime.stats().threads));
        worst = worst.max(lateness.percentile(100));
        gate.set(()).unwrap();
        blockers.into_iter().for_each(|blocker| blocker.join().unwrap());
    }
    verdict("a 1 ms sleep never takes 20 ms", worst < 19 * MS)
}

/// How long an accept loop takes to answer, from the moment that goroutines start to compute without end.
pub fn spinners() -> bool {
    let mut met = true;
    for count in [40, 10_000] {
        let (runtime, stop) = (runtime(), Arc::new(AtomicBool::new(false)));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        runtime.spawn(move || {
            for mut stream in listener.incoming().map(Result::unwrap) {
                go!(move || stream.write_all(b"!"));
            }
        });
        for stop in std::iter::repeat_n(Arc::clone(&stop), count) {
            runtime.spawn(move || while !stop.load(Relaxed) {});
        }
        let (start, mut answers) = (Instant::now(), Vec::new());
        while start.elapsed() < 3000 * MS {
            let asked = Instant::now();
            let mut stream = std::net::TcpStream::connect(address).unwrap();
            stream.set_read_timeout(Some(5000 * MS)).unwrap();
            _ = stream.read_exact(&mut [0]);
            answers.push(asked.elapsed());
            std::thread::sleep(10 * MS);
        }
        let threads = runtime.stats().threads;
        stop.store(true, Relaxed);
        answers.sort();
        let (median, worst) = (answers[answers.len() / 2], answers[answers.len() - 1]);
        println!("  {count} computing: answers in {median:.1?}, at worst {worst:.1?}; {threads} threads");
        met &= worst < 1000 * MS && threads < 100;
    }
    verdict("every answer within 1 s, on fewer than 100 threads", met)
}

/// How soon the threads of 500 blocking calls are given back, while their goroutines stay parked.
pub fn thread_burst() -> bool {
    let (runtime, returned) = (runtime(), gmp::sync::WaitGroup::new());
    returned.add(500);
    for returned in std::iter::repeat_n(returned.clone(), 500) {
        runtime.spawn(move || {
            gmp::blocking(|| std::thread::sleep(1000 * MS));
            returned.done();
            gmp::park();
        });
    }
    returned.wait();
    let (peak, start) = (runtime.stats().threads, Instant::now());
    while runtime.stats().threads >= 45 && start.elapsed() < 12_000 * MS {
        std::thread::sleep(50 * MS);
    }
    let taken = start.elapsed();
    std::thread::sleep(1000 * MS);
    println!("  from {peak} threads to under 45 after {taken:.1?}, and to {}", runtime.stats().threads);
    verdict("within 10 s", taken < 10_000 * MS)
}

/// 10,000 goroutines spin until each has had a turn, beside a `High` sleeper. That takes a time slice for each.
pub fn turns() -> bool {
    const COUNT: usize = 10_000;
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    let (runtime, start) = (runtime(), Instant::now());
    let high = gmp::Builder::new().priority(gmp::Priority::High);
    let sleeper = runtime.run(|| high.spawn(|| Lateness::measure(10_000 * MS)).unwrap());
    for _ in 0..COUNT {
        runtime.spawn(|| {
            STARTED.fetch_add(1, Relaxed);
            while STARTED.load(Relaxed) < COUNT {}
        });
    }
    let lateness = sleeper.join().unwrap();
    lateness.print("a High sleeper");
    let mut threads = 0;
    while runtime.stats().goroutines > 0 {
        threads = threads.max(runtime.stats().threads);
        std::thread::sleep(100 * MS);
    }
    println!("  all have had a turn and ended after {:.1?}, on at most {threads} threads", start.elapsed());
    verdict(
        "fewer than 20 threads, and at most 20 ms late",
        threads < 20 && lateness.percentile(100) <= 20 * MS,
    )
}
