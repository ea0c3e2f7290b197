//! A select's result holds for one moment, although it looks at its channels one after another.

use crate::helpers::{ms, parked};
use crate::support::{run, watchdog};
use gmp::chan::{Receiver, Select, Sender, Timer, TryRecvError, bounded, unbounded};
use gmp::{select, select_biased};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

type Pair = (Sender<()>, Receiver<()>);

/// Calls `finds_one` many times while another thread repeats `step`, and counts its failures.
fn misses(mut step: impl FnMut() + Send, mut finds_one: impl FnMut() -> bool) -> usize {
    let stop = AtomicBool::new(false);
    watchdog(|| {
        std::thread::scope(|s| {
            s.spawn(|| {
                while !stop.load(Relaxed) {
                    step();
                }
            });
            let start = Instant::now();
            let calls = (0..).take_while(|&call| call < 1000 || start.elapsed() < ms(100));
            let misses = calls.filter(|_| !finds_one()).count();
            stop.store(true, Relaxed);
            misses
        })
    })
}

/// Moves a message there and back, and fills one channel before it drains the other.
fn move_message(a: &Pair, b: &Pair) {
    for (from, to) in [(a, b), (b, a)] {
        to.0.send(()).unwrap();
        from.1.recv().unwrap();
    }
}

#[test]
fn it_does_not_give_up_while_some_channel_has_a_message() {
    let (a, b, idle) = (unbounded(), unbounded(), unbounded::<()>());
    a.0.send(()).unwrap();
    let put_back = |pair: &Pair| pair.0.send(()).is_ok();
    let mut wide = Select::new();
    [&a.1, &b.1].into_iter().chain([&idle.1; 30]).for_each(|receiver| _ = wide.recv(receiver));
    let complete = |operation: gmp::chan::SelectedOperation<'_>| {
        let pair = [&a, &b][operation.index()];
        operation.recv(&pair.1).is_ok() && put_back(pair)
    };
    let forms: [&dyn Fn() -> bool; 7] = [
        &|| select! { recv(a.1) -> _ => put_back(&a), recv(b.1) -> _ => put_back(&b), default => false },
        &|| select_biased! { recv(a.1) -> _ => put_back(&a), recv(b.1) -> _ => put_back(&b), default => false },
        &|| {
            select! {
                recv(a.1) -> _ => put_back(&a),
                recv(b.1) -> _ => put_back(&b),
                default(Duration::ZERO) => false,
            }
        },
        &|| wide.clone().try_select().is_ok_and(complete),
        &|| wide.clone().select_deadline(Instant::now()).is_ok_and(complete),
        &|| wide.clone().try_ready().is_ok(),
        &|| wide.clone().ready_timeout(Duration::from_nanos(1)).is_ok(),
    ];
    assert_eq!(forms.map(|form| misses(|| move_message(&a, &b), form)), [0; 7]);
}

#[test]
fn it_does_not_give_up_while_some_channel_has_room() {
    let (a, b) = (bounded(1), bounded(1));
    a.0.send(()).unwrap();
    let move_room = || {
        for (full, empty) in [(&a, &b), (&b, &a)] {
            full.1.recv().unwrap();
            empty.0.send(()).unwrap();
        }
    };
    let mut select = Select::new();
    [&a.0, &b.0].into_iter().for_each(|sender| _ = select.send(sender));
    assert_eq!(misses(move_room, || select.try_ready().is_ok()), 0);
}

#[test]
fn it_does_not_give_up_while_a_timer_or_a_channel_is_ready() {
    let (timer, (tx, rx)) = (Timer::new(Duration::ZERO), unbounded());
    let alternate = || {
        tx.send(()).unwrap();
        timer.receiver().recv().unwrap();
        timer.reset(Duration::ZERO);
        rx.recv().unwrap();
    };
    let mut select = Select::new();
    select.recv(timer.receiver());
    select.recv(&rx);
    assert_eq!(misses(alternate, || select.try_ready().is_ok()), 0);
}

#[test]
fn a_biased_select_never_takes_a_later_message_first() {
    let (urgent, routine, idle, taken) = (unbounded(), unbounded(), unbounded::<()>(), unbounded());
    let mut select = Select::new_biased();
    [&urgent.1].into_iter().chain([&idle.1; 30]).chain([&routine.1]).for_each(|arm| _ = select.recv(arm));
    taken.0.send(()).unwrap();
    let send_both = || {
        if taken.1.try_recv().is_ok() {
            urgent.0.send(()).unwrap();
            routine.0.send(()).unwrap();
        }
    };
    let in_order = || {
        let Ok(first) = select.try_ready() else { return true };
        urgent.1.recv().and(routine.1.recv()).unwrap();
        taken.0.send(()).unwrap();
        first == 0
    };
    assert_eq!(misses(send_both, in_order), 0);
}

#[test]
fn arms_on_one_rendezvous_channel_are_chosen_evenly() {
    const DRAWS: usize = 3000;
    // On one P the select has parked before its peer comes. The bound is six standard deviations.
    let counts = |wait: fn(&Pair) -> usize, serve: fn(&Pair)| {
        let (pair, mut counts) = (bounded(0), [0usize; 3]);
        for _ in 0..DRAWS {
            gmp::scope(|s| {
                s.spawn(|| serve(&pair));
                counts[wait(&pair)] += 1;
            });
        }
        assert!(counts.iter().all(|count| count.abs_diff(DRAWS / 3) < 155), "{counts:?}");
    };
    run(1, || {
        let send = |pair: &Pair| pair.0.send(()).unwrap();
        counts(|(_, rx)| select! { recv(rx) -> _ => 0, recv(rx) -> _ => 1, recv(rx) -> _ => 2 }, send);
        counts(
            |(tx, _)| select! { send(tx, ()) -> _ => 0, send(tx, ()) -> _ => 1, send(tx, ()) -> _ => 2 },
            |pair| pair.1.recv().unwrap(),
        );
        let watch = |(_, rx): &Pair| {
            let mut select = Select::new();
            (0..3).for_each(|_| _ = select.recv(rx));
            (select.ready(), rx.recv()).0
        };
        counts(watch, send);
    });
}

/// The select has its room, and has yet to run.
#[test]
fn a_channel_is_not_both_full_and_empty() {
    let forms: [fn(&Pair) -> bool; 4] = [
        |(_, rx)| rx.try_recv().is_ok(),
        |(_, rx)| rx.recv_timeout(Duration::ZERO).is_ok(),
        |(tx, rx)| select! { send(tx, ()) -> _ => true, recv(rx) -> _ => true, default => false },
        |(_, rx)| {
            let mut select = Select::new();
            select.recv(rx);
            select.try_ready().is_ok()
        },
    ];
    for form in forms {
        run(1, || {
            let pair = bounded(1);
            pair.0.send(()).unwrap();
            gmp::scope(|s| {
                s.spawn(|| select! { send(pair.0, ()) -> sent => sent.unwrap() });
                parked(1, "select");
                pair.1.recv().unwrap();
                let start = Instant::now();
                assert!(form(&pair) || start.elapsed() >= ms(50), "it gave up at once");
            });
        });
    }
}

#[test]
fn a_value_that_does_not_come_is_waited_for_once() {
    run(1, || {
        let (tx, rx) = bounded(1);
        let mut select = Select::new();
        select.send(&tx);
        let chosen = select.select();
        // At 50 ms each, the watchdog would end this.
        (0..10_000).for_each(|_| {
            assert_eq!(rx.try_recv(), Err(TryRecvError::Empty));
            select! { recv(rx) -> _ => unreachable!(), default => {} }
        });
        chosen.send(&tx, ()).unwrap();
        assert_eq!(rx.try_recv(), Ok(()));
    });
}

/// The message is sent only after the deadline. The idle arms make it likely that both come during one select.
#[test]
fn a_biased_select_never_passes_over_a_deadline_that_came_first() {
    watchdog(|| {
        let idle = gmp::chan::bounded::<()>(0);
        for _ in 0..20 {
            let (sender, late) = gmp::chan::bounded(1);
            let (context, _) = gmp::sync::Context::background().with_timeout(Duration::from_millis(10));
            let mut select = gmp::chan::Select::new_biased();
            let deadline = select.recv(context.done());
            (0..10_000).for_each(|_| _ = select.recv(&idle.1));
            select.recv(&late);
            std::thread::scope(|s| {
                s.spawn(|| (context.done().recv(), sender.send(())));
                assert_eq!(
                    std::iter::repeat_with(|| select.try_ready()).find_map(Result::ok),
                    Some(deadline)
                );
            });
        }
    });
}
