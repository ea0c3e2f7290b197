//! pthread's locks, waits and threads.

mod objects;

mod crowds;
mod differential;
