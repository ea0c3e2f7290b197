//! Interception: libc's blocking calls on virtual threads.
//!
//! Where it is unavailable the results must be the same, and only the checks that a call parks are left out.
//! `scripts/linkers` tries the ways of building a program.

#![cfg(target_os = "linux")]

#[path = "../support/mod.rs"]
mod support;

mod util;

mod descriptors;
mod differential;
mod futexes;
#[cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]
mod kernel_thread;
mod libraries;
mod parity;
mod parking;
mod pthread;
mod reports;
mod untouched;

gmp::intercept!();
