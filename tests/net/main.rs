//! Sockets, pipes and signals.

#[path = "../support/mod.rs"]
mod support;

mod cancel;
mod convert;
mod copy;
mod parity;
mod pitfalls;
mod pollable;
mod resources;
mod sharing;
mod signal;
mod util;
