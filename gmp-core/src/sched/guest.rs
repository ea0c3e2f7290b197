//! What a scheduler keeps for its guest. `api::guest` says what that is.

use crate::shim::{Mutex, lock};
use core::sync::atomic::{AtomicBool, AtomicI32};
use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// How long a runtime that is dropped waits for its guest's goroutines, one of which may be in the program's code.
const DEPARTURE: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_micros(100);

/// Another library's runtime, which lives inside one of gmp's.
pub trait Guest: Any + Send + Sync {
    /// Tells its threads to end, and does not wait. The host is about to stop, and still runs goroutines.
    fn end(&self);
}

/// One of the guest's threads, which is a goroutine.
#[derive(Default)]
pub(crate) struct Lodger {
    /// The epoll set that it last waited on.
    pub epoll_set: AtomicI32,
    /// It has none of the program's work, and so is left out of dumps.
    pub is_idle: AtomicBool,
}

#[derive(Default)]
pub(crate) struct Lodging {
    pub guest: OnceLock<Arc<dyn Guest>>,
    /// The guest's threads that are goroutines, by id.
    pub goroutines: Mutex<BTreeMap<u64, Arc<Lodger>>>,
}

impl Lodging {
    pub(crate) fn count(&self) -> u64 {
        self.guest.get().map_or(0, |_| lock(&self.goroutines).len() as u64)
    }

    pub(crate) fn find(&self, goroutine: u64) -> Option<Arc<Lodger>> {
        self.guest.get().and_then(|_| lock(&self.goroutines).get(&goroutine).cloned())
    }

    /// Lets the guest drop its tasks and close its descriptors, which abandoning its goroutines would not.
    pub(super) fn vacate(&self) {
        let Some(guest) = self.guest.get() else { return };
        let began = Instant::now();
        guest.end();
        while self.count() > 0 && began.elapsed() < DEPARTURE {
            std::thread::sleep(LOOK_EVERY);
        }
    }
}
