//! std's clocks and timed waits under fake time.

use crate::{HOUR, secs, timed};
use gmp::{now, spawn};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Condvar, Mutex, mpsc};
use std::time::{Duration, Instant, SystemTime};
use std::{ptr, thread};

#[gmp::test(fake_time)]
fn stds_clocks_and_libcs_follow_it() {
    let (start, date) = (Instant::now(), SystemTime::now());
    thread::sleep(HOUR);
    assert_eq!((start.elapsed(), date.elapsed().unwrap(), Instant::now()), (HOUR, HOUR, now()));
    let (date, mut time) =
        (SystemTime::UNIX_EPOCH.elapsed().unwrap(), libc::timeval { tv_sec: 0, tv_usec: 0 });
    // SAFETY: one writes that `timeval`, and both allow null.
    let seconds = unsafe { (libc::gettimeofday(&mut time, ptr::null_mut()), libc::time(ptr::null_mut())).1 };
    assert_eq!([seconds, time.tv_sec], [date.as_secs() as i64; 2]);
    assert_eq!(time.tv_usec, i64::from(date.subsec_micros()));
}

#[gmp::test(fake_time)]
fn everybody_else_keeps_the_real_clocks() {
    thread::sleep(HOUR);
    let (half_way, date) = (Instant::now() - HOUR / 2, SystemTime::now() - HOUR / 2);
    let is_real = move || {
        let timed_out = mpsc::channel::<()>().1.recv_timeout(secs(1) / 100).is_err();
        timed_out && Instant::now() < half_way && SystemTime::now() < date
    };
    let other = gmp::Runtime::builder().virtual_threads(true).build().unwrap();
    let pooled = gmp::Builder::new().virtual_thread(false).spawn(is_real).unwrap();
    assert!(other.run(is_real) && pooled.join().unwrap() && thread::spawn(is_real).join().unwrap());
    assert!(gmp::blocking(is_real) && gmp::lock_os_thread(is_real) && !is_real());
}

#[gmp::test(fake_time)]
fn each_timed_wait_takes_just_its_time() -> io::Result<()> {
    let ((_sender, receiver), mutex, condvar) = (mpsc::channel::<()>(), Mutex::new(()), Condvar::new());
    let (_keep, crossbeam) = crossbeam_channel::bounded::<()>(0);
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let stream = TcpStream::connect(listener.local_addr()?)?;
    stream.set_read_timeout(Some(HOUR))?;
    let entry =
        libc::pollfd { fd: std::os::fd::AsRawFd::as_raw_fd(&stream), events: libc::POLLIN, revents: 0 };
    let time_outs: [&dyn Fn() -> bool; 7] = [
        &|| (thread::sleep(HOUR), true).1,
        &|| (thread::park_timeout(HOUR), true).1,
        &|| receiver.recv_timeout(HOUR).is_err(),
        &|| crossbeam.recv_deadline(Instant::now() + HOUR).is_err(),
        &|| condvar.wait_timeout(mutex.lock().unwrap(), HOUR).unwrap().1.timed_out(),
        &|| (&stream).read(&mut [0]).is_err(),
        // SAFETY: it is one live entry.
        &|| unsafe { libc::poll(&mut { entry }, 1, 3_600_000) == 0 },
    ];
    for (index, times_out) in time_outs.into_iter().enumerate() {
        assert_eq!(timed(times_out), (true, HOUR), "wait {index}");
    }
    // This one waits until the clock is past its deadline.
    let times_out =
        || condvar.wait_timeout_while(mutex.lock().unwrap(), HOUR, |()| true).unwrap().1.timed_out();
    assert_eq!(timed(times_out), (true, HOUR + Duration::from_nanos(1)));
    Ok(())
}

#[gmp::test(fake_time, no_leaks)]
fn a_wake_up_from_a_caller_that_is_not_intercepted_takes_no_time() {
    for _ in 0..100 {
        let (sender, receiver) = mpsc::channel();
        let _sleeper = spawn(|| thread::sleep(secs(1)));
        spawn(move || (gmp::settle(), gmp::blocking(|| sender.send(()))));
        assert_eq!(timed(|| receiver.recv_timeout(HOUR)), (Ok(()), Duration::ZERO));
    }
}

#[gmp::test(fake_time)]
fn it_waits_for_a_static_lock_whose_holder_runs_but_not_for_one_that_sleeps_on_it() {
    static SHARED: Mutex<()> = Mutex::new(());
    let (taken, is_taken) = gmp::chan::bounded(1);
    thread::spawn(move || {
        let (_held, start) = (SHARED.lock(), Instant::now());
        taken.send(()).unwrap();
        while start.elapsed() < Duration::from_millis(30) {}
    });
    is_taken.recv().unwrap();
    spawn(|| thread::sleep(HOUR));
    assert_eq!(timed(|| drop(SHARED.lock())).1, Duration::ZERO);

    spawn(|| drop((SHARED.lock(), thread::sleep(HOUR))));
    gmp::settle();
    assert_eq!(timed(|| drop(SHARED.lock())).1, HOUR);
}

#[gmp::test(fake_time)]
fn it_waits_for_a_plain_thread_that_runs() {
    let (requests, served) = mpsc::channel::<mpsc::Sender<()>>();
    thread::spawn(move || {
        for reply in served {
            let start = Instant::now();
            while start.elapsed() < Duration::from_millis(2) {}
            reply.send(()).unwrap();
        }
    });
    for _ in 0..10 {
        let (reply, answer) = mpsc::channel();
        requests.send(reply).unwrap();
        assert_eq!(timed(|| answer.recv_timeout(HOUR)), (Ok(()), Duration::ZERO));
    }
    assert_eq!(timed(|| thread::sleep(HOUR)).1, HOUR);
}

/// Two small writes before each read make the kernel hold the second back, for far longer than the timeout here.
#[gmp::test(fake_time, no_leaks)]
fn a_client_and_a_server_on_stds_sockets_are_timed_exactly() -> io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    spawn(move || {
        let (mut server, mut request) = (listener.accept().unwrap().0, [0; 2]);
        while server.read_exact(&mut request).is_ok() {
            thread::sleep(secs(request[0].into()));
            request.iter().for_each(|byte| server.write_all(&[*byte]).unwrap());
        }
    });
    let mut client = TcpStream::connect_timeout(&address, Duration::from_millis(1))?;
    client.set_read_timeout(Some(HOUR))?;
    for round in 0..100 {
        let (start, mut reply) = (Instant::now(), [0; 2]);
        client.write_all(&[round % 3])?;
        client.write_all(&[round])?;
        client.read_exact(&mut reply)?;
        assert_eq!((reply, start.elapsed()), ([round % 3, round], secs((round % 3).into())));
    }
    Ok(())
}

#[test]
fn all_of_this_holds_on_real_threads() {
    // The child is told to leave this test out.
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    child.args(["intercepted::", "--skip=on_real_threads"]).env("GMP_DEBUG", "real_threads");
    if ["GMP_TEST_RUNNER", "GMP_TEST_LOADER"].iter().any(|name| std::env::var_os(name).is_some()) {
        return crate::support::skip("this program cannot simply be run again");
    }
    let output = crate::support::watchdog(|| child.output().unwrap());
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("ok. 7 passed"), "{report}{}", String::from_utf8_lossy(&output.stderr));
}
