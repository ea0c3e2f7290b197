//! What `select!` accepts. The shared tests are also compiled and run with crossbeam-channel's macro.

#![forbid(unsafe_code)]

macro_rules! grammar_tests {
    ($module:ident, $($chan:ident)::+) => {
        mod $module {
            use $($chan)::+::{Receiver, RecvError, after, bounded, never, select, select_biased, unbounded};
            use std::sync::Arc;
            use std::time::Duration;

            #[test]
            fn commas_blocks_and_the_place_of_default() {
                let (tx, rx) = unbounded();
                assert_eq!(select!(default => 1), 1);
                assert_eq!(select! { default() => 1, }, 1);
                assert_eq!(select![default(Duration::ZERO,) => { 1 },], 1);
                assert_eq!(select! { default => { 1 } recv(rx,) -> _ => 2 }, 1);
                assert_eq!(select! { recv(rx) -> _ => { 1 } default => { 2 } send(tx, 'a',) -> _ => { 3 } }, 3);
                assert_eq!(select! { recv(rx) -> m => if m == Ok('a') { 1 } else { 2 }, default => 3 }, 1);
                assert_eq!(select! { recv(rx) -> _ => 0, default => match rx.len() { 0 => 1, _ => 2 } }, 1);
                assert_eq!(select! { default => select_biased! { recv(rx) -> _ => 0, default => 1 } }, 1);
            }

            #[test]
            fn results_are_patterns() {
                let (tx, rx) = unbounded();
                (0..3).for_each(|n| tx.send(n).unwrap());
                assert_eq!(select! { recv(rx) -> mut m => { m = m.map(|n| n + 1); m } }, Ok(1));
                assert_eq!(select! { recv(rx) -> ref m => *m }, Ok(1));
                assert_eq!(select! { recv(rx) -> m @ (Ok(_) | Err(RecvError)) => m }, Ok(2));
            }

            #[test]
            fn channels_may_be_references_pointers_and_temporaries() {
                let (tx, rx) = unbounded();
                let (shared, optional) = (Arc::new(tx.clone()), None::<&Receiver<u8>>);
                select! { send(shared, 1) -> result => result.unwrap() }
                select! { send(&&tx, 2) -> result => result.unwrap() }
                let first = select! {
                    recv(optional.unwrap_or(&never())) -> m => m,
                    recv(after(Duration::from_secs(3600))) -> _ => Ok(0),
                    recv(Box::new(rx.clone())) -> m => m,
                };
                assert_eq!((first, select! { recv(&rx) -> m => m }), (Ok(1), Ok(2)));
            }

            #[test]
            fn a_body_may_replace_or_drop_a_channel_and_use_an_unsent_value() {
                let ((tx, _rx), mut rx) = (bounded::<String>(0), bounded::<u8>(0).1);
                let value = String::from("unsent");
                let kept = select! {
                    send(tx, value) -> _ => String::new(),
                    recv(rx) -> _ => {
                        rx = never();
                        drop(tx);
                        value
                    }
                };
                assert_eq!((kept.as_str(), rx.capacity()), ("unsent", Some(0)));
            }

            #[test]
            fn a_body_may_jump_out() -> Result<(), RecvError> {
                let (tx, rx) = unbounded();
                (0..3).for_each(|n| tx.send(n).unwrap());
                let mut sum = 0;
                loop {
                    sum += select! {
                        recv(rx) -> m => if m? == 1 { continue } else { m? },
                        default => break,
                    };
                }
                assert_eq!(sum, 2);
                Ok(())
            }

            #[test]
            fn channels_are_evaluated_once_in_order_and_names_do_not_leak() {
                let ((tx, rx), mut log) = (bounded(0), Vec::new());
                let (slot, chosen, result, limit, receiver, sender) = (1, 2, 3, 4, 5, 6);
                let sum = select! {
                    default({ log.push("timeout"); Duration::ZERO }) => slot + chosen + result + limit + receiver + sender,
                    recv({ log.push("recv"); &rx }) -> _ => 0,
                    send({ log.push("send"); &tx }, { log.push("value"); 1 }) -> _ => 0,
                };
                assert_eq!((log, sum), (vec!["recv", "send", "timeout"], 21));
            }
        }
    };
}

grammar_tests!(ours, gmp::chan);
grammar_tests!(crossbeam, crossbeam_channel);

#[test]
fn forty_arms_fit_in_the_default_recursion_limit() {
    let mut rx = [(); 40].map(|()| gmp::chan::never::<u8>());
    rx[37] = gmp::chan::bounded(0).1;
    macro_rules! wide {
        ($($n:literal)*) => { gmp::select! { $(recv(rx[$n]) -> _ => $n,)* } };
    }
    let chosen = wide!(
        0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32 33 34 35 36 37 38 39
    );
    assert_eq!(chosen, 37);
}
