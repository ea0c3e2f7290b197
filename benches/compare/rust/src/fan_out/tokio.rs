//! One publisher sends each message to every subscriber.

use std::time::Instant;

const SUBSCRIBERS: usize = 1000;
const MESSAGES: usize = 4000;

pub async fn run() -> f64 {
    let start = Instant::now();
    let subscribe = |_| {
        let (tx, mut rx) = tokio::sync::mpsc::channel(8);
        let subscriber = tokio::spawn(async move {
            let mut sum = 0;
            while let Some(message) = rx.recv().await {
                sum += message;
            }
            sum
        });
        (tx, subscriber)
    };
    let (channels, subscribers): (Vec<_>, Vec<_>) = (0..SUBSCRIBERS).map(subscribe).unzip();
    for message in 0..MESSAGES {
        for tx in &channels {
            tx.send(message).await.unwrap();
        }
    }
    drop(channels);
    let mut sum = 0;
    for subscriber in subscribers {
        sum += subscriber.await.unwrap();
    }
    assert_eq!(sum, SUBSCRIBERS * MESSAGES * (MESSAGES - 1) / 2);
    compare::ns_per(SUBSCRIBERS * MESSAGES, start)
}
