//! One publisher sends each message to every subscriber.

use std::time::Instant;

const SUBSCRIBERS: usize = 1000;
const MESSAGES: usize = 4000;

pub fn run() -> f64 {
    let start = Instant::now();
    let subscribe = |_| {
        let (tx, rx) = gmp::chan::bounded(8);
        (tx, gmp::spawn(move || rx.iter().sum::<usize>()))
    };
    let (channels, subscribers): (Vec<_>, Vec<_>) = (0..SUBSCRIBERS).map(subscribe).unzip();
    for message in 0..MESSAGES {
        channels.iter().for_each(|tx| tx.send(message).unwrap());
    }
    drop(channels);
    let sum: usize = subscribers.into_iter().map(|subscriber| subscriber.join().unwrap()).sum();
    assert_eq!(sum, SUBSCRIBERS * MESSAGES * (MESSAGES - 1) / 2);
    compare::ns_per(SUBSCRIBERS * MESSAGES, start)
}
