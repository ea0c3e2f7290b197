//! A TCP proxy and load balancer.

mod support;

use gmp::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs, copy_bidirectional};
use gmp::signal::{self, SIGINT, SIGTERM};
use gmp::sync::{Permit, Semaphore, WaitGroup};
use std::io::{self, ErrorKind};
use std::num::NonZero;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use support::or_exit;

const USAGE: &str = "\
Usage: proxy [OPTIONS] LISTEN BACKEND...

Forwards TCP connections to the backends in turn, passing over any that does not answer.
An address is HOST:PORT, or a port on loopback. Names are resolved once, at the start.

  --connect-timeout SECONDS  for each backend tried (default 5)
  --idle-timeout SECONDS     ends a connection on which nothing moves (default 300)
  --max-connections N        further clients wait in the backlog (default 10000)
  --drain-timeout SECONDS    how long open connections may take after SIGTERM (default 30)

SIGTERM and SIGINT stop accepting and wait for the open connections; a second one ends the
process at once. SIGUSR1 prints the runtime's counters.";

/// Descriptors that are not for connections: standard streams, the listener, the runtime's.
const RESERVED_DESCRIPTORS: usize = 16;

struct Proxy {
    listener: TcpListener,
    backends: Vec<Backend>,
    turn: AtomicUsize,
    connect_timeout: Duration,
    idle_timeout: Duration,
    slots: Semaphore,
    busy: WaitGroup,
}

struct Backend {
    address: SocketAddr,
    is_down: AtomicBool,
}

#[gmp::main]
fn main() {
    let mut args = support::Args::new(USAGE);
    let connect_timeout = args.seconds("--connect-timeout", 5.0);
    let idle_timeout = args.seconds("--idle-timeout", 300.0);
    let drain_timeout = args.seconds("--drain-timeout", 30.0);
    let wanted = args.option("--max-connections", const { NonZero::new(10_000).unwrap() }).get();
    let addresses = args.operands(2..);

    // Each connection needs two descriptors, so never accept a client that could not be given a backend.
    let affordable = (support::raise_descriptor_limit().saturating_sub(RESERVED_DESCRIPTORS) / 2).max(1);
    if affordable < wanted {
        eprintln!("the descriptor limit allows {affordable} connections at a time");
    }
    let resolve =
        |name: &String| or_exit(format!("resolve {name}"), support::with_host(name).to_socket_addrs());
    let backends = addresses[1..].iter().flat_map(resolve);
    let backends = backends.map(|address| Backend { address, is_down: AtomicBool::new(false) }).collect();
    let stop = or_exit("catch signals", signal::notify(&[SIGTERM, SIGINT]));
    let proxy: &Proxy = Box::leak(Box::new(Proxy {
        listener: support::listen(&addresses[0]),
        backends,
        turn: AtomicUsize::new(0),
        connect_timeout,
        idle_timeout,
        slots: Semaphore::new(wanted.min(affordable)),
        busy: WaitGroup::new(),
    }));
    proxy.busy.go(move || proxy.accept_all());

    _ = stop.recv();
    drop(stop);
    eprintln!("draining");
    let (working, drained) = gmp::chan::bounded::<()>(0);
    gmp::go!({
        proxy.drain();
        drop(working);
    });
    if drained.recv_timeout(drain_timeout).is_err_and(|error| error.is_timeout()) {
        eprintln!("cutting the connections that are still open after {drain_timeout:?}");
    }
}

impl Proxy {
    fn accept_all(&'static self) {
        loop {
            let slot = self.slots.acquire();
            let Some(client) = support::accept(&self.listener) else { return };
            self.start(client, slot);
        }
    }

    /// Stops listening, and waits for every connection to end.
    fn drain(&'static self) {
        // Clients in the backlog believe that they are connected, and closing would reset them.
        _ = self.listener.set_nonblocking(true);
        let backlog: Vec<TcpStream> = self.listener.incoming().map_while(Result::ok).take(65_536).collect();
        _ = self.listener.close();
        for client in backlog {
            self.start(client, self.slots.acquire());
        }
        self.busy.wait();
    }

    fn start(&'static self, client: TcpStream, slot: Permit<'static>) {
        self.busy.go(move || {
            // Resets and timeouts are routine, and end only this connection.
            _ = self.forward(client);
            drop(slot);
        });
    }

    fn forward(&self, client: TcpStream) -> io::Result<(u64, u64)> {
        let server = self.dial()?;
        for conn in [&client, &server] {
            conn.set_nodelay(true)?;
            conn.set_read_timeout(Some(self.idle_timeout))?;
            conn.set_write_timeout(Some(self.idle_timeout))?;
        }
        copy_bidirectional(&client, &server)
    }

    fn dial(&self) -> io::Result<TcpStream> {
        let first = self.turn.fetch_add(1, Relaxed) % self.backends.len();
        let mut in_turn = self.backends[first..].iter().chain(&self.backends[..first]);
        in_turn.find_map(|backend| backend.dial(self.connect_timeout)).ok_or(ErrorKind::NotConnected.into())
    }
}

impl Backend {
    /// Connects, and logs only when the backend's state changes.
    fn dial(&self, timeout: Duration) -> Option<TcpStream> {
        let (start, mut pause) = (Instant::now(), Duration::from_millis(5));
        let result = loop {
            match TcpStream::connect_timeout(&self.address, timeout) {
                Err(error) if is_out_of_descriptors(&error) && start.elapsed() < timeout => gmp::sleep(pause),
                result => break result,
            }
            pause = (pause * 2).min(Duration::from_millis(250));
        };
        if self.is_down.load(Relaxed) != result.is_err() {
            self.is_down.store(result.is_err(), Relaxed);
            match &result {
                Ok(_) => eprintln!("backend {} is back", self.address),
                Err(error) => eprintln!("backend {}: {error}", self.address),
            }
        }
        result.ok()
    }
}

fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}
