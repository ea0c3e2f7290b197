//! The channels, select, locks and contexts behind the gmp crate.

mod abort;
pub mod chan;
pub mod sync;
mod wait_queue;

#[cfg(all(test, loom))]
mod models;

/// Not public API: what the macros expand to, and what gmp's other crates need.
#[doc(hidden)]
pub mod __private {
    pub use crate::chan::private::*;
}
