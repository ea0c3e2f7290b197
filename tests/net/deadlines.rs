//! Deadlines by direction, `set_context` and `readable`.

use crate::support;
use crate::util::*;
use gmp::net::unix::{UnixDatagram, UnixStream};
use gmp::net::{Pollable, Shutdown, TcpStream, UdpSocket};
use gmp::sync::{Context, ContextError};
use std::io::ErrorKind::{NotFound, Other, TimedOut};
use std::io::{self, Read, Write};
use std::time::Instant;

#[test]
fn each_direction_has_its_own_deadline() {
    everywhere(|| {
        let (conn, mut peer) = pair();
        let expire_reads = || conn.set_read_deadline(Some(Instant::now() + MOMENT)).unwrap();
        assert_eq!(kind(woken_by(|| (&conn).read(&mut [0]), expire_reads)), TimedOut);
        (&conn).write_all(b"!").unwrap();
        conn.set_read_deadline(None).unwrap();
        let expire_writes = || conn.set_write_deadline(Some(Instant::now())).unwrap();
        assert_eq!(kind(woken_by(|| (&conn).write_all(&vec![0; 64 << 20]), expire_writes)), TimedOut);
        assert_eq!(woken_by(|| (&conn).read(&mut [0; 8]), || peer.write_all(b"!").unwrap()).unwrap(), 1);
    });
}

#[test]
fn a_context_ends_the_parked_calls_of_every_type() {
    everywhere(|| {
        let ((conn, _peer), (listener, _), udp) = (pair(), listen(), UdpSocket::bind(ANY_PORT).unwrap());
        let ((reader, _writer), dir) = (io::pipe().unwrap(), TempDir::new());
        let (pipe, sender) = (Pollable::new(reader).unwrap(), UnixDatagram::unbound().unwrap());
        let _receiver = UnixDatagram::bind(dir.join("full")).unwrap();
        let check = |set: &(dyn Fn(Option<&Context>) + Sync), call: &dyn Fn() -> io::Result<()>| {
            let (context, cancel) = Context::background().with_cancel();
            set(Some(&context.with_cancel().0));
            let error = woken_by(call, || cancel.cancel()).unwrap_err();
            let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
            assert_eq!((error.kind(), cause), (Other, Some(&ContextError::Canceled)));
            set(None);
            let bind_late = || set(Some(&Context::background().with_timeout(MOMENT).0));
            assert_eq!(kind(woken_by(call, bind_late)), TimedOut);
        };
        check(&|it| conn.set_context(it), &|| (&conn).read_exact(&mut [0]));
        check(&|it| conn.set_context(it), &|| (&conn).write_all(&vec![0; 64 << 20]));
        check(&|it| listener.set_context(it), &|| listener.accept().map(drop));
        check(&|it| udp.set_context(it), &|| udp.recv(&mut [0]).map(drop));
        check(&|it| pipe.set_context(it), &|| (&pipe).read_exact(&mut [0]));
        if cfg!(target_os = "linux") {
            check(&|it| sender.set_context(it), &|| {
                (0..).try_for_each(|_: u64| sender.send_to(b"!", dir.join("full")).map(drop))
            });
        }
    });
}

#[test]
fn a_context_takes_no_goroutine_and_lets_go_of_the_socket() {
    support::run(2, || {
        let ((conn, mut peer), spawned) = (pair(), gmp::stats().spawned);
        let ((old, cancel_old), (new, cancel_new)) =
            (Context::background().with_cancel(), Context::background().with_cancel());
        conn.set_context(Some(&old));
        conn.set_context(Some(&new));
        cancel_old.cancel();
        (&conn).write_all(b"1").unwrap();
        cancel_new.cancel();
        assert_eq!(kind((&conn).write(b"2")), Other);
        conn.set_context(None);
        (&conn).write_all(b"3").unwrap();
        let (alive, _cancel) = Context::background().with_cancel();
        conn.set_context(Some(&alive));
        drop(conn);
        assert_eq!((read_all(&mut peer), gmp::stats().spawned), (b"13".to_vec(), spawned));
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_context_ends_a_unix_connect_to_a_full_backlog() {
    everywhere(|| {
        let (dir, forever) = (TempDir::new(), Context::background());
        let listener = socket2::Socket::new(socket2::Domain::UNIX, socket2::Type::STREAM, None).unwrap();
        listener
            .bind(&socket2::SockAddr::unix(dir.join("s")).unwrap())
            .and_then(|()| listener.listen(0))
            .unwrap();
        let _filler = UnixStream::connect_context(&forever, dir.join("s")).unwrap();
        let (soon, _) = forever.with_timeout(MOMENT);
        assert_eq!(kind(UnixStream::connect_context(&soon, dir.join("s"))), TimedOut);
        woken_by(|| UnixStream::connect_context(&forever, dir.join("s")), || drop(listener.accept()))
            .unwrap();
        assert_eq!(kind(UnixStream::connect_context(&forever, dir.join("none"))), NotFound);
    });
}

#[test]
fn readable_is_ready_just_while_a_read_would_not_wait() {
    everywhere(|| {
        let (mut conn, mut peer) = pair();
        let readable = conn.readable();
        for _ in 0..3 {
            assert!(readable.recv_timeout(MOMENT).is_err());
            woken_by(|| readable.recv().unwrap(), || peer.write_all(b"ab").unwrap());
            assert!(conn.readable().try_recv().is_ok(), "looking takes nothing");
            conn.read_exact(&mut [0]).unwrap();
            assert!(!readable.is_empty(), "a byte is left");
            conn.read_exact(&mut [0]).unwrap();
        }
        woken_by(
            || readable.recv().unwrap(),
            || conn.set_read_deadline(Some(Instant::now() + MOMENT)).unwrap(),
        );
        conn.set_read_deadline(None).unwrap();
        assert!(readable.is_empty());
        let (context, cancel) = Context::background().with_cancel();
        conn.set_context(Some(&context));
        woken_by(|| readable.recv().unwrap(), || cancel.cancel());
        conn.set_context(None);
        assert!(readable.is_empty());
        woken_by(|| readable.recv().unwrap(), || peer.shutdown(Shutdown::Write).unwrap());
        assert_eq!(conn.read(&mut [0]).unwrap(), 0);
    });
}

#[test]
fn select_waits_for_any_kind_of_descriptor() {
    everywhere(|| {
        let ((listener, address), udp) = (listen(), UdpSocket::bind(ANY_PORT).unwrap());
        let (reader, mut writer) = io::pipe().unwrap();
        let pipe = Pollable::new(reader).unwrap();
        let first = || {
            gmp::select! {
                recv(listener.readable()) -> _ => listener.accept().map(|_| "listener"),
                recv(udp.readable()) -> _ => udp.recv(&mut [0]).map(|_| "udp"),
                recv(pipe.readable()) -> _ => (&pipe).read(&mut [0]).map(|_| "pipe"),
            }
        };
        assert_eq!(woken_by(first, || drop(TcpStream::connect(address))).unwrap(), "listener");
        assert_eq!(woken_by(first, || drop(udp.send_to(b"!", udp.local_addr().unwrap()))).unwrap(), "udp");
        assert_eq!(woken_by(first, || writer.write_all(b"!").unwrap()).unwrap(), "pipe");
        assert!(woken_by(first, || udp.close().unwrap()).is_err());
        let file = Pollable::new(std::fs::File::open(std::env::current_exe().unwrap()).unwrap()).unwrap();
        file.readable().recv().unwrap();
    });
}

#[test]
fn readable_never_promises_what_a_read_has_taken() {
    support::run(2, || {
        let (mut conn, mut peer) = pair();
        conn.set_nonblocking(true).unwrap();
        let echo = move || {
            let (readable, mut buf) = (conn.readable(), [0; 8]);
            while let count @ 1.. = readable.recv().map(|()| conn.read(&mut buf).unwrap()).unwrap() {
                conn.write_all(&buf[..count]).unwrap();
            }
        };
        beside(move || (0..2000).for_each(|_| round_trip(&mut peer, b"!")), echo);
    });
}
