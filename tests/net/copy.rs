//! `copy_bidirectional`.

use crate::support;
use crate::util::*;
use gmp::net::unix::UnixStream;
use gmp::net::{Shutdown, TcpStream, copy_bidirectional};
use socket2::SockRef;
use std::io::ErrorKind::{ConnectionReset, NotConnected, TimedOut};
use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

/// Client, the proxy's two sockets, and server.
fn chain() -> [TcpStream; 4] {
    let ((client, front), (back, server)) = (pair(), pair());
    [client, front, back, server]
}

fn send_and_finish(mut conn: &TcpStream, bytes: &[u8]) {
    conn.write_all(bytes).and_then(|()| conn.shutdown(Shutdown::Write)).unwrap();
}

#[test]
fn half_close_is_passed_on_while_the_answer_still_flows() {
    everywhere(|| {
        for (up, down) in [(0, 0), (1, 65_536), (65_537, 3), (5 << 20, 3 << 20)] {
            let ([client, front, back, server], question, answer) = (chain(), noise(1, up), noise(2, down));
            let peers = || {
                let asked = beside(|| read_all(&server), || send_and_finish(&client, &question)).0;
                let answered = beside(|| read_all(&client), || send_and_finish(&server, &answer)).0;
                assert!(asked == question && answered == answer);
            };
            assert_eq!(
                beside(|| copy_bidirectional(&front, &back), peers).0.unwrap(),
                (up as u64, down as u64)
            );
        }
    });
}

#[test]
fn many_bulk_copies_share_the_pipes_and_mix_nothing_up() {
    support::run(2, || {
        let (_server, address) = echo_server();
        let one = |seed| {
            let ((client, front), back, bytes) =
                (pair(), TcpStream::connect(address).unwrap(), noise(seed, 1 << 20));
            gmp::scope(|s| {
                let copy = s.spawn(|| copy_bidirectional(&front, &back));
                s.spawn(|| (&client).write_all(&bytes).and_then(|()| client.shutdown(Shutdown::Write)));
                if seed % 4 == 0 {
                    // This one fails with bytes in its pipe, which no other may then get.
                    (&client).read_exact(&mut vec![0; 200_000]).unwrap();
                    client.close().unwrap();
                } else {
                    assert!(read_all(&client) == bytes);
                    assert_eq!(copy.join().unwrap().unwrap(), (1 << 20, 1 << 20));
                }
            });
        };
        gmp::scope(|s| (0..80).for_each(|seed| _ = s.spawn(move || one(seed))));
    });
}

#[test]
fn bulk_passes_an_urgent_mark() {
    support::run(2, || {
        let ([client, front, back, server], bytes) = (chain(), noise(3, 1 << 20));
        let sender = || {
            (&client).write_all(&bytes).unwrap();
            while SockRef::from(&client).send_out_of_band(b"!").is_err() {
                gmp::sleep(Duration::from_millis(1));
            }
            send_and_finish(&client, &bytes);
        };
        server.shutdown(Shutdown::Write).unwrap();
        let peers = || assert!(beside(|| read_all(&server), sender).0 == bytes.repeat(2));
        assert_eq!(beside(|| copy_bidirectional(&front, &back), peers).0.unwrap(), (2 << 20, 0));
    });
}

#[test]
fn tcp_is_joined_to_a_unix_socket() {
    everywhere(|| {
        let ((client, front), (back, server), bytes) =
            (pair(), UnixStream::pair().unwrap(), noise(4, 1 << 20));
        let echo = move || io::copy(&mut &server, &mut &server).unwrap();
        let talk = || assert!(beside(|| read_all(&client), || send_and_finish(&client, &bytes)).0 == bytes);
        let counts = beside(|| copy_bidirectional(&front, &back), || beside(talk, echo)).0;
        assert_eq!(counts.unwrap(), (1 << 20, 1 << 20));
    });
}

#[test]
fn an_error_on_either_side_ends_both_directions() {
    everywhere(|| {
        let [client, front, back, server] = chain();
        assert_eq!(kind(woken_by(|| copy_bidirectional(&front, &back), || reset(server))), ConnectionReset);
        assert_eq!(read_all(client), b"");
        let [client, front, back, server] = chain();
        assert_eq!(kind(woken_by(|| copy_bidirectional(&front, &back), || reset(client))), ConnectionReset);
        assert_eq!(read_all(server), b"");
        let [_client, front, back, server] = chain();
        assert_eq!(
            kind(woken_by(|| copy_bidirectional(&front, &back), || front.close().unwrap())),
            NotConnected
        );
        assert_eq!(read_all(server), b"");
        let [_client, front, back, _server] = chain();
        back.set_deadline(Some(Instant::now() + MOMENT)).unwrap();
        assert_eq!(kind(copy_bidirectional(&front, &back)), TimedOut);
    });
}

#[test]
fn traffic_in_one_direction_keeps_the_other_from_timing_out() {
    support::run(2, || {
        let ([client, front, back, mut server], idle) = (chain(), 15 * MOMENT);
        front.set_read_timeout(Some(idle)).and(back.set_read_timeout(Some(idle))).unwrap();
        let trickle = || {
            let (start, mut last, mut longest_gap) = (Instant::now(), Instant::now(), Duration::ZERO);
            while start.elapsed() < 2 * idle {
                gmp::sleep(MOMENT);
                let before = Instant::now();
                _ = server.write_all(b"x").and_then(|()| (&client).read_exact(&mut [0]));
                longest_gap = longest_gap.max(std::mem::replace(&mut last, before).elapsed());
            }
            (last, longest_gap)
        };
        let ((result, ended), (last, longest_gap)) =
            beside(|| (copy_bidirectional(&front, &back), Instant::now()), trickle);
        assert_eq!(kind(result), TimedOut);
        // On a stalled machine the pair may really have been idle.
        assert!(ended >= last + idle || longest_gap >= idle);
    });
}

#[test]
fn a_peer_that_never_reads_meets_the_write_timeout() {
    everywhere(|| {
        let [client, front, back, _server] = chain();
        back.set_write_timeout(Some(MOMENT)).unwrap();
        let copy = move || copy_bidirectional(&front, &back);
        let (result, flooded) = beside(copy, || (&client).write_all(&vec![0; 256 << 20]));
        assert_eq!(kind(result), TimedOut);
        assert!(flooded.is_err(), "the copy took in more than the kernel's buffers hold");
    });
}

#[test]
fn pipes_are_optional_and_do_not_outlive_the_copy() {
    support::passes_in_child(&[], || {
        support::run(2, || {
            for at_the_limit in [false, true] {
                let ([client, front, back, server], bytes) = (chain(), noise(5, 8 << 20));
                let before = open_descriptors();
                limit_descriptors(64);
                let take_one = || at_the_limit.then(|| std::fs::File::open("/dev/null").ok())?;
                let hoard: Vec<_> = std::iter::from_fn(take_one).collect();
                server.shutdown(Shutdown::Write).unwrap();
                let peers =
                    || assert!(beside(|| read_all(&server), || send_and_finish(&client, &bytes)).0 == bytes);
                assert_eq!(beside(|| copy_bidirectional(&front, &back), peers).0.unwrap(), (8 << 20, 0));
                drop(hoard);
                assert_eq!(open_descriptors(), before);
            }
        });
    });
}
