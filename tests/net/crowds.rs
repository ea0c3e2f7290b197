//! Many waiters on one descriptor, and what a burst of sockets leaves behind.

use crate::support;
use crate::util::*;
use gmp::net::UdpSocket;
use gmp::net::unix::UnixStream;
use std::io::ErrorKind::{TimedOut, WouldBlock};
use std::io::{Read, Write};
use std::time::Instant;

#[test]
fn one_event_serves_every_reader_that_it_has_data_for() {
    for procs in [1, 2] {
        support::run(procs, || {
            let (conn, mut peer) = UnixStream::pair().unwrap();
            gmp::scope(|s| {
                let readers: Vec<_> = (0..300).map(|_| s.spawn(|| (&conn).read(&mut [0]).unwrap())).collect();
                for bytes in [1, 150, 49] {
                    gmp::sleep(MOMENT);
                    peer.write_all(&vec![0; bytes]).unwrap();
                }
                let finished = || readers.iter().filter(|reader| reader.is_finished()).count();
                support::eventually("200 readers are served", || finished() == 200);
                drop(peer);
                assert_eq!(readers.into_iter().map(|reader| reader.join().unwrap()).sum::<usize>(), 200);
            });
        });
    }
}

#[test]
fn readers_that_time_out_leave_the_rest_waiting() {
    support::run(2, || {
        let socket = UdpSocket::bind(ANY_PORT).unwrap();
        gmp::scope(|s| {
            let read = || socket.recv(&mut [0; 8]).map_err(|error| error.kind());
            socket.set_read_timeout(Some(MOMENT)).unwrap();
            let impatient: Vec<_> = (0..500).map(|_| s.spawn(read)).collect();
            assert!(impatient.into_iter().all(|reader| reader.join().unwrap() == Err(WouldBlock)));
            socket.set_read_timeout(None).unwrap();
            let patient: Vec<_> = (0..50).map(|_| s.spawn(read)).collect();
            gmp::sleep(MOMENT);
            (0..20).for_each(|_| _ = socket.send_to(b"!", socket.local_addr().unwrap()).unwrap());
            support::eventually("20 are served", || {
                patient.iter().filter(|it| it.is_finished()).count() == 20
            });
            socket.set_deadline(Some(Instant::now() + MOMENT)).unwrap();
            let results = patient.into_iter().map(|reader| reader.join().unwrap());
            assert_eq!(results.filter(|result| *result == Err(TimedOut)).count(), 30);
        });
    });
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn a_burst_of_sockets_gives_its_memory_back() {
    support::passes_in_child(&[], || {
        let count = limit_descriptors(8_200) - 200;
        // SAFETY: no preconditions.
        let allocated =
            || Some(unsafe { libc::mallinfo2() }).map(|info| info.uordblks + info.hblkhd).unwrap();
        support::run(1, || {
            let waited_for = || {
                let socket = UdpSocket::bind(ANY_PORT).unwrap();
                socket.set_read_timeout(Some(std::time::Duration::from_micros(1))).unwrap();
                assert_eq!(kind(socket.recv(&mut [0])), WouldBlock);
                socket
            };
            let (_survivor, before) = (waited_for(), allocated());
            let burst: Vec<_> = (0..count).map(|_| waited_for()).collect();
            let peak = allocated().saturating_sub(before);
            drop(burst);
            let kept = allocated().saturating_sub(before);
            assert!(kept <= peak / 10, "{kept} of {peak} bytes are kept");
        });
    });
}
