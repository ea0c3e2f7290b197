//! Stands in for `linux/control_block` where a goroutine cannot be given thread-locals of its own.

use std::io;
use std::ops::Range;

pub(crate) enum ControlBlock {}

pub(crate) fn prefetch(_: usize) {}

pub(crate) struct Finished;

#[derive(Clone, Copy)]
pub(crate) struct Support {
    pub allocator_keeps_heaps: bool,
    impossible: std::convert::Infallible,
}

pub(crate) fn support() -> Result<Support, &'static str> {
    Err(match (cfg!(target_os = "linux"), cfg!(target_env = "musl")) {
        (true, true) => "musl is linked dynamically",
        (true, false) => "the C library is neither glibc nor musl",
        (false, _) => "the system is not Linux",
    })
}

impl Support {
    pub(crate) fn create(self) -> io::Result<ControlBlock> {
        match self.impossible {}
    }

    pub(crate) fn renew(self) -> Result<(), &'static str> {
        match self.impossible {}
    }

    pub(crate) fn enter_child(self, _: &crate::sys::fork::OnlyThread) {
        match self.impossible {}
    }
}

impl ControlBlock {
    pub(crate) unsafe fn revisit(&self, _: &mut dyn FnMut()) {
        match *self {}
    }

    pub(crate) fn address(&self) -> usize {
        match *self {}
    }

    pub(crate) fn set_stack(&mut self, _: Range<usize>) {
        match *self {}
    }

    pub(crate) fn finish(self) -> Finished {
        Finished
    }
}

pub(crate) struct Mount(std::convert::Infallible);

/// There is no block to call these with.
impl Mount {
    pub(crate) unsafe fn enter(block: &ControlBlock) -> Self {
        match *block {}
    }

    pub(crate) unsafe fn switch_to(&mut self, _: &ControlBlock) {
        match self.0 {}
    }

    pub(crate) unsafe fn leave(self) {
        match self.0 {}
    }
}

pub(crate) unsafe fn run_destructors() {}

pub(crate) unsafe fn renew() {}

pub(crate) fn can_leave_host() -> bool {
    false
}

pub(crate) fn free(_: &mut Vec<Finished>) {}

#[inline(always)]
pub(crate) fn is_on_block() -> bool {
    false
}

/// # Safety
/// As on Linux.
pub(crate) unsafe fn on_host(body: &mut dyn FnMut()) {
    body();
}

pub(crate) fn allow_priority_inheritance() {}

pub(crate) fn watch_thread_state(_: fn()) {}

pub(crate) fn before_system_call(_: i64, _: &[i64]) {}

pub(crate) struct Heritage;

impl Heritage {
    pub(crate) fn of_caller() -> Self {
        Self
    }

    pub(crate) fn accept(self) {}
}
