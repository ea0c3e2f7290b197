//! A goroutine behaves as a thread does. This binary has no attribute of gmp's, and so intercepts nothing.
//!
//! `under_main.rs` runs the same programs under `#[gmp::main]`, and `tests/testing` under `#[gmp::test]`. Run them with
//! `--profile lto` too, where the compiler is freest to keep a thread-local's address across a wait.

#[cfg(gmp_allocators)]
#[path = "../support/allocator.rs"]
mod allocator;
#[path = "../support/shuffle.rs"]
mod shuffle;
#[path = "../support/mod.rs"]
mod support;

mod goroutine_local;
mod lock_os_thread;
mod pinned;
mod pooled;
mod programs;

macro_rules! tests {
    ($($name:ident => $body:expr,)*) => {
        mod by_default {
            $(#[test]
            fn $name() {
                crate::support::watchdog(|| $body);
            })*
        }

        mod on_real_threads {
            $(#[test]
            fn $name() {
                crate::support::passes_in_child(&[("GMP_DEBUG", "real_threads")], || $body);
            })*
        }
    };
}
programs::programs!(tests);
