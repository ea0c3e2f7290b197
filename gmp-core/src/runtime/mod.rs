//! Putting the parts together: a scheduler with its threads, and the thread that all runtimes share.

mod cpus;
mod default;
#[allow(unsafe_code)]
mod fork;

mod heap;
mod lifecycle;
mod raw;
mod scavenger;
mod target;

pub(crate) use default::{current, current_or_start, or_panic};
pub use raw::RawRuntime;
pub(crate) use target::Target;
