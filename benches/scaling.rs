//! Whether the cost for each of many readers of one socket stays flat with ten times as many,
//! and with more Ps than CPUs: `cargo bench --bench scaling [WORKLOAD...]`.

use gmp::Runtime;
use gmp::chan::bounded;
use gmp::net::UdpSocket;
use std::time::{Duration, Instant};

/// A name, the usual size, and a function from the size to nanoseconds per operation.
type Workload = (&'static str, usize, fn(usize) -> f64);

const WORKLOADS: [Workload; 2] = [("timed_reads", 8000, timed_reads), ("datagrams", 200, datagrams)];

fn main() {
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let cpus = gmp::procs();
    println!(
        "| workload | size | ns at {cpus} Ps | 10 × the size | 16 Ps | 64 Ps |\n|---|---|---|---|---|---|"
    );
    for (name, size, workload) in WORKLOADS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            let cases = [(cpus, size), (cpus, 10 * size), (16, size), (64, size)];
            let cells = cases.map(|(procs, size)| format!("{:.0}", median(procs, || workload(size))));
            println!("| {name} | {size} | {} |", cells.join(" | "));
        }
    }
}

fn median(procs: usize, measure: impl Fn() -> f64 + Sync) -> f64 {
    let runtime = Runtime::builder().procs(procs).build().unwrap();
    let mut samples = [(); 3].map(|()| runtime.run(&measure));
    samples.sort_by(f64::total_cmp);
    samples[1]
}

fn time(operations: usize, body: impl FnOnce()) -> f64 {
    let start = Instant::now();
    body();
    start.elapsed().as_nanos() as f64 / operations as f64
}

/// Like `time`, in the process's CPU time, for workloads that mostly wait.
fn cpu_time(operations: usize, body: impl FnOnce()) -> f64 {
    let now = || {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: a valid out-pointer.
        unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
        time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
    };
    let start = now();
    body();
    (now() - start) / operations as f64
}

/// In CPU time. All readers wait on one socket at once, and all time out.
fn timed_reads(size: usize) -> f64 {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    let read = || socket.recv(&mut [0; 8]).unwrap_err();
    cpu_time(size, || gmp::scope(|scope| (0..size).for_each(|_| _ = scope.spawn(read))))
}

/// All readers wait on one socket at once. Each datagram is sent when the last has been read.
fn datagrams(size: usize) -> f64 {
    let (socket, (report, reports)) = (UdpSocket::bind("127.0.0.1:0").unwrap(), bounded(0));
    let address = socket.local_addr().unwrap();
    let read = || while socket.recv(&mut [0; 8]).is_ok() && report.send(()).is_ok() {};
    let exchange = |_| socket.send_to(b"!", address).map(|_| reports.recv().unwrap()).unwrap();
    gmp::scope(|scope| {
        (0..size).for_each(|_| _ = scope.spawn(read));
        (0..size).for_each(exchange);
        let cost = time(50_000, || (0..50_000).for_each(exchange));
        socket.close().unwrap();
        cost
    })
}
