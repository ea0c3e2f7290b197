//! Everything that depends on the operating system or the processor.

pub(crate) mod arch;
pub(crate) mod barrier;
mod common;
pub(crate) mod fault;
pub(crate) mod fork;
pub(crate) mod heap;
pub(crate) mod memo;
pub(crate) mod memory;
pub(crate) mod one_shot;
pub(crate) mod poll;
pub(crate) mod process;

pub(crate) mod sending;
pub(crate) mod signal_stack;
pub(crate) mod signals;
pub(crate) mod stacks;
pub(crate) mod std_parker;
pub(crate) mod thread;
pub(crate) mod threads;
pub(crate) mod watchable;

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod os;

#[cfg_attr(loom, path = "../shim/model/control_block.rs")]
#[cfg_attr(
    all(
        not(loom),
        target_os = "linux",
        any(target_env = "gnu", all(target_env = "musl", target_feature = "crt-static"))
    ),
    path = "linux/control_block/mod.rs"
)]
pub(crate) mod control_block;

pub(crate) use os::{
    Alarm, ThreadProbe, acknowledge_now, allows_common_calls, cpu_quota, current_cpu, has_children,
    incoming_cpu, trust_filters,
};
#[cfg(any(loom, not(target_os = "linux")))]
#[path = "no_sample.rs"]
pub(crate) mod sample;
#[cfg(not(any(loom, not(target_os = "linux"))))]
pub(crate) use os::sample;

#[cfg(any(loom, not(target_os = "linux")))]
#[path = "no_preempt.rs"]
pub(crate) mod preempt;
#[cfg(not(any(loom, not(target_os = "linux"))))]
pub(crate) use os::preempt;

use std::io;

/// Calls `body`, and then puts back the errno from before.
pub(crate) fn keeping_errno(body: impl FnOnce()) {
    // SAFETY: the caller's own errno.
    unsafe {
        let errno = *os::errno();
        body();
        *os::errno() = errno;
    }
}

/// Turns a C call's -1 into its error.
fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
