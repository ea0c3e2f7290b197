//! Stands in for `sys/linux/glibc`. A block is a cell that is written for as long as a thread pointer would be
//! at it, so loom reports two Ms whose uses of one block are not ordered.

use crate::shim::model::cell::Witness;
use std::io;
use std::ops::Range;

pub(crate) struct ControlBlock(Box<Witness>);

#[derive(Clone, Copy)]
pub(crate) struct BlockHint;

impl BlockHint {
    pub(crate) fn prefetch(self) {}
}

pub(crate) struct Finished;

#[derive(Clone, Copy)]
pub(crate) struct Support {
    pub allocator_keeps_heaps: bool,
}

pub(crate) fn support() -> Result<Support, &'static str> {
    Ok(Support { allocator_keeps_heaps: false })
}

impl Support {
    pub(crate) fn create(self) -> io::Result<ControlBlock> {
        Ok(ControlBlock(Box::default()))
    }

    pub(crate) fn renew(self) -> Result<(), &'static str> {
        Ok(())
    }

    pub(crate) fn enter_child(self, _: &crate::sys::fork::OnlyThread) {}
}

impl ControlBlock {
    pub(crate) fn hint(&self) -> BlockHint {
        BlockHint
    }

    pub(crate) fn set_stack(&mut self, _: Range<usize>) {
        self.0.add(1);
    }

    pub(crate) unsafe fn run<R>(&mut self, switch: impl FnOnce() -> R) -> R {
        self.0.add(1);
        let result = switch();
        self.0.add(1);
        result
    }

    pub(crate) fn finish(self) -> Finished {
        self.0.add(1);
        Finished
    }
}

pub(crate) fn free(blocks: &mut Vec<Finished>) {
    blocks.clear();
}

pub(crate) fn is_on_block() -> bool {
    false
}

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
