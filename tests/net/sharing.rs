//! One socket, used by goroutines, threads and runtimes at once.

use crate::support::{self, runtime};
use crate::util::*;
use gmp::net::{Shutdown, TcpStream, UdpSocket};
use std::io::{ErrorKind, Read, Write};

/// Runs `body` on two plain threads and on two goroutines in each of two runtimes, and `main` meanwhile.
fn crowd<T: Send>(body: impl Fn() -> T + Sync, main: impl FnOnce()) -> Vec<T> {
    let (runtimes, body) = ([runtime(1), runtime(2)], &body);
    support::watchdog(|| {
        std::thread::scope(|s| {
            let mut members = vec![s.spawn(body), s.spawn(body)];
            members.extend(runtimes.iter().cycle().take(4).map(|runtime| s.spawn(move || runtime.run(body))));
            main();
            members.into_iter().map(|member| member.join().unwrap()).collect()
        })
    })
}

#[test]
fn readers_get_each_byte_once() {
    let ((conn, mut peer), bytes) = (pair(), noise(6, 200_000));
    let writer = || {
        peer.set_nodelay(true).unwrap();
        bytes.chunks(37).for_each(|chunk| peer.write_all(chunk).unwrap());
        peer.shutdown(Shutdown::Write).unwrap();
    };
    let (mut received, mut sent) = (crowd(|| read_all(&conn), writer).concat(), bytes.clone());
    received.sort_unstable();
    sent.sort_unstable();
    assert!(received == sent);
}

#[test]
fn each_waiting_reader_is_woken_for_its_share() {
    let (conn, mut peer) = pair();
    peer.set_nodelay(true).unwrap();
    let answer =
        || (0..200).try_for_each(|_| (&conn).read_exact(&mut [0]).and_then(|()| (&conn).write_all(b"!")));
    conn.set_nodelay(true).unwrap();
    let results = crowd(answer, || (0..400).for_each(|_| round_trip(&mut peer, b"!!!")));
    assert!(results.iter().all(Result::is_ok));
}

#[test]
fn writers_all_get_through() {
    let ((conn, peer), bytes) = (pair(), vec![7; 3 << 20]);
    let total = 6 * bytes.len() as u64;
    let reader = || assert_eq!(std::io::copy(&mut (&peer).take(total), &mut std::io::sink()).unwrap(), total);
    crowd(|| (&conn).write_all(&bytes).unwrap(), reader);
}

#[test]
fn acceptors_share_a_listener_until_it_is_closed() {
    let (listener, address) = listen();
    let serve = || listener.incoming().flatten().map(|mut conn| conn.write_all(b"hi").unwrap()).count();
    let clients = || {
        (0..300).for_each(|_| assert_eq!(read_all(TcpStream::connect(address).unwrap()), b"hi"));
        listener.close().unwrap();
    };
    assert_eq!(crowd(serve, clients).iter().sum::<usize>(), 300);
}

#[test]
fn a_deadline_reaches_every_waiter() {
    let socket = UdpSocket::bind(ANY_PORT).unwrap();
    let expire = || {
        gmp::sleep(MOMENT);
        socket.set_deadline(Some(std::time::Instant::now() + MOMENT)).unwrap();
    };
    assert_eq!(crowd(|| kind(socket.recv(&mut [0; 8])), expire), [ErrorKind::TimedOut; 6]);
}

#[test]
fn a_socket_outlives_the_runtimes_that_waited_on_it() {
    let (conn, peer) = pair();
    let exchange = || woken_by(|| (&conn).read(&mut [0; 8]).unwrap(), || (&peer).write_all(b"abc").unwrap());
    for _ in 0..3 {
        assert_eq!(support::run(1, exchange), 3);
        assert_eq!(support::watchdog(exchange), 3);
    }
}

#[test]
fn an_abandoned_reader_swallows_nothing() {
    let (conn, peer) = pair();
    let (doomed, clone) = (runtime(1), conn.try_clone().unwrap());
    doomed.spawn(move || (&clone).read(&mut [0; 8]));
    doomed.run(|| gmp::sleep(MOMENT));
    drop(doomed);
    let exchange = || woken_by(|| (&conn).read(&mut [0; 8]).unwrap(), || (&peer).write_all(b"abc").unwrap());
    assert_eq!(support::run(1, exchange), 3);
    support::watchdog(|| conn.close().unwrap());
}

#[test]
fn sockets_wait_inside_blocking() {
    support::run(1, || {
        let (conn, peer) = pair();
        let read = || gmp::blocking(|| (&conn).read(&mut [0; 8]));
        assert_eq!(woken_by(read, || (&peer).write_all(b"abc").unwrap()).unwrap(), 3);
        assert_eq!(kind(woken_by(read, || conn.close().unwrap())), ErrorKind::NotConnected);
    });
}
