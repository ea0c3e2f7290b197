//! `JoinHandle::done`.

use crate::support::{run, watchdog};
use gmp::chan::{self, RecvError, TryRecvError};
use gmp::select;

#[test]
fn is_open_until_the_end_and_leaves_the_result() {
    run(2, || {
        let (release, released) = chan::bounded::<()>(0);
        let job = gmp::spawn(move || released.recv().map_or(7, |()| 0));
        let spawned = gmp::stats().spawned;
        let dones: Vec<_> = (0..100).map(|_| job.done()).collect();
        assert_eq!(gmp::stats().spawned, spawned, "it takes no goroutine");
        assert!(dones.iter().all(|done| done.same_channel(&dones[0])), "calls do not add up");
        assert_eq!(dones[0].try_recv(), Err(TryRecvError::Empty));
        drop(release);
        dones.iter().for_each(|done| assert_eq!(done.recv(), Err(RecvError)));
        assert!(job.is_finished());
        assert_eq!(job.done().try_recv(), Err(TryRecvError::Disconnected));
        assert_eq!(job.join().unwrap(), 7);
    });
}

#[test]
fn is_closed_for_whoever_has_seen_the_end() {
    run(2, || {
        for round in 0..3000 {
            let job = gmp::spawn(move || round);
            let done = job.done();
            match round % 3 {
                0 => assert_eq!(job.join().unwrap(), round),
                1 => assert_eq!(gmp::block_on(job).unwrap(), round),
                _ => {
                    std::iter::repeat_with(gmp::yield_now).take_while(|()| !job.is_finished()).for_each(drop)
                }
            }
            assert_eq!(done.try_recv(), Err(TryRecvError::Disconnected));
        }
    });
}

#[test]
fn outlives_the_handle_and_reports_a_panic() {
    run(2, || {
        let (release, released) = chan::bounded::<()>(0);
        let done = gmp::spawn(move || released.recv().unwrap()).done();
        assert_eq!(done.try_recv(), Err(TryRecvError::Empty));
        drop(release);
        assert_eq!(done.recv(), Err(RecvError));
    });
}

#[test]
fn selects_the_first_to_end() {
    run(2, || {
        let (slow, quick) = (gmp::spawn(gmp::park), gmp::spawn(|| ()));
        select! {
            recv(slow.done()) -> _ => panic!("it is parked"),
            recv(quick.done()) -> _ => assert!(quick.is_finished()),
        }
        slow.goroutine().unpark();
        slow.join().unwrap();
    });
}

#[test]
fn is_closed_when_the_runtime_is_dropped() {
    watchdog(|| {
        let runtime = gmp::Runtime::builder().procs(1).build().unwrap();
        let parked = runtime.spawn(gmp::park);
        let done = parked.done();
        runtime.run(gmp::yield_now);
        drop(runtime);
        assert_eq!(done.recv(), Err(RecvError));
        assert!(parked.join().is_err());
    });
}
