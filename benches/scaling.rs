//! Whether the cost per operation stays flat with ten times the goroutines, timers or connections,
//! and with more Ps than CPUs: `cargo bench --bench scaling [WORKLOAD...]`.

use gmp::chan::bounded;
use gmp::net::{TcpListener, TcpStream, UdpSocket};
use gmp::{Runtime, go};
use std::io::{Read, Write};
use std::time::{Duration, Instant};

/// A name, the usual size, and a function from the size to nanoseconds per operation.
type Workload = (&'static str, usize, fn(usize) -> f64);

const WORKLOADS: [Workload; 7] = [
    ("spawn", 1000, spawn),
    ("yield", 100, yields),
    ("ring", 1000, ring),
    ("timers", 10_000, timers),
    ("echo", 100, echo),
    ("timed_reads", 8000, timed_reads),
    ("datagrams", 200, datagrams),
];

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

fn fork(count: usize, body: impl Fn(usize) + Copy + Send + 'static) {
    let children: Vec<_> = (0..count).map(|index| go!(body(index))).collect();
    children.into_iter().for_each(|child| child.join().unwrap());
}

fn spawn(size: usize) -> f64 {
    time(1_000_000, || (0..1_000_000 / size).for_each(|_| fork(size, drop)))
}

fn yields(size: usize) -> f64 {
    time(10_000_000, || fork(size, move |_| (0..10_000_000 / size).for_each(|_| gmp::yield_now())))
}

fn ring(size: usize) -> f64 {
    let (head, mut tail) = bounded(0);
    for _ in 1..size {
        let (tx, next) = bounded(0);
        let rx = std::mem::replace(&mut tail, next);
        go!(move || rx.iter().try_for_each(|()| tx.send(())));
    }
    let lap = || head.send(()).map(|()| tail.recv().unwrap()).unwrap();
    lap();
    time(2_000_000, || (0..2_000_000 / size).for_each(|_| lap()))
}

/// In CPU time, and with naps that grow with the size, so that timers fire at the same rate.
fn timers(size: usize) -> f64 {
    let nap = move |step: usize| gmp::sleep(Duration::from_micros(((1 + step % 10) * size / 10) as u64));
    cpu_time(40 * size, || fork(size, move |index| (index..index + 40).for_each(nap)))
}

fn echo(size: usize) -> f64 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    go!(move || for connection in listener.incoming().take(size).map(Result::unwrap) {
        go!(move || std::io::copy(&mut &connection, &mut &connection));
    });
    let client = move |_| {
        let mut connection = TcpStream::connect(address).unwrap();
        for _ in 0..100_000 / size {
            connection.write_all(&[1; 64]).unwrap();
            connection.read_exact(&mut [0; 64]).unwrap();
        }
    };
    time(100_000, || fork(size, client))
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
