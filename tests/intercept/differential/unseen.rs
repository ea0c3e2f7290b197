//! Descriptors that are changed or closed by other means than the usual functions.

use super::endpoints::Kind;
use super::scenes::{Cast, agrees};
use crate::parking::unix;
use crate::util::*;
use libc::{EAGAIN, SOL_SOCKET};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

/// Makes `change` in another process that shares the descriptors.
fn in_forked_child(change: &dyn Fn()) {
    let mut status = -1;
    // SAFETY: the child makes only system calls, and the parent's call writes that number.
    unsafe {
        match libc::fork() {
            0 => {
                change();
                libc::_exit(0)
            }
            child => assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0)),
        }
    }
}

/// One goroutine makes all the calls, beside another that is always runnable, so whatever gmp has learnt is in use.
#[test]
fn a_mode_and_a_timeout_count_from_the_next_call() {
    let scene = |cast: Cast, kind: Kind, apply: fn(&dyn Fn())| {
        let ((own, peer), is_over) = (kind.open(), Arc::new(AtomicBool::new(false)));
        let (fd, sees_the_end) = (own.as_raw_fd(), is_over.clone());
        let bystander = cast.spawn(move || {
            while !sees_the_end.load(SeqCst) {
                std::thread::yield_now();
            }
        });
        // It answers each byte after so many milliseconds, and ends at 255.
        let echo = cast.spawn(move || {
            let mut byte = [0];
            while read(peer.as_raw_fd(), &mut byte) == Ok(1) && byte != [255] {
                std::thread::sleep(MS * byte[0].into());
                write(peer.as_raw_fd(), &byte).unwrap();
            }
        });
        let ask = |delay| write(fd, &[delay]).and_then(|_| read(fd, &mut [0]));
        let mut seen = Vec::new();
        let changes: [&dyn Fn(bool); 2] =
            [&|on| unseen::set_nonblocking(fd, on), &|on| unseen::set_timeouts(fd, on.then_some(MS))];
        for change in changes {
            seen.extend([0, 2, 0, 0].map(ask));
            apply(&|| change(true));
            seen.extend([read(fd, &mut [0]), read(fd, &mut [0])]);
            apply(&|| change(false));
            seen.push(ask(20));
        }
        write(fd, &[255]).unwrap();
        is_over.store(true, SeqCst);
        (echo(), bystander(), seen).2
    };
    // A child would keep other tests' descriptors open.
    alone(|| {
        for kind in [Kind::Tcp, Kind::Udp, Kind::UnixStream] {
            for apply in [|change: &dyn Fn()| change(), in_forked_child] {
                let seen = agrees(|cast| scene(cast, kind, apply));
                assert_eq!(seen.iter().filter(|&&outcome| outcome == Err(EAGAIN)).count(), 4);
            }
        }
    });
}

#[test]
fn a_socket_that_comes_with_a_low_water_mark() {
    alone(|| {
        let received = agrees(|cast| {
            let (own, peer) = Kind::Tcp.open();
            unseen::set_option(own.as_raw_fd(), (SOL_SOCKET, libc::SO_RCVLOWAT), 4i32);
            write(peer.as_raw_fd(), b"ab").unwrap();
            let reader = cast.start("read(), holding", move || read(own.as_raw_fd(), &mut [0; 8]));
            write(peer.as_raw_fd(), b"cdef").unwrap();
            reader()
        });
        assert_eq!(received, Ok(6));
    });
}

#[test]
fn a_read_keeps_its_file_whichever_function_closes_the_number() {
    const NUMBER: i32 = 500;
    // SAFETY: the number is this test's, and the strings are C strings.
    let closers: [fn(); 6] = unsafe {
        [
            || _ = libc::syscall(libc::SYS_close, NUMBER),
            || _ = libc::syscall(libc::SYS_dup3, libc::STDERR_FILENO, NUMBER, 0),
            || _ = libc::syscall(libc::SYS_close_range, NUMBER - 1, NUMBER + 1, 0),
            || _ = libc::fclose(libc::fdopen(NUMBER, c"r".as_ptr())),
            || _ = libc::freopen(c"/dev/null".as_ptr(), c"r".as_ptr(), libc::fdopen(NUMBER, c"r".as_ptr())),
            || {
                let function = libc::dlsym(libc::RTLD_DEFAULT, c"close_range".as_ptr());
                match std::mem::transmute::<*mut libc::c_void, Option<extern "C" fn(i32, i32, i32) -> i32>>(
                    function,
                ) {
                    Some(close_range) => _ = close_range(NUMBER, NUMBER, 0),
                    None => _ = libc::close(NUMBER), // this C library has none
                }
            },
        ]
    };
    alone(|| {
        for close in closers {
            let received = agrees(|cast| {
                let (own, peer) = unix();
                unseen::replace(NUMBER, own.into());
                let reader = cast.start("read()", || read(NUMBER, &mut [0; 8]));
                close();
                (write(peer.as_raw_fd(), b"abc"), reader())
            });
            assert_eq!(received, (Ok(3), Ok(3)));
        }
    });
}

/// A thread's call would go on with the old file. A parked one has lost that, and must say so.
#[test]
fn a_read_never_takes_from_a_file_that_has_replaced_its_own_unseen() {
    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Then {
        OldFileHasData,
        TimeoutEnds,
        NumberIsClosed,
        NumberIsWaitedFor,
    }
    use Then::*;
    let scene = |then| {
        let ((own, old_peer), (next, next_peer)) = (unix(), unix());
        let (_old_file, next_file) = (own.try_clone().unwrap(), next.try_clone().unwrap());
        own.set_read_timeout((then == TimeoutEnds).then_some(2000 * MS)).unwrap();
        let number = own.into_raw_fd();
        let reader = gmp::spawn(move || read(number, &mut [0; 8]));
        until_parked(1, "read");
        unseen::replace(number, next.into());
        let own = owned(number);
        let mut entry = libc::pollfd { fd: number, events: libc::POLLIN, revents: 0 };
        if then == NumberIsWaitedFor {
            // SAFETY: it is one live entry.
            assert_eq!(unsafe { libc::poll(&mut entry, 1, 1) }, 0);
        }
        write(next_peer.as_raw_fd(), b"new").unwrap();
        match then {
            OldFileHasData => _ = write(old_peer.as_raw_fd(), b"o"),
            NumberIsClosed => drop(own),
            _ => {}
        }
        assert_eq!(reader.join().unwrap(), Err(libc::EBADF), "{then:?}");
        assert_eq!(read(next_file.as_raw_fd(), &mut [0; 8]), Ok(3), "{then:?}");
    };
    run(1, || match is_on() {
        true => [OldFileHasData, TimeoutEnds, NumberIsClosed, NumberIsWaitedFor].into_iter().for_each(scene),
        false => crate::support::skip("a real thread keeps its file"),
    });
}
