//! `settle`, which needs neither the attribute nor fake time.

use crate::support::{passes_in_child, run};
use crate::{HOUR, secs};
use gmp::{chan, now, settle, sleep, spawn};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// Starts goroutines that each take a step after their own kind of delay, and then wait in their own way.
fn all_have_stepped_after_settling() {
    let (steps, (_keep, never)) = (Arc::new(AtomicU32::new(0)), chan::bounded::<()>(0));
    let pause = || std::thread::sleep(Duration::from_millis(5));
    let delays: [fn(&dyn Fn()); 3] =
        [|_| (0..1000).for_each(|_| gmp::yield_now()), |pause| gmp::blocking(pause), |_| ()];
    for (delay, way) in delays.into_iter().flat_map(|delay| (0..4).map(move |way| (delay, way))) {
        let (steps, never) = (Arc::clone(&steps), never.clone());
        spawn(move || {
            delay(&pause);
            let step_and_wait = || (steps.fetch_add(1, SeqCst), never.recv());
            match way {
                0 => _ = step_and_wait(),
                1 => _ = gmp::blocking(step_and_wait),
                2 => _ = gmp::lock_os_thread(|| (pause(), step_and_wait())),
                _ => _ = (steps.fetch_add(1, SeqCst), never.recv_timeout(HOUR)),
            }
        });
    }
    settle();
    assert_eq!(steps.load(SeqCst), 12);
}

#[test]
fn it_waits_for_every_kind_of_step_on_any_runtime() {
    for procs in [1, 4] {
        run(procs, all_have_stepped_after_settling);
        run(procs, || gmp::blocking(all_have_stepped_after_settling));
    }
}

#[test]
fn a_plain_thread_settles_the_default_runtime() {
    passes_in_child(&[], || {
        settle();
        all_have_stepped_after_settling();
    });
}

#[gmp::test(procs = 3)]
fn it_follows_a_chain_of_wake_ups_to_its_end() {
    let (first, mut last) = chan::bounded(0);
    for _ in 0..50 {
        let (output, next) = chan::bounded(1);
        let input = std::mem::replace(&mut last, next);
        spawn(move || input.iter().try_for_each(|number: u32| output.send(number + 1)));
    }
    for round in 0..100 {
        first.send(round).unwrap();
        settle();
        assert_eq!(last.try_recv(), Ok(round + 50));
    }
}

#[gmp::test(no_leaks)]
fn two_callers_do_not_wait_for_each_other() {
    gmp::scope(|scope| [scope.spawn(settle), scope.spawn(settle)].map(|settler| settler.join().unwrap()));
}

#[gmp::test(fake_time)]
fn it_moves_no_time_but_lets_those_run_who_are_due() {
    let (start, due, later) = (now(), spawn(|| sleep(secs(1))), spawn(|| sleep(secs(2))));
    settle();
    assert!(now() == start && !due.is_finished());
    sleep(secs(1));
    settle();
    assert!(now() == start + secs(1) && due.is_finished() && !later.is_finished());
}

#[gmp::test]
fn it_waits_for_bytes_on_loopback() -> std::io::Result<()> {
    use std::io::{Read, Write};
    let listener = gmp::net::TcpListener::bind("127.0.0.1:0")?;
    let mut client = gmp::net::TcpStream::connect(listener.local_addr()?)?;
    let (sender, received) = chan::unbounded();
    spawn(move || {
        std::io::BufReader::new(listener.accept().unwrap().0)
            .bytes()
            .for_each(|byte| _ = sender.send(byte.ok()))
    });
    for byte in 0..100 {
        client.write_all(&[byte])?;
        settle();
        assert_eq!(received.try_recv(), Ok(Some(byte)));
    }
    Ok(())
}
