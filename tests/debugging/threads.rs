//! The backtraces of goroutines that block or compute on their thread.

use crate::support::{eventually, passes_in_child, runtime, watchdog};
use crate::util::Leash;
use gmp::dump::{GoroutineInfo, State};
use gmp::{JoinHandle, Runtime};
use std::hint::black_box;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

#[inline(never)]
fn outer_job(call: Box<dyn FnOnce() + Send>) {
    inner_job(call);
    black_box(1);
}

#[inline(never)]
fn inner_job(call: Box<dyn FnOnce() + Send>) {
    black_box(call)();
    black_box(2);
}

/// An emulator's threads are not the kernel's.
fn is_emulated() -> bool {
    let is_emulated = std::env::var_os("GMP_TEST_RUNNER").is_some_and(|runner| !runner.is_empty());
    if is_emulated {
        crate::support::skip("under an emulator, /proc does not describe the program's threads");
    }
    is_emulated
}

/// Spawns `call`, and takes dumps until its backtrace has a function with `innermost` in its name above the jobs.
#[track_caller]
fn shown(
    runtime: &Runtime,
    innermost: &str,
    call: impl FnOnce() + Send + 'static,
) -> (JoinHandle<()>, GoroutineInfo) {
    let (handle, mut found) = (runtime.spawn(|| outer_job(Box::new(call))), None);
    eventually(innermost, || {
        found = runtime.dump().goroutines().find(|info| {
            let mut functions = info.backtrace.iter().map(|frame| &frame.function);
            let mut has = |name: &&str| functions.any(|function| function.contains(name));
            info.identity.id == handle.goroutine().id()
                && [innermost, "inner_job", "outer_job"].iter().all(&mut has)
        });
        found.is_some()
    });
    (handle, found.unwrap())
}

#[test]
fn a_blocked_goroutine_shows_its_call() {
    if is_emulated() {
        return;
    }
    watchdog(|| {
        let (runtime, lock, (mut near, _far)) =
            (runtime(2), Arc::new(std::sync::Mutex::new(())), UnixStream::pair().unwrap());
        let (guard, theirs) = (lock.lock(), lock.clone());
        let (_, info) = shown(&runtime, "syscall", move || drop(theirs.lock()));
        assert!(info.backtrace.len() < 16, "{:#?}", info.backtrace);
        shown(&runtime, "recv", move || gmp::blocking(|| drop(near.read(&mut [0; 20_000]))));
        shown(&runtime, "nanosleep", || gmp::grow(16 << 20, || std::thread::sleep(Duration::from_secs(600))));
        let (parked, _) =
            shown(&runtime, "park", || gmp::blocking(|| gmp::park_timeout(Duration::from_secs(600))));
        // A dump reads the state before the frames, so that one may have found it on its way into the wait.
        let info = || runtime.dump().goroutines().find(|info| info.identity.id == parked.goroutine().id());
        eventually("it waits", || info().is_some_and(|info| info.reason == Some("park")));
        let frames = info().unwrap().backtrace;
        assert!(frames[0].function.contains("park"), "{frames:#?}");
        parked.goroutine().unpark();
        drop(guard);
    });
}

#[test]
fn computing_goroutines_show_where_they_are() {
    if is_emulated() {
        return;
    }
    watchdog(|| {
        let runtime = runtime(1);
        for grows in [false, true] {
            let leash = Leash::default();
            let spin = leash.spinner();
            let (_, info) =
                shown(&runtime, "", move || if grows { gmp::grow(16 << 20, spin) } else { spin() });
            assert_eq!(info.state, State::Running);
        }
    });
}

/// Each of these ends with `EINTR`, or early, when a handler runs, even with `SA_RESTART`.
#[test]
fn a_dump_interrupts_no_call() {
    const LARGE: usize = 4 << 20;
    fn poll(socket: &UnixStream, timeout: i32) -> i32 {
        // SAFETY: one valid entry.
        unsafe {
            libc::poll(
                &mut libc::pollfd { fd: socket.as_raw_fd(), events: libc::POLLIN, revents: 0 },
                1,
                timeout,
            )
        }
    }
    if is_emulated() {
        return;
    }
    watchdog(|| {
        let (runtime, done) = (runtime(2), Arc::new(AtomicBool::new(false)));
        let [(a, mut far_a), (mut b, mut far_b), (mut c, mut far_c), (d, _far_d)] =
            [(); 4].map(|()| UnixStream::pair().unwrap());
        b.set_read_timeout(Some(Duration::from_secs(600))).unwrap();
        let stop = done.clone();
        let calls = [
            shown(&runtime, "poll", move || assert_eq!(poll(&a, -1), 1)),
            shown(&runtime, "recv", move || assert_eq!(b.read(&mut [0]).unwrap(), 1)),
            shown(&runtime, "send", move || assert_eq!(c.write(&vec![0; LARGE]).unwrap(), LARGE)),
            // It runs when a dump looks at it, and is in a call the next moment.
            shown(&runtime, "", move || {
                while !stop.load(SeqCst) {
                    (0..2000).for_each(|_| assert_eq!(poll(&d, 0), 0));
                    assert_eq!(poll(&d, 1), 0);
                }
            }),
        ];
        (0..60).for_each(|_| drop(runtime.dump()));
        done.store(true, SeqCst);
        far_a.write_all(&[0]).and(far_b.write_all(&[0])).and(far_c.read_exact(&mut vec![0; LARGE])).unwrap();
        calls.into_iter().for_each(|(call, _)| call.join().unwrap());
    });
}

#[test]
fn the_programs_own_signal_handlers_are_left_alone() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn count(_: libc::c_int) {
        CALLS.fetch_add(1, SeqCst);
    }
    if is_emulated() {
        return;
    }
    passes_in_child(&[], || {
        let (runtime, leash) = (runtime(1), Leash::default());
        // The second time, the program takes over the signal that gmp has chosen.
        for (calls, signal) in [(0, libc::SIGRTMAX()), (1, libc::SIGRTMAX() - 1)] {
            // SAFETY: the handler only counts.
            unsafe { libc::signal(signal, count as *const () as usize) };
            shown(&runtime, "", leash.spinner());
            assert_eq!(CALLS.load(SeqCst), calls);
            // SAFETY: as above.
            unsafe { libc::raise(signal) };
        }
        assert_eq!(CALLS.load(SeqCst), 2);
    });
}

#[test]
fn a_thread_that_blocks_signals_is_sent_none() {
    if is_emulated() {
        return;
    }
    watchdog(|| {
        let (runtime, leash, (tell, has_blocked)) =
            (runtime(1), Leash::default(), std::sync::mpsc::channel());
        let spin = leash.spinner();
        // SAFETY: all-zero is a valid set, and the calls get pointers to live ones.
        let spinner = runtime.spawn(move || unsafe {
            let mut signals = std::mem::zeroed();
            libc::sigfillset(&mut signals);
            libc::pthread_sigmask(libc::SIG_BLOCK, &signals, std::ptr::null_mut());
            tell.send(()).unwrap();
            spin();
            libc::sigpending(&mut signals);
            (libc::SIGRTMIN()..=libc::SIGRTMAX()).any(|signal| libc::sigismember(&signals, signal) == 1)
        });
        has_blocked.recv().unwrap();
        eventually("the dump says why", || runtime.dump().to_string().contains("its thread blocks signals"));
        drop(leash);
        assert!(!spinner.join().unwrap());
    });
}
