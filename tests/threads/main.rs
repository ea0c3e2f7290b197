//! A goroutine behaves as a thread does.
//!
//! Run it under `--profile lto` too, where the compiler is freest to keep a thread-local's address across a wait.

#[path = "../support/shuffle.rs"]
mod shuffle;
#[path = "../support/mod.rs"]
mod support;

mod goroutine_local;
mod lock_os_thread;
