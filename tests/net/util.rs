//! Loopback fixtures.

use crate::support;
pub use crate::support::{open_descriptors, skip};
use gmp::net::{SocketAddr, TcpListener, TcpStream};
use socket2::{Domain, SockRef, Socket, Type};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

pub const ANY_PORT: &str = "127.0.0.1:0";
pub const MOMENT: Duration = Duration::from_millis(20);

/// Runs `body` on a plain thread, and then as a goroutine on one P and on two.
pub fn everywhere(body: impl Fn() + Sync) {
    support::watchdog(&body);
    support::run(1, &body);
    support::run(2, &body);
}

/// Runs both at once, on goroutines if the caller is one and otherwise on threads.
pub fn beside<A, B: Send>(here: impl FnOnce() -> A, there: impl FnOnce() -> B + Send) -> (A, B) {
    if gmp::in_goroutine() {
        gmp::scope(|s| {
            let there = s.spawn(there);
            (here(), there.join().unwrap())
        })
    } else {
        std::thread::scope(|s| {
            let there = s.spawn(there);
            (here(), there.join().unwrap())
        })
    }
}

/// Starts `waiter`, gives it a moment to park, and then runs `waker`.
pub fn woken_by<T>(waiter: impl FnOnce() -> T, waker: impl FnOnce() + Send) -> T {
    let later = || {
        gmp::sleep(MOMENT);
        waker();
    };
    beside(waiter, later).0
}

#[track_caller]
pub fn kind<T: std::fmt::Debug>(result: io::Result<T>) -> ErrorKind {
    result.unwrap_err().kind()
}

pub fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind(ANY_PORT).unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

pub fn pair() -> (TcpStream, TcpStream) {
    let (listener, address) = listen();
    (TcpStream::connect(address).unwrap(), listener.accept().unwrap().0)
}

/// Echoes on every connection until the listener is closed.
pub fn echo_server() -> (TcpListener, SocketAddr) {
    let (listener, address) = listen();
    let acceptor = listener.try_clone().unwrap();
    gmp::spawn(move || {
        for conn in acceptor.incoming().flatten() {
            gmp::spawn(move || io::copy(&mut &conn, &mut &conn));
        }
    });
    (listener, address)
}

#[track_caller]
pub fn round_trip(mut conn: impl Read + Write, message: &[u8]) {
    conn.write_all(message).unwrap();
    let mut reply = vec![0; message.len()];
    conn.read_exact(&mut reply).unwrap();
    assert_eq!(reply, message);
}

/// A port that refuses connections, and that nobody else can take while the socket lives.
pub fn closed_port() -> (Socket, SocketAddr) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&ANY_PORT.parse::<SocketAddr>().unwrap().into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, address)
}

/// A listener whose backlog is full, so that a further connect waits.
pub fn full_backlog() -> ((Socket, std::net::TcpStream), SocketAddr) {
    let (socket, address) = closed_port();
    socket.listen(0).unwrap();
    let filler = std::net::TcpStream::connect(address).unwrap();
    let mut entry =
        libc::pollfd { fd: std::os::fd::AsRawFd::as_raw_fd(&socket), events: libc::POLLIN, revents: 0 };
    // SAFETY: one valid entry.
    assert_eq!(unsafe { libc::poll(&mut entry, 1, -1) }, 1);
    ((socket, filler), address)
}

/// Ends a connection with RST.
pub fn reset(conn: impl AsFd) {
    SockRef::from(&conn).set_linger(Some(Duration::ZERO)).unwrap();
}

/// Bytes in which a lost, repeated or swapped stretch shows.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut block = vec![0; len.min(100_003)];
    fastrand::Rng::with_seed(seed).fill(&mut block);
    let mut bytes = block.repeat(len.div_ceil(100_003));
    bytes.truncate(len);
    bytes
}

pub fn read_all(mut source: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    source.read_to_end(&mut bytes).unwrap();
    bytes
}

pub fn is_nonblocking(fd: impl AsFd) -> bool {
    // SAFETY: the descriptor is open.
    unsafe {
        libc::fcntl(std::os::fd::AsRawFd::as_raw_fd(&fd.as_fd()), libc::F_GETFL) & libc::O_NONBLOCK != 0
    }
}

/// Sets the soft limit on descriptors, as far as the hard one allows, and returns it.
pub fn limit_descriptors(wanted: usize) -> usize {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls are given a valid `rlimit`.
    unsafe {
        assert_eq!(libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit), 0);
        limit.rlim_cur = limit.rlim_max.min(wanted as libc::rlim_t);
        assert_eq!(libc::setrlimit(libc::RLIMIT_NOFILE, &limit), 0);
    }
    limit.rlim_cur as usize
}

/// A fresh directory that is removed on drop.
pub struct TempDir(PathBuf);

impl TempDir {
    pub fn new() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("gmp-net-{}-{}", std::process::id(), NEXT.fetch_add(1, Relaxed));
        let path = std::env::temp_dir().join(name);
        std::fs::create_dir(&path).unwrap();
        Self(path)
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }
}

impl Drop for TempDir {
    fn drop(&mut self) {
        _ = std::fs::remove_dir_all(&self.0);
    }
}
