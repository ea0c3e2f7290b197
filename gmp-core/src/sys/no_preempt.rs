//! Stands in for `linux/preempt.rs` where no signal can stop a thread without interrupting its calls.

use super::ThreadProbe;
use super::signals::Mask;
use crate::clock::Nanos;
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;

#[expect(dead_code, reason = "no handler calls them")]
#[derive(Clone, Copy)]
pub(crate) struct Hooks {
    pub may_switch: fn(Range<usize>, Mask) -> bool,
    pub switch: fn(),
    pub is_fatal: fn(std::ffi::c_int) -> bool,
}

pub(crate) fn survey(_: Hooks, _: fn() -> Vec<Range<usize>>) {}

pub(crate) fn prepare() -> bool {
    false
}

pub(crate) fn is_handler(_: usize) -> bool {
    false
}

pub(crate) enum CpuTimer {}

impl CpuTimer {
    pub(crate) fn new(_: ThreadProbe) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) fn is_blocked_by(_: ThreadProbe) -> bool {
        true
    }

    pub(crate) fn set(&self, _: Nanos) {
        match *self {}
    }
}

pub(crate) fn signal_often(_: Nanos) -> io::Result<OwnedFd> {
    Err(io::ErrorKind::Unsupported.into())
}
