//! Random sequences of operations give the same results, and drop the same messages at the same steps, as
//! they do with crossbeam-channel.

use crate::helpers::{HOUR, Ledger, Numbered};
use crate::support::{run, watchdog};
use std::time::{Duration, Instant};

const STEPS: usize = 120;

/// Defines a function that plays the sequence of a seed on one implementation and logs all that it sees.
macro_rules! player {
    ($name:ident, $($chan:ident)::+) => {
        fn $name(seed: u64) -> Vec<String> {
            use $($chan)::+::{self as chan, Receiver, Select, Sender, select_biased};

            let (mut rng, ledger) = (fastrand::Rng::with_seed(seed), Ledger::new(STEPS));
            let (mut senders, mut receivers): (Vec<Sender<Numbered>>, Vec<Receiver<Numbered>>) = (0..3)
                .map(|_| match rng.usize(..7) {
                    0 | 1 => chan::unbounded(),
                    kind => chan::bounded([0, 1, 2, 5, 1000][kind - 2]),
                })
                .unzip();
            receivers.push(chan::never());

            let mut log = Vec::new();
            for step in 0..STEPS {
                if senders.is_empty() || receivers.is_empty() {
                    break;
                }
                let (s, r) = (rng.usize(..senders.len()), rng.usize(..receivers.len()));
                let (tx, rx) = (&senders[s], &receivers[r]);
                let (tx2, rx2) = (&senders[rng.usize(..senders.len())], &receivers[rng.usize(..receivers.len())]);
                let make = || ledger.make(step);
                let operation = rng.usize(..24);
                let seen = match operation {
                    0..=3 => sent(tx.try_send(make()), |e| (e.is_full(), e.is_disconnected(), e.into_inner().number)),
                    4 | 5 if !tx.is_full() => sent(tx.send(make()), |e| e.into_inner().number),
                    4 | 5 => sent(tx.send_timeout(make(), Duration::ZERO), |e| (e.is_timeout(), e.into_inner().number)),
                    6 => sent(tx.send_deadline(make(), Instant::now()), |e| (e.is_timeout(), e.into_inner().number)),
                    7 | 8 => received(rx.try_recv()),
                    9 if !rx.is_empty() => received(rx.recv()),
                    9 => received(rx.recv_timeout(Duration::ZERO)),
                    10 => received(rx.recv_deadline(Instant::now())),
                    11 => format!("{:?}", rx.try_iter().take(3).map(|m| m.number).collect::<Vec<_>>()),
                    12 => format!("{:?}", rx.iter().take(rx.len().min(2)).map(|m| m.number).collect::<Vec<_>>()),
                    13 => format!("{tx:?} {rx:?} {} {}", tx.same_channel(tx2), rx.same_channel(rx2)),
                    14 => {
                        senders.push(tx.clone());
                        receivers.push(rx.clone());
                        continue;
                    }
                    15 if rng.bool() => format!("{:?}", senders.swap_remove(s)),
                    15 => format!("{:?}", receivers.swap_remove(r).into_iter()),
                    16 | 17 => select_biased! {
                        recv(rx) -> m => format!("first {}", received(m)),
                        send(tx, make()) -> result => format!("second {}", sent(result, |e| e.0.number)),
                        recv(rx2) -> m => format!("third {}", received(m)),
                        default => "none".to_owned(),
                    },
                    18 => select_biased! {
                        send(tx, make()) -> result => format!("first {}", sent(result, |e| e.0.number)),
                        send(tx2, make()) -> result => format!("second {}", sent(result, |e| e.0.number)),
                        default(Duration::ZERO) => "none".to_owned(),
                    },
                    19 | 20 => {
                        let mut select = Select::new_biased();
                        let indices = [select.recv(rx), select.send(tx), select.recv(rx2), select.send(tx2)];
                        select.remove(indices[3]);
                        let ready = select.clone().try_ready();
                        let selected = if ready.is_ok() { select.select_timeout(HOUR).ok() } else { None };
                        match selected.ok_or(()).or_else(|()| select.try_select()) {
                            Ok(op) if op.index() == 1 => format!("{ready:?} {}", sent(op.send(tx, make()), |e| e.0.number)),
                            Ok(op) if op.index() == 0 => format!("{ready:?} {}", received(op.recv(rx))),
                            Ok(op) => format!("{ready:?} third {}", received(op.recv(rx2))),
                            Err(error) => format!("{ready:?} {error:?} {error}"),
                        }
                    }
                    21 => {
                        let mut select = Select::new();
                        let ready: Vec<_> = (receivers.iter())
                            .map(|rx| {
                                let index = select.recv(rx);
                                let ready = select.ready_timeout(Duration::ZERO);
                                select.remove(index);
                                ready
                            })
                            .collect();
                        format!("{ready:?} {:?}", select.select_deadline(Instant::now()).map_err(|e| e.to_string()))
                    }
                    22 => format!("{:?}", (tx.len(), tx.is_empty(), tx.is_full(), tx.capacity())),
                    _ => format!("{:?}", (rx.len(), rx.is_empty(), rx.is_full(), rx.capacity())),
                };
                log.push(format!("step {step}, operation {operation}: {seen}; alive {:?}", ledger.alive()));
            }
            drop((senders, receivers));
            assert_eq!(ledger.alive(), [0usize; 0], "seed {seed} leaks");
            log
        }
    };
}

player!(ours, gmp::chan);
player!(theirs, crossbeam_channel);

fn sent<E: std::error::Error, D: std::fmt::Debug>(result: Result<(), E>, details: impl Fn(E) -> D) -> String {
    result.map_or_else(
        |error| format!("{error:?} {error}") + &format!("{:?}", details(error)),
        |()| "sent".into(),
    )
}

fn received<E: std::error::Error>(result: Result<Numbered, E>) -> String {
    result.map_or_else(|error| format!("{error:?} {error}"), |message| message.number.to_string())
}

fn agree(seeds: std::ops::Range<u64>) {
    for seed in seeds {
        let (ours, theirs) = (ours(seed), theirs(seed));
        ours.iter().zip(&theirs).for_each(|(ours, theirs)| assert_eq!(ours, theirs, "seed {seed}"));
        assert_eq!(ours.len(), theirs.len());
    }
}

#[test]
fn agrees_with_crossbeam_in_a_goroutine() {
    run(1, || agree(0..200));
}

#[test]
fn agrees_with_crossbeam_on_a_plain_thread() {
    watchdog(|| agree(200..400));
}

#[test]
fn timer_channels_describe_themselves_as_crossbeam_does() {
    macro_rules! describe {
        ($($chan:ident)::+) => {{
            use $($chan)::+::{after, at, never, tick};
            let (due, far) = (Duration::ZERO, Duration::MAX);
            [at(Instant::now()), after(due), after(HOUR), after(far), tick(due), tick(HOUR), tick(far), never()].map(|rx| {
                let look = || (rx.len(), rx.is_empty(), rx.is_full(), rx.capacity(), rx.same_channel(&never()));
                format!("{:?}", [(); 3].map(|()| (look(), rx.clone().try_recv().map(drop))))
            })
        }};
    }
    assert_eq!(describe!(gmp::chan), describe!(crossbeam_channel));
}
