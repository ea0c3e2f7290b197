//! How a goroutine or a plain thread waits for descriptors.
//!
//! A goroutine parks, and its runtime's poller wakes it. A thread sleeps in `poll` on the descriptors
//! themselves, so it needs no runtime. It is listed in their records only for the sake of interrupts.

use super::{Direction, REASONS, Readiness, Snapshot};
use crate::parking::{self, UndoHook, Wait};
use crate::poller::{OTHERS_WAIT, Record, Waiter};
use crate::protocol::readiness::Mode;
use crate::sched::{self, context};
use crate::tuning;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::time::Instant;
use std::{fmt, io};

/// The end of a [wait](Readiness::wait). If the event has left other goroutines waiting, dropping this wakes the next.
#[derive(Default)]
#[must_use = "dropping it may wake another goroutine"]
pub struct Wakeup<'a>(Option<(&'a Record, Direction)>);

impl Wakeup<'_> {
    /// The call would still block, so the others' would too, and they need not be woken.
    #[inline]
    pub fn found_nothing(&mut self) {
        self.0 = None;
    }
}

impl Drop for Wakeup<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some((record, direction)) = self.0 {
            wake_next(record, direction);
        }
    }
}

impl fmt::Debug for Wakeup<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wakeup").finish_non_exhaustive()
    }
}

#[cold]
#[inline(never)]
fn wake_next(record: &Record, direction: Direction) {
    let mut next = None;
    record.wake_next(direction as usize, |goroutine, others_wait| {
        goroutine.wake(others_wait, |claim| next = Some(claim), &mut Vec::new())
    });
    next.into_iter().for_each(sched::wake);
}

/// One of the things that [`wait_any`] waits for.
#[derive(Clone, Copy, Debug)]
pub struct Interest<'a> {
    /// The readiness of `fd`.
    pub readiness: &'a Readiness,
    /// The descriptor.
    pub fd: BorrowedFd<'a>,
    /// What it is to become ready for.
    pub direction: Direction,
    /// Only a later event counts.
    pub seen: Snapshot,
}

#[inline]
pub(super) fn wait<'a>(
    readiness: &'a Readiness,
    fd: BorrowedFd<'_>,
    direction: Direction,
    seen: Snapshot,
    deadline: Option<Instant>,
) -> io::Result<Wakeup<'a>> {
    let Some(scheduler) = sched::polling_scheduler() else {
        let interests = [Interest { readiness, fd, direction, seen }];
        return sched::announced(|| block_thread(&interests, deadline)).map(|()| Wakeup(None));
    };
    let registration = readiness.current();
    registration.register(scheduler, fd)?;
    scheduler.expect_bytes(fd.as_raw_fd());
    let (record, index) = (&*registration.record, direction as usize);
    let undo =
        UndoHook::new(move |token| drop(Wakeup((token == Some(OTHERS_WAIT)).then_some((record, direction)))));
    let wait = Wait::new();
    let Ok(key) = record.enlist(index, seen.0, Mode::Exclusive, Waiter::Goroutine(wait.ticket().0)) else {
        return Ok(Wakeup(None));
    };
    let token = wait.park_or(&undo, &REASONS[index], deadline);
    if token.is_none() {
        record.delist(index, key);
    } else if direction == Direction::Read && parking::random(tuning::REBALANCE_EVERY) == 0 {
        registration.rebalance(scheduler, fd);
    }
    Ok(Wakeup((token == Some(OTHERS_WAIT)).then_some((record, direction))))
}

/// Waits for an event on any of `interests`, of which there is at least one, or until `deadline`.
///
/// # Errors
/// As for [`Readiness::wait`].
pub fn wait_any(interests: &[Interest<'_>], deadline: Option<Instant>) -> io::Result<()> {
    let Some(scheduler) = sched::polling_scheduler() else {
        return sched::announced(|| block_thread(interests, deadline));
    };
    interests
        .iter()
        .try_for_each(|interest| interest.readiness.current().register(scheduler, interest.fd))?;
    interests.iter().for_each(|interest| scheduler.expect_bytes(interest.fd.as_raw_fd()));
    let wait = Wait::new();
    let (ticket, reason) = (wait.ticket().0, &REASONS[interests[0].direction as usize]);
    while_listed(interests, &|| Waiter::Goroutine(ticket), || wait.park(reason, deadline));
    Ok(())
}

#[inline(never)]
fn block_thread(interests: &[Interest<'_>], deadline: Option<Instant>) -> io::Result<()> {
    let thread = context::with_host(context::Host::thread_waker)?;
    let sleep = || {
        let fds = interests.iter().map(|interest| (interest.fd, interest.direction == Direction::Write));
        thread.wait(fds, deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())))
    };
    while_listed(interests, &|| Waiter::Thread(Arc::clone(&thread)), sleep).unwrap_or(Ok(()))
}

/// Calls `sleep` with a waiter listed for each of `interests`, unless one of them has had an event.
fn while_listed<R>(
    interests: &[Interest<'_>],
    waiter: &impl Fn() -> Waiter,
    sleep: impl FnOnce() -> R,
) -> Option<R> {
    let listed: Vec<_> = (interests.iter())
        .map_while(|interest| {
            let (record, index) = (&interest.readiness.current().record, interest.direction as usize);
            Some((record, index, record.enlist(index, interest.seen.0, Mode::Shared, waiter()).ok()?))
        })
        .collect();
    let result = (listed.len() == interests.len()).then(sleep);
    listed.into_iter().for_each(|(record, index, key)| drop(record.delist(index, key)));
    result
}
