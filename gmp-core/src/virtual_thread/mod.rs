//! The control blocks that give virtual threads their thread-locals: whether this process can have them, and
//! who keeps those that are not in use. `sys::control_block` makes them.
//!
//! | the scheduler calls | when |
//! |---|---|
//! | [`support`] | a first virtual thread is asked for |
//! | [`BlockCache::take`], [`BlockCache::keep`] | a virtual thread first runs, and has ended |
//! | [`BlockCache::surrender`], [`BlockPool::sweep`] | the scavenger looks for what has fallen idle |
//!
//! A block is reused as it is, as a thread of a pool would be. Its thread-locals are destroyed by `reaper`.

mod pool;
mod reaper;
mod support;

pub(crate) use pool::{BlockCache, BlockPool};
pub(crate) use support::support;

/// Lets a forked child have virtual threads of its own.
pub(crate) fn enter_child(only_thread: &crate::sys::fork::OnlyThread) {
    support::enter_child(only_thread);
    reaper::enter_child(only_thread);
}
