//! A tour of gmp in five stops. Every figure that it prints is measured as it runs.
//!
//! ```text
//! cargo run --release --example tour
//! ```

use gmp::net::{TcpListener, TcpStream};
use gmp::sync::WaitGroup;
use gmp::{Builder, Runtime, chan, go};
use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

#[gmp::main]
fn main() -> io::Result<()> {
    println!("gmp runs goroutines (G) on threads (M), at most one per processor (P).");
    println!("This run has {} Ps.", gmp::procs());

    let start = Instant::now();
    crowd()?;
    pipeline();
    echo()?;
    hand_off()?;
    preemption()?;
    println!("\nThe tour took {:.1?}. Its source is examples/tour.rs.", start.elapsed());
    Ok(())
}

/// A goroutine has a stack of its own, but pays only for the pages that it touches.
fn crowd() -> io::Result<()> {
    const GOROUTINES: u32 = 100_000;
    println!("\n1. {GOROUTINES} goroutines wait on one channel");

    let (gate, opened) = chan::bounded::<()>(0);
    let (arrived, finished) = (WaitGroup::new(), WaitGroup::new());
    let (memory_before, start) = (memory_in_use(), Instant::now());
    arrived.add(GOROUTINES as usize);
    finished.add(GOROUTINES as usize);
    for _ in 0..GOROUTINES {
        let (arrived, opened, finished) = (arrived.clone(), opened.clone(), finished.clone());
        Builder::new().spawn(move || {
            arrived.done();
            _ = opened.recv();
            finished.done();
        })?;
    }
    arrived.wait();
    let (elapsed, stats) = (start.elapsed(), gmp::stats());
    println!("   {} are alive on {} threads after {elapsed:.1?}", stats.goroutines, stats.threads);
    if let Some((before, now)) = memory_before.zip(memory_in_use()) {
        let each = now.saturating_sub(before) / u64::from(GOROUTINES);
        println!("   each takes {each} bytes, page tables included, and its stack can grow");
    }

    let start = Instant::now();
    gate.close();
    finished.wait();
    println!("   closing the channel lets them all finish in {:.1?}", start.elapsed());
    Ok(())
}

/// Each stage ends when its input is closed, which closes its output in turn.
fn pipeline() {
    const NUMBERS: u64 = 1_000_000;
    const SQUARERS: usize = 4;
    println!("\n2. A pipeline of channels: count, square ({SQUARERS} goroutines), add up");

    let (to_squarers, numbers) = chan::bounded(128);
    let (to_adder, squares) = chan::bounded(128);
    let start = Instant::now();
    go!(move || (1..=NUMBERS).try_for_each(|number| to_squarers.send(number)));
    for _ in 0..SQUARERS {
        let (numbers, to_adder) = (numbers.clone(), to_adder.clone());
        go!(move || numbers.iter().try_for_each(|number| to_adder.send(number * number)));
    }
    drop(to_adder);
    let sum: u64 = squares.iter().sum();

    assert_eq!(sum, NUMBERS * (NUMBERS + 1) * (2 * NUMBERS + 1) / 6);
    println!("   the first {NUMBERS} squares add up to {sum}");
    println!("   {:.1} million messages a second", per_second(2 * NUMBERS, start) / 1e6);
}

/// The sockets look blocking, but a call that has to wait parks only its goroutine.
fn echo() -> io::Result<()> {
    const CLIENTS: usize = 100;
    const ROUND_TRIPS: u64 = 500;
    println!("\n3. A TCP echo server and {CLIENTS} clients, with a goroutine at each end");

    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    let server = go!(move || -> io::Result<()> {
        for connection in listener.incoming().take(CLIENTS) {
            let connection = connection?;
            go!(move || io::copy(&mut &connection, &mut &connection));
        }
        Ok(())
    });

    let client = move || -> io::Result<()> {
        let mut connection = TcpStream::connect(address)?;
        for message in (0..ROUND_TRIPS).map(u64::to_be_bytes) {
            let mut reply = [0; 8];
            connection.write_all(&message)?;
            connection.read_exact(&mut reply)?;
            assert_eq!(reply, message);
        }
        Ok(())
    };
    let start = Instant::now();
    let clients: Vec<_> = (0..CLIENTS).map(|_| go!(client())).collect();
    for goroutine in clients.into_iter().chain([server]) {
        goroutine.join().expect("every reply matches")?;
    }
    let (rate, threads) = (per_second(CLIENTS as u64 * ROUND_TRIPS, start), gmp::stats().threads);
    println!("   {rate:.0} round trips a second, on {threads} threads");
    Ok(())
}

/// sysmon, the runtime's monitor, sees that the thread is blocked, and gives its P to another thread.
fn hand_off() -> io::Result<()> {
    println!("\n4. Hand-off: on a single P, a goroutine blocks its thread");
    // Outside `blocking`, this sleep would only park a virtual thread.
    let stats = tick_beside(|| gmp::blocking(|| std::thread::sleep(NUISANCE)))?;
    println!("   hand-offs: {}, threads: {}", stats.handoffs, stats.threads);
    Ok(())
}

/// When a goroutine's time slice is over, a signal switches it out, and the others share its thread.
fn preemption() -> io::Result<()> {
    println!("\n5. Preemption: on a single P, a goroutine computes and never calls gmp");
    let stats = tick_beside(|| {
        let start = Instant::now();
        while start.elapsed() < NUISANCE {}
    })?;
    println!(
        "   preemptions: {}, hand-offs: {}, threads: {}",
        stats.preemptions, stats.handoffs, stats.threads
    );
    Ok(())
}

/// How long the last two stops try to keep the only P to themselves.
const NUISANCE: Duration = Duration::from_millis(300);

/// Runs `nuisance` on a new runtime with one P, and reports how a sleeper fares beside it.
fn tick_beside(nuisance: impl FnOnce() + Send) -> io::Result<gmp::Stats> {
    let runtime = Runtime::builder().procs(1).build()?;
    let over = AtomicBool::new(false);
    let (mut ticks, mut longest) = (0, Duration::ZERO);
    runtime.run(|| {
        gmp::scope(|s| {
            s.spawn(|| {
                nuisance();
                over.store(true, Relaxed);
            });
            while !over.load(Relaxed) {
                let start = Instant::now();
                gmp::sleep(Duration::from_millis(1));
                (ticks, longest) = (ticks + 1, longest.max(start.elapsed()));
            }
        })
    });
    println!("   in those {NUISANCE:?} another slept for 1ms {ticks} times; the longest took {longest:.1?}");
    Ok(runtime.stats())
}

fn per_second(count: u64, start: Instant) -> f64 {
    count as f64 / start.elapsed().as_secs_f64()
}

/// Resident memory and page tables in bytes, where the system tells (Linux does).
fn memory_in_use() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib =
        |row| status.lines().find_map(|line| line.strip_prefix(row)?.split_whitespace().next()?.parse().ok());
    let (resident, page_tables): (u64, u64) = (kib("VmRSS:")?, kib("VmPTE:")?);
    Some((resident + page_tables) * 1024)
}
