//! P: the right to run goroutines, with the queues that feed it.
//!
//! - `next` holds the goroutine that was woken or spawned last. It runs first, so a message and its
//!   answer stay on one warm CPU.
//! - `queue` is first in, first out.
//! - `spawn_queue` takes new goroutines when the queue is already long, and runs the newest first. A tree
//!   of goroutines is then walked depth first and needs few stacks, where breadth first would park
//!   every inner node at once. Thieves and housekeeping take the oldest, so none is left behind.

mod local;
mod lookahead;
pub(crate) mod pace;
mod shared;
mod task_timer;
mod timers;
mod turns;

pub(crate) use local::Local;
pub(crate) use shared::Processor;
pub(crate) use task_timer::TaskTimer;
pub(crate) use timers::Timer;
