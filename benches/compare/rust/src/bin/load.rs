//! Starts a contender's echo server, loads it from this process, and prints one figure.
//!
//! `load PROGRAM WORKLOAD [RATE]`, where the rate is in connections for each second.

use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const REQUEST: [u8; 64] = [7; 64];
const SHORT_CONNECTIONS: usize = 20_000;

struct Server {
    process: Child,
    address: SocketAddr,
}

impl Server {
    fn start(program: &str) -> Self {
        let mut process = Command::new(program).arg("serve").stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next();
        Self { address: line.unwrap().unwrap().parse().unwrap(), process }
    }

    /// Its CPU time in nanoseconds for each of the `requests` that `load` makes.
    fn cpu_for_each(&self, requests: usize, load: impl FnOnce()) -> f64 {
        let mut clock = 0;
        // SAFETY: `clock` is a valid out-pointer.
        assert_eq!(unsafe { libc::clock_getcpuclockid(self.process.id() as i32, &mut clock) }, 0);
        let before = compare::clock_ns(clock);
        load();
        (compare::clock_ns(clock) - before) / requests as f64
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// Connections that each have at most one request under way.
struct Client {
    address: SocketAddr,
    poll: Poll,
    events: Events,
    connections: Vec<Option<TcpStream>>,
}

impl Client {
    fn new(server: &Server) -> Self {
        let (poll, events) = (Poll::new().unwrap(), Events::with_capacity(256));
        Self { address: server.address, poll, events, connections: Vec::new() }
    }

    /// Opens a connection, and sends its first request.
    fn open(&mut self) {
        let stream = std::net::TcpStream::connect(self.address).unwrap();
        stream.set_nonblocking(true).unwrap();
        // A reset frees its port at once.
        socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO)).unwrap();
        let (mut stream, index) = (TcpStream::from_std(stream), self.connections.len());
        self.poll.registry().register(&mut stream, Token(index), Interest::READABLE).unwrap();
        self.connections.push(Some(stream));
        self.send(index);
    }

    fn send(&self, index: usize) {
        self.connections[index].as_ref().unwrap().write_all(&REQUEST).unwrap();
    }

    /// The connections whose replies have come.
    fn replies(&mut self, patience: Option<Duration>) -> Vec<usize> {
        self.poll.poll(&mut self.events, patience).unwrap();
        let has_reply = |&index: &usize| {
            let mut reply = [0; 64];
            match self.connections[index].as_ref().unwrap().read(&mut reply) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
                length => assert_eq!(reply[..length.unwrap()], REQUEST),
            }
            true
        };
        self.events.iter().map(|event| event.token().0).filter(has_reply).collect()
    }

    /// Sleeps until there is a reply, or for `seconds`. Spinning would keep one of the server's two CPUs from it, and
    /// a tail would then only show the kernel's time slice.
    fn sleep(&self, seconds: f64) {
        let mut set = libc::pollfd { fd: self.poll.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        let timeout = libc::timespec { tv_sec: 0, tv_nsec: (seconds.min(0.5) * 1e9) as i64 };
        // SAFETY: one valid entry and a valid time.
        assert!(unsafe { libc::ppoll(&mut set, 1, &timeout, std::ptr::null()) } >= 0);
    }

    /// With `count` connections, each of which has had a reply.
    fn connected(server: &Server, count: usize) -> Self {
        let mut client = Self::new(server);
        for _ in 0..count {
            client.open();
            while client.replies(None).is_empty() {}
        }
        client
    }
}

/// 4,000 connections, each of which answers a reply with a request.
fn crowd(server: &Server) -> f64 {
    const CONNECTIONS: usize = 4000;
    const REQUESTS: usize = 100_000;
    let (mut client, mut answered) = (Client::connected(server, CONNECTIONS), 0);
    server.cpu_for_each(REQUESTS, || {
        (0..CONNECTIONS).for_each(|index| client.send(index));
        while answered < REQUESTS {
            for index in client.replies(None) {
                answered += 1;
                if answered + CONNECTIONS <= REQUESTS {
                    client.send(index);
                }
            }
        }
    })
}

/// 10,000 requests in a second, over 50 connections in turn.
fn paced(server: &Server) -> f64 {
    let (mut client, mut is_waiting) = (Client::connected(server, 50), [false; 50]);
    let start = Instant::now();
    server.cpu_for_each(10_000, || {
        for request in 0..10_000 {
            let index = request as usize % 50;
            while is_waiting[index] || start.elapsed() < Duration::from_micros(100 * request) {
                client.replies(Some(Duration::ZERO)).into_iter().for_each(|index| is_waiting[index] = false);
            }
            client.send(index);
            is_waiting[index] = true;
        }
    })
}

/// Opens connections for one request each, at the time that `due` gives from how many have been opened, and how
/// many have been answered. Returns when each was answered.
fn short_connections(server: &Server, due: impl Fn(usize, usize) -> f64) -> Vec<f64> {
    let (mut client, mut ends, mut answered) = (Client::new(server), vec![0.0; SHORT_CONNECTIONS], 0);
    let start = Instant::now();
    while answered < SHORT_CONNECTIONS {
        let opened = client.connections.len();
        let next = if opened < SHORT_CONNECTIONS { due(opened, answered) } else { f64::INFINITY };
        match next - start.elapsed().as_secs_f64() {
            ..=0.0 => client.open(),
            early => client.sleep(early),
        }
        for index in client.replies(Some(Duration::ZERO)) {
            ends[index] = start.elapsed().as_secs_f64();
            client.connections[index] = None;
            answered += 1;
        }
    }
    ends
}

/// Short connections for each second, with 20 under way.
fn capacity(server: &Server) -> f64 {
    let ends = short_connections(
        server,
        |opened, answered| if opened < answered + 20 { 0.0 } else { f64::INFINITY },
    );
    SHORT_CONNECTIONS as f64 / ends.into_iter().fold(0.0, f64::max)
}

/// In microseconds, counted from when each connection was due, however late the earlier ones are.
fn tail(server: &Server, rate: f64, quantile: f64) -> f64 {
    let due = |index: usize| index as f64 / rate;
    let ends = short_connections(server, |opened, _| due(opened));
    let mut times: Vec<_> = ends.into_iter().enumerate().map(|(index, end)| end - due(index)).collect();
    times.sort_by(f64::total_cmp);
    times[(quantile * SHORT_CONNECTIONS as f64) as usize] * 1e6
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (server, rate) = (Server::start(&arguments[0]), || arguments[2].parse().unwrap());
    let figure = match arguments[1].as_str() {
        "crowd" => crowd(&server),
        "paced" => paced(&server),
        "capacity" => capacity(&server),
        "p99" => tail(&server, rate(), 0.99),
        "p99.9" => tail(&server, rate(), 0.999),
        other => panic!("no workload {other}"),
    };
    println!("{figure:.1}");
}
