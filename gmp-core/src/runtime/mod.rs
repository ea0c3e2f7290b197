//! Putting the parts together: a scheduler with its threads, and the thread that all runtimes share.

mod cpus;
mod default;
mod fork;
mod idle_threads;
mod lifecycle;
mod raw;
mod scavenger;

pub(crate) use default::{current, current_or_start, or_panic};
pub use raw::RawRuntime;
