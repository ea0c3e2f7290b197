//! Each family of calls parks: a crowd waits in it at once, without a thread each, and all get their results.

use crate::util::*;
use socket2::{Domain, Socket, Type};
use std::fs::File;
use std::io::{IoSlice, IoSliceMut, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::ptr::{null, null_mut};
use std::time::Instant;

const CROWD: usize = 12;

/// Has a crowd `wait` in `call`, each on its own `pair`'s first end, until `release` is given the second.
#[track_caller]
pub fn parks<A: Send, B>(
    call: &str,
    pair: impl Fn() -> (A, B) + Send,
    wait: impl Fn(A) + Send + Sync,
    release: impl Fn(B) + Send,
) {
    run(2, move || {
        gmp::scope(|scope| {
            let (wait, (own, peers)) = (&wait, (0..CROWD).map(|_| pair()).unzip::<_, _, Vec<_>, Vec<_>>());
            let waiters: Vec<_> = own.into_iter().map(|end| scope.spawn(move || wait(end))).collect();
            until_parked(CROWD, call);
            peers.into_iter().for_each(&release);
            waiters.into_iter().for_each(|waiter| waiter.join().unwrap());
        });
    });
}

pub fn unix() -> (UnixStream, UnixStream) {
    UnixStream::pair().unwrap()
}

fn tcp() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0)
}

fn pipe() -> (std::io::PipeReader, std::io::PipeWriter) {
    std::io::pipe().unwrap()
}

fn as_files((own, peer): (OwnedFd, OwnedFd)) -> (File, File) {
    (own.into(), peer.into())
}

fn takes_one(mut from: impl Read) {
    let mut buffer = [0; 8];
    assert_eq!((from.read(&mut buffer).unwrap(), buffer[0]), (1, 7));
}

pub fn gives_one(mut to: impl Write) {
    to.write_all(&[7]).unwrap();
}

const LARGE: usize = 1 << 20;

fn writes_at_once(mut to: impl Write) {
    assert_eq!(to.write(&vec![7; LARGE]).unwrap(), LARGE);
}

fn reads_all(mut from: impl Read) {
    let mut all = vec![0; LARGE];
    from.read_exact(&mut all).unwrap();
    assert!(all == vec![7; LARGE]);
}

#[test]
fn reads_from_sockets() {
    parks("recv", tcp, takes_one, gives_one);
    parks(
        "read",
        || Some(unix()).map(|(own, peer)| (File::from(OwnedFd::from(own)), peer)).unwrap(),
        takes_one,
        gives_one,
    );
    let vectored =
        |mut own: TcpStream| assert_eq!(own.read_vectored(&mut [IoSliceMut::new(&mut [0; 4])]).unwrap(), 1);
    parks("readv", tcp, vectored, gives_one);
    let udp = || UdpSocket::bind("127.0.0.1:0").map(|own| (own.try_clone().unwrap(), own)).unwrap();
    let from_itself =
        |own: UdpSocket| assert_eq!(own.recv_from(&mut [0]).unwrap(), (1, own.local_addr().unwrap()));
    parks("recvfrom", udp, from_itself, |peer| _ = peer.send_to(&[7], peer.local_addr().unwrap()).unwrap());
}

#[test]
fn reads_from_pipes_terminals_and_eventfds() {
    parks("read", pipe, takes_one, gives_one);
    // Closing the master side would discard the input.
    let terminals =
        || Some(as_files(terminal())).map(|(own, peer)| ((own, peer.try_clone().unwrap()), peer)).unwrap();
    parks("read", terminals, |(own, _master)| takes_one(own), gives_one);
    let counters = || Some(eventfd()).map(|own| as_files((own.try_clone().unwrap(), own))).unwrap();
    let count = |mut own: File| assert_eq!(own.read(&mut [0; 8]).unwrap(), 8);
    parks("read", counters, count, |mut peer| peer.write_all(&1u64.to_ne_bytes()).unwrap());
}

#[test]
fn whole_writes() {
    let reversed = || Some(pipe()).map(|(reader, writer)| (writer, reader)).unwrap();
    parks("write", reversed, writes_at_once, reads_all);
    let small = || {
        let (own, peer) = tcp();
        socket2::SockRef::from(&own).set_send_buffer_size(64 << 10).unwrap();
        (own, peer)
    };
    parks("send", small, writes_at_once, reads_all);
    let vectored = |mut own: UnixStream| {
        let half = vec![7; LARGE / 2];
        assert_eq!(own.write_vectored(&[IoSlice::new(&half); 2]).unwrap(), LARGE);
    };
    parks("writev", unix, vectored, reads_all);
}

#[test]
fn sendfile_and_splice() {
    let send = |own: UnixStream| {
        let file = file_of(&vec![7; LARGE]);
        // SAFETY: it takes no pointer.
        let sent = unsafe { libc::sendfile(own.as_raw_fd(), file.as_raw_fd(), null_mut(), LARGE) };
        assert_eq!(outcome(sent), Ok(LARGE));
    };
    parks("sendfile", unix, send, reads_all);
    let splice = |own: TcpStream| {
        let (reader, writer) = pipe();
        // SAFETY: it takes no pointer.
        let moved =
            unsafe { libc::splice(own.as_raw_fd(), null_mut(), writer.as_raw_fd(), null_mut(), 9, 0) };
        assert_eq!(outcome(moved), Ok(1));
        takes_one(reader);
    };
    parks("splice", tcp, splice, gives_one);
}

#[test]
fn accept() {
    let listener = || TcpListener::bind("127.0.0.1:0").map(|own| (own.try_clone().unwrap(), own)).unwrap();
    let dial = |peer: TcpListener| gives_one(TcpStream::connect(peer.local_addr().unwrap()).unwrap());
    parks("accept4", listener, |own| takes_one(own.accept().unwrap().0), dial);
}

/// A listener that ignores connections until it accepts the one that fills its queue, and its address.
pub fn full_listener() -> (std::net::SocketAddr, (Socket, TcpStream)) {
    let listener = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    listener.bind(&"127.0.0.1:0".parse::<std::net::SocketAddr>().unwrap().into()).unwrap();
    listener.listen(0).unwrap();
    let address = listener.local_addr().unwrap().as_socket().unwrap();
    (address, (listener, TcpStream::connect(address).unwrap()))
}

#[test]
fn connect() {
    let dial = |address| assert!(!is_nonblocking(TcpStream::connect(address).unwrap().as_raw_fd()));
    let make_room = |(listener, _first): (Socket, _)| {
        listener.accept().unwrap();
        gmp::spawn(move || listener.accept().unwrap());
    };
    parks("connect", full_listener, dial, make_room);
}

#[test]
fn poll_select_and_epoll() {
    let entry = |own: &UnixStream| libc::pollfd { fd: own.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: each pointer is to a live value of the size that goes with it.
    unsafe {
        parks("poll", unix, |own| assert_eq!(libc::poll(&mut entry(&own), 1, -1), 1), gives_one);
        parks(
            "ppoll",
            unix,
            |own| assert_eq!(libc::ppoll(&mut entry(&own), 1, null(), null()), 1),
            gives_one,
        );
        let select = |own: UnixStream| {
            let (fd, mut set) = (own.as_raw_fd(), vec![0u64; 1024]);
            set[fd as usize / 64] = 1 << (fd % 64);
            assert_eq!(libc::select(fd + 1, set.as_mut_ptr().cast(), null_mut(), null_mut(), null_mut()), 1);
        };
        parks("select", unix, select, gives_one);
        let wait = |own: UnixStream| {
            let set = epoll(own.as_raw_fd(), libc::POLLIN).unwrap();
            assert_eq!(libc::epoll_wait(set.as_raw_fd(), &mut std::mem::zeroed(), 1, -1), 1);
        };
        parks("epoll_wait", unix, wait, gives_one);
    }
}

#[test]
fn waits_for_children() {
    let start = || {
        let mut child =
            Command::new("sh").args(["-c", "read line; exit 7"]).stdin(Stdio::piped()).spawn().unwrap();
        let input = child.stdin.take().unwrap();
        (child, input)
    };
    parks("waitpid", start, |mut child| assert_eq!(child.wait().unwrap().code(), Some(7)), drop);
    // SAFETY: it writes that `siginfo_t`, of which all zeros is one.
    let wait = |child: std::process::Child| unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        assert_eq!(
            (libc::waitid(libc::P_PID, child.id(), &mut info, libc::WEXITED), info.si_status()),
            (0, 7)
        );
    };
    parks("waitid", start, wait, drop);
}

#[test]
fn sleeps() {
    // SAFETY: each time is a live one.
    let sleeps: [(&str, fn()); 4] = unsafe {
        [
            ("nanosleep", || _ = libc::nanosleep(&timespec(HOUR), null_mut())),
            ("clock_nanosleep", || {
                _ = libc::clock_nanosleep(libc::CLOCK_MONOTONIC, 0, &timespec(HOUR), null_mut())
            }),
            ("usleep", || _ = libc::usleep(HOUR.as_micros() as u32)),
            ("sleep", || _ = libc::sleep(3600)),
        ]
    };
    run(1, || {
        for (call, sleep) in sleeps.into_iter().filter(|_| is_on()) {
            (0..CROWD).for_each(|_| drop(gmp::spawn(sleep)));
            until_parked(CROWD, call);
        }
    });
}

#[test]
fn a_thousand_sleepers_need_few_threads() {
    run(2, || {
        let (began, count) = (Instant::now(), if is_on() { 1000 } else { 10 });
        let sleepers: Vec<_> = (0..count).map(|_| gmp::spawn(|| std::thread::sleep(200 * MS))).collect();
        sleepers.into_iter().for_each(|sleeper| sleeper.join().unwrap());
        assert!(began.elapsed() >= 200 * MS);
        assert!(gmp::stats().threads < 40, "{:?}", gmp::stats());
    });
}

#[test]
fn sched_yield_lets_another_goroutine_run() {
    run(1, || {
        let (other, before) = (gmp::spawn(|| ()), gmp::stats().switches);
        (0..100).for_each(|_| std::thread::yield_now());
        assert!(!is_on() || gmp::stats().switches >= before + 100);
        other.join().unwrap();
    });
}
