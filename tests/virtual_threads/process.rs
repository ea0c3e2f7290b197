//! Calls that concern the whole process.

use crate::support::{eventually, passes_in_child, watchdog};
use crate::util::*;
use std::cell::Cell;
use std::net::ToSocketAddrs;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// The group of every thread of the process.
fn groups() -> Vec<u32> {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap();
    let statuses = tasks.filter_map(|task| std::fs::read_to_string(task.unwrap().path().join("status")).ok());
    let group = |status: String| {
        status.lines().find_map(|line| line.strip_prefix("Gid:\t")?.split('\t').nth(1)?.parse().ok())
    };
    statuses.filter_map(group).collect()
}

#[test]
fn credentials_change_in_every_thread_whoever_asks() {
    passes_in_child(&[], || {
        let runtime = runtime(2);
        // SAFETY: calls without pointers.
        let (root, own) = unsafe { (libc::geteuid() == 0, libc::getegid()) };
        // Without privileges the call changes nothing, but it still goes round every thread.
        let change = |group| {
            let group = if root { group } else { own };
            // SAFETY: as above.
            assert_eq!(unsafe { libc::setegid(group) }, 0);
            // An emulator has threads of its own.
            if std::env::var_os("GMP_TEST_RUNNER").is_none() {
                eventually("every thread has the group", || groups().iter().all(|&found| found == group));
            }
        };
        let _parked: Vec<_> = (0..100).map(|_| runtime.spawn(gmp::park)).collect();
        beside_a_running_one(&runtime, || {
            change(1001);
            runtime.run(|| change(1002));
            runtime.run(|| gmp::blocking(|| change(1003)));
        });
        // SAFETY: as above.
        runtime.run(|| unsafe {
            let user = if root { 65534 } else { libc::getuid() };
            assert_eq!(libc::setuid(user), 0);
            change_kernel_thread();
            assert_eq!(libc::getuid(), user);
        });
    });
}

#[test]
fn a_child_runs_pre_exec_with_its_parents_thread_locals() {
    thread_local!(static MARK: Cell<usize> = const { Cell::new(0) });
    together(10, |index| {
        MARK.set(index + 1);
        change_kernel_thread();
        let mut command = Command::new("sh");
        let check = move || {
            // SAFETY: calls without pointers.
            let same_user = unsafe { libc::setuid(libc::getuid()) } == 0;
            if same_user && MARK.get() == index + 1 {
                Ok(())
            } else {
                Err(std::io::ErrorKind::InvalidData.into())
            }
        };
        // SAFETY: the closure is async-signal-safe.
        unsafe { command.args(["-c", "exit 7"]).pre_exec(check) };
        assert_eq!(command.status().unwrap().code(), Some(7));
        assert_eq!(Command::new("sh").args(["-c", "exit 8"]).status().unwrap().code(), Some(8));
    });
}

#[test]
fn names_are_looked_up() {
    together(20, |_| {
        for _ in 0..2 {
            assert!(("localhost", 80).to_socket_addrs().unwrap().any(|address| address.ip().is_loopback()));
            change_kernel_thread();
        }
    });
}

#[test]
fn a_signal_handler_runs_as_the_interrupted_virtual_thread() {
    thread_local!(static SIGNALS: Cell<usize> = const { Cell::new(0) });
    extern "C" fn count(_: libc::c_int) {
        SIGNALS.set(SIGNALS.get() + 1);
    }
    passes_in_child(&[], || {
        // SAFETY: the handler is async-signal-safe.
        unsafe { libc::signal(libc::SIGUSR1, count as *const () as usize) };
        together(10, |index| {
            SIGNALS.set(0);
            for _ in 0..index {
                // SAFETY: the caller's own thread, and a handled signal.
                unsafe {
                    assert_eq!(libc::raise(libc::SIGUSR1), 0);
                    change_kernel_thread();
                    assert_eq!(libc::pthread_kill(libc::pthread_self(), libc::SIGUSR1), 0);
                }
            }
            assert_eq!(std::hint::black_box(&SIGNALS).get(), 2 * index);
        });
    });
}

#[test]
fn a_real_thread_can_be_started_from_one() {
    thread_local!(static MARK: Cell<u8> = const { Cell::new(1) });
    let seen = run(1, || {
        MARK.set(2);
        std::thread::spawn(|| (MARK.get(), gmp::is_virtual_thread(), vec![0u8; 100].len())).join().unwrap()
    });
    assert_eq!(seen, (1, false, 100));
}

#[test]
fn the_process_exits_from_one() {
    let output = crate::support::in_child(&[], || watchdog(|| runtime(1).run(|| std::process::exit(23))));
    assert_eq!(output.status.code(), Some(23));
}

/// glibc 2.41 frees the `getrandom` state of every thread on its list there, into room for 512.
#[test]
fn a_fork_beside_a_thousand_that_have_drawn_random_bytes() {
    let all = gmp::sync::Barrier::new(1000);
    together(1000, |_| {
        // A thread's first one gets its keys from `getrandom`, where the C library has that.
        std::hint::black_box(std::hash::RandomState::new());
        let status = all.wait().is_leader().then(|| {
            // SAFETY: the closure does nothing. Having one makes std fork.
            unsafe { Command::new("true").pre_exec(|| Ok(())).status() }
        });
        all.wait();
        assert!(status.is_none_or(|status| status.unwrap().success()));
    });
}

#[test]
fn a_signal_stack_does_not_outlast_its_memory() {
    fn swap(new: Option<&libc::stack_t>) -> usize {
        let mut old = libc::stack_t { ss_sp: std::ptr::null_mut(), ss_flags: 0, ss_size: 0 };
        // SAFETY: valid pointers.
        assert_eq!(unsafe { libc::sigaltstack(new.map_or(std::ptr::null(), |new| new), &mut old) }, 0);
        old.ss_sp.addr()
    }
    let (runtime, memory) = (runtime(1), vec![0u8; 1 << 18].leak());
    let address = memory.as_ptr().addr();
    runtime.run(|| {
        swap(Some(&libc::stack_t { ss_sp: memory.as_mut_ptr().cast(), ss_flags: 0, ss_size: 1 << 18 }))
    });
    assert_ne!(runtime.run(|| swap(None)), address);
}
