//! A peer that has been woken and cannot run, for now or for ever, loses no message and holds nobody up.

use crate::helpers::HOUR;
use crate::stall::OneThread;
use crate::support::watchdog;
use gmp::chan::{Receiver, Select, Sender, TryRecvError, bounded, never};
use gmp::select;

type Receive = fn(Receiver<u8>);

/// Every way to park for a message, and what a dump calls it.
const RECEIVES: [(&str, Receive); 4] = [
    ("chan receive", |rx| _ = rx.recv()),
    ("chan receive", |rx| _ = rx.recv_timeout(HOUR)),
    ("select", |rx| select! { recv(never::<u8>()) -> _ => (), recv(rx) -> _ => () }),
    ("select", |rx| {
        let mut select = Select::new();
        select.recv(&rx);
        _ = select.select().recv(&rx);
    }),
];

fn offer(tx: Sender<u8>) {
    select! { recv(never::<u8>()) -> _ => (), send(tx, 1) -> sent => sent.unwrap() }
}

#[test]
fn a_message_for_an_abandoned_receiver_returns_to_the_head() {
    for (reason, receive) in RECEIVES {
        for capacity in [0, 1] {
            watchdog(|| {
                let (doomed, (tx, rx)) = (OneThread::new(), bounded(capacity));
                let theirs = rx.clone();
                let lost = doomed.park(1, reason, move || receive(theirs));
                doomed.abandon_after(|| (0..=capacity as u8).for_each(|n| tx.try_send(n).unwrap()));
                assert!(lost.join().is_err());
                assert_eq!(rx.try_iter().collect::<Vec<_>>(), [0, 1][..=capacity]);
            });
        }
    }
}

#[test]
fn a_message_for_an_abandoned_receiver_goes_to_the_next() {
    for (reason, receive) in RECEIVES {
        watchdog(|| {
            let (doomed, survivor, (tx, rx)) = (OneThread::new(), OneThread::new(), bounded(0));
            let theirs = rx.clone();
            doomed.park(1, reason, move || receive(theirs));
            let next = survivor.park(1, "chan receive", move || rx.recv());
            doomed.abandon_after(|| tx.send(7).unwrap());
            assert_eq!(next.join().unwrap(), Ok(7));
        });
    }
}

#[test]
fn a_value_promised_to_an_abandoned_receiver_is_kept() {
    for (reason, receive) in RECEIVES {
        for (has_run, sends_first) in [(false, false), (false, true), (true, false), (true, true)] {
            watchdog(|| {
                let (doomed, (tx, rx)) = (OneThread::new(), bounded(0));
                let theirs = rx.clone();
                let lost = doomed.park(1, reason, move || receive(theirs));
                let stalled = (!has_run).then(|| doomed.stall());
                let mut select = Select::new();
                select.send(&tx);
                let mut matched = Some(select.select());
                let _stalled = stalled.unwrap_or_else(|| {
                    doomed.await_parked(1, "chan receive (a select");
                    doomed.stall()
                });
                let mut send = || matched.take().map(|matched| matched.send(&tx, 7).unwrap());
                if sends_first {
                    send();
                }
                drop(doomed);
                assert!(lost.join().is_err());
                send();
                assert_eq!(rx.try_iter().collect::<Vec<_>>(), [7]);
            });
        }
    }
}

#[test]
fn an_abandoned_select_releases_its_receiver() {
    watchdog(|| {
        let (doomed, survivor, (tx, rx)) = (OneThread::new(), OneThread::new(), bounded(0));
        doomed.park(1, "select", move || offer(tx));
        let mut matched = None;
        doomed.abandon_after(|| {
            matched = Some(survivor.park(1, "chan receive (a select", move || rx.try_recv()));
        });
        assert_eq!(matched.unwrap().join().unwrap(), Err(TryRecvError::Empty));
    });
}

#[test]
fn an_abandoned_select_releases_its_room() {
    watchdog(|| {
        let (doomed, (tx, rx)) = (OneThread::new(), bounded(1));
        tx.send(0).unwrap();
        let theirs = tx.clone();
        let lost = doomed.park(1, "select", move || offer(theirs));
        doomed.abandon_after(|| {
            assert_eq!(rx.recv(), Ok(0));
            assert!(tx.try_send(2).is_err());
        });
        assert!(lost.join().is_err());
        assert_eq!((tx.try_send(2), tx.try_send(3).is_err()), (Ok(()), true));
        assert_eq!(rx.try_iter().collect::<Vec<_>>(), [2]);
    });
}

#[test]
fn an_abandoned_watcher_undoes_nothing() {
    watchdog(|| {
        let (doomed, (tx, rx)) = (OneThread::new(), bounded(1));
        let theirs = rx.clone();
        let lost = doomed.park(1, "select", move || {
            let mut select = Select::new();
            select.recv(&theirs);
            select.ready();
        });
        doomed.abandon_after(|| tx.send(7).unwrap());
        assert!(lost.join().is_err());
        assert_eq!(rx.try_iter().collect::<Vec<_>>(), [7]);
    });
}
