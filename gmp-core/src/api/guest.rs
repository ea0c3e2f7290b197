//! Hosting another library's runtime, which is how tokio runs inside gmp.
//!
//! A runtime has at most one *guest*. The guest's threads are goroutines that belong to the runtime, not to the program:
//! they are not counted in its stats or as leaks, and they are told to end just before it stops.

use super::spawn;
use crate::goroutine::Plan;
use crate::runtime::{self, RawRuntime, Target};
use crate::sched::{Scheduler, context};
use crate::util::inherited;
use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, io};

pub use crate::sched::guest::Guest;

/// The guest of the caller's runtime, or else of the default one. The first call makes it with `new`.
///
/// # Errors
/// If the default runtime cannot start, or is from before a fork.
pub fn current<G: Guest>(new: fn(Host) -> G) -> io::Result<Arc<G>> {
    let scheduler = runtime::current_or_start()?;
    inherited::check(scheduler.id)?;
    Ok(guest_of(scheduler, new))
}

impl RawRuntime {
    /// Like [`current`], of this runtime.
    #[doc(hidden)]
    pub fn guest<G: Guest>(&self, new: fn(Host) -> G) -> Arc<G> {
        guest_of(&self.scheduler, new)
    }
}

fn guest_of<G: Guest>(scheduler: &Scheduler, new: fn(Host) -> G) -> Arc<G> {
    let guest = scheduler.lodging.guest.get().unwrap_or_else(|| {
        let guest = Arc::new(new(Host(scheduler.id, Target::of(scheduler))));
        let _unintercepted = crate::shim::Unintercepted::enter();
        scheduler.lodging.guest.get_or_init(|| guest)
    });
    let guest: Arc<dyn Any + Send + Sync> = Arc::<dyn Guest>::clone(guest);
    guest.downcast().expect("a program has one kind of guest")
}

/// For a thread of the guest's: says whether it is without work of the program's. Dumps leave it out meanwhile.
pub fn set_idle(is_idle: bool) {
    crate::intercept::threads::with_lodger(|lodger| lodger.is_idle.store(is_idle, Relaxed));
}

/// A guest's runtime. It does not keep that alive.
#[derive(Clone, Copy)]
pub struct Host(u32, Target);

impl Host {
    /// Whether it is the caller's runtime.
    #[inline]
    pub fn is_current(self) -> bool {
        context::scheduler().is_some_and(|scheduler| scheduler.id == self.0)
    }

    /// Runs `f` on a virtual thread there, and waits for it.
    ///
    /// # Errors
    /// If that cannot start or has panicked, or the runtime has been dropped.
    pub fn run<T: Send + 'static>(self, f: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
        let (goroutine, started) = spawn::start(Plan { is_virtual: true, ..self.1.plan() }, f);
        started?;
        goroutine.join().map_err(|panic| io::Error::other(crate::goroutine::panic_message(&*panic)))
    }

    /// Has the next thread that the caller starts be a goroutine of the guest's, whatever `intercept_threads` says.
    /// That takes a caller that is a goroutine of this runtime, and interception.
    pub fn adopt_next_thread(self) {
        if self.is_current() {
            crate::intercept::threads::adopt_next();
        }
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Host").field(&self.0).finish()
    }
}
