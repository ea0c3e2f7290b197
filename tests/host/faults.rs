//! A handler for faults that was there before gmp's runs as it would have without gmp.

use crate::support::{in_child, passes_in_child, runtime};
use crate::tools::*;
use crate::util::*;
use libc::{c_int, c_void, siginfo_t};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

static CALLS: AtomicUsize = AtomicUsize::new(0);

/// Reads from a new page that is inaccessible.
fn fault() {
    // SAFETY: a new mapping. Either a handler makes it readable, or the process ends.
    unsafe {
        let page =
            libc::mmap(std::ptr::null_mut(), 1, libc::PROT_NONE, libc::MAP_PRIVATE | libc::MAP_ANON, -1, 0);
        page.cast::<u8>().read_volatile();
    }
}

extern "C" fn mend(_: c_int, info: *mut siginfo_t, _: *mut c_void) {
    CALLS.fetch_add(1, SeqCst);
    // SAFETY: the page that `fault` has made.
    unsafe { libc::mprotect((*info).si_addr(), 1, libc::PROT_READ) };
}

fn is_blocked(signal: c_int) -> bool {
    // SAFETY: all-zero is a valid set, which the first call fills in.
    unsafe {
        let mut blocked = std::mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &mut blocked);
        libc::sigismember(&blocked, signal) == 1
    }
}

#[test]
fn with_sa_nodefer_it_may_fault_itself() {
    extern "C" fn fault_again(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
        mend(signal, info, context);
        if CALLS.load(SeqCst) == 1 {
            fault();
        }
    }
    passes_in_child(&[], || {
        handle(libc::SIGSEGV, fault_again, libc::SA_NODEFER, &[]);
        runtime(1).run(fault);
        assert_eq!(CALLS.load(SeqCst), 2);
    });
}

#[test]
fn its_mask_is_in_force() {
    extern "C" fn check(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
        assert_eq!([libc::SIGSEGV, libc::SIGUSR1, libc::SIGUSR2].map(is_blocked), [true, true, false]);
        mend(signal, info, context);
    }
    passes_in_child(&[], || {
        handle(libc::SIGSEGV, check, 0, &[libc::SIGUSR1]);
        runtime(1).run(|| (fault(), assert!(!is_blocked(libc::SIGUSR1))));
        fault();
        assert_eq!(CALLS.load(SeqCst), 2);
    });
}

#[test]
fn with_sa_resethand_it_runs_once_and_overflows_are_still_reported() {
    for (second, signal, words) in
        [("fault", libc::SIGSEGV, "mended"), ("overflow", libc::SIGABRT, "stack overflow")]
    {
        let output = in_child(&[("SECOND", second)], || {
            handle(libc::SIGSEGV, mend, libc::SA_RESETHAND, &[]);
            runtime(1).run(|| {
                fault();
                eprintln!("mended");
                if std::env::var("SECOND").unwrap() == "fault" { fault() } else { descend(9 * MIB, || ()) }
            });
        });
        assert_killed_by(&output, signal);
        assert_mentions(stderr(&output), &[words]);
    }
}

#[test]
fn a_sent_signal_that_is_ignored_leaves_overflows_reported() {
    let output = in_child(&[], || {
        // SAFETY: calls without pointers.
        unsafe { libc::signal(libc::SIGSEGV, libc::SIG_IGN) };
        // SAFETY: as above.
        runtime(1).run(|| (unsafe { libc::raise(libc::SIGSEGV) }, descend(9 * MIB, || ())));
    });
    assert_killed_by(&output, libc::SIGABRT);
    assert_mentions(stderr(&output), &["stack overflow"]);
}

#[test]
fn beside_many_goroutines_a_plain_threads_overflow_is_still_stds_abort() {
    let output = in_child(&[], || {
        let runtime = runtime(1);
        let _crowd = parked(&runtime, 100);
        std::thread::spawn(|| descend(usize::MAX, || ())).join().unwrap();
    });
    assert_killed_by(&output, libc::SIGABRT);
    assert_mentions(stderr(&output), &["has overflowed its stack"]);
}

#[test]
fn a_later_handler_for_a_fatal_signal_may_call_the_one_before_it() {
    static EARLIER: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn pass_on(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
        if EARLIER.load(SeqCst) != libc::SIG_DFL {
            // SAFETY: gmp's handlers have SA_SIGINFO.
            let earlier = unsafe { std::mem::transmute::<usize, Handler>(EARLIER.load(SeqCst)) };
            earlier(signal, info, context);
        }
        CALLS.fetch_add(1, SeqCst);
    }
    passes_in_child(&[], || {
        let runtime = runtime(1);
        let _crowd = parked(&runtime, 100);
        // SAFETY: calls without pointers.
        EARLIER.store(unsafe { libc::signal(libc::SIGQUIT, libc::SIG_IGN) }, SeqCst);
        handle(libc::SIGQUIT, pass_on, 0, &[]);
        // SAFETY: as above.
        unsafe { libc::raise(libc::SIGQUIT) };
        assert_eq!(CALLS.load(SeqCst), 1);
    });
}

#[test]
fn without_sa_onstack_it_has_a_plain_threads_whole_stack() {
    extern "C" fn go_deep(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
        // SAFETY: a call without pointers, for a signal that is handled.
        descend(200 * KIB, || unsafe { libc::raise(libc::SIGUSR1) });
        mend(signal, info, context);
    }
    extern "C" fn scribble(_: c_int, _: *mut siginfo_t, _: *mut c_void) {
        descend(2 * KIB, || ());
    }
    let output = in_child(&[], || {
        handle(libc::SIGSEGV, go_deep, 0, &[]);
        handle(libc::SIGUSR1, scribble, libc::SA_ONSTACK, &[]);
        let _runtime = runtime(1);
        (fault(), fault(), eprintln!("mended {} times", CALLS.load(SeqCst)));
        gmp::grow(16 * MIB, || descend(usize::MAX, || ())); // this is reported only on a signal stack
    });
    assert_killed_by(&output, libc::SIGABRT);
    assert_mentions(stderr(&output), &["mended 2 times", "stack overflow"]);
}

#[test]
fn an_overflow_is_reported_although_the_runtimes_starter_blocks_every_signal() {
    for place in ["goroutine", "locked thread"] {
        let output = in_child(&[("PLACE", place)], || {
            // SAFETY: a valid set.
            unsafe {
                let mut all = std::mem::zeroed();
                libc::sigfillset(&mut all);
                libc::pthread_sigmask(libc::SIG_SETMASK, &all, std::ptr::null_mut());
            }
            match std::env::var("PLACE").unwrap().as_str() {
                "goroutine" => runtime(1).run(|| descend(9 * MIB, || ())),
                _ => gmp::lock_os_thread(|| descend(9 * MIB, || ())),
            }
        });
        assert_killed_by(&output, libc::SIGABRT);
        assert_mentions(stderr(&output), &["stack overflow"]);
    }
}
