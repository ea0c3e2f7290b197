//! `load PROGRAM WORKLOAD` starts a contender's echo server, loads it from this process, and prints one figure.

use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const REQUEST: [u8; 64] = [7; 64];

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
    connections: Vec<TcpStream>,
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
        self.connections.push(stream);
        self.send(index);
    }

    fn send(&self, index: usize) {
        (&self.connections[index]).write_all(&REQUEST).unwrap();
    }

    /// The connections whose replies have come.
    fn replies(&mut self, patience: Option<Duration>) -> Vec<usize> {
        self.poll.poll(&mut self.events, patience).unwrap();
        let has_reply = |&index: &usize| {
            let mut reply = [0; 64];
            match (&self.connections[index]).read(&mut reply) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
                length => assert_eq!(reply[..length.unwrap()], REQUEST),
            }
            true
        };
        self.events.iter().map(|event| event.token().0).filter(has_reply).collect()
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

/// 2,000 WebSocket messages in a second, over 2,000 connections in turn. Returns the server's CPU time for each, and
/// the median time to a reply.
fn light_load(server: &Server) -> (f64, f64) {
    const CONNECTIONS: usize = 2000;
    let connect = |_| {
        let stream = std::net::TcpStream::connect(server.address).unwrap();
        socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO)).unwrap();
        tungstenite::client::client_with_config("ws://localhost", stream, Some(compare::websocket()))
            .unwrap()
            .0
    };
    let (mut sockets, mut times) = ((0..CONNECTIONS).map(connect).collect::<Vec<_>>(), Vec::new());
    let message = tungstenite::Message::binary(REQUEST.to_vec());
    std::thread::sleep(Duration::from_millis(500));
    let start = Instant::now();
    let cpu = server.cpu_for_each(2 * CONNECTIONS, || {
        for number in 0..2 * CONNECTIONS {
            std::thread::sleep(Duration::from_micros(500 * number as u64).saturating_sub(start.elapsed()));
            let (socket, sent) = (&mut sockets[number * 7 % CONNECTIONS], Instant::now());
            socket.send(message.clone()).unwrap();
            assert_eq!(socket.read().unwrap(), message);
            times.push(sent.elapsed());
        }
    });
    times.sort();
    (cpu, times[CONNECTIONS].as_nanos() as f64)
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let server = Server::start(&arguments[0]);
    let figure = match arguments[1].as_str() {
        "crowd" => crowd(&server),
        "paced" => paced(&server),
        "light" => light_load(&server).0,
        "reply" => light_load(&server).1,
        other => panic!("no workload {other}"),
    };
    println!("{figure:.1}");
}
