//! What `select!` and `Select` choose, and what their peers see.

use crate::helpers::{HOUR, Ledger, ms, parked};
use crate::support::{run, watchdog};
use gmp::chan::{self, Receiver, RecvError, RecvTimeoutError, Select, SendError, TryRecvError};
use gmp::{select, select_biased, spawn};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

#[test]
fn the_choice_among_ready_arms_is_uniform() {
    const DRAWS: usize = 30_000;
    // Six standard deviations. Starting at a random arm and going round would give the arms 2:1:3.
    let assert_uniform =
        |counts: &[usize]| assert!(counts.iter().all(|n| n.abs_diff(DRAWS / 3) < 490), "{counts:?}");
    run(1, || {
        let (idle, closed, (tx, _rx)) = (chan::never::<()>(), chan::bounded::<()>(0).1, chan::unbounded());
        let mut counts = [0; 3];
        for _ in 0..DRAWS {
            select! {
                recv(idle) -> _ => unreachable!(),
                recv(closed) -> _ => counts[0] += 1,
                send(tx, ()) -> _ => counts[1] += 1,
                recv(idle) -> _ => unreachable!(),
                recv(idle) -> _ => unreachable!(),
                recv(closed) -> _ => counts[2] += 1,
            }
        }
        assert_uniform(&counts);

        let (mut select, mut counts) = (Select::new(), [0; 6]);
        [&idle, &closed, &closed, &idle, &idle, &closed].into_iter().for_each(|rx| _ = select.recv(rx));
        (0..DRAWS).for_each(|_| counts[select.ready()] += 1);
        assert_uniform(&[counts[1], counts[2], counts[5]]);
    });
}

#[test]
fn a_biased_select_prefers_earlier_arms_also_after_a_removal() {
    let (idle, closed) = (chan::never::<()>(), chan::bounded::<()>(0).1);
    let mut select = Select::new_biased();
    [&closed, &idle, &closed, &closed].into_iter().for_each(|rx| _ = select.recv(rx));
    select.remove(0);
    for _ in 0..100 {
        assert_eq!(select.ready(), 2);
        assert_eq!(
            select_biased! { recv(idle) -> _ => 0, recv(closed) -> _ => 1, recv(closed) -> _ => 2 },
            1
        );
    }
}

#[test]
fn two_selects_that_offer_both_ends_pair_with_each_other() {
    const ROUNDS: usize = 3000;
    for procs in [1, 2, 8] {
        let sent = run(procs, || {
            let (tx, rx) = chan::bounded(0);
            let play = |me: u8| {
                let round = |_| {
                    select! {
                        send(tx, me) -> result => result.is_ok(),
                        recv(rx) -> peer => { assert_eq!(peer, Ok(1 - me)); false }
                    }
                };
                (0..ROUNDS).map(round).collect::<Vec<_>>()
            };
            gmp::scope(|s| [0, 1].map(|me| s.spawn(move || play(me))).map(|player| player.join().unwrap()))
        });
        assert!(sent[0].iter().zip(&sent[1]).all(|(a, b)| a != b));
    }
}

#[test]
fn a_select_never_matches_itself() {
    let check = || {
        let ((tx, rx), start) = (chan::bounded(0), Instant::now());
        select! {
            send(tx, 1) -> _ => panic!("sent to itself"),
            recv(rx) -> _ => panic!("received from itself"),
            default(ms(10)) => assert!(start.elapsed() >= ms(10)),
        }
        let mut select = Select::new();
        _ = (select.send(&tx), select.recv(&rx));
        assert!(select.select_timeout(ms(5)).is_err() && select.ready_timeout(ms(5)).is_err());
    };
    run(1, check);
    watchdog(check);
}

#[test]
fn a_parked_select_commits_to_one_arm_only() {
    run(1, || {
        let [(a, from_a), (b, from_b), (to_c, c)] = [(); 3].map(|()| chan::bounded(0));
        let kept = (from_a.clone(), from_b.clone(), to_c.clone());
        let chooser = spawn(move || {
            select! {
                recv(from_a) -> n => n.unwrap(),
                recv(from_b) -> n => n.unwrap(),
                recv(from_b) -> n => n.unwrap(),
                send(to_c, 0) -> _ => 0,
            }
        });
        parked(1, "select");
        b.try_send(2).unwrap();
        assert!(a.try_send(1).unwrap_err().is_full() && b.try_send(3).unwrap_err().is_full());
        assert_eq!(c.try_recv(), Err(TryRecvError::Empty));
        assert_eq!(chooser.join().unwrap(), 2);
        drop(kept);
    });
}

type TimedReceive = fn(&Receiver<u8>, Instant) -> Option<u8>;

/// Each way of receiving with a limit.
const TIMED_RECEIVES: [TimedReceive; 3] = [
    |rx, deadline| rx.recv_deadline(deadline).ok(),
    |rx, deadline| {
        select! {
            recv(rx) -> n => n.ok(),
            recv(chan::at(deadline)) -> _ => None,
        }
    },
    |rx, deadline| {
        let mut select = Select::new();
        select.recv(rx);
        select.select_deadline(deadline).ok()?.recv(rx).ok()
    },
];

#[test]
fn a_matched_receiver_waits_past_its_deadline_for_the_value() {
    run(1, || {
        for receive in TIMED_RECEIVES {
            // The receiver comes first. Its deadline may pass before the sender does, on a loaded machine.
            let matched = (0..).map(|doubling| ms(20 << doubling)).find_map(|patience| {
                let ((tx, rx), deadline) = (chan::bounded(0), Instant::now() + patience);
                let receiver = spawn(move || receive(&rx, deadline));
                let value = || {
                    gmp::sleep_until(deadline + ms(10));
                    7
                };
                select! { send(tx, value()) -> result => result }.ok().map(|()| receiver.join().unwrap())
            });
            assert_eq!(matched, Some(Some(7)));

            // The sender comes first.
            let (tx, rx) = chan::bounded(0);
            spawn(
                move || select! { send(tx, chan::after(ms(10)).recv().map_or(0, |_| 8)) -> result => result },
            );
            parked(1, "select");
            let past = Instant::now();
            assert_eq!(std::iter::repeat_with(|| receive(&rx, past)).flatten().next(), Some(8));
        }
    });
}

#[test]
fn a_panicking_value_withdraws_the_send_and_the_receiver_waits_again() {
    fn failing() -> u8 {
        panic!("no value")
    }
    run(2, || {
        for (receive, capacity) in TIMED_RECEIVES.into_iter().flat_map(|receive| [(receive, 0), (receive, 1)])
        {
            for receiver_first in [true, false] {
                let (tx, rx) = chan::bounded(capacity);
                let failing_tx = tx.clone();
                let send = || spawn(move || select! { send(failing_tx, failing()) -> _ => {} });
                let receive = || spawn(move || receive(&rx, Instant::now() + HOUR));
                let (sender, receiver) = if receiver_first {
                    let receiver = receive();
                    gmp::sleep(ms(2));
                    (send(), receiver)
                } else {
                    let sender = send();
                    gmp::sleep(ms(2));
                    (sender, receive())
                };
                sender.join().unwrap_err();
                tx.send(5).unwrap();
                assert_eq!(receiver.join().unwrap(), Some(5));
            }
        }
    });
}

#[test]
fn a_withdrawn_send_restores_the_receivers_limit() {
    run(1, || {
        let (tx, rx) = chan::bounded::<u8>(0);
        let withdrawing = tx.clone();
        let sender = spawn(move || {
            for _ in 0..2 {
                select! { send(withdrawing, None?) -> _ => {} }
            }
            Some(())
        });
        parked(1, "select");
        assert_eq!(rx.recv_timeout(ms(5)), Err(RecvTimeoutError::Timeout));
        assert_eq!(sender.join().unwrap(), None);
    });
}

#[test]
fn a_chosen_send_holds_its_place_in_the_buffer_until_it_is_withdrawn() {
    run(1, || {
        let (tx, rx) = chan::bounded(1);
        let mut select = Select::new();
        select.send(&tx);
        let operation = select.select();
        assert!(tx.try_send(1).unwrap_err().is_full());
        let next = tx.clone();
        let next = spawn(move || next.send(2));
        parked(1, "chan send");
        catch_unwind(AssertUnwindSafe(|| drop(operation))).unwrap_err();
        assert_eq!((next.join().unwrap(), rx.try_recv()), (Ok(()), Ok(2)));
    });
}

#[test]
fn each_value_goes_to_the_receiver_that_was_matched_for_it() {
    run(1, || {
        let (tx, rx) = chan::bounded(0);
        let mut select = Select::new();
        select.send(&tx);
        let [(first, for_first), (second, for_second)] =
            [rx.clone(), rx].map(|rx| (spawn(move || rx.recv()), select.select()));
        for_second.send(&tx, 2).unwrap();
        assert_eq!(second.join().unwrap(), Ok(2));
        for_first.send(&tx, 1).unwrap();
        assert_eq!(first.join().unwrap(), Ok(1));
    });
}

#[test]
fn no_message_appears_after_a_receiver_has_seen_the_end() {
    let (tx, rx) = chan::bounded(1);
    let value = || {
        tx.close();
        assert_eq!(rx.recv(), Err(RecvError));
        1
    };
    assert_eq!(select! { send(tx, value()) -> result => result }, Err(SendError(1)));
    assert!(rx.is_empty());
}

#[test]
fn disconnecting_frees_a_receiver_whose_value_never_comes() {
    run(1, || {
        for (receive, receiver_has_run) in TIMED_RECEIVES.into_iter().zip([true, false, true]) {
            let (tx, rx) = chan::bounded(0);
            let receiver = spawn(move || receive(&rx, Instant::now() + HOUR));
            let mut select = Select::new();
            select.send(&tx);
            std::mem::forget(select.select());
            if receiver_has_run {
                gmp::sleep(ms(2));
            }
            drop(select);
            drop(tx);
            assert_eq!(receiver.join().unwrap(), None);
        }
    });
}

#[test]
fn ready_is_woken_by_each_kind_of_change_and_commits_to_nothing() {
    run(2, || {
        for (capacity, sends, closes) in (0..8).map(|bits| (bits & 1, bits & 2 != 0, bits & 4 != 0)) {
            let ((tx, rx), idle) = (chan::bounded(capacity), chan::never::<()>());
            if sends && capacity > 0 {
                tx.send(0).unwrap();
            }
            let mut select = Select::new();
            select.recv(&idle);
            let index = if sends { select.send(&tx) } else { select.recv(&rx) };
            gmp::scope(|s| {
                let watcher = s.spawn(|| select.ready());
                parked(1, "select");
                let peer = s.spawn(|| match (closes, sends) {
                    (true, _) => tx.close(),
                    (false, true) => assert_eq!(rx.recv(), Ok(0)),
                    (false, false) => tx.send(0).unwrap(),
                });
                assert_eq!(watcher.join().unwrap(), index);
                match (closes, sends) {
                    (true, _) => {}
                    (false, true) => tx.try_send(0).unwrap(),
                    (false, false) => assert_eq!(rx.try_recv(), Ok(0)),
                }
                peer.join().unwrap();
            });
        }
    });
}

#[test]
fn a_dynamic_select_carries_messages_of_any_size_among_many_channels() {
    fn carry<T: PartialEq + std::fmt::Debug + Send>(make: fn(usize) -> T) {
        let (senders, receivers): (Vec<_>, Vec<_>) = (0..200).map(|n| chan::bounded(n % 2)).unzip();
        gmp::scope(|s| {
            s.spawn(|| senders.into_iter().enumerate().for_each(|(n, tx)| tx.send(make(n)).unwrap()));
            let (mut select, mut messages) = (Select::new(), 0);
            receivers.iter().for_each(|rx| _ = select.recv(rx));
            for _ in 0..2 * receivers.len() {
                let operation = select.select();
                let index = operation.index();
                match operation.recv(&receivers[index]) {
                    Ok(message) => messages += usize::from(message == make(index)),
                    Err(RecvError) => select.remove(index),
                }
            }
            assert_eq!(messages, receivers.len());
        });
    }
    run(2, || {
        carry(|_| ());
        carry(|n| n.to_string());
        carry(|n| n as u128);
        carry(|n| [n; 40]);
    });
}

#[test]
fn misusing_a_selected_operation_panics_and_loses_no_message() {
    let ((tx, rx), ledger) = (chan::unbounded(), Ledger::new(2));
    (0..2).for_each(|n| tx.send(ledger.make(n)).unwrap());
    let mut select = Select::new();
    select.recv(&rx);
    let mut fails_with = |expected: &str, misuse: &dyn Fn(&mut Select<'_>)| {
        let panic = catch_unwind(AssertUnwindSafe(|| misuse(&mut select))).unwrap_err();
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied()).unwrap();
        assert!(text.contains(expected), "{text}");
    };
    fails_with("without completing", &|select| drop(select.select()));
    fails_with("receiver that wasn't selected", &|select| _ = select.select().recv(&rx.clone()));
    fails_with("sender that wasn't selected", &|select| _ = select.select().send(&chan::unbounded().0, ()));
    fails_with("out of bounds", &|select| select.remove(1));
    fails_with("no operation with this index", &|select| {
        [0, 0].into_iter().for_each(|index| select.remove(index))
    });
    fails_with("no operations", &|select| drop(select.select()));
    fails_with("no operations", &|select| _ = select.ready());
    assert!(rx.try_iter().map(|message| message.number).eq(0..2));
    assert_eq!(ledger.alive(), [0usize; 0]);
}

#[test]
fn a_forgotten_operation_leaves_the_channel_sound() {
    let ((tx, rx), ledger) = (chan::bounded(2), Ledger::new(2));
    let mut select = Select::new();
    select.send(&tx);
    std::mem::forget(select.select());
    tx.try_send(ledger.make(0)).unwrap();
    assert!(tx.try_send(ledger.make(1)).is_err());
    drop(select);
    drop((tx, rx));
    assert_eq!(ledger.alive(), [0usize; 0]);
}
