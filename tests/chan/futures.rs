//! Channels and goroutines as seen from async code.

use crate::helpers::{HOUR, Ledger, ms, parked};
use crate::support::{run, runtime, watchdog};
use gmp::chan::{self, RecvError, SendError, Ticker, Timer, TryRecvError};
use gmp::{select, spawn};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;

fn under_tokio<T>(future: impl Future<Output = T>) -> T {
    let tokio = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_time().build().unwrap();
    watchdog(|| tokio.block_on(future))
}

/// A task that only counts its wake-ups.
#[derive(Default)]
struct Task(AtomicUsize);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

impl Task {
    fn poll<F: Future + Unpin>(self: &Arc<Self>, future: &mut F) -> Poll<F::Output> {
        Pin::new(future).poll(&mut Context::from_waker(&Waker::from(self.clone())))
    }

    fn wakeups(&self) -> usize {
        self.0.load(SeqCst)
    }
}

#[test]
fn tokio_tasks_and_goroutines_exchange_messages() {
    let goroutines = runtime(2);
    for capacity in [0, 1, 8] {
        let [(tx, to_task), (from_task, to_goroutine), (from_goroutine, rx)] =
            [(); 3].map(|()| chan::bounded(capacity));
        goroutines.spawn(move || {
            for n in to_goroutine {
                select! { send(from_goroutine, n) -> result => result.unwrap() }
            }
        });
        under_tokio(async {
            tokio::spawn(async move {
                for n in 0..1000 {
                    tx.send_async(n).await.unwrap();
                }
            });
            tokio::spawn(async move {
                while let Ok(n) = to_task.recv_async().await {
                    from_task.send_async(n).await.unwrap();
                }
            });
            for n in 0..1000 {
                assert_eq!(rx.recv_async().await, Ok(n));
            }
            assert_eq!(rx.recv_async().await, Err(RecvError));
        });
    }
}

#[test]
fn receives_cancelled_by_tokio_lose_nothing_and_keep_the_order() {
    let (goroutines, (tx, rx)) = (runtime(1), chan::bounded(0));
    goroutines.spawn(move || (0..2000).try_for_each(|n| tx.send(n)));
    let received = under_tokio(async {
        let mut received = Vec::new();
        loop {
            tokio::select! {
                message = rx.recv_async() => match message {
                    Ok(n) => received.push(n),
                    Err(RecvError) => return received,
                },
                () = tokio::task::yield_now() => {}
            }
        }
    });
    assert!(received.into_iter().eq(0..2000));
}

#[test]
fn a_message_handed_to_a_dropped_future_returns_to_the_head() {
    let task = Arc::new(Task::default());
    for capacity in [0, 1] {
        let (tx, rx) = chan::bounded(capacity);
        let mut future = rx.recv_async();
        assert_eq!(task.poll(&mut future), Poll::Pending);
        (0..=capacity).for_each(|n| tx.try_send(n).unwrap());
        drop(future);
        assert_eq!((rx.len(), tx.is_full(), tx.try_send(9).is_err()), (capacity + 1, true, true));
        drop(tx);
        assert!(rx.iter().eq(0..=capacity));
    }
    assert_eq!(task.wakeups(), 2);
}

#[test]
fn a_dropped_future_passes_its_message_to_the_next_waiter() {
    run(1, || {
        let (task, (tx, rx)) = (Arc::new(Task::default()), chan::bounded(0));
        let (mut future, next) = (rx.recv_async(), rx.clone());
        assert_eq!(task.poll(&mut future), Poll::Pending);
        let next = spawn(move || next.recv());
        parked(1, "chan receive");
        tx.send(1).unwrap();
        drop(future);
        assert_eq!(next.join().unwrap(), Ok(1));

        // Dropped between being matched by a select and getting the value.
        let mut future = rx.recv_async();
        assert_eq!(task.poll(&mut future), Poll::Pending);
        select! { send(tx, { drop(future); 2 }) -> result => result.unwrap() }
        assert_eq!(rx.try_recv(), Ok(2));
    });
}

#[test]
fn a_pending_send_is_taken_whole_or_not_at_all() {
    let (task, (tx, rx), ledger) = (Arc::new(Task::default()), chan::bounded(0), Ledger::new(4));
    let [dropped, cancelled, taken, mut refused] = [0, 1, 2, 3].map(|n| {
        let mut future = tx.send_async(ledger.make(n));
        assert!(task.poll(&mut future).is_pending());
        future
    });
    drop(dropped);
    assert_eq!(cancelled.cancel().unwrap().number, 1);
    assert_eq!(rx.try_recv().unwrap().number, 2);
    assert!(taken.cancel().is_none());
    tx.close();
    assert!(matches!(task.poll(&mut refused), Poll::Ready(Err(SendError(value))) if value.number == 3));
    assert_eq!((task.wakeups(), ledger.alive()), (2, vec![]));
}

#[test]
fn the_latest_waker_is_woken_and_none_is_kept() {
    let ([old, new], (tx, rx)) = ([(); 2].map(|()| Arc::new(Task::default())), chan::bounded(0));
    let timer = chan::after(HOUR);
    let (mut future, mut timed) = (rx.recv_async(), timer.recv_async());
    for task in [&old, &new] {
        assert!(task.poll(&mut future).is_pending() && task.poll(&mut timed).is_pending());
    }
    tx.try_send(1).unwrap();
    assert_eq!((old.wakeups(), new.wakeups(), new.poll(&mut future)), (0, 1, Poll::Ready(Ok(1))));
    drop(timed);
    assert_eq!([&old, &new].map(Arc::strong_count), [1, 1]);
}

#[test]
fn a_waker_may_use_the_channel() {
    struct Reentrant(chan::Sender<u8>);
    impl Wake for Reentrant {
        fn wake(self: Arc<Self>) {
            self.0.close();
        }
    }
    watchdog(|| {
        let (tx, rx) = chan::bounded(0);
        let (mut future, waker) = (rx.recv_async(), Waker::from(Arc::new(Reentrant(tx.clone()))));
        assert!(Pin::new(&mut future).poll(&mut Context::from_waker(&waker)).is_pending());
        tx.send(1).unwrap();
        assert_eq!((gmp::block_on(future), rx.try_recv()), (Ok(1), Err(TryRecvError::Disconnected)));
    });
}

#[test]
fn timer_channels_wake_futures() {
    under_tokio(async {
        let timer = Arc::new(Timer::new(HOUR));
        let waiting = timer.clone();
        let waiting = tokio::spawn(async move { waiting.receiver().recv_async().await });
        for rx in [chan::after(ms(5)), chan::tick(ms(2)), Ticker::new(ms(2)).receiver().clone()] {
            assert!(rx.recv_async().await.unwrap() <= Instant::now());
        }
        assert!(!waiting.is_finished());
        timer.reset(ms(2));
        assert!(waiting.await.unwrap().unwrap() <= Instant::now());
        assert!(tokio::time::timeout(ms(2), chan::never::<()>().recv_async()).await.is_err());
    });
}

#[test]
fn a_contexts_end_wakes_futures() {
    under_tokio(async {
        let root = gmp::sync::Context::background();
        let ((distant, cancel), (near, _)) = (root.with_timeout(HOUR), root.with_timeout(ms(5)));
        let waiting = tokio::spawn(async move { distant.done().recv_async().await });
        assert_eq!((near.done().recv_async().await, near.err().is_some()), (Err(RecvError), true));
        assert!(!waiting.is_finished());
        cancel.cancel();
        assert_eq!(waiting.await.unwrap(), Err(RecvError));
    });
}

#[test]
fn tokio_awaits_a_goroutine_and_its_panic() {
    let (goroutines, (tx, rx)) = (runtime(1), chan::bounded(0));
    let (doubling, failing) =
        (goroutines.spawn(move || rx.recv().unwrap() * 2), goroutines.spawn(|| -> u8 { panic!("no") }));
    under_tokio(async {
        let doubling = tokio::spawn(doubling.into_future());
        tx.send_async(21).await.unwrap();
        assert_eq!(doubling.await.unwrap().unwrap(), 42);
        assert_eq!(failing.await.unwrap_err().downcast_ref(), Some(&"no"));
    });
}

#[test]
fn block_on_parks_a_goroutine_until_tokio_wakes_it() {
    let tokio = tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap();
    run(1, || {
        let (tx, rx) = chan::bounded(0);
        let tasks = (0..200).map(|_| rx.clone()).map(|rx| tokio.spawn(async move { rx.recv_async().await }));
        let waiters: Vec<_> =
            tasks.map(|task| spawn(move || gmp::block_on(task).unwrap().unwrap())).collect();
        gmp::sleep(ms(5));
        assert!(gmp::stats().threads < 50);
        (0..200).for_each(|n| tx.send(n).unwrap());
        assert_eq!(waiters.into_iter().map(|waiter| waiter.join().unwrap()).sum::<i32>(), 199 * 100);
    });
}
