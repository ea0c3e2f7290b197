//! A TCP echo server with a goroutine per connection.

mod support;

const USAGE: &str = "\
Usage: echo [ADDR]

Sends back whatever it receives over TCP. ADDR is HOST:PORT or a port (default 127.0.0.1:7000).
SIGUSR1 prints the runtime's counters.";

#[gmp::main]
fn main() {
    let listener = support::listen(&support::Args::new(USAGE).address("127.0.0.1:7000"));
    support::serve(listener, |conn| std::io::copy(&mut &conn, &mut &conn).map(drop));
}
