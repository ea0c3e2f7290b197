//! `after`, `at`, `tick`, `Timer` and `Ticker`, and limits on waiting, on the real clock. Their logic is tested
//! with exact times in `tests/testing`.

use crate::helpers::{HOUR, ms};
use crate::support::{passes_in_child, process_status, run, runtime, watchdog};
use gmp::chan::{self, Receiver, RecvTimeoutError, Select, Sender, Ticker, Timer};
use gmp::{select, spawn};
use std::time::{Duration, Instant};

#[test]
fn every_timed_call_accepts_the_longest_duration() {
    const MAX: Duration = Duration::MAX;
    fn watching(rx: &Receiver<u8>) -> Select<'_> {
        let mut select = Select::new();
        select.recv(rx);
        select
    }
    fn beside(timer: &Receiver<Instant>, rx: &Receiver<u8>) -> bool {
        select! { recv(timer) -> _ => false, recv(rx) -> m => m.is_ok() }
    }
    type Call = fn(&Sender<u8>, &Receiver<u8>, Duration) -> bool;
    let calls: [Call; 10] = [
        |tx, _, long| tx.send_timeout(1, long).is_ok(),
        |_, rx, long| rx.recv_timeout(long).is_ok(),
        |_, rx, long| select! { recv(rx) -> m => m.is_ok(), default(long) => false },
        |_, rx, long| watching(rx).select_timeout(long).is_ok_and(|operation| operation.recv(rx).is_ok()),
        |_, rx, long| watching(rx).ready_timeout(long).is_ok() && rx.recv().is_ok(),
        |_, rx, long| beside(&chan::after(long), rx),
        |_, rx, long| beside(&chan::tick(long), rx),
        |_, rx, long| beside(Ticker::new(long).receiver(), rx),
        |_, rx, long| beside(Timer::new(long).receiver(), rx),
        |_, rx, long| {
            let (timer, ticker) = (Timer::new(ms(0)), Ticker::new(ms(1)));
            timer.reset(long);
            ticker.reset(long);
            beside(timer.receiver(), rx) && ticker.receiver().is_empty()
        },
    ];
    // The second still fits in an `Instant`, but not in 64 bits of nanoseconds.
    let check = || {
        for (call, long) in calls.into_iter().flat_map(|call| [(call, MAX), (call, MAX / 4)]) {
            let (tx, rx) = chan::bounded(0);
            std::thread::scope(|s| {
                s.spawn(|| {
                    std::thread::sleep(ms(5));
                    select! { send(tx, 1) -> _ => {}, recv(rx) -> _ => {} }
                });
                assert!(call(&tx, &rx, long));
            });
        }
    };
    run(1, check);
    watchdog(check);
}

#[test]
#[cfg(target_os = "linux")]
fn a_million_timeouts_that_never_win_take_no_memory() {
    passes_in_child(&[], || {
        runtime(1).run(|| {
            let (tx, rx) = chan::bounded(0);
            spawn(move || while tx.send(()).is_ok() {});
            let selects = |count| {
                for _ in 0..count / 2 {
                    select! { recv(rx) -> _ => {}, recv(chan::after(HOUR)) -> _ => panic!("an hour passed") }
                    select! { recv(rx) -> _ => {}, default(HOUR) => panic!("an hour passed") }
                    // Leaves the sender runnable rather than waiting, so that both kinds take turns to park.
                    _ = rx.try_recv();
                }
            };
            selects(10_000);
            let before = process_status("VmRSS");
            selects(1_000_000);
            let after = process_status("VmRSS");
            // AddressSanitizer holds freed memory back.
            assert!(
                after < before + 2048 || std::env::var_os("ASAN_OPTIONS").is_some(),
                "{before} to {after} KiB"
            );
        });
    });
}

#[test]
fn one_of_many_receivers_gets_a_timers_message_and_not_early() {
    run(2, || {
        let due = Instant::now() + ms(10);
        let receive = |rx: Receiver<Instant>| spawn(move || (rx.recv_deadline(due + ms(10)), Instant::now()));
        let receivers: Vec<_> = vec![chan::at(due); 8].into_iter().map(receive).collect();
        let results: Vec<_> = receivers.into_iter().map(|receiver| receiver.join().unwrap()).collect();
        assert!(results.iter().all(|&(_, when)| when >= due));
        assert_eq!(results.iter().filter(|(result, _)| *result == Ok(due)).count(), 1);
        assert_eq!(results.iter().filter(|(result, _)| *result == Err(RecvTimeoutError::Timeout)).count(), 7);
    });
}

#[test]
fn a_timer_outlives_the_runtime_that_made_it() {
    watchdog(|| {
        let (start, ticker) = (Instant::now(), run(1, || Ticker::new(ms(5))));
        assert!(ticker.receiver().iter().nth(1).unwrap() >= start + ms(10));
    });
}

#[test]
#[should_panic = "greater than zero"]
fn a_ticker_needs_a_period() {
    Ticker::new(Duration::ZERO);
}
