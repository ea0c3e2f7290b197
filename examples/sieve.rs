//! The concurrent prime sieve: a chain of goroutines, one for each prime found so far.
//!
//! ```text
//! cargo run --release --example sieve [COUNT]
//! ```

use gmp::chan::{self, Receiver, Sender};
use gmp::go;
use std::io::Write;
use std::process::ExitCode;

/// Sends 2, 3, 4 and so on, for as long as anybody listens.
fn count_up(output: Sender<u64>) {
    for number in 2.. {
        if output.send(number).is_err() {
            return;
        }
    }
}

/// Passes on the numbers that `prime` does not divide.
fn sift(prime: u64, input: Receiver<u64>, output: Sender<u64>) {
    for number in input.iter().filter(|number| number % prime != 0) {
        if output.send(number).is_err() {
            return;
        }
    }
}

/// Whatever gets through the whole chain is prime, and adds a link to it.
fn primes() -> impl Iterator<Item = u64> {
    let (output, mut end_of_chain) = chan::bounded(0);
    go!(count_up(output));
    std::iter::from_fn(move || {
        let prime = end_of_chain.recv().ok()?;
        let (output, sifted) = chan::bounded(0);
        go!(sift(prime, std::mem::replace(&mut end_of_chain, sifted), output));
        Some(prime)
    })
}

#[gmp::main]
fn main() -> ExitCode {
    let Ok(count) = std::env::args().nth(1).map_or(Ok(100), |text| text.parse()) else {
        eprintln!("usage: sieve [COUNT]    prints the first COUNT primes; the default is 100");
        return ExitCode::from(2);
    };
    match primes().take(count).try_for_each(|prime| writeln!(std::io::stdout(), "{prime}")) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            eprintln!("sieve: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
