//! Timed waits, with exact times.

use crate::{HOUR, secs, timed};
use gmp::sync::{Condvar, Mutex, WaitGroup, mpsc};
use gmp::{chan, now, select, sleep, spawn};

#[gmp::test(fake_time)]
fn each_timed_wait_takes_just_its_time() {
    let (sender, receiver) = chan::bounded::<()>(0);
    let (mutex, condvar, group) = (Mutex::new(()), Condvar::new(), WaitGroup::new());
    let (_sender, like_std) = mpsc::channel::<()>();
    group.add(1);
    let time_outs: [&dyn Fn() -> bool; 9] = [
        &|| receiver.recv_timeout(HOUR).is_err(),
        &|| receiver.recv_deadline(now() + HOUR).is_err(),
        &|| sender.send_timeout((), HOUR).is_err(),
        &|| select! { recv(receiver) -> _ => false, default(HOUR) => true },
        &|| like_std.recv_timeout(HOUR).is_err(),
        &|| condvar.wait_timeout(mutex.lock().unwrap(), HOUR).unwrap().1.timed_out(),
        &|| condvar.wait_timeout_while(mutex.lock().unwrap(), HOUR, |()| true).unwrap().1.timed_out(),
        &|| !group.wait_timeout(HOUR),
        &|| (gmp::park_timeout(HOUR), true).1,
    ];
    for (index, times_out) in time_outs.into_iter().enumerate() {
        assert_eq!(timed(times_out), (true, HOUR), "wait {index}");
    }
}

#[gmp::test(fake_time)]
fn a_timeout_that_does_not_win_leaves_the_clock_alone() {
    let (sender, receiver) = chan::bounded(0);
    spawn(move || (sleep(secs(3)), sender.send(7)));
    assert_eq!(timed(|| receiver.recv_timeout(HOUR)), (Ok(7), secs(3)));
    let start = now();
    // With nothing else to wait for, a timer that had been left behind would now fire.
    let (wake, woken) = chan::bounded(0);
    std::thread::spawn(move || (std::thread::sleep(secs(1) / 50), wake.send(())));
    woken.recv().unwrap();
    assert_eq!(now(), start);
}

#[gmp::test(fake_time, no_leaks)]
fn a_retry_backs_off_until_the_service_is_up() -> Result<(), Box<dyn std::error::Error>> {
    let (start, (up, is_up)) = (now(), chan::bounded(1));
    spawn(move || (sleep(secs(100)), up.send(())));
    let (mut pause, mut attempts) = (secs(1), Vec::new());
    while is_up.try_recv().is_err() {
        sleep(pause);
        pause *= 2;
        attempts.push(u8::try_from((now() - start).as_secs())?);
    }
    assert_eq!(attempts, [1, 3, 7, 15, 31, 63, 127]);
    Ok(())
}
