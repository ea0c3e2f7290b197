//! Sending and receiving on one channel, parking if need be.

use super::clock::earlier;
use super::error::{RecvTimeoutError, SendTimeoutError, TrySendError};
use super::limit::WaitLimit;
use super::state::{Channel, ChannelGuard};
use super::waiter::{Promise, Taken};
use gmp_core::parking::Wait;
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Instant;

// Limits are lent, since copying one stalls on the store that has just made it.
impl<T> Channel<T> {
    #[inline(always)]
    pub(super) fn send(&self, mut message: T, limit: &mut WaitLimit) -> Result<(), SendTimeoutError<T>> {
        loop {
            let limit = &mut *limit;
            match self.attempt_or_park_sender(
                message,
                #[inline(always)]
                move |guard, message| attempt_send(guard, message, limit),
            ) {
                Break(result) => return result,
                Continue(None) => return Ok(()),
                Continue(Some(unsent)) => message = unsent,
            }
        }
    }

    /// Even with `WaitLimit::Now` this parks if it meets a select that has yet to compute its value.
    /// If it `may_extend` its limit, it also waits a while for a select that has reserved room in the buffer.
    #[inline(always)]
    pub(super) fn recv(&self, limit: &mut WaitLimit, may_extend: bool) -> Result<T, RecvTimeoutError> {
        loop {
            match self.attempt_or_park_receiver(
                #[inline(always)]
                |guard| attempt_recv(guard, limit, may_extend),
            ) {
                Break(result) => return result,
                Continue(Some(message)) => return Ok(message),
                Continue(None) => {}
            }
        }
    }
}

/// Breaks with the result, or continues with the message and the deadline to park with.
#[inline(always)]
fn attempt_send<T>(
    guard: &mut ChannelGuard<'_, T>,
    message: T,
    limit: &mut WaitLimit,
) -> ControlFlow<Result<(), SendTimeoutError<T>>, (T, Option<Instant>)> {
    match guard.put(message) {
        Ok(()) => Break(Ok(())),
        Err(TrySendError::Disconnected(unsent)) => Break(Err(SendTimeoutError::Disconnected(unsent))),
        Err(TrySendError::Full(unsent)) => match limit.remaining() {
            Some(deadline) => Continue((unsent, deadline)),
            None => Break(Err(SendTimeoutError::Timeout(unsent))),
        },
    }
}

/// Breaks with the result, or continues with the pairing and the deadline to park with.
#[inline(always)]
fn attempt_recv<T>(
    guard: &mut ChannelGuard<'_, T>,
    limit: &mut WaitLimit,
    may_extend: bool,
) -> ControlFlow<Result<T, RecvTimeoutError>, (Promise, Option<Instant>)> {
    let wait = match guard.take() {
        Taken::Message(message) => return Break(Ok(message)),
        Taken::Closed => return Break(Err(RecvTimeoutError::Disconnected)),
        Taken::Promised(pairing) => Some((pairing, None)),
        Taken::Empty => {
            let mut deadline = limit.remaining();
            if deadline.is_none()
                && may_extend
                && let Some(extended) = guard.extend(*limit)
            {
                *limit = extended;
                deadline = limit.remaining();
            }
            deadline.map(|until| (Promise::NOTHING, earlier(until, guard.next_event())))
        }
    };
    wait.map_or(Break(Err(RecvTimeoutError::Timeout)), Continue)
}

/// Receives from a channel on which nothing ever happens.
pub(super) fn recv_never(limit: &mut WaitLimit) -> RecvTimeoutError {
    while let Some(deadline) = limit.remaining() {
        Wait::new().park(&"chan receive (never)", deadline);
    }
    RecvTimeoutError::Timeout
}
