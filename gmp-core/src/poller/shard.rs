//! One set of descriptors, with the alarm and the waker of the M that sleeps in it.

use super::members::{Members, Membership};
use super::one_shot;
use super::waiter::{self, Record};
use crate::clock::{self, NEVER, Nanos};
use crate::goroutine::Runnable;
use crate::shim::{Mutex, MutexGuard, lock, try_lock};
use crate::sys::one_shot::OneShotSet;
use crate::sys::{self, Alarm, fault};
use crate::tuning;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use std::io;
use std::io::ErrorKind::{PermissionDenied, Unsupported};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

/// Neither is a member's token, nor a one-shot registration's.
const WAKER: Token = Token(usize::MAX - 1);
const ALARM: Token = Token(usize::MAX - 2);

/// What a sleep does with the events that end it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wait {
    TakingEvents,
    /// That takes a second system call.
    LeavingEvents,
}

/// An epoll set or a kqueue, with room for its events.
struct Selector {
    poll: mio::Poll,
    events: mio::Events,
    /// Ends a sleep at a precise time. `None` where a sandbox refuses it.
    alarm: Option<Alarm>,
    /// When the alarm rings, or rang.
    alarm_time: Nanos,
}

impl Selector {
    fn wait(&mut self, timeout: Option<Duration>) {
        match self.poll.poll(&mut self.events, timeout) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => broken(&error),
            _ => {}
        }
    }

    /// Makes the alarm ring by `time`. False if there is no alarm.
    fn set_alarm(&mut self, time: Nanos, now: Nanos) -> bool {
        let armed = if self.alarm_time <= now { NEVER } else { self.alarm_time };
        // An alarm that is too early costs one wake-up. Moving it would cost a call for each request.
        if time < armed || time == NEVER && armed != NEVER {
            self.alarm_time = time;
            self.alarm.take_if(|alarm| alarm.set(time_until(time)).is_err());
        }
        self.alarm.is_some()
    }
}

fn time_until(time: Nanos) -> Option<Duration> {
    (time != NEVER).then(|| clock::until(time))
}

fn broken(error: &io::Error) -> ! {
    fault::abort_with(format_args!("the poller has failed; was one of its descriptors closed? {error}"))
}

pub(crate) struct Shard {
    selector: Mutex<Selector>,
    /// The same set, for changing it while somebody polls or sleeps in it.
    registry: Registry,
    waker: mio::Waker,
    fd: RawFd,
    polled_at: AtomicU64,
    /// The CPU from which its own P last polled it.
    pub(super) cpu: AtomicUsize,
    /// Each `Membership` holds a clone.
    pub(super) members: Arc<Members>,
    /// The same set, for the waits of intercepted calls.
    pub(super) one_shots: OneShotSet,
}

impl Shard {
    pub(super) fn new() -> io::Result<Self> {
        let poll = mio::Poll::new()?;
        let (fd, registry, waker) =
            (poll.as_raw_fd(), poll.registry().try_clone()?, mio::Waker::new(poll.registry(), WAKER)?);
        let alarm = match Alarm::new(poll.registry(), ALARM) {
            Err(error) if matches!(error.kind(), PermissionDenied | Unsupported) => None,
            result => Some(result?),
        };
        Ok(Self {
            selector: Mutex::new(Selector {
                poll,
                events: mio::Events::with_capacity(128),
                alarm,
                alarm_time: NEVER,
            }),
            registry,
            waker,
            fd,
            polled_at: AtomicU64::new(0),
            cpu: AtomicUsize::new(usize::MAX),
            members: Arc::default(),
            one_shots: OneShotSet::new(fd),
        })
    }

    pub(super) fn len(&self) -> usize {
        Arc::strong_count(&self.members) - 1
    }

    /// Whether nobody has polled it lately.
    pub(crate) fn is_neglected(&self, now: Nanos) -> bool {
        now.saturating_sub(self.polled_at.load(Relaxed)) >= tuning::NEGLECTED_AFTER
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

    pub(super) fn remove(&self, fd: BorrowedFd<'_>) {
        _ = self.registry.deregister(&mut SourceFd(&fd.as_raw_fd()));
    }

    /// Collects what is ready, unless somebody else is polling the set or sleeps in it.
    pub(crate) fn poll(&self, now: Nanos, woken: &mut Vec<Runnable>) {
        if let Some(mut selector) = try_lock(&self.selector) {
            self.polled_at.store(now, Relaxed);
            selector.wait(Some(Duration::ZERO));
            self.dispatch(selector, woken);
        }
    }

    /// Whether a poll would find anything just now.
    pub(super) fn has_events(&self) -> bool {
        sys::poll::wait_readable(self.fd, Some(Duration::ZERO)).unwrap_or(false)
    }

    /// Sleeps until there are events, until somebody [interrupts](Self::interrupt), or until the time that `until`
    /// gives. That is called once nobody else can take an interrupt from the caller. It may return early, and returns
    /// whether it has left events.
    pub(crate) fn sleep(&self, how: Wait, until: impl FnOnce() -> Nanos, woken: &mut Vec<Runnable>) -> bool {
        let mut selector = lock(&self.selector);
        let (until, now) = (until(), clock::now());
        if until <= now {
            return false;
        }
        let timeout = if how == Wait::TakingEvents && selector.set_alarm(until, now) {
            None
        } else {
            match sys::poll::wait_readable(self.fd, time_until(until)) {
                Ok(has_events) if how == Wait::LeavingEvents => return has_events,
                Ok(_) => Some(Duration::ZERO),
                // `poll` takes no more descriptors than the limit on opening them, which may have been lowered to 0.
                Err(_) => time_until(until),
            }
        };
        selector.wait(timeout);
        self.polled_at.store(clock::now(), Relaxed);
        self.cpu.store(sys::current_cpu().unwrap_or(usize::MAX), Relaxed);
        self.dispatch(selector, woken);
        false
    }

    /// Ends the current [`sleep`](Self::sleep), or the next.
    pub(crate) fn interrupt(&self) {
        self.waker.wake().unwrap_or_else(|error| broken(&error));
    }

    fn dispatch(&self, selector: MutexGuard<'_, Selector>, woken: &mut Vec<Runnable>) {
        let events = &selector.events;
        if events.is_empty() {
            return;
        }
        one_shot::dispatch(self.one_shots, events, woken);
        let mut wakers = Vec::new();
        self.members.dispatch(events, woken, &mut wakers);
        drop(selector);
        if !wakers.is_empty() {
            waiter::call_wakers(wakers, woken);
        }
    }
}
