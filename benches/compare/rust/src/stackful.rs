//! The workloads in blocking style, shared by `gmp` and `may`. The including
//! binary supplies the runtime's names.

use crate::runtime::*;
use compare::{cpu_ns, footprint, late_us, ns_per, scale, work};
use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub fn run(workload: &str) -> f64 {
    match workload {
        "spawn" => spawn(),
        "skynet" => skynet(),
        "yield" => yields(),
        "pingpong" => circle(2, 1_000_000),
        "ring" => circle(1000 * scale(), 2000 / scale()),
        "mutex" => mutex(),
        "parallel" => parallel(),
        "pipeline" => pipeline(),
        "timers" => timers(),
        "echo" => clients(echo_server(), 100 * scale(), 1, 1000 / scale()),
        "single" => clients(echo_server(), 1, 1, 20_000),
        "proxy" => clients(proxy_server(), 100, 1, 500),
        "churn" => clients(echo_server(), 20, 250, 1),
        "sleep" => lateness(500, Duration::from_micros(200))[250],
        "blocked" => disturbed(compare::block),
        "hog" => disturbed(compare::hog),
        "memory" => memory(),
        "alive" => alive(),
        "serve" => {
            sleep(compare::advertise(echo_server()));
            panic!("no load came")
        }
        other => crate::own_workload(other),
    }
}

/// Runs `body(0..n)` on `n` goroutines and waits for them all.
pub fn fork(n: usize, body: impl Fn(usize) + Clone + Send + 'static) {
    let spawn = |i| {
        let body = body.clone();
        go!(move || body(i))
    };
    for handle in (0..n).map(spawn).collect::<Vec<_>>() {
        handle.join().unwrap();
    }
}

fn spawn() -> f64 {
    static RAN: AtomicUsize = AtomicUsize::new(0);
    let (scale, start) = (scale(), Instant::now());
    for _ in 0..1000 / scale {
        fork(1000 * scale, |_| _ = RAN.fetch_add(1, Relaxed));
    }
    assert_eq!(RAN.load(Relaxed), 1_000_000);
    ns_per(1_000_000, start)
}

fn skynet_node(parent: Sender<usize>, first: usize, size: usize) {
    if size == 1 {
        return parent.send(first).unwrap();
    }
    let (tx, rx) = bounded(10);
    for i in 0..10 {
        let tx = tx.clone();
        go!(move || skynet_node(tx, first + i * size / 10, size / 10));
    }
    parent.send((0..10).map(|_| rx.recv().unwrap()).sum()).unwrap();
}

fn skynet() -> f64 {
    let start = Instant::now();
    let (tx, rx) = bounded(1);
    go!(move || skynet_node(tx, 0, 1_000_000));
    assert_eq!(rx.recv().unwrap(), 499_999_500_000);
    ns_per(1_111_111, start)
}

fn yields() -> f64 {
    let (scale, start) = (scale(), Instant::now());
    fork(100 * scale, move |_| (0..50_000 / scale).for_each(|_| yield_now()));
    ns_per(5_000_000, start)
}

/// Passes a counter round `n` goroutines over rendezvous channels.
fn circle(n: usize, laps: usize) -> f64 {
    let (head, mut tail) = bounded::<usize>(0);
    for _ in 1..n {
        let (tx, next) = bounded(0);
        let rx = std::mem::replace(&mut tail, next);
        go!(move || rx.iter().for_each(|v| tx.send(v + 1).unwrap()));
    }
    let (start, mut v) = (Instant::now(), 0);
    for _ in 0..laps {
        head.send(v + 1).unwrap();
        v = tail.recv().unwrap();
    }
    assert_eq!(v, n * laps);
    ns_per(n * laps, start)
}

fn mutex() -> f64 {
    let count = Arc::new(Mutex::new(0));
    let (start, shared) = (Instant::now(), count.clone());
    fork(64, move |id| {
        let mut x = id as u64 + 1;
        for _ in 0..50_000 {
            x = work(x, 50);
            *shared.lock().unwrap() += x.min(1);
        }
    });
    assert_eq!(*count.lock().unwrap(), 3_200_000);
    ns_per(3_200_000, start)
}

fn parallel() -> f64 {
    let start = Instant::now();
    for _ in 0..2000 {
        fork(20, |id| assert_ne!(work(id as u64 + 1, 10_000), 0));
    }
    ns_per(40_000, start)
}

fn pipeline() -> f64 {
    let (head, mut tail) = bounded::<u64>(16);
    for _ in 0..4 {
        let (tx, next) = bounded(16);
        let rx = std::mem::replace(&mut tail, next);
        go!(move || rx.iter().for_each(|v| tx.send(work(v, 2500)).unwrap()));
    }
    let start = Instant::now();
    go!(move || (1..=40_000).for_each(|i| head.send(i).unwrap()));
    (0..40_000).for_each(|_| assert_ne!(tail.recv().unwrap(), 0));
    ns_per(40_000, start)
}

fn timers() -> f64 {
    let (scale, before) = (scale(), cpu_ns());
    let nap = move |step: usize| sleep(Duration::from_millis(((1 + step % 10) * scale) as u64));
    fork(10_000 * scale, move |id| (id..id + 100 / scale).for_each(nap));
    (cpu_ns() - before) / 1e6
}

/// Accepts on a loopback port and gives each connection a goroutine.
pub fn serve(handle: impl Fn(TcpStream) + Clone + Send + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let addr = listener.local_addr().unwrap();
    go!(move || for conn in listener.incoming().map(Result::unwrap) {
        conn.set_nodelay(true).unwrap();
        let handle = handle.clone();
        go!(move || handle(conn));
    });
    addr
}

pub fn dial(addr: SocketAddr) -> TcpStream {
    let conn = TcpStream::connect(addr).unwrap();
    conn.set_nodelay(true).unwrap();
    conn
}

fn pump(mut from: TcpStream, mut to: Option<TcpStream>) {
    let mut buf = vec![0; 4096];
    while let Ok(n @ 1..) = from.read(&mut buf) {
        to.as_mut().unwrap_or(&mut from).write_all(&buf[..n]).unwrap();
    }
    _ = to.unwrap_or(from).shutdown(Shutdown::Write);
}

fn echo_server() -> SocketAddr {
    serve(|conn| pump(conn, None))
}

fn proxy_server() -> SocketAddr {
    let backend = echo_server();
    serve(move |down| {
        let up = dial(backend);
        let (from, to) = (down.try_clone().unwrap(), up.try_clone().unwrap());
        go!(move || pump(from, Some(to)));
        pump(up, Some(down));
    })
}

fn clients(addr: SocketAddr, n: usize, dials: usize, trips: usize) -> f64 {
    let start = Instant::now();
    fork(n, move |_| {
        let (mut out, mut back) = ([0; 64], [0; 64]);
        for _ in 0..dials {
            let mut conn = dial(addr);
            for i in 0..trips {
                out[63] = (i + 1) as u8;
                conn.write_all(&out).unwrap();
                conn.read_exact(&mut back).unwrap();
                assert_eq!(back[63], out[63]);
            }
        }
    });
    ns_per(n * dials * trips, start)
}

/// Sleeps `n` times and returns how late each wake-up was, sorted, in µs.
fn lateness(n: usize, nap: Duration) -> Vec<f64> {
    let once = |_| {
        let start = Instant::now();
        sleep(nap);
        late_us(start, nap)
    };
    let mut late: Vec<f64> = (0..n).map(once).collect();
    late.sort_by(f64::total_cmp);
    late
}

/// The worst lateness of a 1 ms sleeper beside four runs of `nuisance`.
pub fn disturbed(nuisance: fn()) -> f64 {
    for _ in 0..4 {
        go!(move || {
            sleep(Duration::from_millis(20));
            nuisance();
        });
    }
    lateness(100, Duration::from_millis(1))[99]
}

fn memory() -> f64 {
    let before = footprint();
    park(25_000);
    (footprint() - before) / 25_000.0
}

fn alive() -> f64 {
    let start = Instant::now();
    park(100_000);
    ns_per(100_000, start)
}

/// Returns once `n` new goroutines have started. They wait for ever.
fn park(n: usize) {
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    let (open, gate) = shared_channel::<()>();
    for _ in 0..n {
        let gate = gate.clone();
        go!(move || {
            STARTED.fetch_add(1, Relaxed);
            _ = gate.recv();
        });
    }
    while STARTED.load(Relaxed) < n {
        sleep(Duration::from_millis(1));
    }
    std::mem::forget(open);
}
