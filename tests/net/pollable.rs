//! `Pollable`.

use crate::support;
use crate::util::*;
use gmp::net::Pollable;
use std::io::ErrorKind::{BrokenPipe, InvalidInput, NotConnected, TimedOut, WouldBlock};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

fn pipe() -> (Pollable, Pollable) {
    let (reader, writer) = io::pipe().unwrap();
    (Pollable::new(reader).unwrap(), Pollable::new(writer).unwrap())
}

#[test]
fn a_child_filters_more_than_its_pipes_hold() {
    everywhere(|| {
        let mut child = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut input = Pollable::new(child.stdin.take().unwrap()).unwrap();
        let (output, bytes) = (Pollable::new(child.stdout.take().unwrap()).unwrap(), &noise(7, 2 << 20));
        assert!(beside(|| read_all(output), move || input.write_all(bytes).unwrap()).0 == *bytes);
        assert!(child.wait().unwrap().success());
    });
}

#[test]
fn either_end_of_a_pipe_sees_the_other_go() {
    everywhere(|| {
        let (reader, writer) = pipe();
        assert_eq!(woken_by(|| read_all(reader), || writer.close().unwrap()), b"");
        let (reader, mut writer) = pipe();
        assert_eq!(kind(woken_by(|| writer.write_all(&vec![0; 4 << 20]), || drop(reader))), BrokenPipe);
    });
}

#[test]
fn waits_end_as_on_a_socket() {
    everywhere(|| {
        let (reader, _writer) = pipe();
        let read = || kind((&reader).read(&mut [0; 8]));
        assert_eq!(kind(reader.set_read_timeout(Some(Duration::ZERO))), InvalidInput);
        reader.set_read_timeout(Some(MOMENT)).unwrap();
        assert_eq!((reader.read_timeout().unwrap(), reader.write_timeout().unwrap()), (Some(MOMENT), None));
        assert_eq!(read(), WouldBlock);
        reader.set_read_timeout(Some(Duration::MAX)).unwrap();
        assert_eq!(woken_by(read, || reader.set_deadline(Some(Instant::now())).unwrap()), TimedOut);
        reader.set_deadline(None).unwrap();
        assert_eq!(woken_by(read, || reader.try_clone().unwrap().close().unwrap()), NotConnected);
        let (_reader, mut writer) = pipe();
        writer.set_write_timeout(Some(MOMENT)).unwrap();
        assert_eq!(kind(writer.write_all(&vec![0; 4 << 20])), WouldBlock);
    });
}

#[test]
fn a_shared_descriptor_gets_its_blocking_mode_back() {
    let endings: [fn(Pollable); 3] = [drop, |it| it.close().unwrap(), |it| drop(OwnedFd::from(it))];
    for ending in endings {
        let (original, _writer) = io::pipe().unwrap();
        let pollable = Pollable::new(original.try_clone().unwrap()).unwrap();
        assert!(is_nonblocking(&original));
        ending(pollable);
        assert!(!is_nonblocking(&original));
    }
}

#[test]
fn a_regular_file_is_always_ready() {
    everywhere(|| {
        let (dir, bytes) = (TempDir::new(), noise(8, 100_000));
        Pollable::new(std::fs::File::create(dir.join("file")).unwrap()).unwrap().write_all(&bytes).unwrap();
        assert!(read_all(Pollable::new(std::fs::File::open(dir.join("file")).unwrap()).unwrap()) == bytes);
    });
}

#[test]
fn waiting_readers_hold_no_threads() {
    support::run(1, || {
        let start = |(reader, writer): (Pollable, Pollable)| (gmp::spawn(move || read_all(reader)), writer);
        let pipes: Vec<_> = (0..100).map(|_| start(pipe())).collect();
        gmp::sleep(5 * MOMENT);
        assert!(gmp::stats().threads < 20, "{:?}", gmp::stats());
        for (reader, mut writer) in pipes {
            writer.write_all(b"bye").unwrap();
            drop(writer);
            assert_eq!(reader.join().unwrap(), b"bye");
        }
    });
}
