//! Numbered values race through every way of sending and receiving, and none is lost, doubled or leaked.

use crate::helpers::{Ledger, Numbered};
use crate::support::{runtime, watchdog};
use fastrand::Rng;
use gmp::chan::{self, Receiver, Select, Sender};
use gmp::{Runtime, select};
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

const PER_SIDE: usize = 6;
const EACH: usize = 400;

fn briefly(rng: &mut Rng) -> Duration {
    Duration::from_micros(rng.u64(..60))
}

/// Polls once, lets others run, and leaves the future pending if it was.
fn poll_once<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    let poll = Pin::new(future).poll(&mut Context::from_waker(Waker::noop()));
    gmp::yield_now();
    poll
}

/// One try at sending, by a random method. The error says whether to stop, and returns the value.
fn send(rng: &mut Rng, [tx, other]: [&Sender<Numbered>; 2], value: Numbered) -> Result<(), (bool, Numbered)> {
    let closed = |error: chan::SendError<Numbered>| (true, error.0);
    match rng.u8(..9) {
        0 => tx.send(value).map_err(closed),
        1 => tx.try_send(value).map_err(|error| (error.is_disconnected(), error.into_inner())),
        2 => tx
            .send_timeout(value, briefly(rng))
            .map_err(|error| (error.is_disconnected(), error.into_inner())),
        3 => select! {
            send(tx, value) -> result => result.map_err(closed),
            send(other, value) -> result => result.map_err(closed),
            default(briefly(rng)) => Err((false, value)),
        },
        4 => select! {
            send(tx, { gmp::yield_now(); value }) -> result => result.map_err(closed),
            send(other, if rng.bool() { return Err((false, value)) } else { value }) -> result => result.map_err(closed),
            recv(chan::after(briefly(rng))) -> _ => Err((false, value)),
        },
        5 => select! {
            send(tx, value) -> result => result.map_err(closed),
            default => Err((false, value)),
        },
        6 => gmp::block_on(tx.send_async(value)).map_err(closed),
        7 => {
            let mut future = tx.send_async(value);
            match poll_once(&mut future) {
                Poll::Ready(result) => result.map_err(closed),
                Poll::Pending => future.cancel().map_or(Ok(()), |value| Err((false, value))),
            }
        }
        _ => {
            let mut select = Select::new();
            _ = (select.send(tx), select.send(other));
            let operation = select.select();
            let chosen = [tx, other][operation.index()];
            operation.send(chosen, value).map_err(closed)
        }
    }
}

/// One try at receiving, by a random method. Every wait covers both channels or has a limit, so that no
/// sender is left without a receiver. The error says whether a channel has ended.
fn receive(rng: &mut Rng, [rx, other]: [&Receiver<Numbered>; 2]) -> Result<Numbered, bool> {
    let mut select = Select::new();
    _ = (select.recv(rx), select.recv(other));
    match rng.u8(..8) {
        0 => rx.try_recv().map_err(|error| error.is_disconnected()),
        1 => rx.recv_timeout(briefly(rng)).map_err(|error| error.is_disconnected()),
        2 => select! { recv(rx) -> m => m.or(Err(true)), recv(other) -> m => m.or(Err(true)) },
        3 => select! { recv(rx) -> m => m.or(Err(true)), default(briefly(rng)) => Err(false) },
        4 => {
            let operation = select.select();
            let chosen = [rx, other][operation.index()];
            operation.recv(chosen).or(Err(true))
        }
        5 => [rx, other][select.ready()].try_recv().map_err(|error| error.is_disconnected()),
        6 => match poll_once(&mut rx.recv_async()) {
            Poll::Ready(result) => result.or(Err(true)),
            Poll::Pending => Err(false),
        },
        _ => {
            let mut futures = [rx.recv_async(), other.recv_async()];
            gmp::block_on(std::future::poll_fn(|context| {
                let mut polls = futures.iter_mut().map(|future| Pin::new(future).poll(context));
                polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
            }))
            .or(Err(true))
        }
    }
}

/// Runs each job on one of the runtimes or on a plain thread, and gathers what they return.
fn scatter<T: Send>(
    runtimes: &[Option<&Runtime>],
    jobs: usize,
    job: impl Fn(usize) -> Vec<T> + Sync,
) -> Vec<T> {
    std::thread::scope(|s| {
        let start = |id: usize| match (runtimes[id % runtimes.len()], &job) {
            (Some(runtime), job) => s.spawn(move || runtime.run(|| job(id))),
            (None, job) => s.spawn(move || job(id)),
        };
        let threads: Vec<_> = (0..jobs).map(start).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

/// Closes both channels once `close_after` values have been sent.
fn race(runtimes: &[Option<&Runtime>], capacities: [Option<usize>; 2], close_after: usize, seed: u64) {
    let (ledger, sent) = (Ledger::new(PER_SIDE * EACH), AtomicUsize::new(0));
    let [(tx_a, rx_a), (tx_b, rx_b)] =
        capacities.map(|capacity| capacity.map_or_else(chan::unbounded, chan::bounded));
    let produce = |id: usize, rng: &mut Rng| {
        let refused = |number| {
            let mut value = ledger.make(number);
            loop {
                let channels = if rng.bool() { [&tx_a, &tx_b] } else { [&tx_b, &tx_a] };
                match send(rng, channels, value) {
                    Ok(()) => break,
                    Err((true, unsent)) => return Some((unsent.number, false)),
                    Err((false, unsent)) => value = unsent,
                }
            }
            if sent.fetch_add(1, Relaxed) + 1 == close_after {
                tx_a.close();
                tx_b.close();
            }
            None
        };
        (id * EACH..(id + 1) * EACH).filter_map(refused).collect()
    };
    let consume = |rng: &mut Rng| {
        let tries = std::iter::repeat_with(|| {
            let channels = if rng.bool() { [&rx_a, &rx_b] } else { [&rx_b, &rx_a] };
            receive(rng, channels)
        });
        let tries = tries.take_while(|result| !matches!(result, Err(true)));
        tries.flatten().map(|value| (value.number, true)).collect()
    };
    let mut fates = scatter(runtimes, 2 * PER_SIDE, |id| {
        let rng = &mut Rng::with_seed(seed * 100 + id as u64);
        if id < PER_SIDE { produce(id, rng) } else { consume(rng) }
    });
    fates.extend(rx_a.try_iter().chain(rx_b.try_iter()).map(|value| (value.number, true)));

    let context = format!("capacities {capacities:?}, closed after {close_after}, seed {seed}");
    fates.sort();
    assert!(fates.iter().map(|fate| fate.0).eq(0..PER_SIDE * EACH), "a value was lost or doubled: {context}");
    assert_eq!(fates.iter().filter(|(_, received)| *received).count(), sent.into_inner(), "{context}");
    assert_eq!(ledger.alive(), [0usize; 0], "{context}");
}

fn races(runtimes: &[Option<&Runtime>]) {
    let capacities = [[Some(0), Some(0)], [Some(1), Some(0)], [Some(2), Some(1)], [None, Some(0)]];
    // `GMP_TEST_ROUNDS` asks for a longer soak.
    for round in 0..std::env::var("GMP_TEST_ROUNDS").map_or(1, |text| text.parse().unwrap()) {
        for (capacities, seed) in capacities.into_iter().zip(4 * round..) {
            for close_after in [PER_SIDE * EACH, Rng::with_seed(seed).usize(1..EACH)] {
                watchdog(|| race(runtimes, capacities, close_after, seed));
            }
        }
    }
}

#[test]
fn on_one_p() {
    races(&[Some(&runtime(1))]);
}

#[test]
fn on_two_ps() {
    races(&[Some(&runtime(2))]);
}

#[test]
fn on_eight_ps() {
    races(&[Some(&runtime(8))]);
}

#[test]
fn between_threads_and_runtimes() {
    races(&[Some(&runtime(1)), None, Some(&runtime(2))]);
}

/// With no timeouts to cover for it, a lost wake-up hangs this.
#[test]
fn plain_sends_keep_each_senders_order() {
    let (one, two, eight) = (runtime(1), runtime(2), runtime(8));
    for runtimes in [&[Some(&one)][..], &[Some(&two)], &[Some(&eight)], &[Some(&one), None, Some(&two)]] {
        for (tx, rx) in [chan::bounded(0), chan::bounded(1), chan::bounded(16), chan::unbounded()] {
            let job = |id| {
                if id < 4 {
                    (0..2000).for_each(|n| tx.send((id, n)).unwrap());
                    return Vec::new();
                }
                let got: Vec<_> = rx.iter().take(2000).collect();
                assert!((0..4).all(|sender| got.iter().filter(|(id, _)| *id == sender).is_sorted()));
                got
            };
            let mut all = watchdog(|| scatter(runtimes, 8, job));
            all.sort();
            assert!(all.into_iter().eq((0..4).flat_map(|id| (0..2000).map(move |n| (id, n)))));
        }
    }
}
