//! An idle runtime uses no CPU, and its threads do not wake.

use crate::support::{eventually, passes_in_child, runtime};
use crate::util::*;
use gmp::net::TcpListener;
use std::io::{Read, Write};

/// For each of gmp's threads: its name, its context switches, and its CPU time in clock ticks.
fn activity() -> Vec<String> {
    let describe = |task: std::io::Result<std::fs::DirEntry>| {
        let read = |file| std::fs::read_to_string(task.as_ref().ok()?.path().join(file)).ok();
        let (name, status, stat) = (read("comm")?, read("status")?, read("stat")?);
        let switches: Vec<_> = status.lines().filter(|line| line.contains("ctxt_switches")).collect();
        let ticks: Vec<_> = stat.split(' ').skip(13).take(2).collect();
        name.starts_with("gmp-").then(|| format!("{name} {switches:?} {ticks:?}"))
    };
    std::fs::read_dir("/proc/self/task").unwrap().filter_map(describe).collect()
}

/// After the last sweep of stacks, a silence longer than any of the runtime's own periods must come.
fn assert_falls_silent() {
    assert!(activity().len() >= 3);
    let (mut last, mut since) = (activity(), std::time::Instant::now());
    eventually("silence", || {
        std::thread::sleep(50 * MS);
        if std::mem::replace(&mut last, activity()) != last {
            since = std::time::Instant::now();
        }
        since.elapsed() > 1300 * MS
    });
}

#[test]
fn with_1000_parked_connections() {
    passes_in_child(&[], || {
        set_limit(libc::RLIMIT_NOFILE, 4096);
        let (runtime, listener) = (runtime(4), TcpListener::bind("127.0.0.1:0").unwrap());
        let address = listener.local_addr().unwrap();
        runtime.spawn(move || {
            for stream in listener.incoming().map(Result::unwrap) {
                gmp::spawn(move || std::io::copy(&mut &stream, &mut &stream));
            }
        });
        let clients: Vec<_> = (0..1000).map(|_| std::net::TcpStream::connect(address).unwrap()).collect();
        let ping = |mut client: &std::net::TcpStream| {
            client.write_all(b"?").unwrap();
            client.read_exact(&mut [0]).unwrap();
        };
        clients.iter().for_each(ping);
        assert_falls_silent();
        clients.iter().for_each(ping);
    });
}

#[test]
fn whatever_has_happened_before_and_whatever_is_waited_for() {
    passes_in_child(&[], || {
        let runtimes = [runtime(1), runtime(3), runtime(2)];
        let waits: [fn(); 5] = [
            gmp::park,
            || gmp::sleep(HOUR),
            || gmp::sleep(std::time::Duration::MAX),
            || gmp::blocking(gmp::park),
            || Gate::default().block(),
        ];
        for runtime in &runtimes[..2] {
            join_all(spawn_many(runtime, 3, || compute(30 * MS)));
            let cancelled = spawn_many(runtime, 100, || gmp::park_timeout(900 * MS));
            join_all(spawn_many(runtime, 1000, || gmp::sleep(MS)));
            unpark_all(&cancelled);
            drop(waits.map(|wait| runtime.spawn(wait)));
        }
        runtimes[1].set_procs(2).unwrap();
        assert_falls_silent();
        runtimes.iter().for_each(|runtime| runtime.run(|| gmp::sleep(MS)));
    });
}
