//! Goroutines that hold no thread-local's address are free to move, whatever has been on their stacks.

use crate::probe::{moves, shuffled, tempted_less_than};
use crate::support::{lean_runtime as runtime, run_lean as run, watchdog};
use gmp::net::{TcpListener, TcpStream, UdpSocket, unix::UnixStream};
use gmp::sync::{Barrier, Condvar, Context, ErrGroup, Mutex, Once, RwLock, Semaphore, WaitGroup};
use gmp::{chan, go, select};
use std::cell::Cell;
use std::hint::black_box;
use std::io::{Read, Write};
use std::mem::MaybeUninit;
use std::time::Duration;

const BRIEF: Duration = Duration::from_micros(50);

/// Runs `work` over and over in goroutines that keep being moved. None may ever be held back.
#[track_caller]
fn holds_nobody_back(work: impl Fn() + Sync) {
    let stats = shuffled(6, |_| {
        while tempted_less_than(300) {
            (0..3).for_each(|_| work());
            in_holes(gmp::yield_now);
        }
    });
    assert_eq!(stats.held_back, 0, "against {} migrations", stats.migrations);
}

/// Runs `wait` below a frame that keeps whatever was on the stack.
#[inline(never)]
fn in_holes<T>(wait: impl FnOnce() -> T) -> T {
    let mut holes = MaybeUninit::<[u8; 2048]>::uninit();
    black_box(&mut holes);
    let result = wait();
    black_box(&mut holes);
    result
}

#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "glibc's malloc and free leave the thread pointer on the stack")]
fn yielding_sleeping_and_parking() {
    gmp::goroutine_local!(static VISITS: Cell<u64> = Cell::new(0));
    holds_nobody_back(|| {
        gmp::yield_now();
        gmp::checkpoint();
        VISITS.set(VISITS.get() + gmp::current().id());
        gmp::sleep(BRIEF);
        gmp::park_timeout(BRIEF);
    });
}

#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "glibc's malloc and free leave the thread pointer on the stack")]
fn spawning_and_joining() {
    holds_nobody_back(|| {
        go!(gmp::sleep(BRIEF)).join().unwrap();
        gmp::scope(|scope| (0..300).for_each(|_| _ = scope.spawn(gmp::yield_now)));
        gmp::block_on(go!(gmp::yield_now())).unwrap();
        gmp::grow(16 << 20, gmp::yield_now);
        gmp::Builder::new().priority(gmp::Priority::High).spawn(gmp::yield_now).unwrap().join().unwrap();
    });
}

#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "glibc's malloc and free leave the thread pointer on the stack")]
fn channels_and_timers() {
    holds_nobody_back(|| {
        for (sender, receiver) in [chan::bounded(0), chan::bounded(2), chan::unbounded()] {
            go!(move || (0..6).for_each(|n| sender.send(n).unwrap()));
            receiver.recv().unwrap();
            gmp::block_on(receiver.recv_async()).unwrap();
            select! {
                recv(receiver) -> _ => {}
                recv(chan::after(BRIEF)) -> _ => {}
            }
            _ = receiver.recv_timeout(BRIEF);
            receiver.iter().for_each(drop);
        }
        chan::Timer::new(BRIEF).receiver().recv().unwrap();
        chan::tick(BRIEF).recv().unwrap();
    });
}

#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "glibc's malloc and free leave the thread pointer on the stack")]
fn locks_and_groups() {
    let (mutex, rwlock, permits, changed) =
        (Mutex::new(()), RwLock::new(()), Semaphore::new(2), Condvar::new());
    holds_nobody_back(|| {
        _ = (mutex.lock().unwrap(), gmp::yield_now());
        _ = (rwlock.write().unwrap(), gmp::yield_now());
        _ = (rwlock.read().unwrap(), permits.acquire(), gmp::yield_now());
        changed.notify_one();
        drop(changed.wait_timeout(mutex.lock().unwrap(), BRIEF));
        let (barrier, once) = (Barrier::new(2), Once::new());
        let meet = || (barrier.wait(), once.call_once(gmp::yield_now));
        gmp::scope(|scope| _ = (scope.spawn(meet), meet()));
        let group = WaitGroup::new();
        group.go(gmp::yield_now);
        group.wait();
        let (group, context) = ErrGroup::<()>::with_context(&Context::background());
        group.go(move || context.with_timeout(BRIEF).0.done().recv().map_err(drop));
        group.wait().unwrap_err();
    });
}

#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "glibc's malloc and free leave the thread pointer on the stack")]
fn sockets() {
    holds_nobody_back(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let server = go!(move || {
            let (stream, _) = listener.accept().unwrap();
            std::io::copy(&mut &stream, &mut &stream).unwrap_err()
        });
        let mut stream = TcpStream::connect(address).unwrap();
        socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO)).unwrap();
        stream.write_all(b"!").and_then(|()| stream.read_exact(&mut [0])).unwrap();
        drop(stream);
        server.join().unwrap();

        let (mut near, mut far) = UnixStream::pair().unwrap();
        go!(move || far.write_all(&vec![0; 300_000]).unwrap());
        near.read_to_end(&mut Vec::new()).unwrap();

        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_read_timeout(Some(BRIEF)).unwrap();
        socket.recv_from(&mut [0]).unwrap_err();
    });
}

thread_local!(static COUNT: Cell<u64> = const { Cell::new(0) });

/// Leaves a thread-local's address all over the dead stack.
#[inline(never)]
fn litter<const WORDS: usize>() {
    COUNT.with(|count| _ = black_box(&[count; WORDS]));
}

#[test]
fn blocking_and_pinned_calls_that_use_thread_locals() {
    holds_nobody_back(|| {
        gmp::blocking(|| std::fs::metadata("").unwrap_err());
        gmp::blocking(litter::<16>);
        in_holes(gmp::yield_now);
        gmp::pinned(litter::<16>);
    });
}

#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "glibc's malloc and free leave the thread pointer on the stack")]
fn threads_and_runtimes_coming_and_going() {
    holds_nobody_back(|| {
        gmp::lock_os_thread(|| ());
        in_holes(gmp::yield_now);
        let other = runtime(1);
        in_holes(|| other.run(|| ()));
    });
}

#[test]
fn what_an_earlier_goroutine_left_on_the_stack() {
    let inherits_litter = || {
        go!(litter::<1000>()).join().unwrap();
        !go!(in_holes(moves)).join().unwrap()
    };
    // A P that is busy with tiny goroutines scrubs their stacks only after the first hit.
    let hits = run(1, || (0..20).filter(|_| inherits_litter()).count());
    assert!(hits <= usize::from(!cfg!(debug_assertions)), "{hits} were held back");
}

#[test]
fn what_an_earlier_call_left_on_a_segment() {
    run(1, || {
        gmp::grow(16 << 20, || in_holes(litter::<100>));
        assert!(gmp::grow(16 << 20, || in_holes(|| in_holes(moves))));
    });
}

/// The others block every thread that they land on, the holder's too, so it has to move.
#[test]
fn a_std_mutex_is_held_across_sleep_while_fifty_others_want_it() {
    for procs in [1, 2, 8] {
        let runtime = runtime(procs);
        for _ in 0..5 {
            let mutex = std::sync::Mutex::new(0);
            let hold = || {
                let mut count = mutex.lock().unwrap();
                gmp::sleep(Duration::from_micros(200));
                *count += 1;
            };
            watchdog(|| runtime.run(|| gmp::scope(|scope| (0..51).for_each(|_| _ = scope.spawn(hold)))));
            assert_eq!(mutex.into_inner().unwrap(), 51);
        }
        assert_eq!(runtime.stats().held_back, 0);
    }
}
