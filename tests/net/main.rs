//! Sockets, pipes and signals.

#[cfg(gmp_allocators)]
#[path = "../support/allocator.rs"]
mod allocator;
#[path = "../support/mod.rs"]
mod support;

mod cancel;
mod connecting;
mod convert;
mod copy;
mod copy_endings;
mod crowds;
mod deadlines;
mod futures;
#[cfg(target_os = "linux")]
mod imitation;
mod neighbours;
mod parity;
mod pitfalls;
mod pollable;
#[cfg(target_os = "linux")]
mod quick_server;
mod resources;
mod sharing;
mod signal;
mod util;
