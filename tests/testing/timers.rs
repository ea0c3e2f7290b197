//! Sleeps, timers and tickers, with exact times.

use crate::{HOUR, secs, timed};
use gmp::chan::{self, Receiver, Select, Ticker, Timer, TryRecvError};
use gmp::sync::Mutex;
use gmp::{now, select, settle, sleep, spawn};
use std::time::{Duration, Instant};

#[gmp::test(fake_time, no_leaks, procs = 4)]
fn sleepers_wake_in_the_order_of_their_deadlines_and_exactly_then() {
    let (start, woken) = (now(), Mutex::new(Vec::new()));
    let mut rng = fastrand::Rng::with_seed(1);
    let mut naps: Vec<_> = (0..300).map(|_| Duration::from_nanos(rng.u64(..) >> rng.u32(10..64))).collect();
    gmp::scope(|scope| {
        for (&nap, woken) in naps.iter().zip(std::iter::repeat(&woken)) {
            scope.spawn(move || {
                sleep(nap);
                woken.lock().unwrap().push((nap, now() - start));
            });
        }
    });
    naps.sort();
    assert_eq!(woken.into_inner().unwrap(), naps.into_iter().map(|nap| (nap, nap)).collect::<Vec<_>>());
}

#[gmp::test(fake_time)]
fn the_clock_stands_still_while_a_goroutine_computes_or_blocks() {
    let (start, sleeper) = (now(), spawn(|| sleep(Duration::from_nanos(1))));
    gmp::blocking(|| {
        let real = Instant::now();
        std::thread::sleep(Duration::from_millis(30));
        while real.elapsed() < Duration::from_millis(50) {}
    });
    gmp::lock_os_thread(|| std::thread::sleep(Duration::from_millis(20)));
    assert!(now() == start && !sleeper.is_finished());
}

#[gmp::test(fake_time, procs = 1)]
fn a_goroutine_that_holds_its_thread_sleeps_on_the_same_clock() {
    struct SleepsAsItUnwinds;
    impl Drop for SleepsAsItUnwinds {
        fn drop(&mut self) {
            sleep(HOUR);
        }
    }
    assert_eq!(timed(|| gmp::blocking(|| sleep(HOUR))).1, HOUR);
    assert_eq!(timed(|| gmp::lock_os_thread(|| sleep(HOUR))).1, HOUR);
    assert_eq!(timed(|| gmp::pinned(|| sleep(HOUR))).1, HOUR);
    let pooled = gmp::Builder::new().virtual_thread(false).spawn(|| {
        let _sleeps = SleepsAsItUnwinds;
        panic!("on purpose");
    });
    assert_eq!(timed(|| pooled.unwrap().join().is_err()), (true, HOUR));
}

#[gmp::test(fake_time, virtual_threads = false, intercept = false)]
fn pooled_goroutines_have_it_too() {
    assert!(!gmp::is_virtual_thread());
    assert_eq!(timed(|| spawn(|| sleep(HOUR)).join().unwrap()).1, HOUR);
}

#[gmp::test(fake_time)]
fn a_deadline_that_has_passed_takes_no_time_and_the_longest_never_comes() {
    let start = now();
    sleep(secs(5));
    gmp::sleep_until(start);
    gmp::sleep_until(now());
    sleep(Duration::ZERO);
    assert_eq!(now() - start, secs(5));
    let endless = spawn(|| sleep(Duration::MAX));
    sleep(100 * 365 * 24 * HOUR);
    assert!(!endless.is_finished());
}

#[gmp::test(fake_time)]
fn another_runtime_keeps_the_real_clock() {
    sleep(HOUR);
    let (fake, other) = (now(), gmp::Runtime::builder().build().unwrap());
    assert!(other.run(now) < fake - HOUR / 2);
}

#[gmp::test(fake_time, no_leaks)]
fn futures_sleep_on_it() {
    assert_eq!(timed(|| gmp::block_on(gmp::sleep_async(HOUR))).1, HOUR);
    assert_eq!(timed(|| gmp::spawn_future(gmp::sleep_until_async(now() + HOUR)).join().unwrap()).1, HOUR);
}

#[gmp::test(fake_time, no_leaks)]
fn one_of_many_receivers_gets_a_timers_message() {
    let due = now() + secs(10);
    let receive = |rx: Receiver<Instant>| spawn(move || (rx.recv_deadline(due + HOUR).ok(), now()));
    let receivers: Vec<_> = vec![chan::at(due); 4].into_iter().map(receive).collect();
    let mut results: Vec<_> = receivers.into_iter().map(|receiver| receiver.join().unwrap()).collect();
    results.sort();
    let timed_out = (None, due + HOUR);
    assert_eq!(results, [timed_out, timed_out, timed_out, (Some(due), due)]);
}

#[gmp::test(fake_time)]
fn ticks_do_not_pile_up() {
    let start = now();
    let (spaced, ticker) = (chan::tick(secs(5)), Ticker::new(secs(5)));
    sleep(secs(22));
    let next = |ticks: &Receiver<Instant>| ticks.recv().unwrap() - start;
    assert_eq!([next(&spaced), next(ticker.receiver())], [secs(5); 2]);
    assert_eq!([next(ticker.receiver()), next(&spaced)], [secs(25), secs(27)]);
    assert_eq!([next(ticker.receiver()), next(&spaced)], [secs(30), secs(32)]);
    assert_eq!(now() - start, secs(32));
}

#[gmp::test(fake_time)]
fn stop_and_reset_leave_no_stale_tick() {
    let (timer, ticker) = (Timer::new(secs(1)), Ticker::new(secs(1)));
    let ends: [&dyn Fn(); 2] =
        [&|| _ = [timer.stop(), ticker.stop()], &|| _ = [timer.reset(HOUR), ticker.reset(HOUR)]];
    for end in ends {
        let pending = || [timer.receiver().len(), ticker.receiver().len()];
        sleep(secs(1) - Duration::from_nanos(1));
        assert_eq!(pending(), [0, 0]);
        sleep(Duration::from_nanos(1));
        assert_eq!(pending(), [1, 1]);
        end();
        assert_eq!(
            [timer.receiver(), ticker.receiver()].map(Receiver::try_recv),
            [Err(TryRecvError::Empty); 2]
        );
        timer.reset(secs(1));
        ticker.reset(secs(1));
    }
}

#[gmp::test(fake_time, no_leaks)]
fn a_reset_reaches_those_already_waiting() {
    let waits: [fn(&Receiver<Instant>) -> Instant; 4] = [
        |rx| rx.recv().unwrap(),
        |rx| select! { recv(rx) -> due => due.unwrap(), recv(chan::never::<()>()) -> _ => unreachable!() },
        |rx| {
            let mut select = Select::new();
            select.recv(rx);
            select.ready();
            rx.try_recv().unwrap()
        },
        |rx| gmp::block_on(rx.recv_async()).unwrap(),
    ];
    for wait in waits {
        let timer = Timer::new(HOUR);
        let rx = timer.receiver().clone();
        let waiter = spawn(move || (wait(&rx), now()));
        settle();
        timer.stop();
        sleep(2 * HOUR);
        let due = now() + secs(2);
        timer.reset(secs(2));
        assert_eq!(waiter.join().unwrap(), (due, due));
    }
}
