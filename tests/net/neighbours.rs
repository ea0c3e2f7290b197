//! Other processes that share a descriptor: the programs around this one, and forked children.

use crate::support;
use crate::util::*;
use gmp::net::{Pollable, TcpStream};
use std::fs::File;
use std::io::ErrorKind::{TimedOut, WouldBlock};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::time::Instant;

/// A pseudo-terminal's slave and master.
fn terminal() -> (OwnedFd, OwnedFd) {
    let (mut master, mut slave, null) = (0, 0, std::ptr::null_mut::<()>());
    // SAFETY: the null arguments are optional, and the two descriptors are new.
    unsafe {
        assert_eq!(libc::openpty(&mut master, &mut slave, null.cast(), null.cast(), null.cast()), 0);
        (OwnedFd::from_raw_fd(slave), OwnedFd::from_raw_fd(master))
    }
}

/// The flag is looked at while the `Pollable` lives, so it is right however the process ends.
#[test]
fn standard_input_keeps_its_blocking_mode() {
    support::passes_in_child(&[], || {
        let kinds: [fn() -> (OwnedFd, OwnedFd); 4] = [
            || io::pipe().map(|(reader, writer)| (reader.into(), writer.into())).unwrap(),
            || std::os::unix::net::UnixStream::pair().map(|(a, b)| (a.into(), b.into())).unwrap(),
            terminal,
            || Some(terminal()).map(|(slave, master)| (master, slave)).unwrap(),
        ];
        everywhere(|| {
            for (input, feeder) in kinds.map(|open| open()) {
                // SAFETY: nothing else in this child uses standard input.
                assert_eq!(unsafe { libc::dup2(input.as_raw_fd(), 0) }, 0);
                let mut stdin = Pollable::new(io::stdin().as_fd().try_clone_to_owned().unwrap()).unwrap();
                assert!(!is_nonblocking(&input));
                stdin.set_read_timeout(Some(MOMENT)).unwrap();
                assert_eq!(kind(stdin.read(&mut [0; 8])), WouldBlock);
                stdin.set_read_timeout(None).unwrap();
                let (mut feeder, mut first) = (File::from(feeder), [0]);
                woken_by(|| stdin.read_exact(&mut first).unwrap(), || feeder.write_all(b"y\n").unwrap());
                assert_eq!((&first, is_nonblocking(&input)), (b"y", false));
            }
        });
    });
}

#[test]
fn an_inherited_pipe_keeps_its_mode_and_obeys_deadlines() {
    // Out of descriptors, the pipe cannot be opened a second time.
    for spare_descriptors in ["100", "0"] {
        support::passes_in_child(&[("SPARE", spare_descriptors)], || {
            support::run(2, || {
                let (mut reader, writer) = io::pipe().unwrap();
                // SAFETY: the descriptor is open. Without `FD_CLOEXEC` it is as one that was inherited.
                assert_eq!(unsafe { libc::fcntl(writer.as_raw_fd(), libc::F_SETFD, 0) }, 0);
                limit_descriptors(std::env::var("SPARE").unwrap().parse().unwrap());
                let (mut output, bytes) = (Pollable::new(writer).unwrap(), noise(1, 1 << 20));
                limit_descriptors(100);
                assert!(!is_nonblocking(&output));
                output.set_deadline(Some(Instant::now() + 10 * MOMENT)).unwrap();
                let written = output.write(&bytes).unwrap();
                assert_eq!(kind(output.write(&bytes)), TimedOut);
                output.close().unwrap();
                assert!(read_all(&mut reader) == bytes[..written]);
            });
        });
    }
}

/// Runs `body` in a forked child, which must succeed.
fn in_forked_child(body: impl FnOnce() -> bool) {
    // SAFETY: the child runs only `body`, and ends without running destructors or exit handlers.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(support::patience().as_secs() as u32 / 4);
            let passed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).unwrap_or(false);
            libc::_exit(i32::from(!passed));
        }
        let mut status = 0;
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
}

#[test]
fn what_a_forked_child_does_with_its_sockets_does_not_reach_the_parent() {
    support::passes_in_child(&[], || {
        let runtime = support::runtime(2);
        let endings: [fn(TcpStream); 3] = [drop, |it| it.close().unwrap(), |it| drop(it.into_std())];
        for ending in endings {
            let ((conn, peer), (listener, address), (pipe, _writer)) =
                (pair(), listen(), io::pipe().unwrap());
            let pipe = Pollable::new(pipe).unwrap();
            // A socket that other code has had is deregistered by hand.
            _ = conn.as_raw_fd();
            let read = |conn: &TcpStream| {
                let read = || woken_by(|| { conn }.read(&mut [0; 8]), || (&peer).write_all(b"!").unwrap());
                assert_eq!(runtime.run(read).unwrap(), 1);
            };
            conn.set_read_timeout(Some(support::patience() / 4)).unwrap();
            read(&conn);
            let mut copies = Some((conn, listener, pipe));
            in_forked_child(|| {
                let (conn, listener, pipe) = copies.take().unwrap();
                conn.set_deadline(Some(Instant::now() + MOMENT)).unwrap();
                let timed_out = kind((&conn).read(&mut [0])) == TimedOut;
                ending(conn);
                drop(pipe);
                timed_out && listener.close().is_ok()
            });
            let ((conn, listener, pipe), start) = (copies.unwrap(), Instant::now());
            read(&conn);
            assert!(start.elapsed() < support::patience() / 4, "only the timeout ended the read");
            assert!(TcpStream::connect(address).is_ok() && listener.accept().is_ok());
            assert!(is_nonblocking(&pipe));
        }
    });
}

#[test]
fn a_forked_child_has_signals_of_its_own() {
    use gmp::signal::{SIGUSR1, SIGWINCH, notify};
    support::passes_in_child(&[], || {
        // SAFETY: no preconditions.
        let raise = |signal| unsafe { libc::raise(signal) } == 0;
        let parents = notify(&[SIGUSR1, SIGWINCH]).unwrap();
        in_forked_child(|| {
            let own = notify(&[SIGUSR1]).unwrap();
            // The second has its usual effect again, which is none.
            raise(SIGWINCH) && raise(SIGUSR1) && own.recv() == Ok(SIGUSR1)
        });
        assert!(raise(SIGWINCH));
        assert_eq!(parents.recv(), Ok(SIGWINCH));
    });
}

#[test]
#[cfg(target_os = "linux")]
fn the_end_of_a_stream_is_found_on_a_host_that_does_not_report_it() {
    support::passes_in_child(&[(crate::imitation::NO_RDHUP, "1")], || {
        support::run(1, || {
            let (conn, mut peer) = pair();
            conn.set_read_timeout(Some(support::patience() / 4)).unwrap();
            let last_words = move || peer.write_all(b"bye").unwrap();
            let start = Instant::now();
            assert_eq!(woken_by(|| read_all(&conn), last_words), b"bye");
            assert!(start.elapsed() < support::patience() / 4, "only the timeout ended the read");
        });
    });
}
