//! Futures on the scheduler: `spawn_future` and `sleep_async`.

use crate::support::{eventually, passes_in_child, process_status, run, runtime, watchdog};
use gmp::{Runtime, chan, sleep_async, spawn_future};
use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

const MOMENT: Duration = Duration::from_millis(2);

async fn yield_once() {
    let mut has_yielded = false;
    poll_fn(|cx| match std::mem::replace(&mut has_yielded, true) {
        true => Poll::Ready(()),
        false => (cx.waker().wake_by_ref(), Poll::Pending).1,
    })
    .await;
}

#[test]
fn futures_and_goroutines_pass_messages_and_lose_no_wake_up() {
    run(4, || {
        let (first, mut from) = chan::bounded(0);
        for stage in 0..20 {
            let (to, next) = chan::bounded(0);
            let from = std::mem::replace(&mut from, next);
            match stage % 4 {
                0 => drop(gmp::spawn(move || from.iter().try_for_each(|n: u64| to.send(n + 1)))),
                _ => drop(spawn_future(async move {
                    while let Ok(n) = from.recv_async().await {
                        to.send_async(n + 1).await.unwrap();
                    }
                })),
            }
        }
        gmp::spawn(move || (0..1000).try_for_each(|n| first.send(n)));
        assert!(from.iter().eq(20..1020));
    });
}

#[test]
fn a_poll_that_parks_or_blocks_or_always_yields_stalls_nobody() {
    run(1, || {
        let ((release, parked), (unblock, blocked)) = (chan::bounded(0), std::sync::mpsc::channel());
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = Arc::clone(&stop);
        let others = [
            spawn_future(async move { (yield_once().await, parked.recv().unwrap()).1 }),
            spawn_future(async move { (yield_once().await, blocked.recv().unwrap()).1 }),
            spawn_future(async move {
                while !stopped.load(Relaxed) {
                    yield_once().await;
                }
            }),
        ];
        spawn_future(sleep_async(10 * MOMENT)).join().unwrap();
        stop.store(true, Relaxed);
        release.send(()).unwrap();
        unblock.send(()).unwrap();
        others.into_iter().for_each(|other| other.join().unwrap());
    });
}

#[test]
fn a_panic_shows_in_the_handle_and_the_future_is_dropped() {
    run(2, || {
        let (held, dropped) = chan::bounded::<()>(0);
        let mut polls = 0;
        let panicking = spawn_future(poll_fn(move |cx| {
            let _held = &held;
            polls += 1;
            assert!(polls < 3, "third poll");
            cx.waker().wake_by_ref();
            Poll::<()>::Pending
        }));
        _ = panicking.done().recv();
        assert!(dropped.recv().is_err());
        assert_eq!(panicking.join().unwrap_err().downcast_ref(), Some(&"third poll"));
    });
}

#[test]
fn a_dropped_runtime_drops_its_waiting_futures() {
    watchdog(|| {
        let (runtime, (held, dropped)) = (runtime(2), chan::unbounded());
        let waiting = runtime.spawn_future(async move {
            poll_fn(|cx| Poll::Ready(held.send(cx.waker().clone()))).await.unwrap();
            sleep_async(Duration::from_secs(1000)).await;
        });
        let waker = dropped.recv().unwrap();
        eventually("it waits", || runtime.run(gmp::dump).to_string().contains("[future"));
        drop(runtime);
        assert!(dropped.recv().is_err());
        let why = waiting.join().unwrap_err();
        assert_eq!(
            why.downcast_ref::<String>().unwrap(),
            "the future did not finish: its runtime was dropped"
        );
        waker.wake();
        // Its slot serves others now.
        let others = crate::support::runtime(2);
        let sleepers: Vec<_> = (0..500).map(|_| others.spawn(|| gmp::sleep(MOMENT))).collect();
        sleepers.into_iter().for_each(|sleeper| sleeper.join().unwrap());
    });
}

#[test]
fn a_future_is_one_goroutine_in_stats_and_dumps() {
    watchdog(|| {
        runtime(2).run(|| {
            gmp::block_on(async {}); // with the feature `tokio`, this spawns what that needs
            let before = gmp::stats().spawned;
            let future = async {
                for _ in 0..5 {
                    sleep_async(MOMENT).await;
                }
                pending::<()>().await;
            };
            let _waiting = gmp::Builder::new().name("poller".into()).spawn_future(future).unwrap();
            gmp::sleep(20 * MOMENT);
            eventually("it waits", || gmp::dump().to_string().contains("\"poller\" [future"));
            assert_eq!((gmp::stats().spawned - before, gmp::stats().goroutines), (1, 2));
        });
    });
}

#[test]
fn each_poll_is_of_the_default_kind_and_has_fresh_goroutine_locals() {
    gmp::goroutine_local!(static POLLS: std::cell::Cell<u32> = std::cell::Cell::new(0));
    for is_virtual in [false, true] {
        let runtime = Runtime::builder().procs(2).virtual_threads(is_virtual).build().unwrap();
        let future = runtime.spawn_future(async {
            POLLS.set(1);
            yield_once().await;
            (gmp::is_virtual_thread(), POLLS.get())
        });
        assert_eq!(watchdog(|| future.join().unwrap()), (is_virtual, 0));
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it reads /proc")]
fn a_waiting_future_has_no_stack() {
    const COUNT: usize = 50_000;
    passes_in_child(&[], || {
        runtime(2).run(|| {
            let before = process_status("VmRSS");
            // In batches, since a poll that a signal has switched out does have a stack.
            for spawned in (500..=COUNT).step_by(500) {
                (0..500).for_each(|_| drop(spawn_future(sleep_async(Duration::from_secs(1000)))));
                eventually("all wait", || gmp::stats().timers >= spawned as u64);
            }
            // A stack would be at least a page.
            assert!((process_status("VmRSS") - before) * 1024 / COUNT < 2048);
        });
    });
}

#[test]
fn sleep_async_is_never_early_under_any_executor() {
    let sleeps = || async {
        for _ in 0..10 {
            let start = Instant::now();
            sleep_async(MOMENT).await;
            assert!(start.elapsed() >= MOMENT);
        }
    };
    watchdog(|| {
        gmp::block_on(sleeps());
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(sleeps());
        runtime(1).run(|| gmp::block_on(sleeps()));
        runtime(1).spawn_future(sleeps()).join().unwrap();
    });
}

#[test]
fn dropping_a_sleep_cancels_its_timer() {
    watchdog(|| {
        runtime(2).run(|| {
            let mut sleeps = [Duration::from_secs(1000), Duration::MAX].map(sleep_async);
            for sleep in &mut sleeps {
                assert!(Pin::new(sleep).poll(&mut Context::from_waker(Waker::noop())).is_pending());
            }
            assert_eq!(gmp::stats().timers, 1);
            std::thread::spawn(|| drop(sleeps)).join().unwrap();
            assert_eq!(gmp::stats().timers, 0);
        });
    });
}

#[test]
fn a_sleep_outlives_the_runtime_that_first_polled_it() {
    watchdog(|| {
        let (mut sleep, mut first) = (sleep_async(50 * MOMENT), Some(runtime(1)));
        gmp::block_on(poll_fn(|cx| match first.take() {
            Some(first) => {
                let waker = cx.waker();
                first.run(|| Pin::new(&mut sleep).poll(&mut Context::from_waker(waker)))
            }
            None => Pin::new(&mut sleep).poll(cx),
        }));
    });
}

#[test]
fn a_crate_that_needs_tokio_runs_beside_gmp() {
    async fn needs_tokio(n: u32) -> u32 {
        tokio::time::sleep(MOMENT).await;
        tokio::spawn(async move { 2 * n }).await.unwrap()
    }
    let tokio = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_time().build().unwrap();
    for is_virtual in [false, true] {
        let call = |n| {
            if is_virtual {
                let _inside = tokio.enter();
                gmp::block_on(needs_tokio(n))
            } else {
                gmp::block_on(tokio.spawn(needs_tokio(n))).unwrap()
            }
        };
        let runtime = Runtime::builder().procs(2).virtual_threads(is_virtual).build().unwrap();
        let sum = |call: &(dyn Fn(u32) -> u32 + Sync)| {
            gmp::scope(|scope| {
                let calls: Vec<_> = (0..100).map(|n| scope.spawn(move || call(n))).collect();
                calls.into_iter().map(|call| call.join().unwrap()).sum::<u32>()
            })
        };
        assert_eq!(watchdog(|| runtime.run(|| sum(&call))), 9900);
    }
}

#[test]
fn a_goroutine_that_a_long_poll_has_spawned_gets_the_idle_processor() {
    watchdog(|| {
        // Without preemption, only the other P can run it.
        let runtime = Runtime::builder().procs(2).time_slice(Duration::from_secs(3600)).build().unwrap();
        runtime.run(|| {
            gmp::sleep(5 * MOMENT); // so that the other P is idle
            let poll = gmp::spawn_future(async {
                let child = gmp::spawn(|| ());
                while !child.is_finished() {
                    std::hint::spin_loop();
                }
            });
            poll.join().unwrap();
        });
    });
}
