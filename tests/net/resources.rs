//! What connections cost while idle, and what they leave behind.

use crate::support::{self, eventually, passes_in_child, process_status};
use crate::util::*;
use gmp::net::{TcpStream, copy_bidirectional};
use std::time::Duration;

/// How often this process's threads have gone to sleep or been preempted.
fn context_switches() -> i64 {
    // SAFETY: all zeros is a valid `rusage`, which the call fills in.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    usage.ru_nvcsw + usage.ru_nivcsw
}

#[test]
#[cfg(target_os = "linux")]
fn the_descriptor_table_has_grown_before_the_first_connection() {
    passes_in_child(&[], || {
        let limit = limit_descriptors(3000);
        let _runtime = support::runtime(1);
        assert!(process_status("FDSize") >= limit);
    });
}

#[test]
fn idle_connections_hold_no_threads_and_cause_no_wakeups() {
    passes_in_child(&[], || {
        let count = (limit_descriptors(20_100) - 100) / 2;
        let runtime = support::runtime(2);
        let clients: Vec<TcpStream> = runtime.run(|| {
            let (_server, address) = echo_server();
            let connect = |_| TcpStream::connect(address).inspect(|conn| round_trip(conn, b"hello")).unwrap();
            (0..count).map(connect).collect()
        });
        assert!(runtime.stats().goroutines > count as u64);
        assert!(process_status("Threads") < 24, "{:?}", runtime.stats());
        eventually("a second in which only this thread wakes", || {
            let (before, cpu) = (context_switches(), cpu_ticks());
            std::thread::sleep(Duration::from_secs(1));
            context_switches() - before <= 2 && cpu_ticks() - cpu <= 1
        });
        runtime.run(|| clients.iter().for_each(|conn| round_trip(conn, b"still there")));
        drop(clients);
        eventually("the handlers end", || runtime.stats().goroutines == 1);
    });
}

fn cpu_ticks() -> u64 {
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap();
    let after_name = stat.rsplit(") ").next().unwrap();
    after_name.split(' ').skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
}

#[test]
fn short_connections_leave_nothing_behind() {
    passes_in_child(&[], || {
        support::run(2, || {
            let (_server, address) = echo_server();
            let churn = |count: usize| {
                let client = || {
                    for _ in 0..count / 10 {
                        let conn = TcpStream::connect(address).unwrap();
                        conn.set_read_timeout(Some(Duration::from_secs(3600))).unwrap();
                        round_trip(&conn, b"once");
                        // A reset leaves no port in TIME_WAIT for other tests to run short of.
                        reset(conn);
                    }
                };
                gmp::scope(|s| (0..10).for_each(|_| _ = s.spawn(client)));
                eventually("the handlers end", || gmp::stats().goroutines == 2);
                (open_descriptors(), process_status("VmRSS"))
            };
            let (warm, after) = (churn(5000), churn(30_000));
            assert_eq!(after.0, warm.0, "descriptors");
            assert!(after.1 < warm.1 + 2500, "resident KiB went from {} to {}", warm.1, after.1);
        });
    });
}

#[test]
fn an_idle_copy_holds_no_buffer_or_pipe() {
    passes_in_child(&[], || {
        support::run(2, || {
            let (count, bulk) = ((limit_descriptors(1000) - 200) / 4, noise(9, 200_000));
            let (_server, address) = echo_server();
            let open = |_| {
                let ((client, front), back) = (pair(), TcpStream::connect(address).unwrap());
                gmp::spawn(move || copy_bidirectional(&front, &back));
                round_trip(&client, &bulk);
                client
            };
            let _warm: Vec<_> = (0..10).map(open).collect();
            let (descriptors, resident) = (open_descriptors(), process_status("VmRSS"));
            let _idle: Vec<_> = (0..count).map(open).collect();
            assert!(open_descriptors() <= descriptors + 4 * count + 16);
            // Three stacks each, the echo server's included. Two buffers would add 128.
            let each = process_status("VmRSS").saturating_sub(resident) / count;
            assert!(each < 80, "{each} KiB per connection");
        });
    });
}
