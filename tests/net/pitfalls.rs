//! Ways in which other runtimes' sockets have failed, and the traps in skipping a read.

use crate::support;
use crate::util::*;
use gmp::net::unix::UnixStream;
use gmp::net::{Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs, UdpSocket};
use socket2::{MsgHdr, SockRef};
use std::io::ErrorKind::{ConnectionRefused, ConnectionReset, NotConnected, TimedOut};
use std::io::{self, IoSlice, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

#[test]
fn a_hurried_connect_never_succeeds_falsely() {
    support::run(2, || {
        let ((_server, good), (_held, closed), (_full, slow)) =
            (echo_server(), closed_port(), full_backlog());
        let client = |seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..150 {
                let timeout = Duration::from_nanos(random.u64(1..100_000));
                assert_eq!(kind(TcpStream::connect_timeout(&slow, timeout)), TimedOut);
                let refused = kind(TcpStream::connect_timeout(&closed, timeout));
                assert!(matches!(refused, ConnectionRefused | TimedOut), "{refused:?}");
                round_trip(TcpStream::connect(good).unwrap(), b"good");
            }
        };
        gmp::scope(|s| (0..8).for_each(|seed| _ = s.spawn(move || client(seed))));
    });
}

/// In a child, since another test's fork would share the sockets for a moment, or its bind take the port.
#[test]
fn a_port_is_free_as_soon_as_close_returns() {
    support::passes_in_child(&[], || {
        everywhere(|| {
            // Nothing else here binds this loopback address.
            let mut listener = TcpListener::bind("127.0.71.1:0").unwrap();
            let mut socket = UdpSocket::bind("127.0.71.1:0").unwrap();
            let (tcp, udp) = (listener.local_addr().unwrap(), socket.local_addr().unwrap());
            for round in 0..200 {
                let rebind = || {
                    gmp::sleep(Duration::from_micros(round));
                    listener.close().unwrap();
                    TcpListener::bind(tcp).unwrap()
                };
                let (accepted, next) = beside(|| listener.accept(), rebind);
                assert_eq!(kind(accepted), NotConnected);
                listener = next;
            }
            for _ in 0..5 {
                let mut next = None;
                let rebind = || next = Some(socket.close().and_then(|()| UdpSocket::bind(udp)).unwrap());
                assert_eq!(kind(woken_by(|| socket.recv(&mut [0; 8]), rebind)), NotConnected);
                socket = next.unwrap();
            }
        });
    });
}

#[test]
fn eight_acceptors_share_clones_of_a_dropped_listener() {
    support::run(2, || {
        let (listener, address) = listen();
        let accept_one = |_| {
            let clone = listener.try_clone().unwrap();
            gmp::spawn(move || read_all(clone.accept().unwrap().0)[0])
        };
        let acceptors: Vec<_> = (0..8).map(accept_one).collect();
        gmp::sleep(MOMENT);
        drop(listener);
        (0..8).for_each(|id| TcpStream::connect(address).unwrap().write_all(&[id]).unwrap());
        let mut served: Vec<u8> = acceptors.into_iter().map(|acceptor| acceptor.join().unwrap()).collect();
        served.sort();
        assert_eq!(served, [0, 1, 2, 3, 4, 5, 6, 7]);
    });
}

#[test]
fn accept_retried_at_the_descriptor_limit_starves_no_handler() {
    support::passes_in_child(&[], || {
        let runtime = gmp::Runtime::builder().procs(1).time_slice(Duration::from_secs(3600)).build().unwrap();
        runtime.run(|| {
            let (listener, address) = listen();
            let clients: Vec<_> = (0..50).map(|_| TcpStream::connect(address).unwrap()).collect();
            clients.iter().for_each(|mut client| client.write_all(b"x").unwrap());
            limit_descriptors(open_descriptors() + 3);
            let (mut accepted, mut refusals) = (0, 0);
            while accepted < clients.len() {
                match listener.accept() {
                    Ok((mut conn, _)) => {
                        accepted += 1;
                        gmp::spawn(move || {
                            gmp::sleep(Duration::from_millis(1));
                            conn.read_exact(&mut [0]).and_then(|()| conn.write_all(b"served")).unwrap();
                        });
                    }
                    Err(error) => {
                        assert_eq!(error.raw_os_error(), Some(libc::EMFILE));
                        refusals += 1;
                    }
                }
            }
            assert!(refusals > 0);
            clients.iter().for_each(|client| assert_eq!(read_all(client), b"served"));
        });
    });
}

#[test]
fn close_works_at_the_descriptor_limit() {
    support::passes_in_child(&[], || {
        support::run(1, || {
            let ((listener, address), (conn, peer)) = (listen(), pair());
            limit_descriptors(64);
            let hoard: Vec<_> = std::iter::from_fn(|| UdpSocket::bind(ANY_PORT).ok()).collect();
            assert_eq!(kind(woken_by(|| (&conn).read(&mut [0; 8]), || conn.close().unwrap())), NotConnected);
            assert_eq!(read_all(&peer), b"");
            listener.close().unwrap();
            drop(hoard);
            TcpListener::bind(address).unwrap();
        });
    });
}

/// Sends what `ending` sends while the reader is parked, and again with the reader not yet started.
fn reads_after(ending: impl Fn(TcpStream) -> Option<TcpStream> + Sync, reader: impl Fn(&TcpStream) + Sync) {
    everywhere(|| {
        let ((conn, peer), mut kept) = (pair(), None);
        woken_by(|| reader(&conn), || kept = ending(peer));
        let (conn, peer) = pair();
        let _kept = ending(peer);
        reader(&conn);
    });
}

#[test]
fn data_and_fin_arrive_together() {
    let ending = |mut peer: TcpStream| {
        SockRef::from(&peer).set_tcp_cork(true).unwrap();
        peer.write_all(b"all of it").and_then(|()| peer.shutdown(Shutdown::Write)).unwrap();
        Some(peer)
    };
    reads_after(ending, |conn| assert_eq!(read_all(conn), b"all of it"));
}

#[test]
fn data_and_a_reset_arrive_together() {
    let ending = |mut peer: TcpStream| {
        peer.write_all(b"some").unwrap();
        reset(peer);
        None
    };
    reads_after(ending, |mut conn| assert_eq!(kind(conn.read_to_end(&mut Vec::new())), ConnectionReset));
}

#[test]
fn a_read_that_stops_at_urgent_data_is_followed_by_the_rest() {
    let ending = |mut peer: TcpStream| {
        peer.set_nodelay(true).unwrap();
        SockRef::from(&peer).send_out_of_band(b"before!").unwrap();
        peer.write_all(b"after").unwrap();
        Some(peer)
    };
    reads_after(ending, |mut conn| {
        let (mut buf, mut filled) = ([0; 64], 0);
        while filled < 11 {
            filled += conn.read(&mut buf[filled..]).unwrap();
        }
        assert_eq!(&buf[..filled], b"beforeafter");
    });
}

#[test]
fn a_read_that_stops_at_a_passed_descriptor_is_followed_by_the_rest() {
    everywhere(|| {
        let (mut conn, mut peer) = UnixStream::pair().unwrap();
        let writer = || {
            let length = size_of::<libc::cmsghdr>() + size_of::<i32>();
            let fields = [libc::SOL_SOCKET, libc::SCM_RIGHTS, libc::STDERR_FILENO, 0].map(i32::to_ne_bytes);
            let control = [&length.to_ne_bytes()[..], fields.as_flattened()].concat();
            let data = [IoSlice::new(b"before")];
            SockRef::from(&peer)
                .sendmsg(&MsgHdr::new().with_buffers(&data).with_control(&control), 0)
                .unwrap();
            peer.write_all(b"after").unwrap();
        };
        let counts = woken_by(|| [(); 2].map(|()| conn.read(&mut [0; 64]).unwrap()), writer);
        assert_eq!(counts, [6, 5]);
    });
}

#[test]
fn a_read_that_will_not_wait_still_looks_after_a_short_read() {
    everywhere(|| {
        let (mut conn, mut peer) = pair();
        peer.set_nodelay(true).unwrap();
        for round in 0..100 {
            conn.set_nonblocking(round % 2 == 0).unwrap();
            conn.set_read_timeout(Some(Duration::from_nanos(1))).unwrap();
            peer.write_all(b"abc").unwrap();
            while conn.peek(&mut [0]).is_err() {}
            assert_eq!(conn.read(&mut [0; 8]).unwrap(), 3);
        }
    });
}

/// A connection whose every read so far has had to wait, and has then filled its buffer exactly.
fn after_exact_reads() -> (TcpStream, TcpStream) {
    let (mut conn, mut peer) = pair();
    peer.set_nodelay(true).unwrap();
    for _ in 0..40 {
        conn.set_nonblocking(true).unwrap();
        assert_eq!(kind(conn.read(&mut [0; 4])), io::ErrorKind::WouldBlock);
        conn.set_nonblocking(false).unwrap();
        peer.write_all(b"four").and_then(|()| conn.read_exact(&mut [0; 4])).unwrap();
    }
    (conn, peer)
}

#[test]
fn what_follows_an_exact_read_is_not_missed() {
    everywhere(|| {
        let (conn, mut peer) = after_exact_reads();
        let read_thrice = || [(); 3].map(|()| (&conn).read(&mut [0; 4]).unwrap());
        assert_eq!(woken_by(read_thrice, || peer.write_all(b"four and 2").unwrap()), [4, 4, 2]);

        let (conn, mut peer) = after_exact_reads();
        let read_twice = || [(); 2].map(|()| (&conn).read(&mut [0; 4]).unwrap());
        assert_eq!(woken_by(read_twice, move || peer.write_all(b"last").unwrap()), [4, 0]);
    });
}

#[test]
fn random_writes_and_reads_lose_nothing() {
    everywhere(|| {
        let ((mut conn, mut peer), bytes) = (pair(), noise(3, 300_000));
        peer.set_nodelay(true).unwrap();
        let writer = || {
            let (mut random, mut rest) = (fastrand::Rng::with_seed(4), &bytes[..]);
            while !rest.is_empty() {
                peer.write_all(rest.split_off(..random.usize(1..=rest.len().min(200))).unwrap()).unwrap();
                if random.bool() {
                    gmp::yield_now();
                }
            }
        };
        // The writer stays connected, so no final event can make up for a lost one.
        let reader = || {
            let (mut random, mut received, mut buf) =
                (fastrand::Rng::with_seed(5), Vec::<u8>::new(), [0; 400]);
            while received.len() < bytes.len() {
                let count = conn.read(&mut buf[..random.usize(1..=400)]).unwrap();
                received.extend(&buf[..count]);
            }
            received
        };
        assert!(beside(reader, writer).0 == bytes);
    });
}

#[test]
fn an_always_ready_socket_starves_nobody() {
    let runtime = gmp::Runtime::builder().procs(1).time_slice(Duration::from_secs(3600)).build().unwrap();
    let body = || {
        let ((conn, mut peer), slept) = (pair(), AtomicBool::new(false));
        peer.write_all(b"x").unwrap();
        let spin = || {
            while !slept.load(SeqCst) {
                assert_eq!(conn.peek(&mut [0]).unwrap(), 1);
            }
        };
        woken_by(spin, || slept.store(true, SeqCst));
    };
    support::watchdog(|| runtime.run(body));
}

#[test]
fn a_slow_resolver_stalls_no_p() {
    struct Slow(std::sync::mpsc::Receiver<SocketAddr>);
    impl ToSocketAddrs for Slow {
        type Iter = std::vec::IntoIter<SocketAddr>;

        fn to_socket_addrs(&self) -> io::Result<Self::Iter> {
            Ok(vec![self.0.recv().unwrap()].into_iter())
        }
    }
    support::run(1, || {
        let ((_listener, address), (answer, lookup)) = (listen(), std::sync::mpsc::channel());
        let conn = woken_by(|| TcpStream::connect(Slow(lookup)), || answer.send(address).unwrap());
        assert_eq!(conn.unwrap().peer_addr().unwrap(), address);
    });
}

#[test]
fn writing_to_a_dead_peer_raises_no_sigpipe() {
    support::passes_in_child(&[], || {
        // SAFETY: the default action needs no handler.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        let (mut conn, _peer) = pair();
        conn.shutdown(Shutdown::Write).unwrap();
        assert_eq!(kind(conn.write(b"x")), io::ErrorKind::BrokenPipe);
        assert_eq!(kind(conn.write_vectored(&[IoSlice::new(b"x")])), io::ErrorKind::BrokenPipe);
        let (mut lonely, peer) = UnixStream::pair().unwrap();
        drop(peer);
        assert_eq!(kind(lonely.write(b"x")), io::ErrorKind::BrokenPipe);

        let ((mut client, front), (back, _server)) = (pair(), pair());
        std::thread::spawn(move || client.write_all(&vec![0; 64 << 20]));
        let copy = || gmp::net::copy_bidirectional(&front, &back);
        assert_eq!(
            kind(woken_by(copy, || back.shutdown(Shutdown::Write).unwrap())),
            io::ErrorKind::BrokenPipe
        );
    });
}
