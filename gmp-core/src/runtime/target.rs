//! The runtime that a spawn goes to.

use crate::goroutine::{Plan, Priority};
use crate::sched::Scheduler;
use std::panic::Location;

/// The runtime that a goroutine is to run on, and its defaults.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    runtime: u32,
    pub stack_size: usize,
    has_blocks: bool,
    pub is_virtual: bool,
}

impl Target {
    #[inline]
    pub(crate) fn of(scheduler: &Scheduler) -> Self {
        let (settings, has_blocks) = (&scheduler.settings, scheduler.control_blocks.is_ok());
        Self {
            runtime: scheduler.id,
            stack_size: settings.stack_size,
            has_blocks,
            is_virtual: settings.virtual_threads,
        }
    }

    #[inline]
    #[track_caller]
    pub(crate) fn plan(self) -> Plan {
        let (Self { runtime, stack_size, has_blocks, is_virtual }, site) = (self, Location::caller());
        Plan {
            runtime,
            has_blocks,
            is_virtual,
            stack_size,
            priority: Priority::Normal,
            name: None,
            children: None,
            site,
        }
    }
}
