//! The cost of each primitive, on one P and on every CPU: `cargo bench --bench micro [FILTER]`.

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use gmp::chan::{bounded, unbounded};
use gmp::net::{TcpListener, TcpStream};
use gmp::sync::{Mutex, RwLock};
use gmp::{Runtime, go, select};
use std::hint::black_box;
use std::io::{Read, Write};
use std::time::{Duration, Instant};

/// Times `body(operations)` as a goroutine.
fn measure(criterion: &mut Criterion, name: &str, body: fn(u64)) {
    let mut counts = vec![1, gmp::procs()];
    counts.dedup();
    for procs in counts {
        let runtime = Runtime::builder().procs(procs).build().unwrap();
        criterion.bench_with_input(
            BenchmarkId::new(name, format!("{procs}P")),
            &runtime,
            |bencher, runtime| {
                bencher.iter_custom(|operations| {
                    runtime.run(|| {
                        let start = Instant::now();
                        body(operations);
                        start.elapsed()
                    })
                });
            },
        );
    }
}

/// Calls `operation` about `total` times, shared among `goroutines`.
fn share(goroutines: u64, total: u64, operation: impl Fn() + Sync) {
    gmp::scope(|scope| {
        for _ in 0..goroutines.min(total) {
            scope.spawn(|| (0..total.div_ceil(goroutines)).for_each(|_| operation()));
        }
    });
}

fn switch(criterion: &mut Criterion) {
    measure(criterion, "switch/yield", |n| share(64, n, gmp::yield_now));
    measure(criterion, "switch/checkpoint", |n| share(1, n, gmp::checkpoint));
    measure(criterion, "switch/blocking", |n| share(1, n, || gmp::blocking(|| black_box(()))));
}

fn spawn(criterion: &mut Criterion) {
    measure(criterion, "spawn/join each", |n| share(1, n, || go!(|| ()).join().unwrap()));
    measure(criterion, "spawn/join 100 at once", |n| {
        share(1, n.div_ceil(100), || {
            [(); 100].map(|()| go!(|| ())).into_iter().for_each(|g| g.join().unwrap())
        });
    });
}

fn channels(criterion: &mut Criterion) {
    fn stream(n: u64, (tx, rx): (gmp::chan::Sender<u64>, gmp::chan::Receiver<u64>)) {
        go!(move || (0..n).for_each(|i| tx.send(i).unwrap()));
        assert_eq!(rx.iter().count() as u64, n);
    }
    measure(criterion, "channel/rendezvous", |n| stream(n, bounded(0)));
    measure(criterion, "channel/bounded 128", |n| stream(n, bounded(128)));
    measure(criterion, "channel/unbounded", |n| stream(n, unbounded()));
}

fn select(criterion: &mut Criterion) {
    measure(criterion, "select/one of two ready", |n| {
        let ((tx, ready), (_tx, silent)) = (bounded(1), bounded::<()>(1));
        share(1, n, || {
            tx.send(()).unwrap();
            select! {
                recv(ready) -> message => message.unwrap(),
                recv(silent) -> _ => unreachable!(),
            }
        });
    });
}

fn locks(criterion: &mut Criterion) {
    fn increment(goroutines: u64, n: u64) {
        let count = Mutex::new(0u64);
        share(goroutines, n, || *count.lock().unwrap() += 1);
    }
    measure(criterion, "lock/mutex alone", |n| increment(1, n));
    measure(criterion, "lock/mutex among 16", |n| increment(16, n));
    measure(criterion, "lock/read among 16", |n| {
        let value = RwLock::new(1);
        share(16, n, || _ = black_box(*value.read().unwrap()));
    });
}

fn timers(criterion: &mut Criterion) {
    measure(criterion, "timer/set and fire", |n| share(256, n, || gmp::sleep(Duration::from_nanos(1))));
    measure(criterion, "timer/set and cancel", |n| {
        let (tx, rx) = bounded(0);
        go!(move || (0..n).for_each(|i| tx.send_timeout(i, Duration::from_secs(60)).unwrap()));
        while rx.recv_timeout(Duration::from_secs(60)).is_ok() {}
    });
}

fn sockets(criterion: &mut Criterion) {
    measure(criterion, "socket/round trip", |n| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (server, _) = listener.accept().unwrap();
        go!(move || std::io::copy(&mut &server, &mut &server));
        share(1, n, || {
            (&client).write_all(&[1; 64]).unwrap();
            (&client).read_exact(&mut [0; 64]).unwrap();
        });
    });
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(1));
    targets = switch, spawn, channels, select, locks, timers, sockets
}
criterion_main!(benches);
