//! What the peers of `copy_bidirectional` see when a connection breaks, and when `splice` is refused.

use crate::support;
use crate::util::*;
use gmp::net::unix::UnixStream;
use gmp::net::{TcpStream, copy_bidirectional};
use std::io::ErrorKind::{BrokenPipe, ConnectionReset};
use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Runs `client` and `server` on the two ends of a proxy, which drops its sockets when the copy returns.
fn through_proxy(
    client: impl FnOnce(TcpStream) + Send,
    server: impl FnOnce(TcpStream) + Send,
) -> io::Result<(u64, u64)> {
    let ((near, front), (back, far)) = (pair(), pair());
    beside(move || copy_bidirectional(&{ front }, &{ back }), || beside(|| client(near), || server(far))).0
}

/// All that arrives, and the error, if any, that ends it.
fn read_until_it_ends(mut conn: impl Read) -> (Vec<u8>, Option<io::ErrorKind>) {
    let mut bytes = Vec::new();
    let error = conn.read_to_end(&mut bytes).err();
    (bytes, error.map(|error| error.kind()))
}

#[test]
fn an_early_reply_to_a_long_upload_arrives() {
    let (upload, reply) = (vec![7; 4 << 20], noise(1, 200));
    everywhere(|| {
        for _ in 0..15 {
            let client = |mut conn: TcpStream| {
                _ = conn.write_all(&upload);
                assert_eq!(read_until_it_ends(conn).0, reply);
            };
            let server = |mut conn: TcpStream| {
                conn.set_nodelay(true).unwrap();
                conn.read_exact(&mut [0; 4096]).and_then(|()| conn.write_all(&reply)).unwrap();
            };
            assert!(matches!(kind(through_proxy(client, server)), ConnectionReset | BrokenPipe));
        }
    });
}

#[test]
fn an_early_reply_from_a_unix_socket_arrives() {
    early_replies_from_a_unix_socket();
}

#[test]
#[cfg(target_os = "linux")]
fn under_an_emulator_an_early_reply_arrives_and_nothing_is_spliced() {
    use crate::imitation::{NO_RDHUP, REFUSED_SPLICE, has_refused_splice};
    support::passes_in_child(&[(NO_RDHUP, "1"), (REFUSED_SPLICE, "0")], || {
        early_replies_from_a_unix_socket();
        let client = |mut conn: TcpStream| conn.write_all(&vec![1; 8 << 20]).unwrap();
        assert_eq!(through_proxy(client, |conn| drop(read_all(conn))).unwrap(), (8 << 20, 0));
        assert!(!has_refused_splice());
    });
}

fn early_replies_from_a_unix_socket() {
    let (upload, reply) = (vec![7; 4 << 20], noise(1, 100_000));
    support::run(2, || {
        for _ in 0..15 {
            let ((mut client, front), (back, mut server)) = (pair(), UnixStream::pair().unwrap());
            let client = || {
                _ = client.write_all(&upload);
                assert!(read_until_it_ends(client).0 == reply);
            };
            let server = || {
                server.read_exact(&mut [0; 4096]).and_then(|()| server.write_all(&reply)).unwrap();
                drop(server);
            };
            assert!(
                beside(|| copy_bidirectional(&{ front }, &{ back }), || beside(client, server)).0.is_err()
            );
        }
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_reset_is_not_mistaken_for_the_end() {
    everywhere(|| {
        let client = |mut conn: TcpStream| {
            conn.write_all(b"?").unwrap();
            gmp::sleep(MOMENT);
            assert_eq!(read_until_it_ends(conn), (b"half a reply".to_vec(), Some(ConnectionReset)));
        };
        let server = |mut conn: TcpStream| {
            conn.read_exact(&mut [0]).and_then(|()| conn.write_all(b"half a reply")).unwrap();
            reset(conn);
        };
        assert_eq!(kind(through_proxy(client, server)), ConnectionReset);
    });
}

#[test]
fn writes_to_a_peer_that_has_closed_fail_after_its_whole_stream() {
    everywhere(|| {
        let client = |mut conn: TcpStream| {
            assert_eq!(read_until_it_ends(&conn), (b"bye".to_vec(), None));
            support::eventually("a write fails", || conn.write_all(b"still there?").is_err());
        };
        let server = |mut conn: TcpStream| conn.write_all(b"bye").unwrap();
        assert_eq!(kind(through_proxy(client, server)), BrokenPipe);
    });
}

#[test]
fn a_peer_that_only_writes_does_not_keep_the_copy_for_ever() {
    support::run(2, || {
        let client = |mut conn: TcpStream| {
            while conn.write_all(b"more").is_ok() {
                gmp::sleep(MOMENT);
            }
        };
        let server = |mut conn: TcpStream| {
            conn.set_write_timeout(Some(5 * MOMENT)).unwrap();
            while conn.write_all(&[0; 1 << 16]).is_ok() {}
        };
        assert!(through_proxy(client, server).is_err());
    });
}

#[test]
#[cfg(target_os = "linux")]
fn bulk_goes_through_a_buffer_where_splice_is_refused() {
    for call in ["0", "1", "2", "7"] {
        support::passes_in_child(&[(crate::imitation::REFUSED_SPLICE, call)], || {
            support::run(2, || {
                let bytes = noise(2, 8 << 20);
                let client = |mut conn: TcpStream| conn.write_all(&bytes).unwrap();
                let server = |conn| assert!(read_all(conn) == bytes);
                assert_eq!(through_proxy(client, server).unwrap(), (8 << 20, 0));
                assert!(crate::imitation::has_refused_splice());
            });
        });
    }
}

#[test]
fn a_storm_of_signals_ends_no_call() {
    support::passes_in_child(&[], || {
        extern "C" fn ignore(_: libc::c_int) {}
        let period = libc::timeval { tv_sec: 0, tv_usec: 300 };
        let timer = libc::itimerval { it_interval: period, it_value: period };
        // SAFETY: the handler does nothing, and the calls are given whole values. No flag means no `SA_RESTART`.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = ignore as extern "C" fn(libc::c_int) as usize;
            assert_eq!(libc::sigaction(libc::SIGALRM, &action, std::ptr::null_mut()), 0);
            assert_eq!(libc::setitimer(libc::ITIMER_REAL, &timer, std::ptr::null_mut()), 0);
        }
        // The kernel prefers the main thread for the timer's signal, so each copying thread is sent its own too.
        let storm = AtomicBool::new(true);
        std::thread::scope(|s| {
            s.spawn(|| signal_every_thread(&storm));
            let outcome = std::panic::catch_unwind(|| {
                everywhere(|| {
                    let client = |mut conn: TcpStream| {
                        (0..48).for_each(|_| conn.write_all(&vec![1; 1 << 20]).unwrap())
                    };
                    let server =
                        |mut conn| assert_eq!(io::copy(&mut conn, &mut io::sink()).unwrap(), 48 << 20);
                    assert_eq!(through_proxy(client, server).unwrap(), (48 << 20, 0));
                });
            });
            storm.store(false, Relaxed);
            outcome.unwrap();
        });
    });
}

fn signal_every_thread(goes_on: &AtomicBool) {
    while goes_on.load(Relaxed) {
        #[cfg(target_os = "linux")]
        for thread in std::fs::read_dir("/proc/self/task").unwrap().flatten() {
            let thread: libc::c_long = thread.file_name().to_str().unwrap().parse().unwrap();
            // SAFETY: the signal has a handler, and reaches only a thread of this process.
            unsafe {
                libc::syscall(libc::SYS_tgkill, libc::c_long::from(libc::getpid()), thread, libc::SIGALRM)
            };
        }
        std::thread::sleep(std::time::Duration::from_micros(300));
    }
}
