//! Dumps, traces and the `GMP_DEBUG` switches. Deadlock reports have a binary of their own.

#[cfg(gmp_allocators)]
#[path = "../support/allocator.rs"]
mod allocator;
#[path = "../support/mod.rs"]
mod support;

mod dump;
mod figures;
mod locks;
#[cfg(feature = "metrics")]
mod metrics;
mod switches;
#[cfg(target_os = "linux")]
mod threads;
mod trace;
mod util;
