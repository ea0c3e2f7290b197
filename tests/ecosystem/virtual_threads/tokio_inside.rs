//! The tokio runtime inside a gmp runtime.

use crate::support::{self, eventually, open_descriptors, passes_in_child, watchdog};
use gmp::{Interception, Runtime, block_on};
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::time::sleep;

const MS: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_secs(3600);

/// Says whether it is dropped in a context.
struct Probe(gmp::chan::Sender<bool>);

impl Drop for Probe {
    fn drop(&mut self) {
        _ = self.0.send(Handle::try_current().is_ok());
    }
}

/// Uses a socket, a timer, a task and the blocking pool.
async fn needs_tokio(byte: u8) -> u8 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    tokio::spawn(async move {
        sleep(MS).await;
        let byte = tokio::task::spawn_blocking(move || byte).await.unwrap();
        listener.accept().await.unwrap().0.write_u8(byte).await.unwrap();
    });
    client.read_u8().await.unwrap()
}

fn has_goroutines_for_threads() -> bool {
    gmp::stats().interception == Interception::On && !support::on_real_threads()
}

#[test]
fn every_caller_has_a_context() {
    assert_eq!(watchdog(|| block_on(needs_tokio(1))), 1);
    assert!(Handle::try_current().is_err(), "a plain thread leaves it");
    for intercept in [true, false] {
        let runtime = Runtime::builder().procs(2).intercept(intercept).build().unwrap();
        watchdog(|| {
            assert_eq!(runtime.spawn_future(needs_tokio(2)).join().unwrap(), 2);
            runtime.run(|| {
                assert_eq!(gmp::spawn_future(needs_tokio(3)).join().unwrap(), 3);
                let pooled = gmp::Builder::new().virtual_thread(false).spawn(|| block_on(needs_tokio(4)));
                assert_eq!(pooled.unwrap().join().unwrap(), 4);
                assert_eq!(gmp::blocking(|| block_on(needs_tokio(5))), 5);
                assert_eq!(gmp::lock_os_thread(|| block_on(needs_tokio(6))), 6);
            });
        });
    }
}

#[test]
fn each_runtime_has_one_of_its_own() {
    let id = || block_on(async { Handle::current().id() });
    let [first, second] = [1, 2].map(|procs| {
        support::run(procs, || {
            assert_eq!([gmp::compat::tokio().id(), gmp::spawn(id).join().unwrap()], [id(); 2]);
            let own = tokio::runtime::Builder::new_current_thread().build().unwrap();
            assert_eq!((own.enter(), id()).1, own.handle().id());
            id()
        })
    });
    assert_ne!(first, second);
}

#[test]
fn its_threads_are_goroutines_and_the_programs_are_not() {
    support::run(2, || {
        let (expected, count) = (has_goroutines_for_threads(), 300);
        let (tokio, all_began) = (gmp::compat::tokio(), std::sync::Arc::new(gmp::sync::Barrier::new(count)));
        let block =
            |all_began: std::sync::Arc<gmp::sync::Barrier>| move || (all_began.wait(), gmp::in_goroutine()).1;
        let calls: Vec<_> = (0..count).map(|_| tokio.spawn_blocking(block(all_began.clone()))).collect();
        calls.into_iter().for_each(|call| assert_eq!(block_on(call).unwrap(), expected));
        assert_eq!(block_on(tokio.spawn(async { gmp::in_goroutine() })).unwrap(), expected);
        let starts = || std::thread::spawn(gmp::in_goroutine).join().unwrap();
        assert_eq!(
            [block_on(async { starts() }), block_on(tokio.spawn_blocking(starts)).unwrap()],
            [false; 2]
        );
        eventually("only the caller is counted", || gmp::stats().goroutines == 1);
    });
}

#[test]
fn block_on_works_inside_tokios_own_polls() {
    let many_operations = || {
        let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
        (0..1000).for_each(|number| sender.send(number).unwrap());
        (0..1000).for_each(|number| assert_eq!(block_on(receiver.recv()), Some(number)));
    };
    let own = tokio::runtime::Builder::new_current_thread().build().unwrap();
    watchdog(|| own.block_on(async { many_operations() }));
    support::run(1, || {
        let on_the_only_worker = async move { (many_operations(), block_on(needs_tokio(7))).1 };
        assert_eq!(block_on(gmp::compat::tokio().spawn(on_the_only_worker)).unwrap(), 7);
    });
}

#[test]
fn it_costs_nothing_before_its_first_use_and_ends_with_its_host() {
    passes_in_child(&[], || {
        support::run(2, || block_on(needs_tokio(0))); // what the process keeps for good
        let runtime = support::runtime(2);
        let unused = runtime.run(|| (gmp::stats().spawned, open_descriptors()));
        assert!(unused.0 == 1 && runtime.run(|| (gmp::compat::tokio(), open_descriptors()).1) > unused.1);
        drop(runtime);

        let before = open_descriptors();
        for _ in 0..20 {
            let (runtime, (probe, dropped)) = (support::runtime(2), gmp::chan::unbounded());
            let waits = |probe| async move {
                let _held = (probe, TcpListener::bind("127.0.0.1:0").await);
                sleep(HOUR).await;
            };
            let future = runtime.spawn_future(waits(Probe(probe.clone())));
            runtime.run(|| (gmp::compat::tokio().spawn(waits(Probe(probe))), gmp::settle()));
            watchdog(|| drop(runtime));
            assert_eq!([dropped.recv(), dropped.recv()], [Ok(true); 2]);
            assert!(future.join().is_err());
        }
        eventually("its descriptors are closed", || open_descriptors() <= before);
    });
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod in_a_test {
    use super::*;
    use std::time::Instant;

    #[gmp::test(fake_time, no_leaks, virtual_threads = true, intercept = true)]
    fn fake_time_drives_its_timers() {
        if !has_goroutines_for_threads() {
            return support::skip("tokio has real threads here");
        }
        gmp::sleep(HOUR + MS / 3);
        let start = Instant::now();
        block_on(async {
            sleep(100 * MS).await;
            assert_eq!(start.elapsed(), 100 * MS);
            tokio::time::timeout(HOUR, std::future::pending::<()>()).await.unwrap_err();
            tokio::spawn(sleep(HOUR)).await.unwrap();
            tokio::task::spawn_blocking(|| std::thread::sleep(HOUR)).await.unwrap();
            let mut interval = tokio::time::interval(7 * MS);
            for tick in 0..100 {
                interval.tick().await;
                assert_eq!(start.elapsed(), 3 * HOUR + (100 + 7 * tick) * MS);
            }
            assert_eq!(needs_tokio(1).await, 1);
        });
        let start = Instant::now();
        gmp::spawn_future(async { sleep(100 * MS).await }).join().unwrap();
        assert_eq!(start.elapsed(), 100 * MS);
    }

    #[gmp::test(fake_time, no_leaks, virtual_threads = true)]
    #[should_panic(expected = "the test has leaked goroutines")]
    fn a_leak_beside_it_is_found() {
        gmp::spawn_future(std::future::pending::<()>());
    }

    #[gmp::test(fake_time, virtual_threads = true, intercept = true)]
    #[should_panic(expected = "gmp: deadlock: ")]
    fn a_deadlock_beside_it_is_found() {
        if !has_goroutines_for_threads() {
            support::skip("tokio has real threads here");
            panic!("gmp: deadlock: skipped");
        }
        block_on(needs_tokio(1));
        _ = block_on(gmp::compat::tokio().spawn(std::future::pending::<()>()));
    }
}
