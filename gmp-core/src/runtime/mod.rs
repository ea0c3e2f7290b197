//! Putting the parts together: a scheduler with its threads, and the thread that all runtimes share.

mod lifecycle;
pub(crate) mod scavenger;
