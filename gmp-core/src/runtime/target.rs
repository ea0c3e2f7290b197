//! The runtime that a spawn goes to.

use super::default;
use crate::goroutine::{Kind, Plan, Priority};
use crate::sched::{Scheduler, registry};
use std::panic::Location;

/// The runtime that a goroutine is to run on.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    runtime: u32,
    pub stack_size: usize,
    /// The runtime's default.
    pub kind: Kind,
}

impl Target {
    #[inline]
    pub(crate) fn of(scheduler: &Scheduler) -> Self {
        let settings = &scheduler.settings;
        Self {
            runtime: scheduler.id,
            stack_size: settings.stack_size,
            kind: scheduler.kind(settings.virtual_threads),
        }
    }

    /// The kind of a goroutine that has chosen to be a virtual thread, or not to.
    pub(crate) fn chosen_kind(self, is_virtual: bool) -> Kind {
        let own = || default::current().filter(|scheduler| scheduler.id == self.runtime);
        let other = || registry::with(self.runtime, |scheduler| scheduler.map(Scheduler::share));
        match is_virtual {
            true => {
                own().map(|own| own.kind(true)).or_else(|| Some(other()?.kind(true))).unwrap_or(self.kind)
            }
            false => Kind::Lean,
        }
    }

    #[inline]
    #[track_caller]
    pub(crate) fn plan(self) -> Plan {
        let Self { runtime, stack_size, kind } = self;
        Plan {
            runtime,
            kind,
            stack_size,
            priority: Priority::Normal,
            name: None,
            children: None,
            site: Location::caller(),
        }
    }
}
