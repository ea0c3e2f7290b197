//! Spawning later, from any thread, on the runtime that is current now.

use crate::runtime::{self, Target};
use crate::sched::context;
use std::fmt;
use std::panic::Location;

/// Remembers its maker's runtime and source location. It does not keep the runtime alive.
#[derive(Clone, Copy)]
pub struct Spawner {
    /// `None` if that was a plain thread. Then the runtime is chosen when something is spawned, so none starts early.
    target: Option<Target>,
    site: &'static Location<'static>,
}

impl Spawner {
    /// For the caller's runtime, or else the default one.
    #[track_caller]
    pub fn current() -> Self {
        Self { target: context::scheduler().map(Target::of), site: Location::caller() }
    }

    /// Starts a detached goroutine. If the runtime has been dropped, so is `f`.
    pub fn spawn(self, f: impl FnOnce() + Send + 'static) {
        let target =
            self.target.unwrap_or_else(|| Target::of(runtime::or_panic(runtime::current_or_start())));
        target.spawn_at(self.site, f);
    }
}

impl fmt::Debug for Spawner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spawner").field("site", &self.site).finish_non_exhaustive()
    }
}
