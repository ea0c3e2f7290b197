//! Where each virtual thread is a real thread.

use crate::support::{eventually, passes_in_child, process_status};
use crate::util::*;
use gmp::{Runtime, VirtualThreads};
use std::io::Read;

const REAL: &[(&str, &str)] = &[("GMP_DEBUG", "real_threads")];

/// `GMP_TEST_EXPECT` lets a script say what its platform must give: `blocks`, or a part of the reason.
#[test]
fn stats_say_which_is_in_use() {
    let found = runtime(1).stats().virtual_threads;
    match (std::env::var("GMP_TEST_EXPECT").as_deref(), found) {
        (Ok("blocks") | Err(_), VirtualThreads::ControlBlocks)
        | (Err(_), VirtualThreads::RealThreads { .. }) => {}
        (Ok(expected), VirtualThreads::RealThreads { reason, .. }) => {
            assert!(reason.contains(expected), "{reason}")
        }
        other => panic!("{other:?}"),
    }
}

#[test]
fn they_can_be_asked_for() {
    passes_in_child(REAL, || {
        let found = runtime(1).stats().virtual_threads;
        assert!(matches!(found, VirtualThreads::RealThreads { reason, .. } if reason.contains("GMP_DEBUG")));
        let all_alive = gmp::sync::Barrier::new(20);
        let threads =
            together(20, |_| (all_alive.wait(), gmp::is_virtual_thread().then(kernel_thread)).1.unwrap());
        assert_eq!(threads.into_iter().collect::<std::collections::HashSet<_>>().len(), 20);
    });
}

#[test]
fn running_out_of_them_is_a_clear_error_and_passes() {
    passes_in_child(REAL, || {
        let runtime = Runtime::builder().virtual_threads(true).max_threads(10).build().unwrap();
        let (release, released) = gmp::chan::bounded::<()>(0);
        let wait = || {
            let released = released.clone();
            move || released.recv().is_err()
        };
        let held: Vec<_> = (0..9).map(|_| runtime.spawn(wait())).collect();
        let (joined, built) = runtime.run(|| (gmp::spawn(wait()).join(), gmp::Builder::new().spawn(wait())));
        for message in [*joined.unwrap_err().downcast::<String>().unwrap(), built.unwrap_err().to_string()] {
            assert!(message.contains("real thread") && message.contains("max_threads"), "{message}");
        }
        drop(release);
        assert!(held.into_iter().all(|one| one.join().unwrap()));
        assert_eq!(runtime.run(|| 1), 1);
        assert_eq!(runtime.stats().goroutines, 0);
    });
}

#[test]
fn they_end_with_their_goroutines() {
    passes_in_child(REAL, || {
        let runtime = runtime(1);
        let before = process_status("Threads");
        (0..200).for_each(|_| runtime.run(gmp::yield_now));
        eventually("the threads end", || process_status("Threads") <= before + 1);
    });
}

#[test]
fn dropping_the_runtime_abandons_them() {
    passes_in_child(REAL, || {
        let (runtime, (send, receive)) = (runtime(1), gmp::chan::bounded(1));
        let (mut near, _far) = gmp::net::unix::UnixStream::pair().unwrap();
        let left = receive.clone();
        let waiters = [
            runtime.spawn(move || receive.recv().unwrap()),
            runtime.spawn(|| gmp::sleep(std::time::Duration::from_secs(3600))),
            runtime.spawn(move || drop(near.read(&mut [0]))),
            runtime.spawn(|| {
                loop {
                    gmp::yield_now()
                }
            }),
        ];
        drop(runtime);
        waiters.into_iter().for_each(|waiter| assert!(waiter.join().is_err()));
        send.send(()).unwrap();
        assert_eq!(left.try_recv(), Ok(()));
    });
}

#[test]
fn an_abandoned_writer_lets_in_the_reader_behind_it() {
    static LOCK: gmp::sync::RwLock<()> = gmp::sync::RwLock::new(());
    passes_in_child(REAL, || {
        let (doomed, other, _held) = (runtime(1), runtime(1), LOCK.read().unwrap());
        let waits = |runtime: &Runtime| runtime.run(crate::support::running_goroutines) == 1;
        doomed.spawn(|| drop(LOCK.write()));
        eventually("the writer waits", || waits(&doomed));
        let reader = other.spawn(|| drop(LOCK.read()));
        eventually("the reader waits", || waits(&other));
        drop(doomed);
        reader.join().unwrap();
    });
}
