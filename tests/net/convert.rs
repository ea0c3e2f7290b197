//! `from_std` and `into_std`.

use crate::support;
use crate::util::*;
use gmp::net::{TcpListener, TcpStream};
use socket2::SockRef;
use std::io::ErrorKind::{TimedOut, WouldBlock};
use std::io::{Read, Write};
use std::time::Instant;

#[test]
fn a_socket2_listener_waits_whatever_its_mode_was() {
    everywhere(|| {
        for nonblocking in [false, true] {
            let (socket, address) = closed_port();
            socket.set_keepalive(true).unwrap();
            socket.set_nonblocking(nonblocking).unwrap();
            socket.listen(8).unwrap();
            let listener = TcpListener::from_std(socket.into()).unwrap();
            let (conn, _) = woken_by(|| listener.accept(), || drop(TcpStream::connect(address))).unwrap();
            assert!(SockRef::from(&conn).keepalive().unwrap());
        }
    });
}

#[test]
fn a_stream_goes_to_std_and_back_after_it_has_waited() {
    everywhere(|| {
        let (mut conn, mut peer) = pair();
        conn.set_read_timeout(Some(MOMENT)).unwrap();
        for _ in 0..2 {
            assert_eq!(kind(conn.read(&mut [0; 8])), WouldBlock);
            let mut plain = conn.into_std().unwrap();
            assert!(!SockRef::from(&plain).nonblocking().unwrap());
            assert_eq!(kind(plain.read(&mut [0; 8])), WouldBlock);
            conn = TcpStream::from_std(plain).unwrap();
        }
        conn.set_read_timeout(None).unwrap();
        assert_eq!(woken_by(|| conn.read(&mut [0; 8]), || peer.write_all(b"abc").unwrap()).unwrap(), 3);
    });
}

#[test]
fn duplicates_of_one_socket_are_adopted_and_dropped_in_turn() {
    support::run(1, || {
        let (conn, mut peer) = pair();
        let original = conn.into_std().unwrap();
        for _ in 0..3 {
            let mut adopted = TcpStream::from_std(original.try_clone().unwrap()).unwrap();
            assert_eq!(
                woken_by(|| adopted.read(&mut [0; 8]), || peer.write_all(b"abc").unwrap()).unwrap(),
                3
            );
        }
        assert!(!SockRef::from(&original).nonblocking().unwrap());
    });
}

#[test]
fn clones_still_park_after_one_has_gone_to_std() {
    everywhere(|| {
        let ((listener, address), (mut conn, _peer)) = (listen(), pair());
        let _plain =
            (listener.try_clone().unwrap().into_std().unwrap(), conn.try_clone().unwrap().into_std());
        woken_by(|| listener.accept(), || drop(TcpStream::connect(address))).unwrap();
        let deadline = Some(Instant::now() + MOMENT);
        listener.set_deadline(deadline).and(conn.set_deadline(deadline)).unwrap();
        assert_eq!(kind(conn.read(&mut [0; 8])), TimedOut);
        assert_eq!(kind(listener.accept()), TimedOut);
    });
}

#[test]
fn closing_a_listener_spares_a_duplicate() {
    everywhere(|| {
        let (listener, address) = listen();
        let heir = listener.try_clone().unwrap().into_std().unwrap();
        listener.close().unwrap();
        let client = TcpStream::connect(address).unwrap();
        assert_eq!(heir.accept().unwrap().1, client.local_addr().unwrap());
    });
}

#[test]
fn quickack_reaches_the_socket() {
    let (conn, _peer) = support::watchdog(pair);
    for on in [false, true] {
        conn.set_quickack(on).unwrap();
        assert_eq!((conn.quickack().unwrap(), SockRef::from(&conn).tcp_quickack().unwrap()), (on, on));
    }
}
