//! gmp beside its host and the rest of the process: signals, filters, limits, core files, `fork` and `dlopen`.
//!
//! Each test restricts only a child process of its own.
#![cfg(target_os = "linux")]

#[cfg(gmp_allocators)]
#[path = "../support/allocator.rs"]
mod allocator;
#[path = "../support/mod.rs"]
mod support;

#[allow(dead_code, unused_imports, reason = "this binary uses a part")]
#[path = "../runtime/util.rs"]
mod util;

mod core_files;
mod faults;
mod filters;
mod fork;
mod limits;
mod loading;
mod profilers;
mod survivors;
mod tools;
