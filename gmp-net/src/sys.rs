//! The system calls that std does not offer, and the wrapper that all of this crate's go through.
//!
//! # Invariants
//!
//! 1. A pointer passed to the kernel comes from a live reference, with that reference's own length.
//! 2. A `BorrowedFd` is open for as long as it is borrowed, and no call here frees its number.
//! 3. The kernel writes only initialised bytes, and has written as many as it reports.

mod file;
mod host_name;
#[cfg_attr(target_os = "linux", path = "sys/linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "sys/portable.rs")]
mod os;
mod per_process;
pub(crate) mod signal;
mod socket;
mod wrapper;

pub(crate) use file::*;
pub(crate) use host_name::host_name;
pub(crate) use os::*;
pub(crate) use per_process::PerProcess;
pub(crate) use socket::*;
pub(crate) use wrapper::{call, unintercepted, would_block};
