//! The workloads that use only std's sockets and locks. The including binary supplies `spawn`.

use crate::spawn;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

pub fn run() {
    match compare::workload().as_str() {
        "serve" => std::thread::sleep(compare::advertise(serve(echo_messages))),
        "convoy" => convoy(),
        other => panic!("no workload {other}"),
    }
}

fn serve(handle: fn(TcpStream)) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    spawn(move || listener.incoming().for_each(|stream| _ = spawn(move || handle(stream.unwrap()))));
    address
}

fn echo_messages(stream: TcpStream) {
    let mut socket = tungstenite::accept_with_config(stream, Some(compare::websocket())).unwrap();
    while let Ok(message) = socket.read() {
        socket.send(message).unwrap();
    }
}

fn answer(mut stream: TcpStream, work: fn()) {
    while stream.read_exact(&mut [0]).is_ok() {
        work();
        stream.write_all(b"!").unwrap();
    }
}

/// Makes one request after another for two seconds, and returns the longest that one has taken.
fn ask(address: SocketAddr) -> Duration {
    let (mut stream, start, mut worst) =
        (TcpStream::connect(address).unwrap(), Instant::now(), Duration::ZERO);
    // The first request also waits to be accepted.
    for is_timed in std::iter::once(false).chain(std::iter::repeat(true)) {
        let sent = Instant::now();
        stream.write_all(b"?").unwrap();
        stream.read_exact(&mut [0]).unwrap();
        worst = worst.max(sent.elapsed() * u32::from(is_timed));
        if start.elapsed() > Duration::from_secs(2) {
            break;
        }
    }
    worst
}

/// The worst latency of 64 workers that log each request to a file, while 400 other connections are busy.
fn convoy() {
    let mut stdout = std::fs::File::from(std::io::stdout().as_fd().try_clone_to_owned().unwrap());
    let path = std::env::temp_dir().join(format!("convoy-{}.log", std::process::id()));
    let log = std::fs::File::create(&path).unwrap();
    std::fs::remove_file(path).unwrap();
    // SAFETY: both descriptors are open.
    assert_eq!(unsafe { libc::dup2(log.as_raw_fd(), 1) }, 1);
    let logging = serve(|stream| answer(stream, || println!("a request at {:?}", Instant::now())));
    let quiet = serve(|stream| answer(stream, || _ = std::hint::black_box(compare::work(1, 10_000))));
    let start = |address| {
        std::thread::sleep(Duration::from_micros(200)); // so that the listener's backlog does not overflow
        spawn(move || ask(address))
    };
    let timed: Vec<_> = [logging; 64].map(start).into();
    let _others = [quiet; 400].map(start);
    let worst = timed.into_iter().map(|client| client.join().unwrap()).max().unwrap();
    writeln!(stdout, "{}", worst.as_micros()).unwrap();
    std::process::exit(0);
}
