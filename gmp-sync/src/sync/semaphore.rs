//! [`Semaphore`] and its permits.
//!
//! The free count lives under the queue's lock. Permits go straight to the waiters, in order, so one that needs
//! many is not starved by those that need few. Whoever changes the count or the queue serves the front again.

use super::{Context, ContextError};
use crate::wait_queue::{QueueEnd, QueueGuard, WaitQueue, Waited};
use gmp_core::parking::{UndoHook, yield_point};
use std::fmt;
use std::sync::Arc;

/// The token of a waiter that has been given its permits.
const GRANTED: u32 = 0;

/// A fixed number of permits, to limit how many do something at once. First come, first served.
///
/// ```
/// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
/// static CONNECTIONS: gmp::sync::Semaphore = gmp::sync::Semaphore::new(2);
///
/// let first = CONNECTIONS.acquire();
/// let _second = CONNECTIONS.acquire();
/// assert!(CONNECTIONS.try_acquire().is_none());
/// drop(first);
/// assert!(CONNECTIONS.try_acquire().is_some());
/// ```
pub struct Semaphore {
    /// How many permits are free, and how many each waiter needs.
    queue: WaitQueue<usize, usize>,
    total: usize,
}

impl Semaphore {
    /// A semaphore with `permits` permits, all free.
    #[must_use]
    pub const fn new(permits: usize) -> Semaphore {
        Semaphore { queue: WaitQueue::new(permits), total: permits }
    }

    /// Waits for a permit.
    ///
    /// # Panics
    ///
    /// If the semaphore was made with none.
    #[track_caller]
    pub fn acquire(&self) -> Permit<'_> {
        self.acquire_many(1)
    }

    /// Waits for `n` permits, and takes them together.
    ///
    /// # Panics
    ///
    /// If the semaphore was made with fewer, since the wait could never end.
    #[track_caller]
    pub fn acquire_many(&self, n: usize) -> Permit<'_> {
        self.acquire_context(&Context::background(), n).expect("the background context never ends")
    }

    /// Like [`acquire_many`](Self::acquire_many), but fails, taking nothing, if `context` has ended or ends first.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// use gmp::sync::{Context, ContextError, Semaphore};
    ///
    /// let megabytes = Semaphore::new(100);
    /// let _held = megabytes.acquire_many(80);
    /// let (ctx, _) = Context::background().with_timeout(std::time::Duration::from_millis(1));
    /// assert_eq!(megabytes.acquire_context(&ctx, 30).err(), Some(ContextError::DeadlineExceeded));
    /// ```
    #[track_caller]
    pub fn acquire_context(&self, context: &Context, n: usize) -> Result<Permit<'_>, ContextError> {
        assert!(n <= self.total, "cannot acquire {n} of a Semaphore's {} permits", self.total);
        yield_point();
        context.err().map_or(Ok(()), Err)?;
        let give_back = UndoHook::new(|token| self.release(if token == Some(GRANTED) { n } else { 0 }));
        let mut free = self.queue.lock();
        if !take(&mut free, n)
            && let Waited::TimedOut(mut free) = free
                .wait_with(QueueEnd::Back, n, |wait| context.park(wait, &give_back, &"Semaphore::acquire"))
        {
            serve(&mut free);
            drop(free);
            return Err(context.err().expect("only the context's end cuts the wait short"));
        }
        Ok(Permit { semaphore: self, count: n })
    }

    /// Like [`acquire`](Self::acquire), with a permit that can move into a goroutine.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// use gmp::sync::{Arc, Semaphore};
    ///
    /// let limit = Arc::new(Semaphore::new(4));
    /// for _ in 0..100 {
    ///     let permit = limit.clone().acquire_owned();
    ///     gmp::spawn(move || drop(permit));
    /// }
    /// let _all_finished = limit.acquire_many(4);
    /// ```
    #[track_caller]
    pub fn acquire_owned(self: Arc<Self>) -> OwnedPermit {
        std::mem::forget(self.acquire());
        OwnedPermit(self)
    }

    /// Takes a permit if one is free and nobody waits. If not, other goroutines may run before this returns.
    pub fn try_acquire(&self) -> Option<Permit<'_>> {
        self.try_acquire_many(1)
    }

    /// Like [`try_acquire`](Self::try_acquire), for `n` permits together.
    pub fn try_acquire_many(&self, n: usize) -> Option<Permit<'_>> {
        if take(&mut self.queue.lock(), n) {
            return Some(Permit { semaphore: self, count: n });
        }
        yield_point();
        None
    }

    /// Like [`try_acquire`](Self::try_acquire), with a permit that can move into a goroutine.
    pub fn try_acquire_owned(self: Arc<Self>) -> Option<OwnedPermit> {
        std::mem::forget(self.try_acquire()?);
        Some(OwnedPermit(self))
    }

    /// How many permits nobody holds at this moment.
    pub fn available_permits(&self) -> usize {
        *self.queue.lock()
    }

    fn release(&self, n: usize) {
        let mut free = self.queue.lock();
        *free += n;
        serve(&mut free);
    }
}

/// Takes `n` permits unless that would overtake a waiter.
fn take(free: &mut QueueGuard<'_, usize, usize>, n: usize) -> bool {
    // The waiter that held up the queue may have been cancelled, and not have run since.
    serve(free);
    let allowed = n == 0 || (n <= **free && free.is_empty());
    if allowed {
        **free -= n;
    }
    allowed
}

/// Gives permits to the waiters at the front, for as long as there are enough.
fn serve(free: &mut QueueGuard<'_, usize, usize>) {
    loop {
        let available = **free;
        match free.wake_one_if(|needed| (needed <= available).then_some(GRANTED)) {
            Some(given) => **free -= given,
            None => return,
        }
    }
}

impl fmt::Debug for Semaphore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let available = self.available_permits();
        f.debug_struct("Semaphore").field("available", &available).field("total", &self.total).finish()
    }
}

/// Permits of a [`Semaphore`]. Dropping this gives them back, and never switches goroutines.
#[derive(Debug)]
#[must_use = "an unused permit is given back at once"]
pub struct Permit<'a> {
    semaphore: &'a Semaphore,
    count: usize,
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.semaphore.release(self.count);
    }
}

/// A [`Permit`] that keeps its semaphore alive. See [`Semaphore::acquire_owned`].
#[derive(Debug)]
#[must_use = "an unused permit is given back at once"]
pub struct OwnedPermit(Arc<Semaphore>);

impl Drop for OwnedPermit {
    fn drop(&mut self) {
        self.0.release(1);
    }
}
