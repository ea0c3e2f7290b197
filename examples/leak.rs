//! A program that leaks goroutines, and finds them with `stats` and `dump`.
//!
//! The fault: a request that fails returns early, and never stops its heartbeat. See `docs/debugging.md`.

use gmp::go;
use gmp::sync::Context;
use std::time::Duration;

fn heartbeat(request: Context) {
    while request.done().recv_timeout(Duration::from_secs(30)).is_err_and(|error| error.is_timeout()) {
        println!("still working");
    }
}

fn handle(number: u32) -> Result<(), &'static str> {
    let (request, cancel) = Context::background().with_cancel();
    go!(heartbeat(request));
    if number.is_multiple_of(10) {
        return Err("no such account");
    }
    cancel.cancel();
    Ok(())
}

#[gmp::main]
fn main() {
    for batch in 1..=3 {
        let failed = (0..1000).filter(|&number| handle(number).is_err()).count();
        gmp::sleep(Duration::from_millis(200));
        println!("batch {batch}: {failed} failed, {} goroutines alive", gmp::stats().goroutines);
    }
    print!("\n{}", gmp::dump());
}
