//! A signal handler can take a backtrace at any instant, and a signal ends no wait early.

use crate::support::{passes_in_child, runtime};
use crate::tools::*;
use crate::util::*;
use gmp::go;
use libc::{c_int, c_void, siginfo_t};
use std::io::{Read, Write};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

static SAMPLES: AtomicUsize = AtomicUsize::new(0);
/// Return addresses that lie in no function.
static WILD_FRAMES: AtomicUsize = AtomicUsize::new(0);

// What glibc's `backtrace` and the crates `backtrace` and `pprof` call.
unsafe extern "C" {
    fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int, data: *mut c_void)
    -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
}

extern "C" fn take_sample(_: c_int, _: *mut siginfo_t, _: *mut c_void) {
    extern "C" fn visit(frame: *mut c_void, _: *mut c_void) -> c_int {
        // SAFETY: the unwinder passes a valid frame. The auxiliary vector's entries are only compared.
        let (address, program) = unsafe { (_Unwind_GetIP(frame), libc::getauxval(libc::AT_PHDR) as usize) };
        // The program's code follows its headers, and the libraries lie next to one another.
        let is_near = |anchor: usize| address.abs_diff(anchor) < 256 * MIB;
        let libraries = (libc::getpid as *const ()).addr();
        // SAFETY: as above.
        let kernel = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) as usize };
        if address != 0 && ![program, libraries, kernel].into_iter().any(is_near) {
            WILD_FRAMES.fetch_add(1, Relaxed);
        }
        0
    }
    // SAFETY: `visit` ignores the pointer.
    unsafe { _Unwind_Backtrace(visit, std::ptr::null_mut()) };
    SAMPLES.fetch_add(1, Relaxed);
}

/// Starts, switches in every way, grows, and ends.
fn every_kind_of_switch() {
    let (ping, pong) = gmp::chan::bounded(0);
    let child = go!(move || {
        gmp::yield_now();
        gmp::grow(16 * MIB, || ping.send(1).unwrap());
    });
    assert_eq!(pong.recv(), Ok(1));
    child.join().unwrap();
}

/// The trap flag raises SIGTRAP after each instruction of the thread, whichever stack it is on.
#[cfg(target_arch = "x86_64")]
#[test]
fn a_backtrace_can_be_taken_at_every_instruction() {
    #[unsafe(naked)]
    extern "C" fn flip_trap_flag() {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "pushfq; .cfi_adjust_cfa_offset 8",
            "xor qword ptr [rsp], 0x100",
            "popfq; .cfi_adjust_cfa_offset -8",
            "ret",
            ".cfi_endproc",
        )
    }
    static BLOCKED_STEPS: AtomicUsize = AtomicUsize::new(0);
    /// A profiler's signal cannot arrive where it is blocked, as it is for a stack's first entry.
    extern "C" fn sample_unless_blocked(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
        // SAFETY: the kernel passes a valid context.
        if unsafe { libc::sigismember(&(*context.cast::<libc::ucontext_t>()).uc_sigmask, libc::SIGPROF) } == 0
        {
            take_sample(signal, info, context);
        } else {
            BLOCKED_STEPS.fetch_add(1, Relaxed);
        }
    }
    if !is_native_with_stacks() {
        return;
    }
    passes_in_child(&[("GMP_DEBUG", "")], || {
        handle(libc::SIGTRAP, sample_unless_blocked, 0, &[]);
        unaided(1).run(|| {
            every_kind_of_switch(); // the first time sets things up, some with signals blocked
            flip_trap_flag();
            every_kind_of_switch();
            flip_trap_flag();
            // An optimised switch is fenced, and so must not pay for blocking signals.
            BLOCKED_STEPS.store(0, Relaxed);
            flip_trap_flag();
            gmp::yield_now();
            flip_trap_flag();
            assert_eq!(BLOCKED_STEPS.load(Relaxed) > 0, cfg!(debug_assertions));
        });
        assert!(SAMPLES.load(Relaxed) > 500);
        assert_eq!(WILD_FRAMES.load(Relaxed), 0);
    });
}

/// Sends `signal` to each of the process's threads, again and again, while `body` runs.
fn under_signals(signal: c_int, body: impl FnOnce()) {
    let done = Flag::default();
    std::thread::scope(|scope| {
        let _stop = OnDrop(|| done.raise());
        scope.spawn(|| {
            done.repeat(|| {
                for task in std::fs::read_dir("/proc/self/task").unwrap().flatten() {
                    let thread: c_int = task.file_name().to_str().unwrap().parse().unwrap();
                    // SAFETY: a call without pointers, to a thread of this process.
                    unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), thread, signal) };
                }
                std::thread::sleep(Duration::from_micros(200));
            })
        });
        body();
    });
}

#[test]
fn goroutines_that_talk_can_be_profiled() {
    passes_in_child(&[], || {
        let runtime = runtime(2);
        handle(libc::SIGPROF, take_sample, libc::SA_RESTART, &[]);
        under_signals(libc::SIGPROF, || {
            let talk = || {
                while SAMPLES.load(Relaxed) < 10_000 {
                    every_kind_of_switch();
                }
            };
            join_all(spawn_many(&runtime, 2, talk));
        });
    });
}

#[test]
fn a_signal_without_sa_restart_ends_no_wait() {
    extern "C" fn ignore(_: c_int, _: *mut siginfo_t, _: *mut c_void) {}
    fn wait_in_every_way() {
        let lasts = |wait: &mut dyn FnMut()| {
            let start = Instant::now();
            wait();
            assert!(start.elapsed() >= 20 * MS);
        };
        let (_sender, receiver) = gmp::chan::bounded::<()>(0);
        let (mut near, mut far) = gmp::net::unix::UnixStream::pair().unwrap();
        near.set_read_timeout(Some(20 * MS)).unwrap();
        lasts(&mut || gmp::sleep(20 * MS));
        lasts(&mut || gmp::park_timeout(20 * MS));
        lasts(&mut || _ = receiver.recv_timeout(20 * MS).unwrap_err());
        lasts(&mut || gmp::lock_os_thread(|| gmp::sleep(20 * MS)));
        lasts(&mut || assert_ne!(near.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::Interrupted));
        near.set_read_timeout(None).unwrap();
        let writer = go!(move || (gmp::sleep(20 * MS), far.write_all(&[7]).unwrap()));
        assert_eq!(near.read(&mut [0]).unwrap(), 1);
        writer.join().unwrap();
    }
    passes_in_child(&[], || {
        handle(libc::SIGALRM, ignore, 0, &[]);
        under_signals(libc::SIGALRM, || {
            wait_in_every_way();
            let runtime = runtime(2);
            runtime.run(wait_in_every_way);
            runtime.run(|| gmp::blocking(wait_in_every_way));
        });
    });
}
