//! The channels, select, locks and contexts behind the gmp crate.
//!
//! `unsafe` is refused except in these modules, each of which gives the rest a safe interface:
//!
//! | module | what it makes safe |
//! |---|---|
//! | `wait_queue`, with its `lock` and `list` | a spin lock, and a list of waiters that live on their own stacks |
//! | `chan::{handle, ring}` | a channel and its buffer in one counted allocation |
//! | `chan::{waiter, enqueue}` | moving messages to and from waiters: the waker's half, and the waiter's |
//! | `chan::select::{case, owned}` | arms whose message types are erased |
//! | `sync::lock_cell` | the value behind a `Mutex` or an `RwLock` |
//! | `sync::scoped_err_group` | members that borrow |

#![deny(unsafe_code)]

pub mod chan;
pub mod sync;
mod tuning;
#[expect(unsafe_code)]
mod wait_queue;

#[cfg(all(test, loom))]
mod models;

/// Not public API: what the macros expand to, and what gmp's other crates need.
#[doc(hidden)]
pub mod __private {
    pub use crate::chan::private::*;
}
