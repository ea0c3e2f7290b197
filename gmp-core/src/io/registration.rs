//! The runtimes whose pollers report one descriptor's events.

use crate::poller::one_shot::{self, Reservation};
use crate::poller::{Membership, Record};
use crate::sched::{self, Scheduler, context, registry};
use crate::shim::{Mutex, lock};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::{io, mem};

/// Names a runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RuntimeId(u32);

impl RuntimeId {
    /// The caller's runtime.
    pub fn current() -> Option<Self> {
        context::scheduler().map(|scheduler| Self(scheduler.id))
    }
}

pub(super) struct Registration {
    pub record: Arc<Record>,
    /// The runtime that it was last registered with.
    latest: AtomicU32,
    /// By runtime.
    memberships: Mutex<Vec<(u32, Membership, Option<Reservation>)>>,
}

impl Registration {
    pub(super) fn new() -> Self {
        Self { record: Arc::new(Record::new()), latest: AtomicU32::new(0), memberships: Mutex::default() }
    }

    /// Registers `fd` with `scheduler`, on the caller's P, unless it is registered there.
    #[inline]
    pub(super) fn register(&self, scheduler: &Scheduler, fd: BorrowedFd<'_>) -> io::Result<()> {
        if self.latest.load(Acquire) == scheduler.id {
            return Ok(());
        }
        self.add(scheduler, fd, sched::processor_index())
    }

    #[inline]
    pub(super) fn register_anywhere(
        &self,
        fd: BorrowedFd<'_>,
        fallback: fn() -> io::Result<RuntimeId>,
    ) -> io::Result<()> {
        if let Some(scheduler) = context::scheduler() {
            return self.register(scheduler, fd);
        }
        let RuntimeId(id) = fallback()?;
        if self.latest.load(Acquire) == id {
            return Ok(());
        }
        let scheduler = registry::all().into_iter().find(|scheduler| scheduler.id == id);
        let scheduler =
            scheduler.ok_or_else(|| io::Error::other("no runtime is left to watch the descriptor"))?;
        self.add(&scheduler, fd, 0) // only the first P is sure to have been started
    }

    #[inline(never)]
    fn add(&self, scheduler: &Scheduler, fd: BorrowedFd<'_>, processor: usize) -> io::Result<()> {
        let mut evicted = Vec::new();
        let intercepts = scheduler.settings.intercept && crate::util::intercepting::is_running();
        let reservation = intercepts.then(|| one_shot::reserve(fd.as_raw_fd(), &mut evicted)).flatten();
        evicted.into_iter().for_each(sched::wake);
        let mut memberships = lock(&self.memberships);
        if memberships.iter().all(|&(runtime, ..)| runtime != scheduler.id) {
            let membership = scheduler.poller.register(fd, &self.record, processor)?;
            memberships.retain(|&(runtime, ..)| registry::with(runtime, |scheduler| scheduler.is_some()));
            memberships.reserve_exact(1);
            memberships.push((scheduler.id, membership, reservation));
        }
        self.latest.store(scheduler.id, Release);
        Ok(())
    }

    /// Lets the poller move `fd` to the shard that suits it now.
    #[inline(never)]
    pub(super) fn rebalance(&self, scheduler: &Scheduler, fd: BorrowedFd<'_>) {
        let mut memberships = lock(&self.memberships);
        if let Some((_, membership, _)) =
            memberships.iter_mut().find(|(runtime, ..)| *runtime == scheduler.id)
        {
            scheduler.poller.rebalance(fd, &self.record, membership, sched::processor_index());
        }
    }

    #[inline(never)]
    pub(super) fn deregister(&self, fd: BorrowedFd<'_>) {
        let mut memberships = lock(&self.memberships);
        self.latest.store(0, Release);
        for (runtime, membership, _reservation) in memberships.drain(..) {
            registry::with(runtime, |scheduler| {
                scheduler.map(|scheduler| scheduler.poller.deregister(fd, &membership))
            });
        }
    }

    /// Keeps the drop that follows from taking a lock or dropping a waker.
    pub(super) fn leak(&mut self) {
        mem::forget((Arc::clone(&self.record), mem::take(&mut self.memberships)));
    }
}
