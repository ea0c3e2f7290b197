//! What an M does. Each file uses only those above it.
//!
//! | file | job |
//! |---|---|
//! | `backoff` | whether a thief's batches are worth moving |
//! | `state` | what an M keeps to itself |
//! | `keeper` | when to sleep in its own shard of the poller |
//! | `housekeeping` | what a busy P does now and then, so that nothing starves |
//! | `steal` | when to take goroutines from another P |
//! | `search` | finding the next goroutine: in its own queues, the shared ones, or by stealing |
//! | `advance` | ending `settle`, or moving fake time, once every goroutine waits |
//! | `sleep` | waiting for a P |
//! | `seeded` | picking goroutines by a seed, in a test |
//! | `run` | the loop: pick a goroutine, run it, and see to why it stopped |
//! | `mappings` | finding the memory mappings for another thread |
//! | `thread` | starting and ending the thread |

mod advance;
mod backoff;
mod housekeeping;
mod keeper;
mod mappings;
mod run;
mod search;
mod seeded;
mod sleep;
mod state;
mod steal;
mod thread;

pub(crate) use thread::{start_ordered_thread, start_thread};
