//! Whatever a goroutine is doing when it is switched out, it gets the result that a thread gets.

use crate::support::{kernel_thread, passes_in_child};
use crate::util::*;
use crate::{on, with_signals};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::hint::black_box;

/// Has goroutines that never yield repeat `work` until signals have switched them out many times.
fn agrees_with_a_thread<T: PartialEq + Debug + Sync>(allocator: &str, work: fn(u64) -> T) {
    const GOROUTINES: u64 = 6;
    // Where the kernel allows no perf event, only the short time slice is left, and the test takes longer.
    passes_in_child(&[("GMP_DEBUG", "preempt=100"), ("GMP_TEST_ALLOCATOR", allocator)], || {
        let expected: Vec<_> = (0..GOROUTINES).map(work).collect();
        with_signals(on(2).time_slice(MS), |runtime| {
            let (done, finished) = (Flag::default(), Count::default());
            runtime.run(|| {
                gmp::scope(|scope| {
                    let _done = OnDrop(|| done.raise());
                    for (seed, expected) in (0..).zip(&expected) {
                        let (done, finished) = (&done, finished.on_drop());
                        scope.spawn(move || (done.repeat(|| assert_eq!(&work(seed), expected)), finished));
                    }
                    // A look takes two switches at most, so the others are the signals'.
                    let mut looks = 0;
                    while gmp::stats().switches < 2 * looks + 500 && finished.get() == 0 {
                        gmp::sleep(20 * MS);
                        looks += 1;
                    }
                })
            });
        });
    });
}

fn allocate(seed: u64) -> u64 {
    let mut random = fastrand::Rng::with_seed(seed);
    let map: BTreeMap<_, _> = (0..200).map(|_| (random.u16(..), "x".repeat(random.usize(..500)))).collect();
    black_box(map).into_iter().map(|(key, text)| u64::from(key) * text.len() as u64).sum()
}

#[test]
fn allocating() {
    agrees_with_a_thread("", allocate);
}

#[test]
fn holding_the_one_lock_of_the_allocator() {
    agrees_with_a_thread("locked", allocate);
}

#[test]
fn holding_the_spin_lock_of_the_allocator() {
    agrees_with_a_thread("spinning", allocate);
}

/// Recording a run must not need the lock that the goroutine which is about to run holds.
#[test]
fn holding_the_one_lock_of_the_allocator_during_a_trace() {
    passes_in_child(&[("GMP_DEBUG", "preempt=100"), ("GMP_TEST_ALLOCATOR", "locked")], || {
        with_signals(on(1).time_slice(MS), |runtime| {
            let work = || {
                let before = gmp::stats().switches;
                while gmp::stats().switches < before + 500 {
                    assert_eq!(allocate(1), allocate(1));
                }
            };
            runtime.run(|| {
                let trace = gmp::trace::start("/dev/null").unwrap();
                let workers =
                    [(); 2].map(|()| gmp::Builder::new().name("worker".into()).spawn(work).unwrap());
                workers.into_iter().for_each(|worker| worker.join().unwrap());
                trace.finish().unwrap();
            });
        });
    });
}

#[test]
fn using_thread_locals_and_errno() {
    agrees_with_a_thread("", |seed| {
        thread_local!(static SUM: Cell<u64> = const { Cell::new(0) });
        let id = std::thread::current().id();
        // SAFETY: the caller's own errno.
        unsafe { *libc::__errno_location() = 1000 + seed as i32 };
        SUM.set(seed);
        (0..10_000).for_each(|step| SUM.set(black_box(SUM.get()) + step));
        (SUM.get(), std::io::Error::last_os_error().raw_os_error(), std::thread::current().id() == id)
    });
}

/// Counts up in the widest registers that the processor has, and returns their lanes.
fn count_in_vectors(seed: u64) -> [u64; 8] {
    let (mut lanes, rounds): ([u64; 8], u64) = (std::array::from_fn(|lane| seed << 8 | lane as u64), 100_000);
    macro_rules! count {
        ($($line:literal),*) => {
            // SAFETY: the processor has these instructions, which touch only `lanes` and registers that calls may change.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                std::arch::asm!($($line),*, in("rdi") &mut lanes, inout("rsi") rounds => _, clobber_abi("C"));
                #[cfg(target_arch = "aarch64")]
                std::arch::asm!($($line),*, in("x0") &mut lanes, inout("x1") rounds => _, clobber_abi("C"));
            }
        };
    }
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512f") {
        count!(
            "vmovdqu64 zmm29, [rdi]",
            "vmovdqa64 zmm3, zmm29",
            "2: vpaddq zmm3, zmm3, zmm29",
            "dec rsi",
            "jnz 2b",
            "vmovdqu64 [rdi], zmm3",
            "vzeroupper"
        );
    } else if is_x86_feature_detected!("avx2") {
        count!(
            "vmovdqu ymm13, [rdi]",
            "vmovdqa ymm3, ymm13",
            "2: vpaddq ymm3, ymm3, ymm13",
            "dec rsi",
            "jnz 2b",
            "vmovdqu [rdi], ymm3",
            "vzeroupper"
        );
    } else {
        count!(
            "movdqu xmm13, [rdi]",
            "movdqa xmm3, xmm13",
            "2: paddq xmm3, xmm13",
            "dec rsi",
            "jnz 2b",
            "movdqu [rdi], xmm3"
        );
    }
    #[cfg(target_arch = "aarch64")]
    count!(
        "ldr q29, [x0]",
        "ldr q3, [x0]",
        "2: add v3.2d, v3.2d, v29.2d",
        "subs x1, x1, 1",
        "b.ne 2b",
        "str q3, [x0]"
    );
    lanes
}

#[test]
fn computing_in_vector_registers() {
    agrees_with_a_thread("", |seed| {
        let float = (0..1000).fold(seed as f64, |sum, step| black_box(sum + f64::from(step).sqrt()));
        (count_in_vectors(seed), float.to_bits())
    });
}

#[test]
fn unwinding() {
    fn fall(depth: u64, dropped: &Cell<u64>) {
        let _on_the_way = OnDrop(|| {
            (0..200)
                .for_each(|_| dropped.set(black_box(dropped.get()) + u64::from(std::thread::panicking())));
        });
        if depth == 0 { std::panic::resume_unwind(Box::new(7)) } else { fall(depth - 1, dropped) }
    }
    agrees_with_a_thread("", |seed| {
        let dropped = Cell::new(0);
        let caught = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| fall(20 + seed, &dropped)));
        (caught.unwrap_err().downcast::<i32>().ok(), dropped.get(), std::thread::panicking())
    });
}

#[test]
fn on_a_grown_stack() {
    agrees_with_a_thread("", |seed| gmp::grow(16 * MIB, || descend(64 * KIB, || allocate(seed))));
}

#[test]
fn forking() {
    agrees_with_a_thread("", |seed| {
        let mut status = 0;
        // SAFETY: the child only computes and exits, and `waitpid` gets a valid out-pointer.
        unsafe {
            let child = libc::fork();
            let sum = (0..20_000).fold(seed, |sum, step| black_box(sum ^ step).rotate_left(3));
            if child == 0 {
                libc::_exit(sum as i32 & 127);
            }
            assert_eq!(libc::waitpid(child, &mut status, 0), child);
            (status, sum, count_in_vectors(seed))
        }
    });
}

#[test]
fn loading_a_library() {
    agrees_with_a_thread("", |seed| {
        // SAFETY: C strings go in, the symbol has this type, and the library is closed after its last use.
        unsafe {
            let library = libc::dlopen(c"libm.so.6".as_ptr(), libc::RTLD_NOW);
            let cosine: extern "C" fn(f64) -> f64 =
                std::mem::transmute(libc::dlsym(library, c"cos".as_ptr()));
            (cosine(seed as f64).to_bits(), count_in_vectors(seed), libc::dlclose(library))
        }
    });
}

/// Each of these calls ends with `EINTR` if a handler runs during it, whatever `SA_RESTART` says.
#[test]
fn making_calls_that_a_signal_would_interrupt() {
    agrees_with_a_thread("", |seed| {
        let (nap, mut event) =
            (libc::timespec { tv_sec: 0, tv_nsec: 1000 }, libc::epoll_event { events: 0, u64: 0 });
        // SAFETY: the calls get pointers to live values, and the descriptor is this call's own.
        unsafe {
            let epoll = libc::epoll_create1(0);
            let results: Vec<_> = (0..30)
                .map(|round| {
                    black_box(count_in_vectors(seed));
                    match round {
                        0 => libc::epoll_wait(epoll, &mut event, 1, 1),
                        _ if round % 2 == 0 => libc::nanosleep(&nap, std::ptr::null_mut()),
                        _ => libc::ppoll(std::ptr::null_mut(), 0, &nap, std::ptr::null()),
                    }
                })
                .collect();
            (results, libc::close(epoll))
        }
    });
}

#[test]
fn a_program_that_handles_the_signal_itself_gets_none_from_gmp() {
    static CALLS: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    extern "C" fn count(_: libc::c_int) {
        CALLS.fetch_add(1, std::sync::atomic::Ordering::SeqCst);
    }
    passes_in_child(&[("GMP_DEBUG", "")], || {
        // SAFETY: the handler only counts.
        unsafe { libc::signal(libc::SIGURG, count as *const () as usize) };
        with_signals(on(1), |runtime| {
            let arrived = Count::default();
            join_all(spawn_many(runtime, 4, move || {
                arrived.bump();
                while arrived.get() < 4 {}
            }));
        });
        assert_eq!(CALLS.load(std::sync::atomic::Ordering::SeqCst), 0);
    });
}

/// A handler that went on with another thread would give that thread the signal stack of the first.
#[test]
fn a_handler_keeps_its_thread_though_its_signal_was_unblocked_unseen() {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    static HAS_MOVED: AtomicBool = AtomicBool::new(false);
    extern "C" fn compute_long(_: i32) {
        let (thread, start) = (kernel_thread(), std::time::Instant::now());
        while start.elapsed() < 300 * MS {
            (0..10_000).for_each(|step| _ = black_box(step));
            HAS_MOVED.fetch_or(kernel_thread() != thread, SeqCst);
        }
        HAS_RUN.store(true, SeqCst);
    }
    // SAFETY: the set is a live value, and the handler is async-signal-safe.
    let mask = |how| unsafe {
        let mut set = std::mem::zeroed();
        libc::sigaddset(&mut set, libc::SIGUSR1);
        libc::signal(libc::SIGUSR1, compute_long as *const () as usize);
        libc::pthread_sigmask(how, &set, std::ptr::null_mut());
    };
    passes_in_child(&[("GMP_DEBUG", "preempt=100")], || {
        mask(libc::SIG_BLOCK);
        with_signals(on(2).time_slice(MS).intercept(false), |runtime| {
            let done = Flag::default();
            runtime.run(|| {
                gmp::scope(|scope| {
                    let _done = OnDrop(|| done.raise());
                    (0..4).for_each(|_| _ = scope.spawn(|| done.repeat(|| _ = black_box(0))));
                    while !HAS_RUN.load(SeqCst) {
                        mask(libc::SIG_UNBLOCK);
                        // SAFETY: it takes no pointer.
                        unsafe { libc::syscall(libc::SYS_tkill, kernel_thread(), libc::SIGUSR1) };
                    }
                })
            });
            assert!(!HAS_MOVED.load(SeqCst));
        });
    });
}
