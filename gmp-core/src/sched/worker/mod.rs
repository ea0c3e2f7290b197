//! What an M does. Each file uses only those above it.
//!
//! | file | job |
//! |---|---|
//! | `state` | what an M keeps to itself |
//! | `advance` | ending `settle`, or moving fake time, once every goroutine waits |
//! | `sleep` | waiting for work, for a P, or for a pinned goroutine |
//! | `search` | finding the next goroutine |
//! | `seeded` | picking goroutines by a seed instead, in a test |
//! | `switch` | going from one goroutine straight to the next |
//! | `run` | the loop: pick a goroutine, run it, and see to why it stopped |
//! | `mappings`, `thread` | starting and ending the thread |

mod advance;
mod mappings;
mod run;
mod search;
mod seeded;
mod sleep;
mod state;
#[allow(unsafe_code)]
mod switch;
mod thread;

pub(crate) use thread::start_first_thread;
pub(super) use thread::{THREAD_STACK, rescue, start_ordered_thread};
