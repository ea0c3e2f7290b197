//! A runtime's poller, and the readiness records that it signals.
//!
//! The poller is passive: it returns the goroutines that an event woke, and the scheduler queues them.
//! Whoever holds the [`Driver`] polls. An idle M holds it for as long as it sleeps there, and looks at
//! its orders and timers only once it has it, so a quick poll cannot eat a wake-up meant for that M.

use crate::clock::{self, NEVER, Nanos};
use crate::protocol::readiness::{Event, Record};
use crate::shim::{Mutex, MutexGuard, lock};
use crate::sys::poll::Doorbell;
use crate::sys::{Alarm, fault};
use crate::table::Table;
use crate::task::{Claim, Runnable, Ticket};
use crossbeam_deque::Injector;
use crossbeam_utils::CachePadded;
use mio::unix::SourceFd;
use mio::{Interest, Token};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

const WAKER: Token = Token(usize::MAX);
const ALARM: Token = Token(usize::MAX - 1);

pub(crate) struct Poller {
    /// A descriptor has been registered, so polling may find something.
    in_use: AtomicBool,
    registry: mio::Registry,
    waker: mio::Waker,
    alarm: Alarm,
    /// When the alarm rings, or rang.
    alarm_time: CachePadded<Mutex<Nanos>>,
    driver: CachePadded<Mutex<Driver>>,
}

pub(crate) struct Driver {
    poll: mio::Poll,
    events: mio::Events,
}

impl Poller {
    pub(crate) fn new() -> io::Result<Self> {
        let poll = mio::Poll::new()?;
        Ok(Self {
            in_use: AtomicBool::new(false),
            registry: poll.registry().try_clone()?,
            waker: mio::Waker::new(poll.registry(), WAKER)?,
            alarm: Alarm::new(poll.registry(), ALARM)?,
            alarm_time: Mutex::new(NEVER).into(),
            driver: Mutex::new(Driver { poll, events: mio::Events::with_capacity(128) }).into(),
        })
    }

    #[inline]
    pub(crate) fn is_in_use(&self) -> bool {
        self.in_use.load(Relaxed)
    }

    pub(crate) fn register(&self, fd: BorrowedFd<'_>, source: &Source) -> io::Result<()> {
        if !self.is_in_use() {
            self.in_use.store(true, Relaxed);
        }
        let token = Token((source.generation as usize) << 32 | source.index as usize);
        let interest = Interest::READABLE | Interest::WRITABLE;
        #[cfg(target_os = "linux")]
        let interest = interest | Interest::PRIORITY;
        let fd = &mut SourceFd(&fd.as_raw_fd());
        match self.registry.register(fd, token, interest) {
            // An earlier owner of this descriptor left it registered.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                self.registry.reregister(fd, token, interest)
            }
            result => result,
        }
    }

    pub(crate) fn deregister(&self, fd: BorrowedFd<'_>) {
        _ = self.registry.deregister(&mut SourceFd(&fd.as_raw_fd()));
    }

    /// Collects what is ready now, unless somebody else is polling.
    pub(crate) fn poll_now(&self, woken: &mut Vec<Runnable>) {
        if self.is_in_use()
            && let Ok(mut driver) = self.driver.try_lock()
        {
            driver.poll(false, woken);
        }
    }

    pub(crate) fn driver(&self) -> MutexGuard<'_, Driver> {
        lock(&self.driver)
    }

    /// Ends the current blocking poll, or the next.
    pub(crate) fn interrupt(&self) {
        if let Err(error) = self.waker.wake() {
            fault::abort_with(format_args!("cannot wake the poller; was its descriptor closed? {error}"));
        }
    }

    /// Makes the alarm ring no later than `time`.
    pub(crate) fn advance_alarm(&self, time: Nanos) {
        let mut armed = lock(&self.alarm_time);
        if time < *armed {
            self.arm(&mut armed, time);
        }
    }

    /// Before a blocking poll: makes the alarm ring by `earliest()`, or returns false if that is past.
    /// It is evaluated under the lock, so that it cannot undo a concurrent `advance_alarm`.
    pub(crate) fn reset_alarm(&self, earliest: impl FnOnce() -> Nanos) -> bool {
        let mut armed = lock(&self.alarm_time);
        let (time, now) = (earliest(), clock::now());
        if time <= now {
            return false;
        }
        if *armed <= now {
            *armed = NEVER;
        }
        // An alarm that is too early costs one wake-up. Moving it would cost a call per request.
        if time < *armed || (time == NEVER && *armed != NEVER) {
            self.arm(&mut armed, time);
        }
        true
    }

    fn arm(&self, armed: &mut Nanos, time: Nanos) {
        *armed = time;
        self.alarm.set((time != NEVER).then(|| clock::until(time)));
    }
}

impl Driver {
    pub(crate) fn poll(&mut self, block: bool, woken: &mut Vec<Runnable>) {
        match self.poll.poll(&mut self.events, (!block).then(Default::default)) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return,
            Err(error) => {
                fault::abort_with(format_args!("cannot poll; was the poller's descriptor closed? {error}"))
            }
        }
        for event in self.events.iter().filter(|event| event.token() < ALARM) {
            let broken = event.is_error() || event.is_write_closed();
            let exceptional = broken || event.is_read_closed() || event.is_priority();
            let directions = [exceptional || event.is_readable(), broken || event.is_writable()];
            let Token(token) = event.token();
            RECORDS[token as u32 as usize].signal(
                (token >> 32) as u32,
                Event { directions, exceptional },
                |waiter| {
                    woken.extend(waiter.wake().and_then(Claim::settle));
                },
            );
        }
    }
}

/// Somebody who waits for a descriptor.
pub(crate) enum Waiter {
    Goroutine(Ticket),
    Thread(Arc<Doorbell>),
}

impl Waiter {
    pub(crate) fn wake(self) -> Option<Claim> {
        match self {
            Self::Goroutine(ticket) => return ticket.claim(0),
            Self::Thread(doorbell) => doorbell.ring(),
        }
        None
    }
}

impl PartialEq for Waiter {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Goroutine(a), Self::Goroutine(b)) => a == b,
            (Self::Thread(a), Self::Thread(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}

/// Records are never freed, so a late event always finds one.
static RECORDS: Table<CachePadded<Record<Waiter>>> = Table::new();
static FREE: LazyLock<Injector<(u32, u32)>> = LazyLock::new(Injector::new);

/// The use of one record, for one descriptor.
pub(crate) struct Source {
    pub record: &'static Record<Waiter>,
    pub generation: u32,
    index: u32,
}

impl Source {
    #[inline(never)]
    pub(crate) fn new() -> Self {
        static GROWING: std::sync::Mutex<()> = std::sync::Mutex::new(());
        let reused = std::iter::repeat_with(|| FREE.steal()).find(|steal| !steal.is_retry());
        let (index, generation) = reused.and_then(|steal| steal.success()).unwrap_or_else(|| {
            let _turn = GROWING.lock();
            RECORDS.push(Record::new().into());
            (RECORDS.len() as u32 - 1, 0)
        });
        Self { record: &RECORDS[index as usize], generation, index }
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        FREE.push((self.index, self.record.recycle()));
    }
}
