//! A server whose requests are all quick has its threads sleep in `epoll_wait` itself. They must still hear of all else.

use crate::support::{self, watchdog};
use crate::util::*;
use gmp::Runtime;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

const QUICK: u8 = 0;
const SLEEP: u8 = 1;
const SPAWN: u8 = 2;
const SETTLE: u8 = 3;
/// These two last until the server is released.
const BLOCK: u8 = 4;
const COMPUTE: u8 = 5;

/// Answers each byte with the number of the thread that has read it.
struct Server {
    runtime: Runtime,
    address: SocketAddr,
    released: Arc<OnceLock<()>>,
}

impl Server {
    fn start(procs: usize, max_threads: usize) -> Self {
        let runtime = Runtime::builder().procs(procs).max_threads(max_threads).build().unwrap();
        let ((listener, address), released) = (listen(), Arc::<OnceLock<()>>::default());
        let gate = Arc::clone(&released);
        runtime.spawn(move || {
            for conn in listener.incoming() {
                let gate = Arc::clone(&gate);
                gmp::spawn(move || serve(conn.unwrap(), &gate));
            }
        });
        Self { runtime, address, released }
    }

    fn connect(&self) -> TcpStream {
        TcpStream::connect(self.address).unwrap()
    }
}

fn serve(mut conn: gmp::net::TcpStream, released: &OnceLock<()>) {
    let mut request = [0];
    while conn.read_exact(&mut request).is_ok() {
        // SAFETY: it takes no argument.
        let thread = unsafe { libc::gettid() };
        match request[0] {
            SLEEP => gmp::sleep(Duration::from_millis(2)),
            SPAWN => (0..3)
                .map(|_| gmp::spawn(|| ()))
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|g| g.join().unwrap()),
            SETTLE => gmp::settle(),
            BLOCK => _ = released.wait(),
            COMPUTE => while released.get().is_none() {},
            _ => {}
        }
        _ = conn.write_all(&thread.to_ne_bytes());
    }
}

fn answer(mut conn: &TcpStream) -> i32 {
    let mut thread = [0; 4];
    conn.read_exact(&mut thread).unwrap();
    i32::from_ne_bytes(thread)
}

fn ask(mut conn: &TcpStream, request: u8) -> i32 {
    conn.write_all(&[request]).unwrap();
    answer(conn)
}

/// Makes quick requests until the thread that answers them sleeps in `epoll_wait`.
fn warm_up(conn: &TcpStream) {
    #[cfg(target_arch = "x86_64")]
    const EPOLL_WAIT: libc::c_long = libc::SYS_epoll_wait;
    #[cfg(not(target_arch = "x86_64"))]
    const EPOLL_WAIT: libc::c_long = libc::SYS_epoll_pwait;
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(1) {
        let thread = (0..50).fold(0, |_, _| ask(conn, QUICK));
        std::thread::sleep(Duration::from_millis(1));
        let call = std::fs::read_to_string(format!("/proc/self/task/{thread}/syscall")).unwrap();
        if call.starts_with(&format!("{EPOLL_WAIT} ")) {
            return;
        }
    }
    skip("no requests were quick on this machine just now, so one step is tested with other sleeps");
}

fn cannot_see_threads() -> bool {
    let cannot = support::on_real_threads() || std::env::var_os("GMP_TEST_RUNNER").is_some();
    if cannot {
        skip("this needs to see gmp's own threads in the kernel");
    }
    cannot
}

/// Calls `test` for each number of Ps and of threads beyond those, with a connection that has been warmed up.
fn with_servers(spare_threads: &[usize], test: impl Fn(Server, TcpStream)) {
    if cannot_see_threads() {
        return;
    }
    for (procs, spare) in
        [1, 2, 4].into_iter().flat_map(|procs| spare_threads.iter().map(move |n| (procs, n)))
    {
        watchdog(|| {
            let server = Server::start(procs, procs + spare);
            let conn = server.connect();
            warm_up(&conn);
            test(server, conn);
        });
    }
}

#[test]
fn spawns_timers_and_new_connections_are_seen_to() {
    with_servers(&[1, 100], |server, conn| {
        assert_eq!(server.runtime.run(|| 7), 7);
        warm_up(&conn);
        ask(&conn, SLEEP);
        warm_up(&conn);
        server.runtime.run(|| gmp::sleep(MOMENT));
        warm_up(&conn);
        ask(&server.connect(), SPAWN);
    });
}

#[test]
fn a_timer_that_a_plain_thread_sets_fires() {
    if cannot_see_threads() {
        return;
    }
    support::passes_in_child(&[("GMP_PROCS", "1")], || {
        let (listener, address) = listen();
        gmp::spawn(move || serve(listener.accept().unwrap().0, &OnceLock::new()));
        let conn = TcpStream::connect(address).unwrap();
        warm_up(&conn);
        std::thread::sleep(MOMENT); // for sysmon to go to sleep too
        watchdog(|| gmp::block_on(gmp::sleep_async(MOMENT)));
    });
}

#[test]
fn a_slow_request_holds_up_no_other_connection() {
    for slow in [BLOCK, COMPUTE] {
        with_servers(&[100], |server, mut conn| {
            let others = [(); 8].map(|()| server.connect());
            others.iter().for_each(|other| _ = ask(other, QUICK));
            warm_up(&conn);
            conn.write_all(&[slow]).unwrap();
            others.iter().for_each(|other| _ = ask(other, SLEEP));
            server.released.set(()).unwrap();
            answer(&conn);
        });
    }
}

#[test]
fn the_runtime_settles_resizes_and_stops() {
    with_servers(&[100], |server, conn| {
        ask(&conn, SETTLE);
        for procs in [1, 3] {
            warm_up(&conn);
            server.runtime.set_procs(procs).unwrap();
        }
        warm_up(&conn);
        server.runtime.run(gmp::settle);
        warm_up(&conn);
        drop(server);
    });
}

#[test]
fn every_request_of_a_random_mix_is_answered() {
    if support::on_real_threads() {
        return skip("this limits gmp's own threads");
    }
    for (procs, max_threads) in [(1, 1), (1, 2), (2, 1), (2, 2), (2, 100), (5, 100)] {
        let server = Server::start(procs, max_threads);
        let client = |seed| {
            let (mut random, conns) = (fastrand::Rng::with_seed(seed), [(); 3].map(|()| server.connect()));
            for _ in 0..30 {
                let conn = &conns[random.usize(..3)];
                (0..random.u32(..100)).for_each(|_| _ = ask(conn, QUICK));
                match random.u8(..4) {
                    0 => assert_eq!(server.runtime.run(|| seed), seed),
                    1 => _ = ask(&server.connect(), QUICK),
                    2 => _ = ask(conn, SLEEP),
                    _ => _ = ask(conn, SPAWN),
                }
            }
        };
        watchdog(|| beside(|| client(1), || client(2)));
    }
}
