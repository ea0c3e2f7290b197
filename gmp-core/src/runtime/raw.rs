//! The ownership of a running scheduler.

use super::scavenger;
use crate::diagnostics::stats::Stats;
use crate::diagnostics::{self, overflow};
use crate::sched::Scheduler;
use crate::sched::shutdown::Ownership;
use crate::settings::{self, Config};
use crate::util::inherited;
use crate::{intercept, stack, sys};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::{fmt, io};

/// What `gmp::Runtime` wraps and documents. Dropping it stops the scheduler, once no thread of the program's runs there.
pub struct RawRuntime {
    pub(crate) scheduler: Arc<Scheduler>,
    _ownership: Ownership,
    _scavenger: scavenger::KeepAlive,
}

impl UnwindSafe for RawRuntime {}
impl RefUnwindSafe for RawRuntime {}

impl Config {
    /// Starts the runtime.
    ///
    /// # Errors
    /// If a setting is bad, here or in the environment, or there is no thread or descriptor to be had.
    pub fn start(self) -> io::Result<RawRuntime> {
        let settings = self.check()?;
        if settings.debug.mprotect_guards {
            stack::prefer_mprotect();
        }
        if settings.debug.trust_seccomp {
            sys::trust_filters();
        }
        sys::process::prepare();
        overflow::install_handler();
        super::fork::watch();
        crate::sched::crowding::watch_panics();
        if settings.intercept {
            intercept::start()?;
        }
        intercept::signals::note_mask();
        let scavenger = scavenger::KeepAlive::new()?;
        let scheduler = super::lifecycle::start(settings)?;
        let runtime =
            RawRuntime { _ownership: Ownership::first(&scheduler), scheduler, _scavenger: scavenger };
        diagnostics::switches::apply(&runtime.scheduler)?;
        Ok(runtime)
    }
}

impl RawRuntime {
    /// How many goroutines may run at once.
    pub fn procs(&self) -> usize {
        self.scheduler.current_procs()
    }

    /// Changes how many goroutines may run at once. A surplus P stops after its current goroutine.
    ///
    /// # Errors
    /// If `procs` is not from 1 to 4096.
    pub fn set_procs(&self, procs: usize) -> io::Result<()> {
        inherited::check(self.scheduler.id)?;
        self.scheduler.fix_procs(settings::procs(procs)?);
        Ok(())
    }

    /// Its counters.
    pub fn stats(&self) -> Stats {
        Stats::of(&self.scheduler)
    }

    /// Keeps the scheduler's memory until the model's execution ends. loom cannot see how an `Arc` orders its last drop.
    #[cfg(loom)]
    pub fn keep_memory(&self) {
        crate::shim::model::keep(self.scheduler.share());
    }
}

impl fmt::Debug for RawRuntime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawRuntime").field("procs", &self.procs()).finish_non_exhaustive()
    }
}
