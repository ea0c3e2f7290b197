//! The sockets and signals behind the gmp crate.
//!
//! `net` holds the public types. Each is a `descriptor::Descriptor` around the std type of the same
//! name, which adds the waiting. `sys` makes the system calls that std does not offer.

mod clock;
pub mod compat;
mod descriptor;
pub mod net;
pub mod signal;
mod sys;
