//! What `#[gmp::test]` is built on. The test's own thread starts a runtime, and supervises it from outside.
//!
//! | file | job |
//! |---|---|
//! | `stall` | telling a deadlock from a long wait, in a process that other tests share |
//! | `run` | one run of a test, and its verdict |
//! | `harness` | the settings, the seeds, and telling Rust's test harness |
//!
//! The scheduler's part is in `sched::{quiescence, fake_time, panics}` and `worker::{advance, seeded}`.

mod harness;
mod run;
mod stall;

pub use harness::Test;
