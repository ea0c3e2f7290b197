//! Locks, wait groups, semaphores and contexts.

#[cfg(gmp_allocators)]
#[path = "../support/allocator.rs"]
mod allocator;
#[path = "../support/mod.rs"]
mod support;

#[path = "../support/stall.rs"]
mod stall;

mod abandoned;
mod context;
mod fairness;
mod groups;
mod helpers;
mod histories;
mod locks;
mod never_switch;
mod on_cancel;
mod rescue;
mod scoped_groups;
mod semaphore;
mod stress;

/// One set of cases, compiled against std and against gmp with nothing changed but the imports.
mod like_std {
    mod on_std {
        use crate::support::watchdog as run;
        use std::sync;
        use std::thread::{scope, sleep};
        include!("like_std.rs");
    }

    mod on_goroutines {
        use gmp::{scope, sleep, sync};
        fn run(body: impl FnOnce() + Send) {
            crate::support::run(2, body)
        }
        include!("like_std.rs");
    }

    mod on_threads {
        use crate::support::watchdog as run;
        use gmp::sync;
        use std::thread::{scope, sleep};
        include!("like_std.rs");
    }
}
