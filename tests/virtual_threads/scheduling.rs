//! Choosing between virtual threads and pooled goroutines, and the two side by side.

use crate::support::{passes_in_child, watchdog};
use crate::util::*;
use gmp::net::{TcpListener, TcpStream};
use gmp::{Builder, Runtime, is_virtual_thread};
use std::cell::Cell;
use std::io::{Read, Write};

#[test]
fn a_goroutine_has_its_runtimes_kind_unless_it_asks() {
    for default in [false, true] {
        let runtime = Runtime::builder().procs(1).virtual_threads(default).build().unwrap();
        let kinds = || {
            let asking =
                |kind| Builder::new().virtual_thread(kind).spawn(is_virtual_thread).unwrap().join().unwrap();
            let scoped = gmp::scope(|scope| scope.spawn(is_virtual_thread).join().unwrap());
            let child = Builder::new()
                .virtual_thread(!default)
                .spawn(|| gmp::spawn(is_virtual_thread).join().unwrap());
            let inside = [gmp::blocking(is_virtual_thread), gmp::lock_os_thread(is_virtual_thread)];
            (
                [asking(false), asking(true)],
                [is_virtual_thread(), scoped, child.unwrap().join().unwrap()],
                inside,
            )
        };
        assert_eq!(watchdog(|| runtime.run(kinds)), ([false, true], [default; 3], [default; 2]));
    }
    assert!(!is_virtual_thread());
}

#[test]
fn code_wins_over_the_environment() {
    let report = || {
        let kind =
            |builder: gmp::RuntimeBuilder| builder.build().map(|runtime| runtime.run(is_virtual_thread));
        let kinds = [None, Some(false), Some(true)].map(|choice| match choice {
            Some(choice) => kind(Runtime::builder().virtual_threads(choice)),
            None => kind(Runtime::builder()),
        });
        eprint!("{:?}", kinds.map(|kind| kind.map_err(|error| error.to_string())));
    };
    let with =
        |value| String::from_utf8(passes_in_child(&[("GMP_VIRTUAL_THREADS", value)], report).stderr).unwrap();
    assert_eq!(with(""), "[Ok(true), Ok(false), Ok(true)]");
    assert_eq!(with("0"), "[Ok(false), Ok(false), Ok(true)]");
    assert_eq!(with("1"), "[Ok(true), Ok(false), Ok(true)]");
    let bad = with("maybe");
    assert!(
        bad.starts_with("[Err(\"GMP_VIRTUAL_THREADS cannot be") && bad.ends_with("Ok(false), Ok(true)]"),
        "{bad}"
    );
}

#[test]
fn one_that_holds_a_thread_locals_address_still_changes_threads() {
    thread_local!(static MARK: Cell<u8> = const { Cell::new(0) });
    let stats = run(1, || {
        MARK.with(|mark| (0..20).for_each(|_| (change_kernel_thread(), std::hint::black_box(mark)).0));
        gmp::stats()
    });
    assert!(stats.migrations >= 20 || run(1, on_real_threads));
}

#[test]
fn pinned_and_lock_os_thread_keep_the_kernel_thread() {
    let stay = || {
        let home = kernel_thread();
        for _ in 0..20 {
            gmp::spawn(|| gmp::blocking(|| std::thread::sleep(2 * MS)));
            gmp::sleep(MS);
            assert_eq!(kernel_thread(), home);
        }
    };
    run(1, || gmp::pinned(stay));
    run(1, || assert_ne!(kernel_thread(), gmp::lock_os_thread(|| (stay(), kernel_thread()).1)));
}

#[test]
fn the_holder_of_a_std_lock_runs_while_its_last_thread_waits_for_that() {
    thread_local!(static MARK: Cell<u8> = const { Cell::new(0) });
    let lock = std::sync::Mutex::new(0);
    together(20, |_| {
        let mut count = lock.lock().unwrap();
        MARK.with(|mark| (gmp::sleep(MS), std::hint::black_box(mark)).0);
        *count += 1;
    });
    assert_eq!(*lock.lock().unwrap(), 20);
}

#[test]
fn both_kinds_share_channels_locks_and_sockets() {
    run(2, || {
        let (listener, total) = (TcpListener::bind("127.0.0.1:0").unwrap(), gmp::sync::Mutex::new(0));
        let (address, (send, receive)) = (listener.local_addr().unwrap(), gmp::chan::bounded(0));
        gmp::scope(|scope| {
            let start = |kind, body: Box<dyn FnOnce() + Send>| {
                Builder::new().virtual_thread(kind).spawn_scoped(scope, body)
            };
            for number in 0..20u8 {
                let (send, receive, listener, total) = (&send, &receive, &listener, &total);
                let client = move || TcpStream::connect(address).unwrap().write_all(&[number]).unwrap();
                let server = move || {
                    send.send(
                        std::io::BufReader::new(listener.accept().unwrap().0)
                            .bytes()
                            .next()
                            .unwrap()
                            .unwrap(),
                    )
                    .unwrap()
                };
                let adder = move || *total.lock().unwrap() += u32::from(receive.recv().unwrap());
                start(number % 2 == 0, Box::new(client)).unwrap();
                start(number % 3 == 0, Box::new(server)).unwrap();
                start(number % 5 < 2, Box::new(adder)).unwrap();
            }
        });
        assert_eq!(total.into_inner().unwrap(), 190);
    });
}

#[test]
fn a_dump_shows_them_pinned_only_when_they_ask() {
    thread_local!(static MARK: Cell<u8> = const { Cell::new(0) });
    let runtime = runtime(1);
    if runtime.run(on_real_threads) {
        return crate::support::skip("a real thread is never pinned");
    }
    let dump_of = |body: fn()| {
        let goroutine = runtime.spawn(body);
        crate::support::eventually("it parks", || runtime.dump().to_string().contains("[park"));
        let dump = runtime.dump().to_string();
        goroutine.goroutine().unpark();
        goroutine.join().unwrap();
        dump
    };
    assert!(
        !dump_of(|| MARK.with(|mark| (gmp::park(), std::hint::black_box(mark)).0))
            .contains("pinned to thread")
    );
    assert!(dump_of(|| gmp::pinned(gmp::park)).contains("pinned to thread"));
}
