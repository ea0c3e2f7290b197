//! The workloads on tokio's multi-threaded runtime. It has no rendezvous
//! channel, so capacity 1 stands in, and async-channel is its MPMC channel.

use compare::{cpu_ns, footprint, late_us, ns_per, scale, work};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{Sender, channel};
use tokio::time::sleep;

#[path = "../programs/tokio.rs"]
mod programs;

#[tokio::main]
async fn main() {
    println!("{:.1}", tokio::spawn(run(compare::workload())).await.unwrap());
    std::process::exit(0);
}

async fn run(workload: String) -> f64 {
    match workload.as_str() {
        "spawn" => spawn().await,
        "skynet" => skynet().await,
        "yield" => yields().await,
        "pingpong" => circle(2, 1_000_000).await,
        "ring" => circle(1000 * scale(), 2000 / scale()).await,
        "mpmc" => mpmc().await,
        "select" => fan_in().await,
        "fanout" => programs::fan_out().await,
        "lockstep" => programs::lockstep().await,
        "crawler" => programs::crawler().await,
        "chat" => programs::chat().await,
        "cache" => programs::cache().await,
        "batcher" => programs::batcher().await,
        "mutex" => mutex().await,
        "parallel" => parallel().await,
        "pipeline" => pipeline().await,
        "timers" => timers().await,
        "echo" => clients(serve(echo).await, 100 * scale(), 1, 1000 / scale()).await,
        "single" => clients(serve(echo).await, 1, 1, 20_000).await,
        "proxy" => clients(proxy_server().await, 100, 1, 500).await,
        "churn" => clients(serve(echo).await, 20, 250, 1).await,
        "sleep" => lateness(500, Duration::from_micros(200)).await[250],
        "announced" => disturbed(|| tokio::task::block_in_place(compare::block)).await,
        "blocked" => disturbed(compare::block).await,
        "hog" => disturbed(compare::hog).await,
        "memory" => memory().await,
        "alive" => alive().await,
        "serve" => {
            sleep(compare::advertise(serve(echo).await)).await;
            panic!("no load came")
        }
        other => panic!("no workload {other}"),
    }
}

/// Runs `body(0..n)` on `n` tasks and waits for them all.
async fn fork<F: Future<Output = ()> + Send + 'static>(n: usize, body: impl Fn(usize) -> F) {
    for handle in (0..n).map(|i| tokio::spawn(body(i))).collect::<Vec<_>>() {
        handle.await.unwrap();
    }
}

async fn spawn() -> f64 {
    static RAN: AtomicUsize = AtomicUsize::new(0);
    let (scale, start) = (scale(), Instant::now());
    for _ in 0..1000 / scale {
        fork(1000 * scale, |_| async { _ = RAN.fetch_add(1, Relaxed) }).await;
    }
    assert_eq!(RAN.load(Relaxed), 1_000_000);
    ns_per(1_000_000, start)
}

fn spawn_skynet_node(parent: Sender<usize>, first: usize, size: usize) {
    tokio::spawn(async move {
        if size == 1 {
            return parent.send(first).await.unwrap();
        }
        let ((tx, mut rx), mut sum) = (channel(10), 0);
        (0..10).for_each(|i| spawn_skynet_node(tx.clone(), first + i * size / 10, size / 10));
        for _ in 0..10 {
            sum += rx.recv().await.unwrap();
        }
        parent.send(sum).await.unwrap();
    });
}

async fn skynet() -> f64 {
    let (start, (tx, mut rx)) = (Instant::now(), channel(1));
    spawn_skynet_node(tx, 0, 1_000_000);
    assert_eq!(rx.recv().await.unwrap(), 499_999_500_000);
    ns_per(1_111_111, start)
}

async fn yields() -> f64 {
    let (scale, start) = (scale(), Instant::now());
    fork(100 * scale, |_| async move {
        for _ in 0..50_000 / scale {
            tokio::task::yield_now().await;
        }
    })
    .await;
    ns_per(5_000_000, start)
}

async fn circle(n: usize, laps: usize) -> f64 {
    let (head, mut tail) = channel::<usize>(1);
    for _ in 1..n {
        let (tx, next) = channel(1);
        let mut rx = std::mem::replace(&mut tail, next);
        tokio::spawn(async move {
            while let Some(v) = rx.recv().await {
                tx.send(v + 1).await.unwrap();
            }
        });
    }
    let (start, mut v) = (Instant::now(), 0);
    for _ in 0..laps {
        head.send(v + 1).await.unwrap();
        v = tail.recv().await.unwrap();
    }
    assert_eq!(v, n * laps);
    ns_per(n * laps, start)
}

async fn mpmc() -> f64 {
    static SUM: AtomicUsize = AtomicUsize::new(0);
    let (start, (tx, rx)) = (Instant::now(), async_channel::bounded::<usize>(128));
    fork(8, move |id| {
        let (tx, rx) = (tx.clone(), rx.clone());
        async move {
            let mut local = 0;
            for i in 0..1_000_000 {
                match id {
                    ..4 => tx.send(i).await.unwrap(),
                    _ => local += rx.recv().await.unwrap(),
                }
            }
            SUM.fetch_add(local, Relaxed);
        }
    })
    .await;
    assert_eq!(SUM.load(Relaxed), 4 * 499_999_500_000);
    ns_per(4_000_000, start)
}

async fn fan_in() -> f64 {
    let start = Instant::now();
    let [(_a, mut a), (_b, mut b), (_c, mut c), (_d, mut d)] = [(); 4].map(|()| {
        let (tx, rx) = channel::<usize>(16);
        let producer = tx.clone();
        tokio::spawn(async move {
            for i in 0..500_000 {
                producer.send(i).await.unwrap();
            }
        });
        (tx, rx)
    });
    let mut sum = 0;
    for _ in 0..2_000_000 {
        sum += tokio::select! {
            v = a.recv() => v.unwrap(),
            v = b.recv() => v.unwrap(),
            v = c.recv() => v.unwrap(),
            v = d.recv() => v.unwrap(),
        };
    }
    assert_eq!(sum, 4 * 124_999_750_000);
    ns_per(2_000_000, start)
}

/// Uses std's mutex, as tokio advises for a lock that is not held across an await.
async fn mutex() -> f64 {
    let count = Arc::new(std::sync::Mutex::new(0));
    let (start, shared) = (Instant::now(), count.clone());
    fork(64, move |id| {
        let (shared, mut x) = (shared.clone(), id as u64 + 1);
        async move {
            for _ in 0..50_000 {
                x = work(x, 50);
                *shared.lock().unwrap() += x.min(1);
            }
        }
    })
    .await;
    assert_eq!(*count.lock().unwrap(), 3_200_000);
    ns_per(3_200_000, start)
}

async fn parallel() -> f64 {
    let start = Instant::now();
    for _ in 0..2000 {
        fork(20, |id| async move { assert_ne!(work(id as u64 + 1, 10_000), 0) }).await;
    }
    ns_per(40_000, start)
}

async fn pipeline() -> f64 {
    let (head, mut tail) = channel::<u64>(16);
    for _ in 0..4 {
        let (tx, next) = channel(16);
        let mut rx = std::mem::replace(&mut tail, next);
        tokio::spawn(async move {
            while let Some(v) = rx.recv().await {
                tx.send(work(v, 2500)).await.unwrap();
            }
        });
    }
    let start = Instant::now();
    tokio::spawn(async move {
        for i in 1..=40_000 {
            head.send(i).await.unwrap();
        }
    });
    for _ in 0..40_000 {
        assert_ne!(tail.recv().await.unwrap(), 0);
    }
    ns_per(40_000, start)
}

async fn timers() -> f64 {
    let (scale, before) = (scale(), cpu_ns());
    fork(10_000 * scale, |id| async move {
        for step in id..id + 100 / scale {
            sleep(Duration::from_millis(((1 + step % 10) * scale) as u64)).await;
        }
    })
    .await;
    (cpu_ns() - before) / 1e6
}

async fn serve<F>(handle: impl Fn(TcpStream) -> F + Send + 'static) -> SocketAddr
where
    F: Future<Output = ()> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let addr = listener.local_addr().unwrap();
    tokio::spawn(async move {
        loop {
            let (conn, _) = listener.accept().await.unwrap();
            conn.set_nodelay(true).unwrap();
            tokio::spawn(handle(conn));
        }
    });
    addr
}

async fn dial(addr: SocketAddr) -> TcpStream {
    let conn = TcpStream::connect(addr).await.unwrap();
    conn.set_nodelay(true).unwrap();
    conn
}

async fn pump(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    let mut buf = vec![0; 4096];
    while let Ok(n @ 1..) = from.read(&mut buf).await {
        to.write_all(&buf[..n]).await.unwrap();
    }
    _ = to.shutdown().await;
}

async fn echo(mut conn: TcpStream) {
    let (from, to) = conn.split();
    pump(from, to).await;
}

async fn proxy_server() -> SocketAddr {
    let backend = serve(echo).await;
    serve(move |down| async move {
        let ((down_rx, down_tx), (up_rx, up_tx)) = (down.into_split(), dial(backend).await.into_split());
        tokio::spawn(pump(down_rx, up_tx));
        pump(up_rx, down_tx).await;
    })
    .await
}

async fn clients(addr: SocketAddr, n: usize, dials: usize, trips: usize) -> f64 {
    let start = Instant::now();
    fork(n, move |_| async move {
        let (mut out, mut back) = ([0; 64], [0; 64]);
        for _ in 0..dials {
            let mut conn = dial(addr).await;
            for i in 0..trips {
                out[63] = (i + 1) as u8;
                conn.write_all(&out).await.unwrap();
                conn.read_exact(&mut back).await.unwrap();
                assert_eq!(back[63], out[63]);
            }
        }
    })
    .await;
    ns_per(n * dials * trips, start)
}

async fn lateness(n: usize, nap: Duration) -> Vec<f64> {
    let mut late = Vec::new();
    for _ in 0..n {
        let start = Instant::now();
        sleep(nap).await;
        late.push(late_us(start, nap));
    }
    late.sort_by(f64::total_cmp);
    late
}

async fn disturbed(nuisance: fn()) -> f64 {
    for _ in 0..4 {
        tokio::spawn(async move {
            sleep(Duration::from_millis(20)).await;
            nuisance();
        });
    }
    lateness(100, Duration::from_millis(1)).await[99]
}

async fn memory() -> f64 {
    let before = footprint();
    park(25_000).await;
    (footprint() - before) / 25_000.0
}

async fn alive() -> f64 {
    let start = Instant::now();
    park(100_000).await;
    ns_per(100_000, start)
}

/// Returns once `n` new tasks have started. They wait for ever.
async fn park(n: usize) {
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    let (open, gate) = async_channel::bounded::<()>(1);
    for _ in 0..n {
        let gate = gate.clone();
        tokio::spawn(async move {
            STARTED.fetch_add(1, Relaxed);
            _ = gate.recv().await;
        });
    }
    while STARTED.load(Relaxed) < n {
        sleep(Duration::from_millis(1)).await;
    }
    std::mem::forget(open);
}
