//! Go's concurrency for Rust.

pub use gmp_core::{
    Builder, Dump, Goroutine, JoinFuture, JoinHandle, LocalKey, OnPanic, Priority, ProcStats, Runtime,
    RuntimeBuilder, Scope, ScopedJoinHandle, Stats, block_on, blocking, checkpoint, current, dump, go,
    goroutine_local, grow, in_goroutine, lock_os_thread, park, park_timeout, pinned, procs, scope, set_procs,
    sleep, sleep_until, spawn, stats, trace, yield_now,
};
pub use gmp_net::{net, signal};
pub use gmp_sync::sync;
pub use gmp_sync::{chan, select, select_biased};

#[cfg(doctest)]
#[doc = include_str!("../docs/from-go.md")]
struct FromGo;
