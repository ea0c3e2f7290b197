//! `http_load ADDRESS CONNECTIONS SECONDS`: keeps one request under way on each connection, and checks each response.
//!
//! Unlike wrk, it lets its caller measure the server between these steps, each of which ends with a line of output:
//!
//! 1. It opens the connections, with one request on each. It then waits for a line of input.
//! 2. It warms the server up.
//! 3. It counts for `SECONDS`, and prints the number of requests and their 99th percentile in microseconds.

use compare_http::GREETING;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nHost: localhost\r\nUser-Agent: compare\r\nAccept: */*\r\n\r\n";
const WARM_UP: Duration = Duration::from_millis(600);
/// So many connect at a time, which no listener's queue is too short for.
const CONNECTING: usize = 50;

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [address, connections, seconds] = &arguments[..] else { panic!("ADDRESS CONNECTIONS SECONDS") };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let streams = runtime.block_on(connect(address.parse().unwrap(), connections.parse().unwrap()));
    println!("idle");
    std::io::stdin().read_line(&mut String::new()).unwrap();
    runtime.block_on(load(streams, Duration::from_secs_f64(seconds.parse().unwrap())));
}

async fn connect(address: SocketAddr, count: usize) -> Vec<TcpStream> {
    let mut streams = Vec::new();
    while streams.len() < count {
        let open = |_| async move {
            let mut stream = TcpStream::connect(address).await.unwrap();
            stream.set_nodelay(true).unwrap();
            call(&mut stream).await;
            stream
        };
        streams.extend(
            (streams.len()..count).take(CONNECTING).map(open).collect::<JoinSet<_>>().join_all().await,
        );
    }
    streams
}

async fn load(streams: Vec<TcpStream>, time: Duration) {
    let (latencies, mut callers) = (Arc::new(Mutex::new(Vec::with_capacity(1 << 20))), JoinSet::<()>::new());
    for mut stream in streams {
        let latencies = Arc::clone(&latencies);
        callers.spawn(async move {
            loop {
                let start = Instant::now();
                call(&mut stream).await;
                latencies.lock().unwrap().push(start.elapsed());
            }
        });
    }
    tokio::time::sleep(WARM_UP).await;
    latencies.lock().unwrap().clear();
    println!("warm");
    assert!(tokio::time::timeout(time, callers.join_next()).await.is_err(), "a request failed");
    let mut latencies = latencies.lock().unwrap();
    let count = latencies.len();
    assert!(count > 0, "no response came in {time:?}");
    println!("{count} {}", latencies.select_nth_unstable(count * 99 / 100).1.as_micros());
}

async fn call(stream: &mut TcpStream) {
    stream.write_all(REQUEST).await.unwrap();
    let (mut response, mut length) = ([0; 256], 0);
    while !response[..length].ends_with(GREETING.as_bytes()) {
        let count = stream.read(&mut response[length..]).await.unwrap();
        length += count;
        let is_ok = b"HTTP/1.1 200 ".starts_with(&response[..length.min(13)]);
        assert!(count > 0 && is_ok, "{:?}", String::from_utf8_lossy(&response[..length]));
    }
}
