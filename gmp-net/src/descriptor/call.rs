//! The waiting of one blocking call, by the protocol of `gate`.
//!
//! A wait that runs out of time is followed by one more try, so data that reached the kernel in time
//! is returned even if no poller has noticed it yet.

use super::flags::Flags;
use super::gate::Gate;
use crate::{clock, sys};
use gmp_core::io::{Direction, Readiness, Snapshot, Wakeup};
use gmp_core::parking;
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::time::Instant;

/// How long one call may wait before it gives `WouldBlock`.
#[derive(Clone, Copy)]
pub(crate) enum Limit {
    /// As the descriptor's mode and timeout say, counted from the first wait.
    Timeout,
    Until(Option<Instant>),
}

pub(crate) struct Call<'a> {
    gate: &'a Gate,
    direction: Direction,
    limit: Limit,
    /// As the call ends, this passes its last event on to others who wait.
    wakeup: Wakeup<'a>,
}

impl<'a> Call<'a> {
    /// This is a yield point.
    #[inline]
    pub fn begin(gate: &'a Gate, direction: Direction, limit: Limit) -> Self {
        parking::yield_point();
        Self { gate, direction, limit, wakeup: Wakeup::default() }
    }

    /// What comes before each try of the system call. Returns the snapshot to wait with.
    #[inline]
    pub fn prepare(&self) -> io::Result<Snapshot> {
        let seen = self.gate.readiness().snapshot(self.direction);
        self.gate.check(self.direction).map(|()| seen)
    }

    /// Repeats `attempt` until it gives something other than `WouldBlock`, waiting in between.
    #[inline]
    pub fn retry<R>(
        mut self,
        fd: BorrowedFd<'_>,
        mut attempt: impl FnMut() -> io::Result<R>,
    ) -> io::Result<R> {
        loop {
            let seen = self.prepare()?;
            match attempt() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return result.map_err(|error| self.gate.closed_or(error)),
            }
            if !self.wait(fd, seen)? {
                return Err(sys::would_block());
            }
        }
    }

    /// After a try that would block, waits for anything newer than `seen`. Returns false, without waiting, if the
    /// limit is used up.
    #[inline]
    pub fn wait(&mut self, fd: BorrowedFd<'_>, seen: Snapshot) -> io::Result<bool> {
        self.wakeup.found_nothing();
        let (gate, direction) = (self.gate, self.direction);
        let Some(until) = self.next_wait_ends() else { return Ok(false) };
        let wakeup = gate.sleep(|| gate.readiness().wait(fd, direction, seen, until));
        self.wakeup = wakeup.map_err(|error| gate.closed_or(error))?;
        Ok(true)
    }

    /// Like `wait`, for the readiness of another descriptor.
    pub fn wait_for_other(&mut self, fd: BorrowedFd<'_>) -> io::Result<bool> {
        // Those who wait for this call's own descriptor may be able to go on.
        self.wakeup = Wakeup::default();
        let (other, direction) = (Readiness::new(), self.direction);
        let seen = other.snapshot(direction);
        let _listener = self.gate.listen(other.waker());
        self.gate.check(direction)?;
        let Some(until) = self.next_wait_ends() else { return Ok(false) };
        other.wait(fd, direction, seen, until).map(|_| true)
    }

    /// The deadline of the next wait, or `None` if the limit allows no wait.
    #[inline]
    fn next_wait_ends(&mut self) -> Option<Option<Instant>> {
        let until = match self.limit {
            Limit::Timeout if self.gate.has(Flags::NONBLOCKING) => return None,
            Limit::Timeout => self.gate.timeout(self.direction).and_then(clock::after),
            Limit::Until(until) if clock::has_passed(until) => return None,
            Limit::Until(until) => until,
        };
        self.limit = Limit::Until(until);
        Some(clock::earlier(until, self.gate.deadline(self.direction)))
    }
}
