//! The server and the client as their users see them, against each other and against raw sockets.

#[path = "../../../tests/support/mod.rs"]
mod support;

mod mocks;
mod util;

mod axum;
mod bodies;
mod client;
mod computing;
mod fake_time;
mod limits;
mod mixed;
mod recovery;
mod rules;
mod server;
mod sharing;
mod shutdown;
mod tower;
mod upgraded;

// Where the tests have virtual threads, they then run as a program with `#[gmp::main]` does.
gmp::intercept!();
