//! Reading and writing from a future.
//!
//! The steps are those of a call that parks: take a snapshot, check for `close` and deadlines, try the
//! system call, and on `EAGAIN` wait for anything newer than the snapshot. Here the wait is a waker left in
//! the readiness record. Nothing in this file switches goroutines.

use super::{Descriptor, Gate, Stream};
use gmp_core::io::{Direction, RuntimeId, Snapshot};
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::OnceLock;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

/// After this many calls in a row that were ready, a future lets its executor run others.
const BUDGET: u8 = 128;

type Sleep = Pin<Box<dyn Future<Output = ()> + Send + Sync>>;

/// What a future's calls on one descriptor remember from one poll to the next.
#[derive(Default)]
pub(crate) struct Polling {
    directions: [Pending; 2],
    ready_in_a_row: u8,
}

#[derive(Default)]
struct Pending {
    /// A call would block until there is an event later than this, and `waker` is listed for that event.
    since: Option<Snapshot>,
    waker: Option<Waker>,
    timer: Option<(Instant, Sleep)>,
    key: Option<gmp_core::io::WatchKey>,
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
        let gate = descriptor.gate();
        if room == 0 {
            return Poll::Ready(gate.check().map(|()| 0));
        }
        self.poll(descriptor, Direction::Read, context, |seen| {
            if descriptor.may_skip() && gate.is_drained(seen) {
                return Err(ErrorKind::WouldBlock.into());
            }
            match descriptor.attempt(Direction::Read, &mut receive)? {
                // `close` can look like the end of the stream, which must not pass for a whole one.
                0 => gate.check_open()?,
                count if count < room => {
                    gate.mark_drained(seen);
                    return Ok(count);
                }
                count => return Ok(count),
            }
            Ok(0)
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
        mut call: impl FnMut(Snapshot) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        let (gate, pending) = (descriptor.gate(), &mut self.directions[direction as usize]);
        if self.ready_in_a_row == BUDGET {
            self.ready_in_a_row = 0;
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        loop {
            let seen = gate.snapshot(direction);
            gate.check()?;
            if pending.since != Some(seen) {
                match call(seen) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    result => {
                        self.ready_in_a_row += 1;
                        return Poll::Ready(result.map_err(|error| gate.blame(error)));
                    }
                }
            }
            if pending.watch(descriptor, direction, seen, context.waker())?
                && pending.poll_deadline(gate.deadline(), context).is_pending()
            {
                self.ready_in_a_row = 0;
                return Poll::Pending;
            }
        }
    }

    /// Takes the wakers out of the descriptor, which may outlive the future.
    pub fn stop(&mut self, gate: &Gate) {
        for direction in [Direction::Read, Direction::Write] {
            let pending = &mut self.directions[direction as usize];
            if pending.since.take().is_some() {
                gate.readiness().unwatch(pending.key.unwrap());
            }
        }
    }
}

impl Pending {
    /// Returns false if there has been an event since `seen`.
    fn watch<T: Stream>(
        &mut self,
        descriptor: &Descriptor<T>,
        direction: Direction,
        seen: Snapshot,
        waker: &Waker,
    ) -> io::Result<bool> {
        let readiness = descriptor.gate().readiness();
        let is_same = self.waker.as_ref().is_some_and(|last| last.will_wake(waker));
        if self.since == Some(seen) {
            if is_same {
                return Ok(true);
            }
            readiness.unwatch(self.key.unwrap());
        }
        if !is_same {
            self.waker = Some(waker.clone());
        }
        self.since = None;
        readiness
            .register(descriptor.fd(), default_runtime)
            .map_err(|error| descriptor.gate().blame(error))?;
        self.key = readiness.watch(direction, seen, waker.clone());
        let listed = self.key.is_some();
        self.since = listed.then_some(seen);
        Ok(listed)
    }

    #[inline]
    fn poll_deadline(&mut self, deadline: Option<Instant>, context: &mut Context<'_>) -> Poll<()> {
        self.timer.take_if(|(set_for, _)| Some(*set_for) != deadline);
        let Some(deadline) = deadline else { return Poll::Pending };
        let sleep = async move { _ = gmp_sync::chan::at(deadline).recv_async().await };
        let poll = self.timer.get_or_insert_with(|| (deadline, Box::pin(sleep))).1.as_mut().poll(context);
        self.timer.take_if(|_| poll.is_ready());
        poll
    }
}

/// Starts the default runtime, and with the goroutine a thread that goes on to sleep in its poller.
#[cold]
fn default_runtime() -> io::Result<RuntimeId> {
    static DEFAULT: OnceLock<RuntimeId> = OnceLock::new();
    if let Some(id) = DEFAULT.get() {
        return Ok(*id);
    }
    let id = gmp_core::SpawnOptions::default().spawn(RuntimeId::current)?.join().ok().flatten();
    let id = id.ok_or_else(|| io::Error::other("the default runtime cannot run a goroutine"))?;
    Ok(*DEFAULT.get_or_init(|| id))
}
