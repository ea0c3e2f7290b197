//! One set of descriptors, which one P (or a few) polls.

use super::members::{Members, Membership};
use super::one_shot;
use super::waiter::{self, Record};
use crate::clock::Nanos;
use crate::goroutine::Runnable;
use crate::shim::{Mutex, lock, try_lock};
use crate::sys::fault;
use crate::sys::one_shot::OneShotSet;
use mio::Interest;
use mio::unix::SourceFd;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// An epoll set or a kqueue, with room for its events.
pub(super) struct Selector {
    pub poll: mio::Poll,
    events: mio::Events,
}

impl Selector {
    pub(super) fn new(capacity: usize) -> io::Result<Self> {
        Ok(Self { poll: mio::Poll::new()?, events: mio::Events::with_capacity(capacity) })
    }

    pub(super) fn ready(&mut self) -> &mio::Events {
        self.wait(Some(Duration::ZERO))
    }

    pub(super) fn wait(&mut self, timeout: Option<Duration>) -> &mio::Events {
        match self.poll.poll(&mut self.events, timeout) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => broken(&error),
            _ => &self.events,
        }
    }
}

pub(super) fn broken(error: &io::Error) -> ! {
    fault::abort_with(format_args!("the poller has failed; was one of its descriptors closed? {error}"))
}

pub(super) struct Shard {
    selector: Mutex<Selector>,
    pub fd: RawFd,
    pub polled_at: AtomicU64,
    /// The CPU from which its own P last polled it.
    pub cpu: AtomicUsize,
    /// Each `Membership` holds a clone.
    pub members: Arc<Members>,
    one_shots: OnceLock<OneShotSet>,
}

impl Shard {
    pub(super) fn new() -> io::Result<Self> {
        let selector = Selector::new(128)?;
        let (fd, cpu) = (selector.poll.as_raw_fd(), AtomicUsize::new(usize::MAX));
        Ok(Self {
            selector: Mutex::new(selector),
            fd,
            polled_at: AtomicU64::new(0),
            cpu,
            members: Arc::default(),
            one_shots: OnceLock::new(),
        })
    }

    pub(super) fn len(&self) -> usize {
        Arc::strong_count(&self.members) - 1
    }

    /// What the descriptor is ready for already comes as a first event.
    pub(super) fn add(
        &self,
        index: usize,
        fd: BorrowedFd<'_>,
        record: &Arc<Record>,
    ) -> io::Result<Membership> {
        let interest = Interest::READABLE | Interest::WRITABLE;
        #[cfg(target_os = "linux")]
        let interest = interest | Interest::PRIORITY;
        let membership = self.members.insert(index, record);
        let (selector, fd) = (lock(&self.selector), fd.as_raw_fd());
        let fd = &mut SourceFd(&fd);
        match selector.poll.registry().register(fd, membership.token, interest) {
            // An earlier owner of this descriptor left it registered.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                selector.poll.registry().reregister(fd, membership.token, interest)
            }
            result => result,
        }?;
        Ok(membership)
    }

    /// The nested set for intercepted calls, which the first of them opens.
    pub(super) fn one_shots(&self) -> io::Result<&OneShotSet> {
        if let Some(set) = self.one_shots.get() {
            return Ok(set);
        }
        let (set, selector) = (OneShotSet::new()?, lock(&self.selector));
        if self.one_shots.get().is_none() {
            selector.poll.registry().register(
                &mut SourceFd(&set.as_raw_fd()),
                one_shot::TOKEN,
                Interest::READABLE,
            )?;
        }
        Ok(self.one_shots.get_or_init(|| set))
    }

    pub(super) fn remove(&self, fd: BorrowedFd<'_>) {
        _ = lock(&self.selector).poll.registry().deregister(&mut SourceFd(&fd.as_raw_fd()));
    }

    /// Collects what is ready. Unless it `insists`, it gives way to somebody who is using the set.
    pub(super) fn poll(&self, now: Nanos, insists: bool, woken: &mut Vec<Runnable>) {
        if let Some(mut selector) =
            if insists { Some(lock(&self.selector)) } else { try_lock(&self.selector) }
        {
            self.polled_at.store(now, Relaxed);
            let events = selector.ready();
            if events.is_empty() {
                return;
            }
            if let Some(set) = self.one_shots.get()
                && events.iter().any(|event| event.token() == one_shot::TOKEN)
            {
                one_shot::dispatch(set, woken);
            }
            let mut wakers = Vec::new();
            self.members.dispatch(events, woken, &mut wakers);
            drop(selector);
            if !wakers.is_empty() {
                waiter::call_wakers(wakers, woken);
            }
        }
    }
}
