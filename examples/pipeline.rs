//! An endless pipeline that is stopped by cancelling a context: count, keep the primes, pair the twins.
//!
//! Run it with `cargo run --example pipeline`.

use gmp::chan::{Receiver, bounded};
use gmp::select;
use gmp::sync::{Context, ContextError, WaitGroup};
use std::time::Duration;

/// Starts a stage that sends `items` down a channel until they run out or `ctx` ends.
fn stage<T: Send + 'static>(
    ctx: &Context,
    stages: &WaitGroup,
    items: impl Iterator<Item = T> + Send + 'static,
) -> Receiver<T> {
    let (ctx, (output, receiver)) = (ctx.clone(), bounded(16));
    stages.go(move || {
        for item in items {
            select! {
                send(output, item) -> sent => if sent.is_err() { return },
                recv(ctx.done()) -> _ => return,
            }
        }
    });
    receiver
}

fn is_prime(n: u64) -> bool {
    (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor))
}

#[gmp::main]
fn main() {
    let (ctx, cancel) = Context::background().with_timeout(Duration::from_secs(60));
    let stages = WaitGroup::new();

    let numbers = stage(&ctx, &stages, 2_u64..);
    let primes = stage(&ctx, &stages, numbers.into_iter().filter(|&n| is_prime(n)));
    let neighbours = primes.into_iter().scan(2, |last, prime| Some((std::mem::replace(last, prime), prime)));
    let twins = stage(&ctx, &stages, neighbours.filter(|(low, high)| high - low == 2));

    let found: Vec<_> = twins.iter().take(100).collect();
    println!("twin primes: {:?} up to {:?}", found[0], found[99]);

    // Every stage is now working ahead or waiting to send. Without this they would wait for ever.
    cancel.cancel();
    stages.wait();
    println!("all stages have stopped: {}", ctx.err().expect("it was cancelled"));

    assert_eq!((found[0], found[99]), ((3, 5), (3821, 3823)));
    assert_eq!(ctx.err(), Some(ContextError::Canceled));
    assert!(twins.iter().count() <= 16, "only what was buffered is left");
}
