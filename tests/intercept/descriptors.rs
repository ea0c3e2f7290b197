//! Descriptors that are closed, replaced, reused or shared while a call waits.

use crate::parking::{gives_one, unix};
use crate::support::{eventually, open_descriptors, watchdog};
use crate::util::*;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd};
use std::process::{Command, Stdio};

fn read_byte(fd: i32) -> Result<(usize, u8), i32> {
    let mut byte = [0];
    read(fd, &mut byte).map(|count| (count, byte[0]))
}

/// sysmon takes the lowest free number whenever it reads a file in `/proc`, so tests reuse this one.
const HIGH_NUMBER: i32 = 500;

fn renumbered(file: impl Into<OwnedFd>) -> OwnedFd {
    // SAFETY: it takes no pointer.
    let moved = owned(unsafe { libc::fcntl(file.into().as_raw_fd(), libc::F_DUPFD, HIGH_NUMBER) });
    assert_eq!(moved.as_raw_fd(), HIGH_NUMBER);
    moved
}

#[test]
fn a_read_keeps_its_file_when_the_number_is_closed_and_reused() {
    alone(|| {
        run(1, || {
            let (own, mut peer) = unix();
            let (own, number) = (renumbered(own), HIGH_NUMBER);
            let readers = [(); 3].map(|()| gmp::spawn(move || read_byte(number)));
            until_parked(3, "read");
            let before = open_descriptors();
            drop(own);
            let (next, mut next_peer) = unix();
            let _next = renumbered(next);
            let next_reader = gmp::spawn(move || read_byte(number));
            until_parked(4, "read");

            next_peer.write_all(&[2; 4]).unwrap();
            assert_eq!(next_reader.join().unwrap(), Ok((1, 2)));
            peer.write_all(&[1; 3]).unwrap();
            assert_eq!(readers.map(|reader| reader.join().unwrap()), [Ok((1, 1)); 3]);
            assert_eq!(peer.read(&mut [0]).unwrap(), 0, "the last call's end closes the file");
            assert_eq!(open_descriptors(), before + 1);
        });
    });
}

#[test]
fn a_write_goes_on_to_its_file_when_a_plain_thread_replaces_the_number() {
    run(2, || {
        let ((own, mut peer), (other, mut other_peer)) = (unix(), unix());
        let number = own.as_raw_fd();
        let writer = gmp::spawn(move || write(number, &vec![7; 1 << 20]));
        until_parked(1, "write");
        // SAFETY: `own` goes on owning the number.
        std::thread::spawn(move || assert_eq!(unsafe { libc::dup2(other.as_raw_fd(), number) }, number))
            .join()
            .unwrap();
        peer.read_exact(&mut vec![0; 1 << 20]).unwrap();
        assert_eq!(writer.join().unwrap(), Ok(1 << 20));
        other_peer.set_nonblocking(true).unwrap();
        assert_eq!(other_peer.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    });
}

#[test]
fn a_number_that_is_closed_unseen_serves_its_next_file() {
    alone(|| {
        run(1, || {
            let number = renumbered(file_of(b"x")).into_raw_fd();
            assert_eq!(read_byte(number), Ok((1, b'x')));
            // A file, a pipe and a socket follow each other under one number.
            for is_pipe in [true, false, true] {
                let (own, peer): (OwnedFd, OwnedFd) = match is_pipe {
                    true => std::io::pipe().map(|(own, peer)| (own.into(), peer.into())).unwrap(),
                    false => Some(unix()).map(|(own, peer)| (own.into(), peer.into())).unwrap(),
                };
                unseen::replace(number, own);
                // One call may hold its thread, on the old belief that this is a file.
                for must_park in [false, true] {
                    let reader = gmp::spawn(move || read_byte(number));
                    if must_park {
                        until_parked(1, "read")
                    } else {
                        gmp::sleep(50 * MS)
                    }
                    write(peer.as_raw_fd(), &[7]).unwrap();
                    assert_eq!(reader.join().unwrap(), Ok((1, 7)));
                }
            }
        });
    });
}

#[test]
fn each_byte_reaches_one_reader_of_any_kind_on_any_duplicate() {
    watchdog(|| {
        let (runtimes, (own, mut peer)) = ([runtime(2), runtime(1)], unix());
        let (duplicate, bytes) = (own.try_clone().unwrap(), 2000);
        let count =
            |fd| move || std::iter::from_fn(|| read_byte(fd).ok().filter(|&(count, _)| count == 1)).count();
        let numbers = [own.as_raw_fd(), duplicate.as_raw_fd()];
        let goroutines: Vec<_> =
            (0..12).map(|index| runtimes[index % 2].spawn(count(numbers[index / 6]))).collect();
        let thread = std::thread::spawn(count(numbers[0]));
        (0..bytes).for_each(|_| gives_one(&mut peer));
        peer.shutdown(std::net::Shutdown::Write).unwrap();
        let by_goroutines: usize = goroutines.into_iter().map(|reader| reader.join().unwrap()).sum();
        assert_eq!(by_goroutines + thread.join().unwrap(), bytes);
    });
}

#[test]
fn a_reader_and_a_writer_wait_on_one_socket() {
    run(1, || {
        let (own, mut peer) = unix();
        let (number, filling) = (own.as_raw_fd(), fill(own.as_raw_fd()));
        let (reader, writer) =
            (gmp::spawn(move || read_byte(number)), gmp::spawn(move || write(number, &[1])));
        until_parked(1, "read");
        until_parked(1, "write");
        peer.read_exact(&mut vec![0; filling + 1]).unwrap();
        assert_eq!((writer.join().unwrap(), reader.is_finished()), (Ok(1), false));
        gives_one(&peer);
        assert_eq!(reader.join().unwrap(), Ok((1, 7)));
    });
}

#[test]
fn another_process_finds_a_shared_descriptor_blocking() {
    run(2, || {
        let (own, mut peer) = unix();
        let number = own.as_raw_fd();
        let reader = gmp::spawn(move || read_byte(number));
        until_parked(1, "read");
        let mut head = Command::new("head");
        let head = head
            .arg("-c1")
            .stdin(OwnedFd::from(own.try_clone().unwrap()))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        gmp::sleep(30 * MS);
        peer.write_all(&[7, 7]).unwrap();
        assert_eq!((head.wait_with_output().unwrap().stdout, reader.join().unwrap()), (vec![7], Ok((1, 7))));
    });
}

/// As those of tokio runtimes that handle signals do. Linux lets the poller nest only 500 of them.
#[test]
fn epoll_sets_that_share_a_file_all_park() {
    let wait_in_all = || {
        let (shared, count) = (eventfd(), if is_on() { 520 } else { 5 });
        let sets: Vec<_> = (0..count).map(|_| epoll(shared.as_raw_fd(), libc::POLLIN).unwrap()).collect();
        // SAFETY: there is room for one event.
        let wait =
            |set: i32, millis| move || unsafe { libc::epoll_wait(set, &mut std::mem::zeroed(), 1, millis) };
        for (millis, expected) in [(5, 0), (-1, 1), (-1, 1)] {
            let waiters: Vec<_> = sets.iter().map(|set| gmp::spawn(wait(set.as_raw_fd(), millis))).collect();
            if millis < 0 {
                until_parked(count, "epoll_wait");
                write(shared.as_raw_fd(), &1u64.to_ne_bytes()).unwrap();
            }
            waiters.into_iter().for_each(|waiter| assert_eq!(waiter.join().unwrap(), expected));
            if millis < 0 {
                read(shared.as_raw_fd(), &mut [0; 8]).unwrap();
            }
        }
    };
    alone(|| run(2, wait_in_all));
}

#[test]
fn acceptors_share_a_listener() {
    run(2, || {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        gmp::scope(|scope| {
            for _ in 0..20 {
                scope.spawn(|| (0..5).for_each(|_| gives_one(listener.accept().unwrap().0)));
            }
            until_parked(20, "accept4");
            for _ in 0..100 {
                let stream = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
                assert_eq!(read_byte(stream.as_raw_fd()), Ok((1, 7)));
            }
        });
    });
}

#[test]
fn a_socket_of_gmps_can_be_polled_by_its_number() {
    run(1, || {
        let (mut own, peer) = gmp::net::unix::UnixStream::pair().unwrap();
        let mut entry = libc::pollfd { fd: own.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        let reader = gmp::spawn(move || (own.read(&mut [0]).unwrap(), own));
        // SAFETY: it is one live entry.
        let poller = gmp::spawn(move || unsafe { libc::poll(&mut entry, 1, -1) });
        until_parked(1, "poll");
        (&peer).write_all(&[7, 7]).unwrap();
        assert_eq!((poller.join().unwrap(), reader.join().unwrap().0), (1, 1));
    });
}

/// Both would have the same registration. The socket's own wait comes first in one round, and second in the other.
#[test]
fn a_socket_of_gmps_and_a_poll_of_its_number_keep_their_wake_ups() {
    run(1, || {
        let (own, peer) = gmp::net::unix::UnixStream::pair().unwrap();
        for _ in 0..2 {
            let mut entry = libc::pollfd { fd: own.as_raw_fd(), events: libc::POLLIN, revents: 0 };
            gmp::scope(|scope| {
                // SAFETY: it is one live entry.
                let poller = scope.spawn(move || unsafe { libc::poll(&mut entry, 1, -1) });
                until_parked(1, "poll");
                let reader = scope.spawn(|| (&own).read(&mut [0]).unwrap());
                gmp::sleep(5 * MS);
                (&peer).write_all(&[7, 7]).unwrap();
                assert_eq!((poller.join().unwrap(), reader.join().unwrap()), (1, 1));
            });
            (&own).read_exact(&mut [0]).unwrap();
        }
    });
}

#[test]
fn polls_for_the_rarer_events_share_a_socket() {
    run(1, || {
        let (own, peer) = unix();
        let poll = |events| {
            let mut entry = libc::pollfd { fd: own.as_raw_fd(), events, revents: 0 };
            // SAFETY: it is one live entry.
            gmp::spawn(move || (unsafe { libc::poll(&mut entry, 1, -1) }, entry.revents).1)
        };
        let [input, normal, hang_up] = [libc::POLLIN, libc::POLLRDNORM, libc::POLLRDHUP].map(poll);
        until_parked(3, "poll");
        gives_one(&peer);
        assert_eq!((input.join().unwrap(), normal.join().unwrap()), (libc::POLLIN, libc::POLLRDNORM));
        peer.shutdown(std::net::Shutdown::Write).unwrap();
        assert_eq!(hang_up.join().unwrap(), libc::POLLRDHUP);
    });
}

#[test]
fn the_readers_of_a_dropped_runtime_take_nothing_from_others() {
    watchdog(|| {
        let ((own, peer), dropped, kept) = (unix(), runtime(1), runtime(1));
        let number = own.as_raw_fd();
        if !kept.run(is_on) {
            return crate::support::skip("a real thread goes on reading");
        }
        (0..3).for_each(|_| drop(dropped.spawn(move || read_byte(number))));
        dropped.run(|| until_parked(3, "read"));
        let earlier = kept.spawn(move || read_byte(number));
        kept.run(|| until_parked(1, "read"));
        drop(dropped);
        // This one's poller gets the descriptor numbers of the dropped one's.
        let successor = runtime(1);
        let later = successor.spawn(move || read_byte(number));
        successor.run(|| until_parked(1, "read"));
        (&peer).write_all(&[7, 7]).unwrap();
        assert_eq!([earlier, later].map(|reader| reader.join().unwrap()), [Ok((1, 7)); 2]);
        drop(own);
        eventually("the peer sees the end", || write(peer.as_raw_fd(), &[]) == Err(libc::EPIPE));
    });
}
