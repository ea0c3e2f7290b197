//! `close`, `set_deadline` and `connect_context`.

use crate::support;
use crate::util::*;
use gmp::net::unix::{UnixDatagram, UnixListener, UnixStream};
use gmp::net::{TcpStream, UdpSocket};
use gmp::sync::{Context, ContextError};
use std::io::ErrorKind::{NotConnected, Other, TimedOut};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

/// Parks every kind of call in turn, ends it with `$end`, and expects `$kind`.
macro_rules! ends_every_parked_call {
    (|$socket:ident| $end:expr, $kind:expr) => {{
        macro_rules! check {
            ($made:expr, $call:expr) => {{
                let $socket = $made;
                assert_eq!(kind(woken_by(|| $call(&$socket), || $end.unwrap())), $kind, stringify!($call));
                assert_eq!(kind($call(&$socket)), $kind, stringify!($call));
            }};
        }
        let (dir, (a, _a), (b, _b), (c, _c)) = (TempDir::new(), pair(), pair(), pair());
        let (unix, _unix) = UnixStream::pair().unwrap();
        let _deaf = UnixDatagram::bind(dir.join("deaf")).unwrap();
        let flood = |socket: &UnixDatagram| -> io::Result<()> {
            loop {
                socket.send_to(b"x", dir.join("deaf"))?;
            }
        };
        check!(a, |mut conn: &TcpStream| conn.read(&mut [0; 8]));
        check!(b, |conn: &TcpStream| conn.peek(&mut [0; 8]));
        check!(c, |mut conn: &TcpStream| conn.write_all(&vec![0; 64 << 20]));
        check!(unix, |mut conn: &UnixStream| conn.read(&mut [0; 8]));
        check!(listen().0, gmp::net::TcpListener::accept);
        check!(UnixListener::bind(dir.join("listener")).unwrap(), UnixListener::accept);
        check!(UdpSocket::bind(ANY_PORT).unwrap(), |socket: &UdpSocket| socket.recv(&mut [0; 8]));
        check!(UnixDatagram::unbound().unwrap(), flood);
    }};
}

#[test]
fn close_ends_every_parked_call() {
    everywhere(|| ends_every_parked_call!(|socket| socket.close(), NotConnected));
}

#[test]
fn a_deadline_ends_every_parked_call() {
    everywhere(|| ends_every_parked_call!(|socket| socket.set_deadline(Some(Instant::now())), TimedOut));
}

#[test]
fn close_releases_the_socket_and_keeps_the_number() {
    everywhere(|| {
        let (conn, peer) = pair();
        let (clone, fd) = (conn.try_clone().unwrap(), conn.as_fd());
        (&conn).write_all(b"last words").unwrap();
        conn.close().unwrap();
        assert_eq!(read_all(&peer), b"last words");
        assert_eq!(kind((&clone).write(b"x")), NotConnected);
        assert_eq!(kind(clone.local_addr()), NotConnected);
        assert_eq!(kind(clone.try_clone()), NotConnected);
        assert_eq!(kind(clone.set_deadline(None)), NotConnected);
        clone.close().unwrap();
        assert_eq!(kind(clone.into_std()), NotConnected);
        let mut stale = std::net::TcpStream::from(fd.try_clone_to_owned().unwrap());
        assert!(stale.write(b"x").is_err());
    });
}

#[test]
fn close_racing_with_a_read_is_never_an_end_of_stream() {
    everywhere(|| {
        for _ in 0..300 {
            let (conn, _peer) = pair();
            assert_eq!(kind(beside(|| (&conn).read(&mut [0; 8]), || conn.close().unwrap()).0), NotConnected);
        }
    });
}

#[test]
fn close_frees_the_address_of_a_call_that_waits_on_its_thread() {
    struct OnDrop<'a>(&'a (dyn Fn() + Sync));
    impl Drop for OnDrop<'_> {
        fn drop(&mut self) {
            self.0();
        }
    }
    let ways: [fn(&(dyn Fn() + Sync)); 3] = [
        |call| gmp::blocking(call),
        |call| gmp::lock_os_thread(call),
        |call| {
            _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                let _call = OnDrop(call);
                std::panic::resume_unwind(Box::new(()));
            }))
        },
    ];
    // Alone in a process, no other test's fork holds the socket open.
    support::passes_in_child(&[], || {
        let runtime = support::runtime(1);
        for way in ways.repeat(20) {
            let socket = UdpSocket::bind(ANY_PORT).unwrap();
            let address = socket.local_addr().unwrap();
            let receive = || assert_eq!(kind(socket.recv(&mut [0; 8])), NotConnected);
            let rebind = || {
                std::thread::sleep(MOMENT / 10);
                socket.close().unwrap();
                std::net::UdpSocket::bind(address).map(drop)
            };
            beside(|| runtime.run(|| way(&receive)), rebind).1.unwrap();
        }
    });
}

#[test]
fn incoming_reports_the_close_and_ends() {
    everywhere(|| {
        let (listener, _) = listen();
        let kinds: Vec<_> =
            woken_by(|| listener.incoming().map(kind).collect(), || listener.close().unwrap());
        assert_eq!(kinds, [NotConnected]);
    });
}

#[test]
fn a_deadline_fails_ready_calls_too_until_it_is_cleared() {
    everywhere(|| {
        let (mut conn, mut peer) = pair();
        let deadline = Instant::now() + MOMENT;
        conn.try_clone().unwrap().set_deadline(Some(deadline)).unwrap();
        conn.set_read_timeout(Some(Duration::from_secs(3600))).unwrap();
        assert_eq!(kind(conn.read(&mut [0; 8])), TimedOut);
        assert!(Instant::now() >= deadline);
        peer.write_all(b"kept").unwrap();
        assert_eq!(kind(conn.read(&mut [0; 8])), TimedOut);
        assert_eq!(kind(conn.write(b"x")), TimedOut);
        conn.set_deadline(None).unwrap();
        assert_eq!(conn.read(&mut [0; 8]).unwrap(), 4);
    });
}

#[test]
fn a_parked_call_follows_its_deadline_when_that_is_put_off() {
    everywhere(|| {
        for later in [None, Some(Instant::now() + Duration::from_secs(1 << 40))] {
            let (conn, mut peer) = pair();
            let first = Instant::now() + 5 * MOMENT;
            conn.set_deadline(Some(first)).unwrap();
            let mut moved_in_time = false;
            let put_off = || {
                conn.set_deadline(later).unwrap();
                moved_in_time = Instant::now() < first;
                gmp::sleep_until(first + MOMENT);
                peer.write_all(b"late").unwrap();
            };
            let result = woken_by(|| (&conn).read(&mut [0; 8]), put_off);
            assert!(result.is_ok() || !moved_in_time, "{result:?}");
        }
    });
}

fn cause(error: &io::Error) -> (io::ErrorKind, Option<&ContextError>) {
    (error.kind(), error.get_ref().and_then(|inner| inner.downcast_ref()))
}

#[test]
fn a_context_ends_a_connect() {
    everywhere(|| {
        let (_held, address) = full_backlog();
        let (context, cancel) = Context::background().with_cancel();
        let error =
            woken_by(|| TcpStream::connect_context(&context, address), || cancel.cancel()).unwrap_err();
        assert_eq!(cause(&error), (Other, Some(&ContextError::Canceled)));
        assert_eq!(kind(TcpStream::connect_context(&context, listen().1)), Other);

        let (start, (context, _)) = (Instant::now(), Context::background().with_timeout(MOMENT));
        let error = TcpStream::connect_context(&context, &[address, address][..]).unwrap_err();
        assert_eq!(cause(&error), (TimedOut, Some(&ContextError::DeadlineExceeded)));
        assert!(start.elapsed() >= MOMENT);
    });
}

#[test]
fn a_slow_connect_succeeds_and_then_forgets_its_context() {
    support::run(2, || {
        let ((listener, _filler), address) = full_backlog();
        let (context, cancel) = Context::background().with_cancel();
        let make_room = || drop(listener.accept().unwrap());
        let mut conn = woken_by(|| TcpStream::connect_context(&context, address), make_room).unwrap();
        conn.write_all(b"made it").unwrap();
        // The peer sees the end only if the context has kept no hold on the socket.
        drop(conn);
        assert_eq!(read_all(listener.accept().unwrap().0), b"made it");
        cancel.cancel();
    });
}
