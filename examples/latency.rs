//! A program whose replies are sometimes late, and a trace that shows why.
//!
//! The fault: `report` computes while it holds the lock that every request needs. Run it with
//! `GMP_DEBUG=trace=latency.json`, and see `docs/debugging.md`.

use gmp::sync::Mutex;
use gmp::{Builder, chan};
use std::io;
use std::time::{Duration, Instant};

const MS: Duration = Duration::from_millis(1);

fn compute(duration: Duration) {
    let start = Instant::now();
    while start.elapsed() < duration {
        std::hint::spin_loop();
    }
}

#[gmp::main]
fn main() -> io::Result<()> {
    let ledger = Mutex::new(0u64);
    let (requests, inbox) = chan::bounded::<chan::Sender<()>>(0);
    let named = |name: &str| Builder::new().name(name.into());
    let mut latencies = gmp::scope(|scope| {
        named("server").spawn_scoped(scope, || {
            for reply in &inbox {
                *ledger.lock().unwrap() += 1;
                compute(MS);
                reply.send(()).unwrap();
            }
        })?;
        named("report").spawn_scoped(scope, || {
            gmp::sleep(15 * MS);
            let _entries = ledger.lock().unwrap();
            compute(20 * MS);
        })?;
        let client = named("client").spawn_scoped(scope, move || {
            let round_trip = |_| {
                gmp::sleep(2 * MS);
                let (start, (reply, replied)) = (Instant::now(), chan::bounded(1));
                requests.send(reply).unwrap();
                replied.recv().unwrap();
                start.elapsed()
            };
            (0..12).map(round_trip).collect::<Vec<_>>()
        })?;
        io::Result::Ok(client.join().unwrap())
    })?;
    latencies.sort();
    println!("median {:.1?}, worst {:.1?}", latencies[latencies.len() / 2], latencies[latencies.len() - 1]);
    Ok(())
}
