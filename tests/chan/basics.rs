//! Sending, receiving and closing on one channel.

use crate::helpers::{Ledger, ms, parked};
use crate::support::{eventually, run, runtime, watchdog};
use gmp::chan::{self, RecvError, RecvTimeoutError, SendError, SendTimeoutError, Sender, TryRecvError};
use gmp::{select, spawn};
use std::collections::VecDeque;
use std::panic::catch_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Instant;

#[test]
fn waiters_are_served_in_order_of_arrival() {
    run(2, || {
        for capacity in [0, 2] {
            let (tx, rx) = chan::bounded(capacity);
            (0..capacity).for_each(|n| tx.send(n).unwrap());
            for waiting in 0..5 {
                let tx = tx.clone();
                spawn(move || tx.send(capacity + waiting));
                parked(waiting + 1, "chan send");
            }
            assert!(rx.try_iter().eq(0..capacity + 5));

            let receive = |waiting: usize| {
                let rx = rx.clone();
                let receiver = spawn(move || rx.recv().unwrap());
                parked(waiting + 1, "chan receive");
                receiver
            };
            let receivers: Vec<_> = (0..5).map(receive).collect();
            (0..5).for_each(|n| tx.try_send(n).unwrap());
            assert!(receivers.into_iter().map(|receiver| receiver.join().unwrap()).eq(0..5));
        }
    });
}

#[test]
fn close_fails_parked_and_later_sends_and_keeps_the_buffer() {
    run(2, || {
        let (tx, rx) = chan::bounded(1);
        tx.send(1).unwrap();
        let (plain, selecting) = (tx.clone(), tx.clone());
        let plain = spawn(move || plain.send(2));
        let selecting = spawn(move || select! { send(selecting, 3) -> result => result });
        parked(1, "chan send");
        parked(1, "select");
        tx.close();
        tx.close();
        assert_eq!(
            (plain.join().unwrap(), selecting.join().unwrap()),
            (Err(SendError(2)), Err(SendError(3)))
        );
        assert_eq!((rx.recv(), rx.recv()), (Ok(1), Err(RecvError)));
        assert_eq!(tx.clone().send(4), Err(SendError(4)));
        assert!(tx.try_send(5).unwrap_err().is_disconnected());
    });
}

#[test]
fn dropping_one_side_wakes_everyone_on_the_other() {
    run(2, || {
        let (tx, rx) = chan::bounded::<u8>(0);
        let receivers: Vec<_> = vec![rx; 100].into_iter().map(|rx| spawn(move || rx.recv())).collect();
        parked(100, "chan receive");
        drop(tx);
        receivers.into_iter().for_each(|receiver| assert_eq!(receiver.join().unwrap(), Err(RecvError)));

        let (tx, rx) = chan::bounded(0);
        let senders: Vec<_> = (0..100).zip(vec![tx; 100]).map(|(n, tx)| spawn(move || tx.send(n))).collect();
        parked(100, "chan send");
        drop(rx);
        senders
            .into_iter()
            .zip(0..)
            .for_each(|(sender, n)| assert_eq!(sender.join().unwrap(), Err(SendError(n))));
    });
}

#[test]
fn a_timeout_is_never_early_and_leaves_nothing_behind() {
    let check = || {
        let ((tx, rx), start) = (chan::bounded(0), Instant::now());
        assert_eq!(tx.send_timeout(1, ms(5)), Err(SendTimeoutError::Timeout(1)));
        assert_eq!(rx.recv_timeout(ms(5)), Err(RecvTimeoutError::Timeout));
        assert_eq!(chan::never::<u8>().recv_timeout(ms(5)), Err(RecvTimeoutError::Timeout));
        assert!(start.elapsed() >= ms(15));
        assert!(tx.try_send(2).unwrap_err().is_full());
        assert_eq!(rx.try_recv(), Err(TryRecvError::Empty));
    };
    run(1, check);
    watchdog(check);
}

#[test]
fn the_buffer_keeps_its_order_as_it_wraps_grows_and_shrinks() {
    fn exercise<T: PartialEq + std::fmt::Debug>(make: fn(usize) -> T) {
        for (tx, rx) in [chan::unbounded(), chan::bounded(1 << 30)] {
            let (mut rng, mut model, mut next) = (fastrand::Rng::with_seed(7), VecDeque::new(), 0..);
            for (steps, percent_sends) in [(200, 60), (20_000, 80), (30_000, 25), (2000, 55)] {
                for number in next.by_ref().take(steps) {
                    if rng.usize(..100) < percent_sends {
                        model.push_back(make(number));
                        tx.try_send(make(number)).unwrap();
                    } else {
                        assert_eq!(rx.try_recv().ok(), model.pop_front());
                    }
                }
                assert_eq!(rx.len(), model.len());
            }
        }
    }

    #[derive(PartialEq, Debug)]
    #[repr(align(256))]
    struct Aligned(usize);

    exercise(|_| ());
    exercise(|n| n.to_string());
    exercise(Aligned);
}

#[test]
fn an_absurd_capacity_panics_with_its_cause() {
    for attempt in [|| drop(chan::bounded::<()>(usize::MAX)), || drop(chan::bounded::<u64>(usize::MAX / 8))] {
        let message = catch_unwind(attempt).unwrap_err().downcast::<String>().unwrap();
        assert!(message.contains("capacity") && message.contains("too large"), "{message}");
    }
}

#[test]
fn a_dropped_message_may_use_its_own_channel() {
    struct Reentrant(Sender<Reentrant>, Arc<AtomicUsize>);
    impl Drop for Reentrant {
        fn drop(&mut self) {
            self.1.fetch_add(self.0.len(), SeqCst);
        }
    }
    watchdog(|| {
        let ((tx, rx), lengths) = (chan::unbounded(), Arc::new(AtomicUsize::new(0)));
        (0..3).for_each(|_| tx.send(Reentrant(tx.clone(), lengths.clone())).unwrap());
        drop((tx, rx));
        assert_eq!((lengths.load(SeqCst), Arc::strong_count(&lengths)), (2 + 1, 1));
    });
}

#[test]
fn a_panicking_destructor_leaves_the_channel_usable_and_freed() {
    struct Bomb(bool);
    impl Drop for Bomb {
        fn drop(&mut self) {
            assert!(!self.0, "boom");
        }
    }
    let ((tx, rx), ledger) = (chan::unbounded(), Ledger::new(4));
    (0..3).for_each(|n| tx.send((ledger.make(n), Bomb(n == 1))).unwrap());
    catch_unwind(|| drop(rx)).unwrap_err();
    assert!(tx.send((ledger.make(3), Bomb(false))).is_err());
    drop(tx);
    assert_eq!(ledger.alive(), [0usize; 0]);
}

#[test]
fn the_drop_hook_runs_once_when_the_last_receiver_goes() {
    for senders_first in [false, true] {
        let (told, calls) = chan::unbounded();
        let (tx, rx) = gmp_sync::__private::bounded_with_drop_hook::<u8>(1, move || told.send(()).unwrap());
        let _kept = (!senders_first).then_some(tx);
        drop(rx.clone());
        assert_eq!(calls.try_recv(), Err(TryRecvError::Empty));
        drop(rx);
        assert_eq!((calls.try_recv(), calls.try_recv()), (Ok(()), Err(TryRecvError::Disconnected)));
    }
}

#[test]
fn goroutines_of_a_dropped_runtime_swallow_no_message_and_send_none() {
    watchdog(|| {
        for capacity in [0, 1] {
            let ((tx, rx), (full, drain)) = (chan::bounded(capacity), chan::bounded(capacity));
            (0..capacity).for_each(|_| full.send(0).unwrap());
            let doomed = runtime(2);
            doomed.run(|| {
                let ([rx1, rx2], [full1, full2]) = ([rx.clone(), rx.clone()], [full.clone(), full.clone()]);
                spawn(move || rx1.recv());
                spawn(move || full1.send(8));
                spawn(move || select! { recv(rx2) -> _ => {}, send(full2, 9) -> _ => {} });
                ["chan receive", "chan send", "select"].into_iter().for_each(|reason| parked(1, reason));
            });
            drop(doomed);

            let sender = std::thread::spawn(move || (1..=3).for_each(|n| tx.send(n).unwrap()));
            assert_eq!(rx.iter().collect::<Vec<_>>(), [1, 2, 3]);
            sender.join().unwrap();
            assert_eq!(drain.try_iter().collect::<Vec<_>>(), vec![0; capacity]);
            assert_eq!(full.try_send(1).is_ok(), capacity > 0);
        }
    });
}

#[test]
fn a_message_promised_to_a_dropped_runtime_goes_to_the_next_receiver() {
    for receiver_first in [true, false] {
        run(1, || {
            let ((tx, rx), doomed) = (chan::bounded(0), runtime(1));
            let theirs = rx.clone();
            let start_receiver = || drop(doomed.spawn(move || theirs.recv()));
            let mut select = chan::Select::new();
            select.send(&tx);
            let operation = gmp::scope(|s| {
                if receiver_first {
                    start_receiver();
                    doomed.run(|| parked(1, "chan receive"));
                } else {
                    s.spawn(|| {
                        parked(1, "select");
                        start_receiver();
                    });
                }
                select.select()
            });
            doomed.run(|| parked(1, "chan receive (a select is computing"));
            drop(doomed);
            assert_eq!((operation.send(&tx, 7), rx.try_recv()), (Ok(()), Ok(7)));
        });
    }
}

#[test]
fn a_loop_that_never_waits_starves_nobody() {
    type Step = fn(&Sender<()>, &chan::Receiver<()>);
    let steps: [Step; 6] = [
        |tx, rx| _ = (tx.send(()), rx.try_recv()),
        |tx, rx| _ = (tx.try_send(()), rx.recv()),
        |_, rx| _ = rx.try_recv(),
        |tx, _| _ = tx.try_send(()),
        |_, rx| select! { recv(rx) -> _ => {}, default => {} },
        |tx, rx| select! { recv(rx) -> _ => {}, send(tx, ()) -> _ => {} },
    ];
    for step in steps {
        // With one thread and an endless slice, sysmon can help nobody.
        let runtime = gmp::Runtime::builder().procs(1).max_threads(1).time_slice(crate::helpers::HOUR);
        let runtime = runtime.build().unwrap();
        watchdog(|| {
            runtime.run(|| {
                let stop = Arc::new(AtomicBool::new(false));
                let stopper = stop.clone();
                spawn(move || chan::tick(ms(1)).iter().nth(2).inspect(|_| stopper.store(true, SeqCst)));
                let (tx, rx) = chan::bounded(1);
                while !stop.load(SeqCst) {
                    step(&tx, &rx);
                }
            });
        });
        assert_eq!(runtime.stats().preemptions, 0);
    }
}

#[test]
fn a_waiting_goroutine_holds_no_thread() {
    run(1, || {
        let (tx, rx) = chan::bounded::<()>(0);
        vec![rx; 500].into_iter().for_each(|rx| _ = spawn(move || rx.recv()));
        parked(500, "chan receive");
        assert!(gmp::stats().threads < 50);
        drop(tx);
        eventually("all end", || gmp::stats().goroutines == 1);
    });
}

/// `benches/build-time` watches how long such a program takes to build.
#[test]
fn large_messages_arrive_whole_and_come_back_whole() {
    let packet = |number: u8| std::array::from_fn::<u8, 20_000, _>(|index| number ^ index as u8);
    for capacity in [0, 1, 3] {
        run(2, || {
            let (tx, rx) = chan::bounded(capacity);
            let sender = spawn(move || {
                for number in (0..30).step_by(3) {
                    tx.send(packet(number)).unwrap();
                    select! { send(tx, packet(number + 1)) -> sent => sent.unwrap() }
                    gmp::block_on(tx.send_async(packet(number + 2))).unwrap();
                }
                tx
            });
            for number in (0..30).step_by(2) {
                assert!(rx.recv() == Ok(packet(number)));
                assert!(gmp::block_on(rx.recv_async()) == Ok(packet(number + 1)));
            }
            let tx = sender.join().unwrap();
            drop(rx);
            assert!(tx.send(packet(1)).unwrap_err().into_inner() == packet(1));
            assert!(tx.try_send(packet(2)).unwrap_err().into_inner() == packet(2));
        });
    }
}
