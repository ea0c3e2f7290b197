//! `signal::notify`. Each test signals only its own child process.

use crate::support::{self, eventually, in_child, passes_in_child, process_status};
use crate::util::*;
use gmp::signal::{SIGHUP, SIGTERM, SIGUSR1, SIGUSR2, notify};
use std::io::ErrorKind::InvalidInput;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

fn raise(signal: i32) {
    // SAFETY: no preconditions.
    assert_eq!(unsafe { libc::raise(signal) }, 0);
}

fn action(signal: i32) -> libc::sighandler_t {
    // SAFETY: all zeros is a valid `sigaction`, and nothing is changed.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        assert_eq!(libc::sigaction(signal, std::ptr::null(), &mut action), 0);
        action.sa_sigaction
    }
}

#[test]
fn each_receiver_gets_the_signals_it_asked_for() {
    passes_in_child(&[], || {
        everywhere(|| {
            let (both, one) = (notify(&[SIGUSR1, SIGUSR2]).unwrap(), notify(&[SIGUSR2, SIGUSR2]).unwrap());
            assert_eq!(woken_by(|| both.recv(), || raise(SIGUSR1)), Ok(SIGUSR1));
            raise(SIGUSR2);
            assert_eq!((both.recv(), one.recv()), (Ok(SIGUSR2), Ok(SIGUSR2)));
            drop(both);
            raise(SIGUSR2);
            assert_eq!(one.recv(), Ok(SIGUSR2));
            assert!(one.is_empty());
        });
    });
}

#[test]
fn the_default_action_returns_with_the_last_clone() {
    let output = in_child(&[], || {
        let clone = notify(&[SIGTERM]).unwrap().clone();
        raise(SIGTERM);
        println!("caught {}", clone.recv().unwrap());
        drop(clone);
        raise(SIGTERM);
    });
    assert!(String::from_utf8_lossy(&output.stdout).contains(&format!("caught {SIGTERM}")));
    assert!(output.status.signal() == Some(SIGTERM) || output.status.code() == Some(128 + SIGTERM));
}

#[test]
fn earlier_handlers_and_ignoring_are_kept() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn count(_: i32) {
        CALLS.fetch_add(1, SeqCst);
    }
    passes_in_child(&[], || {
        let handler = count as extern "C" fn(i32) as libc::sighandler_t;
        // SAFETY: the handler only touches an atomic.
        unsafe { (libc::signal(SIGUSR1, handler), libc::signal(SIGHUP, libc::SIG_IGN)) };
        for round in 1..=3 {
            let signals = notify(&[SIGUSR1, SIGHUP]).unwrap();
            for signal in [SIGUSR1, SIGHUP] {
                raise(signal);
                assert_eq!(signals.recv(), Ok(signal));
            }
            drop(signals);
            assert_eq!(
                (action(SIGUSR1), action(SIGHUP), CALLS.load(SeqCst)),
                (handler, libc::SIG_IGN, round)
            );
        }
    });
}

#[test]
fn a_flood_of_one_signal_does_not_crowd_out_another() {
    passes_in_child(&[], || {
        let (unread, pacer) = (notify(&[SIGUSR1, SIGTERM]).unwrap(), notify(&[SIGUSR1, SIGTERM]).unwrap());
        for signal in [SIGUSR1; 500].into_iter().chain([SIGTERM]) {
            raise(signal);
            assert_eq!(pacer.recv(), Ok(signal));
        }
        assert!(unread.len() < 500);
        assert!(unread.iter().any(|signal| signal == SIGTERM));
    });
}

#[test]
fn the_signal_thread_ends_with_the_last_receiver() {
    passes_in_child(&[], || {
        let before = process_status("Threads");
        for _ in 0..50 {
            let signals = notify(&[SIGUSR1]).unwrap();
            raise(SIGUSR1);
            assert_eq!(signals.recv(), Ok(SIGUSR1));
        }
        eventually("the thread ends", || process_status("Threads") == before);
    });
}

#[test]
fn a_bad_list_catches_nothing() {
    passes_in_child(&[], || {
        support::watchdog(|| {
            assert_eq!(kind(notify(&[])), InvalidInput);
            for bad in [0, -1, libc::SIGKILL, libc::SIGSEGV, libc::SIGRTMAX() + 1, i32::MAX] {
                let error = notify(&[SIGUSR1, bad]).unwrap_err();
                assert_eq!(error.kind(), InvalidInput);
                assert!(error.to_string().contains(&bad.to_string()), "{error}");
                assert_eq!(action(SIGUSR1), libc::SIG_DFL);
            }
        });
    });
}
