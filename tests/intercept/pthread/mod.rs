//! pthread's locks, waits and threads.

mod library;
mod objects;

mod crowds;
mod differential;
mod threads;
mod unseen_locks;

pub use threads::run as run_with_threads;
