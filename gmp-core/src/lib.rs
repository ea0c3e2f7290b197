//! The goroutines, stacks and scheduler behind the `gmp` crate. Depend on that, not on this.
//!
//! Beyond what `gmp` re-exports, [`parking`] and [`io`] are what channels, locks and sockets are built on.

// From the bottom up: each module uses only those above it in this list.
mod clock;
mod table;
mod wheel;

mod settings;
mod sys;

#[doc(hidden)]
pub mod shim;

mod activity;
mod mailbox;
mod observer;
mod per_thread;
mod protocol;
mod stack;

mod task;

mod poller;
mod recorder;

mod sched;

mod overflow;
pub mod parking;
mod stats;
mod tracing;

pub mod io;

mod diagnostics;

mod janitor;

mod api;

#[cfg(all(test, loom))]
mod models;

pub use api::dump::dump;
pub use api::future::{JoinFuture, block_on};
pub use api::goroutine::{
    Goroutine, blocking, checkpoint, current, in_goroutine, park, park_timeout, sleep, sleep_until, yield_now,
};
pub use api::grow::grow;
pub use api::local::LocalKey;
pub use api::runtime::{Runtime, RuntimeBuilder, procs, set_procs, stats};
pub use api::scope::{Scope, ScopedJoinHandle, scope};
pub use api::spawn::{Builder, JoinHandle, spawn};
pub use api::threads::{lock_os_thread, pinned};
pub use api::trace;
pub use diagnostics::dump::Dump;
pub use settings::OnPanic;
pub use stats::{ProcStats, Stats};
pub use task::Priority;
