//! Fibers: what a goroutine runs on. A fiber is a stack, a coroutine on that stack, and a control block.
//!
//! The three stay together, and serve one goroutine after another. A goroutine gets its fiber when it first runs,
//! and a future for each poll.
//!
//! | a fiber is | for | between two users, its thread-locals are |
//! |---|---|---|
//! | *fresh* | virtual threads | destroyed and made anew, by the goroutine that ends |
//! | *pooled* | futures and pooled goroutines | kept, until the fiber has been idle for a while |

mod pool;
mod reaper;
mod record;
mod support;

pub(crate) use pool::{FiberCache, FiberPool, Shape, idle_frames, sweep_fresh};
pub(crate) use record::{Fiber, FiberRef, Mounted, Request};
pub(crate) use support::support;

/// Lets a forked child have fibers of its own.
pub(crate) fn enter_child(only_thread: &crate::sys::fork::OnlyThread) {
    support::enter_child(only_thread);
    reaper::enter_child(only_thread);
    pool::enter_child(only_thread);
}
