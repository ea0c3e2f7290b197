//! Reading and writing from a future.
//!
//! The steps are those of a blocking call, but the wait is a waker left in the readiness record.

use super::gate::Gate;
use super::handle::Descriptor;
use super::stream::{Received, Stream};
use crate::clock::DeadlineTimer;
use crate::tuning::POLL_BUDGET;
use gmp_core::io::{Direction, Snapshot, WatchKey};
use std::io::{self, ErrorKind};
use std::task::{Context, Poll, Waker};

/// What a future's calls on one descriptor remember from one poll to the next.
#[derive(Default)]
pub(crate) struct Polling {
    directions: [Pending; 2],
    /// Waits for a hang-up while there may be input that nobody has read.
    hang_up: Option<Box<Pending>>,
    ready_in_a_row: u8,
}

#[derive(Default)]
struct Pending {
    /// A call would block until there is an event later than the snapshot, and `waker` is listed for that event.
    listed: Option<(Snapshot, WatchKey)>,
    waker: Option<Waker>,
    timer: DeadlineTimer,
}

impl Polling {
    /// `receive` is given `room` bytes to fill.
    #[inline]
    pub fn read<T: Stream>(
        &mut self,
        descriptor: &Descriptor<T>,
        context: &mut Context<'_>,
        room: usize,
        mut receive: impl FnMut(&T) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        if room == 0 {
            return Poll::Ready(descriptor.gate().check(Direction::Read).map(|()| 0));
        }
        self.poll(descriptor, Direction::Read, context, |seen| {
            if descriptor.is_known_empty(seen) {
                return Err(ErrorKind::WouldBlock.into());
            }
            descriptor.try_read(seen, |io| receive(io).map(|count| Received::new(count, room)))
        })
    }

    #[inline]
    pub fn write<T: Stream>(
        &mut self,
        descriptor: &Descriptor<T>,
        context: &mut Context<'_>,
        mut send: impl FnMut(&T) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        self.poll(descriptor, Direction::Write, context, |_| descriptor.attempt(Direction::Write, &mut send))
    }

    #[inline]
    fn poll<T: Stream>(
        &mut self,
        descriptor: &Descriptor<T>,
        direction: Direction,
        context: &mut Context<'_>,
        mut attempt: impl FnMut(Snapshot) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        let (gate, pending) = (descriptor.gate(), &mut self.directions[direction as usize]);
        if self.ready_in_a_row == POLL_BUDGET {
            self.ready_in_a_row = 0;
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        loop {
            let seen = gate.readiness().snapshot(direction);
            gate.check(direction)?;
            if pending.listed.is_none_or(|(since, _)| since != seen) {
                match attempt(seen) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    result => {
                        self.ready_in_a_row += 1;
                        return Poll::Ready(result.map_err(|error| gate.closed_or(error)));
                    }
                }
            }
            gate.register(descriptor.fd())?;
            if pending.watch(gate, direction, seen, context.waker())
                && pending.timer.poll(gate.deadline(direction), context).is_pending()
            {
                self.ready_in_a_row = 0;
                return Poll::Pending;
            }
        }
    }

    /// Ready once the poller has seen a hang-up, an error or urgent data. It makes no system call.
    #[inline]
    pub fn hang_up<T: Stream>(&mut self, descriptor: &Descriptor<T>, context: &mut Context<'_>) -> Poll<()> {
        let gate = descriptor.gate();
        loop {
            let seen = gate.readiness().snapshot(Direction::Read);
            if seen.is_exceptional() || gate.register(descriptor.fd()).is_err() {
                return Poll::Ready(());
            }
            // With no input left, this is the very wait that the next read would begin.
            let pending = match descriptor.is_known_empty(seen) {
                true => &mut self.directions[Direction::Read as usize],
                false => self.hang_up.get_or_insert_default(),
            };
            if pending.watch(gate, Direction::Read, seen, context.waker()) {
                return Poll::Pending;
            }
        }
    }

    /// Ready once `condition` holds, which is asked again after each event for reading.
    pub fn until<T: Stream>(
        &mut self,
        descriptor: &Descriptor<T>,
        context: &mut Context<'_>,
        condition: impl Fn() -> bool,
    ) -> Poll<()> {
        let gate = descriptor.gate();
        loop {
            let seen = gate.readiness().snapshot(Direction::Read);
            if condition() || gate.register(descriptor.fd()).is_err() {
                return Poll::Ready(());
            }
            if self.hang_up.get_or_insert_default().watch(gate, Direction::Read, seen, context.waker()) {
                return Poll::Pending;
            }
        }
    }

    /// Takes the wakers out of the descriptor, which may outlive the future.
    pub fn stop(&mut self, gate: &Gate) {
        let waits = self.directions.iter_mut().chain(self.hang_up.as_deref_mut());
        for (_, key) in waits.filter_map(|pending| pending.listed.take()) {
            gate.readiness().unwatch(key);
        }
    }
}

impl Pending {
    /// Returns false if there has been an event since `seen`.
    fn watch(&mut self, gate: &Gate, direction: Direction, seen: Snapshot, waker: &Waker) -> bool {
        let is_same = self.waker.as_ref().is_some_and(|last| last.will_wake(waker));
        // After an event the last waker is no longer listed.
        match self.listed.filter(|&(since, _)| since == seen) {
            Some(_) if is_same => return true,
            Some((_, key)) => gate.readiness().unwatch(key),
            None => {}
        }
        if !is_same {
            self.waker = Some(waker.clone());
        }
        self.listed = gate.readiness().watch(direction, seen, waker.clone()).map(|key| (seen, key));
        self.listed.is_some()
    }
}
