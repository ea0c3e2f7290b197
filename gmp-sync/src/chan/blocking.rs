//! Sending and receiving on one channel, parking if need be.

use super::clock::earlier;
use super::error::{RecvTimeoutError, SendTimeoutError, TrySendError};
use super::state::{Channel, Guard, Taken};
use super::waiter::{AbortOnUnwind, Line, Notify, Outcome, Promise, Side, Waiter, WaiterNode};
use gmp_core::parking::{self, Wait};
use std::ptr::NonNull;
use std::time::{Duration, Instant};

/// How long an operation may wait.
#[derive(Clone, Copy, Debug)]
pub enum Limit {
    /// Not at all.
    Now,
    /// This long from when it first has to, which saves reading the clock when it never does.
    After(Duration),
    /// Until then.
    At(Instant),
    /// For ever.
    Never,
}

impl Limit {
    /// The deadline for the next wait, or `None` if the time is up.
    #[inline]
    pub(super) fn remaining(&mut self) -> Option<Option<Instant>> {
        match *self {
            Self::Never => Some(None),
            Self::Now | Self::After(Duration::ZERO) => None,
            Self::At(deadline) => (Instant::now() < deadline).then_some(Some(deadline)),
            Self::After(timeout) => {
                let deadline = parking::deadline_after(timeout);
                *self = deadline.map_or(Self::Never, Self::At);
                Some(deadline)
            }
        }
    }
}

impl<T> Channel<T> {
    #[inline]
    pub(super) fn send(&self, message: T, limit: Limit) -> Result<(), SendTimeoutError<T>> {
        let mut guard = self.lock();
        match guard.put(message) {
            Ok(()) => Ok(()),
            Err(TrySendError::Disconnected(message)) => Err(SendTimeoutError::Disconnected(message)),
            Err(TrySendError::Full(message)) => self.wait_to_send(guard, message, limit),
        }
    }

    fn wait_to_send<'a>(
        &'a self,
        mut guard: Guard<'a, T>,
        mut message: T,
        mut limit: Limit,
    ) -> Result<(), SendTimeoutError<T>> {
        loop {
            let Some(deadline) = limit.remaining() else { return Err(SendTimeoutError::Timeout(message)) };
            let mut slot = Some(message);
            self.park(guard, Side::Send, &mut slot, deadline);
            let Some(unsent) = slot else { return Ok(()) };
            guard = self.lock();
            match guard.put(unsent) {
                Ok(()) => return Ok(()),
                Err(TrySendError::Disconnected(unsent)) => {
                    return Err(SendTimeoutError::Disconnected(unsent));
                }
                Err(TrySendError::Full(unsent)) => message = unsent,
            }
        }
    }

    /// Even with `Limit::Now` this parks if it meets a select that has yet to compute its value.
    #[inline]
    pub(super) fn recv(&self, mut limit: Limit) -> Result<T, RecvTimeoutError> {
        loop {
            let mut guard = self.lock();
            let mut slot = None;
            match guard.take() {
                Taken::Message(message) => return Ok(message),
                Taken::Closed => return Err(RecvTimeoutError::Disconnected),
                Taken::Promised(pairing) => self.recv_promised(guard, pairing, &mut slot),
                Taken::Empty => {
                    let deadline = limit.remaining().ok_or(RecvTimeoutError::Timeout)?;
                    let deadline = earlier(deadline, guard.next_event());
                    self.park(guard, Side::Recv, &mut slot, deadline);
                }
            }
            if let Some(message) = slot {
                return Ok(message);
            }
        }
    }

    /// Waits in line once. Afterwards `slot` tells whether the message has moved.
    #[inline]
    fn park(&self, mut guard: Guard<'_, T>, side: Side, slot: &mut Option<T>, deadline: Option<Instant>) {
        let (line, reason) = match side {
            Side::Send => (Line::Senders, &"chan send"),
            Side::Recv => (Line::Receivers, &"chan receive"),
        };
        let wait = Wait::new();
        let node = Waiter::node(side, std::ptr::from_mut(slot).cast(), Notify::Parked(wait.ticket()));
        // SAFETY: the slot is of this channel's type (invariant 7), and every arm below ends with the node
        // out of line (invariant 6).
        AbortOnUnwind::around(|| unsafe {
            guard.lines().join(line, NonNull::from(&node));
            drop(guard);
            match wait.park(reason, deadline).map(Outcome::of) {
                Some((_, Outcome::Done | Outcome::Retry)) => {}
                Some((_, Outcome::Matched)) => await_promise(self.lock(), &node),
                None => self.leave(&node),
            }
        });
    }

    /// # Safety
    /// `node` is in no line of another channel.
    pub(super) unsafe fn leave(&self, node: &WaiterNode) {
        // SAFETY: the caller vouches for the node.
        unsafe { self.lock().lines().leave(NonNull::from(node)) };
    }

    #[inline(never)]
    fn recv_promised(&self, mut guard: Guard<'_, T>, pairing: Promise, slot: &mut Option<T>) {
        let node = Waiter::node(Side::Recv, std::ptr::from_mut(slot).cast(), Notify::Nobody);
        node.value.promise.set(pairing);
        AbortOnUnwind::around(|| {
            // SAFETY: the slot is of this channel's type (invariant 7), and `await_promise` ends with the
            // node out of line (invariant 6).
            unsafe { guard.lines().join(Line::Matched, NonNull::from(&node)) };
            await_promise(guard, &node);
        });
    }
}

/// Waits, with no deadline, until a matched receiver's promise has been fulfilled or withdrawn.
#[inline(never)]
pub(super) fn await_promise<T>(guard: Guard<'_, T>, node: &WaiterNode) {
    if node.value.line().is_some() {
        let wait = Wait::new();
        node.value.notify.set(Notify::Parked(wait.ticket()));
        drop(guard);
        wait.park(&"chan receive (a select is computing the value)", None);
    }
}

/// Receives from a channel on which nothing ever happens.
pub(super) fn recv_never(mut limit: Limit) -> RecvTimeoutError {
    while let Some(deadline) = limit.remaining() {
        Wait::new().park(&"chan receive (never)", deadline);
    }
    RecvTimeoutError::Timeout
}
