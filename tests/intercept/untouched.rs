//! All but virtual threads get libc's behaviour.

use crate::futexes::futex;
use crate::parking::{gives_one, unix};
use crate::support::{eventually, kernel_thread, watchdog};
use crate::util::*;
use gmp::{Builder, Interception, Runtime};
use std::alloc::{GlobalAlloc, Layout, System};
use std::os::fd::AsRawFd;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

fn handle(signal: i32, handler: extern "C" fn(i32)) {
    // SAFETY: all zeros is a `sigaction`, without `SA_RESTART`. The handlers are async-signal-safe.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handler as usize;
        assert_eq!(libc::sigaction(signal, &action, std::ptr::null_mut()), 0);
    }
}

fn signal_thread(thread: u64, signal: i32) {
    // SAFETY: it takes no pointer.
    unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), thread, signal) };
}

/// A signal interrupts only a call that its thread is blocked in.
fn is_interrupted_in_the_kernel(start: impl FnOnce(Box<dyn FnOnce() + Send>)) {
    extern "C" fn ignore(_: i32) {}
    handle(libc::SIGUSR1, ignore);
    let ((own, _peer), (report, reports)) = (unix(), std::sync::mpsc::channel());
    start(Box::new(move || report.send(read(own.as_raw_fd(), &mut [0])).unwrap()));
    eventually("the read is interrupted", || {
        // The reader cannot name its thread, since it could be preempted and moved just before its call.
        for thread in std::fs::read_dir("/proc/self/task").unwrap().flatten() {
            signal_thread(thread.file_name().to_str().unwrap().parse().unwrap(), libc::SIGUSR1);
        }
        reports.try_recv() == Ok(Err(libc::EINTR))
    });
}

#[test]
fn threads_pooled_goroutines_and_blocking_wait_in_the_kernel() {
    alone(|| {
        let on = runtime(2);
        let off = Runtime::builder().virtual_threads(true).intercept(false).build().unwrap();
        assert_eq!(off.stats().interception, Interception::Off);
        let pooled = |read| drop(Builder::new().virtual_thread(false).spawn(read).unwrap());
        is_interrupted_in_the_kernel(|read| drop(std::thread::spawn(read)));
        is_interrupted_in_the_kernel(|read| on.run(|| pooled(read)));
        is_interrupted_in_the_kernel(|read| drop(on.spawn(|| gmp::blocking(read))));
        is_interrupted_in_the_kernel(|read| drop(on.spawn(|| gmp::lock_os_thread(read))));
        is_interrupted_in_the_kernel(|read| drop(off.spawn(read)));
    });
}

#[test]
fn a_signal_handler_is_not_parked() {
    static SWITCHED: AtomicBool = AtomicBool::new(true);
    static CALLS: AtomicU64 = AtomicU64::new(0);
    extern "C" fn sleepy(_: i32) {
        let voluntary_switches = || {
            // SAFETY: it writes that `rusage`, of which all zeros is one.
            unsafe {
                let mut usage: libc::rusage = std::mem::zeroed();
                (libc::getrusage(libc::RUSAGE_THREAD, &mut usage), usage.ru_nvcsw).1
            }
        };
        let (thread, before) = (kernel_thread(), voluntary_switches());
        std::thread::sleep(5 * MS);
        SWITCHED.store(kernel_thread() != thread || voluntary_switches() == before, SeqCst);
        CALLS.fetch_add(1, SeqCst);
    }
    alone(|| {
        handle(libc::SIGUSR1, sleepy);
        run(1, || {
            // Were the handler parked, its thread would run this and never sleep.
            drop(gmp::spawn(|| {
                while CALLS.load(SeqCst) == 0 {
                    gmp::yield_now();
                }
            }));
            signal_thread(kernel_thread(), libc::SIGUSR1);
            assert_eq!((CALLS.load(SeqCst), SWITCHED.load(SeqCst)), (1, false));

            let (own, peer) = unix();
            let release = gmp::spawn(move || (until_parked(1, "read"), gives_one(peer)));
            assert_eq!(read(own.as_raw_fd(), &mut [0]), Ok(1), "after the handler, calls park again");
            release.join().unwrap();
        });
        // SAFETY: it takes no pointer.
        let installed = unsafe { libc::signal(libc::SIGUSR1, libc::SIG_DFL) };
        assert_eq!(installed, sleepy as extern "C" fn(i32) as usize, "the program gets its own handler back");
    });
}

#[test]
fn a_signal_handler_wakes_a_goroutine_whatever_it_interrupts() {
    static TICKS: AtomicU32 = AtomicU32::new(0);
    extern "C" fn tick(_: i32) {
        TICKS.fetch_add(1, SeqCst);
        _ = futex(&TICKS, libc::FUTEX_WAKE, 1, 0);
    }
    alone(|| {
        handle(libc::SIGUSR1, tick);
        let (runtime, target, seen) = (runtime(2), AtomicU64::new(0), AtomicU32::new(0));
        let wait = || {
            for tick in 0..200 {
                while TICKS.load(SeqCst) == tick {
                    _ = futex(&TICKS, libc::FUTEX_WAIT, tick, 0);
                }
                seen.store(tick + 1, SeqCst);
            }
        };
        // The signals go to a thread that is in and out of the same queue, the allocator and the scheduler.
        let churn = || {
            while seen.load(SeqCst) < 200 {
                target.store(kernel_thread(), SeqCst);
                _ = futex(&TICKS, libc::FUTEX_WAIT, u32::MAX, 0);
                gmp::spawn(|| ()).join().unwrap();
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(|| runtime.run(|| gmp::scope(|scope| drop((scope.spawn(wait), scope.spawn(churn))))));
            eventually("it has begun", || target.load(SeqCst) != 0);
            for tick in 0..200 {
                signal_thread(target.load(SeqCst), libc::SIGUSR1);
                eventually("the waiter is woken", || seen.load(SeqCst) > tick);
            }
        });
    });
}

#[test]
fn a_forked_child_blocks_and_leaves_its_parents_waiters_alone() {
    static WORD: AtomicU32 = AtomicU32::new(0);
    // SAFETY: the child makes only system calls.
    let forks: [fn() -> i32; 2] = unsafe {
        [
            || libc::fork(),
            || libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0usize, 0usize, 0usize, 0usize) as i32,
        ]
    };
    alone(|| {
        for fork in forks {
            run(2, || {
                let ((own, peer), (childs, to_child)) = (unix(), unix());
                let number = own.as_raw_fd();
                let reader = gmp::spawn(move || read(number, &mut [0]));
                let waiter = gmp::spawn(|| futex(&WORD, libc::FUTEX_WAIT, 0, 0));
                until_parked(1, "read");
                until_parked(1, "futex");
                let child = fork();
                if child == 0 {
                    drop(own);
                    std::thread::sleep(MS);
                    let results =
                        (read(childs.as_raw_fd(), &mut [0]), futex(&WORD, libc::FUTEX_WAKE, 1, 0).is_ok());
                    // SAFETY: it takes no pointer.
                    unsafe { libc::_exit(i32::from(results != (Ok(1), true))) };
                }
                gmp::sleep(20 * MS);
                gives_one(to_child);
                let mut status = -1;
                // SAFETY: it writes that number.
                assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
                gives_one(peer);
                eventually("the waiter is still there", || futex(&WORD, libc::FUTEX_WAKE, 1, 0) == Ok(1));
                assert_eq!([reader.join().unwrap(), waiter.join().unwrap()], [Ok(1), Ok(0)]);
            });
        }
    });
}

/// Once it is switched on, it takes one of std's locks, and sometimes keeps it for a while.
struct LockingAllocator;

static ALLOCATOR_LOCKS: AtomicBool = AtomicBool::new(false);

#[global_allocator]
static ALLOCATOR: LockingAllocator = LockingAllocator;

impl LockingAllocator {
    fn locked<T>(call: impl FnOnce() -> T) -> T {
        static CALLS: Mutex<u32> = Mutex::new(0);
        let _guard = ALLOCATOR_LOCKS.load(SeqCst).then(|| {
            let mut calls = CALLS.lock().unwrap();
            *calls += 1;
            if calls.is_multiple_of(64) {
                // SAFETY: the time is a live one. This stands for a page fault, which is not intercepted.
                unsafe { libc::syscall(libc::SYS_nanosleep, &timespec(MS / 20), 0usize) };
            }
            calls
        });
        call()
    }
}

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for LockingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        Self::locked(|| unsafe { System.alloc(layout) })
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        Self::locked(|| unsafe { System.dealloc(memory, layout) });
    }
}

#[test]
fn an_allocator_may_wait_on_a_futex() {
    alone(|| {
        ALLOCATOR_LOCKS.store(true, SeqCst);
        let (runtime, (sender, receiver)) = (runtime(4), gmp::chan::unbounded());
        let work = |_| {
            let sender = sender.clone();
            runtime.spawn(move || {
                let (own, peer) = unix();
                for number in 0..50 {
                    let reply = peer.try_clone().unwrap();
                    let child = gmp::spawn(move || (gives_one(reply), Box::new(number)).1);
                    assert_eq!(read(own.as_raw_fd(), &mut [0]), Ok(1));
                    sender.send(child.join().unwrap()).unwrap();
                    drop(gmp::sync::Context::background().with_timeout(HOUR));
                    std::thread::sleep(MS / 100);
                }
            })
        };
        watchdog(|| {
            (0..40).map(work).collect::<Vec<_>>().into_iter().for_each(|worker| worker.join().unwrap())
        });
        assert_eq!(receiver.try_iter().map(|number| *number).sum::<usize>(), 40 * 49 * 25);
    });
}

/// The wait's records are on the stack that the jump would give up.
#[test]
fn a_jump_out_of_a_parked_call_aborts() {
    unsafe extern "C" {
        fn siglongjmp(place: *mut u8, value: i32);
    }
    extern "C" fn jump(_: i32) {
        // SAFETY: gmp aborts before the place is used.
        unsafe { siglongjmp(std::ptr::null_mut(), 1) };
    }
    if !run(1, is_on) {
        return crate::support::skip("no call parks here");
    }
    let output = crate::support::in_child(&[], || {
        handle(libc::SIGUSR1, jump);
        run(1, || {
            // SAFETY: it takes nothing.
            let target = unsafe { libc::pthread_self() } as usize;
            gmp::spawn(move || {
                until_parked(1, "read");
                // SAFETY: the target is still parked.
                unsafe { libc::pthread_kill(target as _, libc::SIGUSR1) };
            });
            let (own, _peer) = unix();
            _ = read(own.as_raw_fd(), &mut [0]);
        });
    });
    assert_eq!(std::os::unix::process::ExitStatusExt::signal(&output.status), Some(libc::SIGABRT));
    assert!(String::from_utf8_lossy(&output.stderr).contains("longjmp during a goroutine's call"));
}
