//! One set of descriptors, which one P (or a few) polls.

use super::members::{Members, Membership};
use super::one_shot;
use super::sleeper::ShardSleeper;
use super::waiter::{self, Record};
use crate::clock::{self, Nanos};
use crate::goroutine::{NOBODY, Runnable};
use crate::shim::{self, Mutex, MutexGuard, try_lock};
use crate::sys::fault;
use crate::sys::one_shot::OneShotSet;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// Neither a member's token nor that of the nested set.
const WAKER: Token = Token(usize::MAX - 1);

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
    /// The same set, for changing it while somebody polls or sleeps in it.
    registry: Registry,
    waker: mio::Waker,
    pub fd: RawFd,
    /// The M that sees to it in place of the poller's, or `NOBODY`.
    pub keeper: AtomicU32,
    /// Whoever has the selector may sleep for any time.
    has_sleeper: AtomicBool,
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
            registry: selector.poll.registry().try_clone()?,
            waker: mio::Waker::new(selector.poll.registry(), WAKER)?,
            selector: Mutex::new(selector),
            fd,
            keeper: AtomicU32::new(NOBODY),
            has_sleeper: AtomicBool::new(false),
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
        let number = fd.as_raw_fd();
        let fd = &mut SourceFd(&number);
        match self.registry.register(fd, membership.token, interest) {
            // An earlier owner of this descriptor left it registered.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                self.registry.reregister(fd, membership.token, interest)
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
        // One that loses the race to be the first is empty, and closing it ends its registration.
        let set = OneShotSet::new()?;
        self.registry.register(&mut SourceFd(&set.as_raw_fd()), one_shot::TOKEN, Interest::READABLE)?;
        Ok(self.one_shots.get_or_init(|| set))
    }

    pub(super) fn remove(&self, fd: BorrowedFd<'_>) {
        _ = self.registry.deregister(&mut SourceFd(&fd.as_raw_fd()));
    }

    /// Collects what is ready. It gives way to a sleeper, and unless it `insists`, to anybody who is using the set.
    pub(super) fn poll(&self, now: Nanos, insists: bool, woken: &mut Vec<Runnable>) {
        let mut selector = loop {
            match try_lock(&self.selector) {
                Some(selector) => break selector,
                None if insists && !self.has_sleeper.load(Relaxed) => shim::yield_thread(),
                None => return,
            }
        };
        self.polled_at.store(now, Relaxed);
        selector.ready();
        self.dispatch(selector, woken);
    }

    /// Sleeps until there are events, or until `sleeper` is woken. This is the shard with that `index`.
    ///
    /// It returns if the set is in use, and the caller must look again whether it is the keeper: a later one may be
    /// asleep here, and nothing could end a wait for the lock.
    pub(super) fn sleep(&self, index: usize, sleeper: &ShardSleeper, woken: &mut Vec<Runnable>) {
        let Some(mut selector) = try_lock(&self.selector) else { return shim::yield_thread() };
        selector.events.clear();
        self.has_sleeper.store(true, Relaxed);
        sleeper.sleep_in(index, || _ = selector.wait(None));
        self.has_sleeper.store(false, Relaxed);
        self.polled_at.store(clock::now(), Relaxed);
        self.dispatch(selector, woken);
    }

    pub(super) fn interrupt(&self) {
        self.waker.wake().unwrap_or_else(|error| broken(&error));
    }

    fn dispatch(&self, selector: MutexGuard<'_, Selector>, woken: &mut Vec<Runnable>) {
        let events = &selector.events;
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
