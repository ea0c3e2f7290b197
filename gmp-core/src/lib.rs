//! The goroutines, stacks and scheduler behind the `gmp` crate. Depend on that, not on this.
//!
//! Beyond what `gmp` re-exports, [`parking`] and [`io`] are what channels, locks and sockets are built on,
//! and [`RawRuntime`], [`SpawnOptions`] and [`RawJoinHandle`] are what `gmp` builds its own types on.

// `unsafe` is allowed only in the modules that say so, here or in their parent.
#![deny(unsafe_code)]

// From the bottom up: each group uses only those before it. `scripts/layers` checks that.
mod clock;

mod tuning;

#[allow(unsafe_code)]
mod sys;

#[doc(hidden)]
#[allow(unsafe_code)]
pub mod shim;

mod protocol;
#[allow(unsafe_code)]
mod stack;
mod util;

mod settings;

#[allow(unsafe_code)]
mod fiber;

#[allow(unsafe_code)]
mod goroutine;

mod poller;

mod sched;

pub mod parking;

pub mod intercept;

#[forbid(unsafe_code)]
pub mod io;

mod diagnostics;

mod runtime;

mod api;

#[cfg(all(test, loom))]
#[allow(unsafe_code)]
mod models;

pub use api::allocator::Allocator;
pub use api::dump::dump;
pub use api::future::{block_on, spawn_future};
pub use api::goroutine::{
    blocking, checkpoint, current, in_goroutine, is_virtual_thread, park, park_timeout, sleep, sleep_until,
    yield_now,
};
pub use api::grow::grow;
#[doc(hidden)]
pub use api::guest;
pub use api::join::RawJoinHandle;
pub use api::lending::Scope;
pub use api::local::LocalKey;
#[doc(hidden)]
pub use api::local::{IsSend, MaybeSend};
pub use api::runtime::{procs, set_procs, stats};
pub use api::scope::{ScopedJoinHandle, scope};
pub use api::settle::{now, settle};
pub use api::sleep::{Sleep, sleep_async, sleep_until_async};
pub use api::spawn::{SpawnOptions, spawn};
pub use api::spawner::Spawner;
pub use api::testing::Test;
pub use api::threads::{lock_os_thread, pinned};
pub use api::trace;
pub use diagnostics::dump::Dump;
pub use diagnostics::histogram::Histogram;
pub use diagnostics::stats::{ProcStats, Stats, VirtualThreads};
pub use goroutine::{FinishHook, Goroutine, Priority};
pub use intercept::Interception;
pub use runtime::RawRuntime;
pub use settings::{Config, OnPanic, TestRun};

/// The parts of a [`Dump`], for programs that read one.
pub mod dump {
    pub use crate::diagnostics::data::{CycleStep, Frame, GoroutineInfo, Identity, LockWait, State};
}
