//! Calls that the seeded sequences leave out, each made by a real thread and by a virtual one.

use crate::parking::{full_listener, unix};
use crate::util::*;
use socket2::{Domain, SockAddr, SockRef, Socket, Type};
use std::fmt::Debug;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsRawFd;
use std::process::{Command, Stdio};
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};

#[track_caller]
fn agrees<T: Debug + PartialEq + Send>(calls: impl Fn() -> T + Sync) {
    let real = crate::support::watchdog(&calls);
    assert_eq!(run(2, &calls), real, "virtual on the left, and real on the right");
}

fn code<T>(result: std::io::Result<T>) -> Option<i32> {
    result.err().map(|error| error.raw_os_error().unwrap())
}

fn tcp() -> Socket {
    Socket::new(Domain::IPV4, Type::STREAM, None).unwrap()
}

fn bound() -> (Socket, SockAddr) {
    let socket = tcp();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

#[test]
fn connect() {
    agrees(|| {
        let ((_deaf, refusing), (listener, open), socket) = (bound(), bound(), tcp());
        listener.listen(8).unwrap();
        let results = [&refusing, &refusing, &open, &open].map(|address| code(socket.connect(address)));
        (results, code(socket.send(b"x")), is_nonblocking(socket.as_raw_fd()))
    });
    agrees(|| {
        let ((address, _full), socket, began) = (full_listener(), tcp(), Instant::now());
        socket.set_write_timeout(Some(20 * MS)).unwrap();
        let timed_out = [(); 2].map(|()| code(socket.connect(&address.into())));
        let unwaited = tcp();
        unwaited.set_nonblocking(true).unwrap();
        let unfinished = [(); 2].map(|()| code(unwaited.connect(&address.into())));
        (timed_out, began.elapsed() >= 30 * MS, unfinished, is_nonblocking(unwaited.as_raw_fd()))
    });
    agrees(|| {
        let address =
            SockAddr::unix(format!("\0gmp-parity-{}-{}", std::process::id(), fastrand::u64(..))).unwrap();
        let [listener, first, second] =
            [(); 3].map(|()| Socket::new(Domain::UNIX, Type::STREAM, None).unwrap());
        let absent = code(first.connect(&address));
        listener.bind(&address).and_then(|()| listener.listen(0)).unwrap();
        second.set_write_timeout(Some(5 * MS)).unwrap();
        (absent, code(first.connect(&address)), code(second.connect(&address)), code(tcp().connect(&address)))
    });
}

#[test]
fn accept() {
    agrees(|| {
        let ((listener, address), client) = (bound(), tcp());
        let mut seen = vec![code(listener.accept())];
        listener.listen(8).unwrap();
        listener.set_read_timeout(Some(5 * MS)).unwrap();
        seen.extend([code(listener.accept()), code(listener.accept4(-1))]);
        listener.set_read_timeout(None).and_then(|()| listener.set_nonblocking(true)).unwrap();
        seen.push(code(listener.accept()));
        listener.set_nonblocking(false).and_then(|()| client.connect(&address)).unwrap();
        let (accepted, from) = listener.accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC).unwrap();
        (seen, from == client.local_addr().unwrap(), is_nonblocking(accepted.as_raw_fd()))
    });
    agrees(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(10 * MS);
                SockRef::from(&listener).shutdown(std::net::Shutdown::Read).unwrap();
            });
            code(listener.accept())
        })
    });
}

#[test]
fn bad_arguments() {
    // SAFETY: the kernel refuses the pointers that are not live ones.
    agrees(|| unsafe {
        let ((own, mut peer), negative) = (unix(), libc::timespec { tv_sec: -1, tv_nsec: 0 });
        let (fd, too_fine) = (own.as_raw_fd(), libc::timespec { tv_sec: 0, tv_nsec: 1_000_000_000 });
        peer.write_all(b"x").unwrap();
        let mut bad_entry = libc::pollfd { fd: i32::MAX, events: libc::POLLIN, revents: 0 };
        let mut backwards = libc::timeval { tv_sec: -1, tv_usec: 0 };
        [
            read(-1, &mut [0]),
            write(i32::MAX, &[0]),
            outcome(libc::read(fd, null_mut(), 1)),
            outcome(libc::readv(fd, null(), 1)),
            outcome(libc::writev(fd, null(), -1)),
            outcome(libc::recvmsg(fd, null_mut(), 0)),
            outcome(libc::accept(-1, null_mut(), null_mut())),
            outcome(libc::connect(-1, null(), 0)),
            outcome(libc::poll(null_mut(), 1, -1)),
            outcome(libc::poll(&mut bad_entry, 1, -1)),
            outcome(libc::poll(null_mut(), 0, 2)),
            outcome(libc::ppoll(null_mut(), 0, &too_fine, null())),
            outcome(libc::select(-1, null_mut(), null_mut(), null_mut(), null_mut())),
            outcome(libc::select(0, null_mut(), null_mut(), null_mut(), &mut backwards)),
            outcome(libc::epoll_wait(fd, &mut std::mem::zeroed(), 1, -1)),
            outcome(libc::nanosleep(&negative, null_mut())),
            outcome(libc::nanosleep(&too_fine, null_mut())),
            outcome(libc::nanosleep(null(), null_mut())),
            outcome(libc::clock_nanosleep(libc::CLOCK_MONOTONIC, 0, &negative, null_mut())),
            outcome(libc::clock_nanosleep(libc::CLOCK_THREAD_CPUTIME_ID, 0, &timespec(MS), null_mut())),
            outcome(libc::waitpid(1, null_mut(), 0)),
            outcome(libc::waitpid(1, null_mut(), 1 << 20)),
            outcome(libc::sendfile(fd, -1, null_mut(), 1)),
            outcome(libc::splice(fd, null_mut(), fd, null_mut(), 1, 0)),
            outcome(libc::fsync(fd)),
            outcome(libc::open(c"/nowhere/at/all".as_ptr(), libc::O_RDONLY)),
        ]
    });
}

#[test]
fn a_named_pipe_that_has_never_had_a_writer() {
    agrees(|| {
        let name = format!("gmp-fifo-{}-{}", std::process::id(), fastrand::u64(..));
        let path = std::ffi::CString::new(std::env::temp_dir().join(name).to_str().unwrap()).unwrap();
        // SAFETY: the path is a C string.
        let fifo = unsafe {
            libc::mkfifo(path.as_ptr(), 0o600);
            let fifo = owned(libc::open(path.as_ptr(), libc::O_RDONLY | libc::O_NONBLOCK | libc::O_CLOEXEC));
            libc::unlink(path.as_ptr());
            fifo
        };
        set_nonblocking(fifo.as_raw_fd(), false);
        read(fifo.as_raw_fd(), &mut [0])
    });
}

#[test]
fn an_empty_receive_that_times_out() {
    agrees(|| {
        let ((listener, address), socket) = (bound(), tcp());
        listener.listen(1).and_then(|()| socket.connect(&address)).unwrap();
        socket.set_read_timeout(Some(MS)).unwrap();
        code(socket.recv(&mut []))
    });
}

#[test]
fn select_with_a_count_beyond_its_sets() {
    alone(|| {
        agrees(|| {
            let ((own, _peer), mut set) = (unix(), vec![0u64; 1 << 16]);
            set[0] = 1 << own.as_raw_fd();
            // SAFETY: the kernel reads no more than this process's table of descriptors holds.
            let ready = unsafe {
                libc::select(i32::MAX, null_mut(), set.as_mut_ptr().cast(), null_mut(), null_mut())
            };
            outcome(ready)
        });
    });
}

fn read_clock(clock: libc::clockid_t) -> Duration {
    let mut now = timespec(Duration::ZERO);
    // SAFETY: it writes that `timespec`.
    unsafe { libc::clock_gettime(clock, &mut now) };
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

#[test]
fn absolute_sleeps_are_never_early() {
    agrees(|| {
        [libc::CLOCK_MONOTONIC, libc::CLOCK_REALTIME, libc::CLOCK_BOOTTIME].map(|clock| {
            let end = read_clock(clock) + 3 * MS;
            // SAFETY: the time is a live one.
            let result =
                unsafe { libc::clock_nanosleep(clock, libc::TIMER_ABSTIME, &timespec(end), null_mut()) };
            (result, read_clock(clock) >= end)
        })
    });
}

#[test]
fn futexes() {
    use libc::{FUTEX_CLOCK_REALTIME, FUTEX_PRIVATE_FLAG, FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAKE};
    agrees(|| {
        let words = [5u32; 2];
        let futex = |offset, operation: i32, value: u32, time: libc::timespec, bits: u32| {
            let word = words.as_ptr().wrapping_byte_add(offset);
            // SAFETY: the word and the time are live ones.
            outcome(unsafe { libc::syscall(libc::SYS_futex, word, operation, value, &time, 0usize, bits) })
        };
        let soon = |clock| timespec(read_clock(clock) + 2 * MS);
        [0, FUTEX_PRIVATE_FLAG].map(|private| {
            [
                futex(0, FUTEX_WAIT | private, 4, timespec(HOUR), 0),
                futex(0, FUTEX_WAIT | private, 5, timespec(MS), 0),
                futex(0, FUTEX_WAIT | private, 5, timespec(Duration::ZERO), 0),
                futex(1, FUTEX_WAIT | private, 5, timespec(MS), 0),
                futex(0, FUTEX_WAIT | private, 5, libc::timespec { tv_sec: 0, tv_nsec: -1 }, 0),
                futex(0, FUTEX_WAIT_BITSET | private, 5, soon(libc::CLOCK_MONOTONIC), 1),
                futex(
                    0,
                    FUTEX_WAIT_BITSET | private | FUTEX_CLOCK_REALTIME,
                    5,
                    soon(libc::CLOCK_REALTIME),
                    1,
                ),
                futex(0, FUTEX_WAIT_BITSET | private, 5, timespec(MS), 0),
                futex(0, FUTEX_WAKE | private, 1, timespec(MS), 0),
            ]
        })
    });
}

#[test]
#[expect(clippy::zombie_processes, reason = "libc reaps it")]
fn a_childs_stop_and_end() {
    agrees(|| {
        let mut child =
            Command::new("sh").args(["-c", "read line; exit 3"]).stdin(Stdio::piped()).spawn().unwrap();
        let (pid, input) = (child.id() as i32, child.stdin.take());
        let wait = |options| {
            let mut status = -1;
            // SAFETY: it writes that number.
            (
                outcome(unsafe { libc::waitpid(pid, &mut status, options) })
                    .map(|found| found == pid as usize),
                status,
            )
        };
        // SAFETY: it takes no pointer, and the child has not been reaped.
        let signal = |number| unsafe { libc::kill(pid, number) };
        let running = wait(libc::WNOHANG);
        let stopped = (signal(libc::SIGSTOP), wait(libc::WUNTRACED));
        let continued = (signal(libc::SIGCONT), wait(libc::WCONTINUED));
        drop(input);
        (running, stopped, continued, wait(0), wait(0))
    });
}

#[test]
fn std_copies_between_files_pipes_and_sockets() {
    agrees(|| {
        let bytes: Vec<u8> = (0..500_000u32).map(|at| (at % 251) as u8).collect();
        let ((mut reader, mut writer), (mut near, mut far)) = (std::io::pipe().unwrap(), unix());
        let (mut file, mut copied) = (file_of(&bytes), Vec::new());
        let first = gmp::spawn(move || std::io::copy(&mut file, &mut writer).unwrap());
        let second = std::thread::spawn(move || std::io::copy(&mut reader, &mut near).unwrap());
        far.read_to_end(&mut copied).unwrap();
        (first.join().unwrap(), second.join().unwrap(), copied == bytes)
    });
}

#[test]
fn a_descriptor_is_sent_once_with_a_large_message() {
    // SAFETY: each pointer is to a live value of the size that goes with it.
    agrees(|| unsafe {
        let ((near, far), passed, mut bytes) = (unix(), eventfd(), vec![7u8; 1 << 20]);
        let message = |list: &mut libc::iovec, control: &mut [u64; 3]| {
            let mut message: libc::msghdr = std::mem::zeroed();
            (message.msg_iov, message.msg_iovlen) = (list, 1);
            (message.msg_control, message.msg_controllen) = (control.as_mut_ptr().cast(), 24);
            message
        };
        let receiver = std::thread::spawn(move || {
            let (mut buffer, mut descriptors) = ([0u8; 1 << 14], 0);
            let mut total = 0;
            while total < 1 << 20 {
                let (mut list, mut control) =
                    (libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: 1 << 14 }, [0; 3]);
                let mut received = message(&mut list, &mut control);
                total +=
                    outcome(libc::recvmsg(far.as_raw_fd(), &mut received, libc::MSG_CMSG_CLOEXEC)).unwrap();
                descriptors += (received.msg_controllen > 0).then(|| owned(control[2] as i32)).iter().count();
            }
            descriptors
        });
        let mut list = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        let mut control =
            [20, libc::SOL_SOCKET as u64 | (libc::SCM_RIGHTS as u64) << 32, passed.as_raw_fd() as u64];
        (
            outcome(libc::sendmsg(near.as_raw_fd(), &message(&mut list, &mut control), 0)),
            receiver.join().unwrap(),
        )
    });
}
