//! The sockets and signals behind the gmp crate.
//!
//! `net` holds the public types. Each is a `descriptor::Descriptor` around the std type of the same
//! name, which adds the waiting. `sys` makes the system calls that std does not offer.
//!
//! `unsafe` is allowed in `sys`, and in the last two modules, whose foreign traits cannot be implemented without it.

#![deny(unsafe_code)]

// From the bottom up. Each group uses only those before it.
mod tuning;

#[allow(unsafe_code)]
mod sys;

#[forbid(unsafe_code)]
mod clock;

#[forbid(unsafe_code)]
mod descriptor;

#[forbid(unsafe_code)]
pub mod net;
#[forbid(unsafe_code)]
pub mod signal;

#[forbid(unsafe_code)]
pub mod compat;

#[allow(unsafe_code)]
mod raw_fd;
#[cfg(feature = "tokio")]
#[allow(unsafe_code)]
mod tokio_io;
