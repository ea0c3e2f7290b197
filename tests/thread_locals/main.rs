//! Thread-locals and migration: who must stay on a thread, and who must not be kept there.
//!
//! Run it under `--profile lto` too, where the compiler is freest to cache an address.

#[path = "../support/mod.rs"]
mod support;

mod allocator;
mod bound;
mod compiled;
mod locals;
mod probe;
#[cfg(target_os = "linux")]
mod scan;
#[cfg(target_os = "linux")]
mod stale;
