//! Virtual threads: each is a thread to every library, on whichever kernel thread it runs.
//!
//! The results must be the same where they are real threads. `scripts/libcs` runs this on other C libraries.

#![cfg(target_os = "linux")]

#[cfg(gmp_allocators)]
#[path = "../support/allocator.rs"]
mod allocator;
#[path = "../support/mod.rs"]
mod support;

mod util;

mod destructors;
mod heap;
mod identity;
#[cfg(not(target_feature = "crt-static"))]
mod loader;
mod locks;
mod process;
mod pthread_calls;
mod real_threads;
mod reuse;
mod scheduling;
