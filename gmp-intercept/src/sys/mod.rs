//! libc's blocking functions, for Linux and glibc. Each row uses only those above it.
//!
//! | file | job |
//! |---|---|
//! | `arch`, `errno`, `link`, `thread_id` | assembly; results; defining libc's symbols and finding glibc's own; who owns a lock |
//! | `signals`, `forks`, `loader_lock`, `cancellation`, `caller` | telling who may be parked, and who must end |
//! | `loader`, `time`, `futex` | `dlopen`; deadlines and sleeps; futexes |
//! | `blocking`, `buffers` | making a call that cannot block behave as one that does |
//! | `kinds`, `stops`, `changes` | what a descriptor is; children that stop; calls that change a descriptor |
//! | `socket`, `file`, `splice`, `multiplex`, `children` | the calls, by kind |
//! | `pthread` | pthread's locks, waits and threads |
//! | `in_test` | the clocks and the output of a `#[gmp::test]` |
//! | `entry_points` | **the list of all that is intercepted** |
//!
//! # Invariants
//!
//! 1. Every pointer is the caller's, and is used as the function that the caller named would use it, or less.
//!    An `unsafe fn` here has the contract of that function.
//! 2. While a `Call` lives, a call to `libc::anything` is glibc's own.
#![allow(clippy::missing_safety_doc, reason = "invariant 1")]

mod arch;
mod errno;
mod link;
mod thread_id;

mod cancellation;
mod forks;
mod loader_lock;
mod signals;

mod caller;

mod loader;
mod time;

mod futex;

mod blocking;
mod buffers;

mod kinds;
mod stops;

mod changes;

mod socket;

mod file;

mod children;
mod multiplex;
mod splice;

mod in_test;
mod pthread;

mod entry_points;

pub use entry_points::TABLE;
pub use in_test::TEST_TABLE;
