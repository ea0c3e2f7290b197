//! Dumps, traces and the `GMP_DEBUG` switches. Deadlock reports have a binary of their own.

#[path = "../support/mod.rs"]
mod support;

mod dump;
mod switches;
mod trace;
mod util;
