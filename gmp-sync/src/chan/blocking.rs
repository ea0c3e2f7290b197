//! Sending and receiving on one channel, parking if need be.

use super::clock::earlier;
use super::error::RecvTimeoutError;
use super::limit::WaitLimit;
use super::state::{Channel, ChannelGuard, PlainGuard, Refusal};
use super::waiter::{Promise, Taken};
use gmp_core::parking::Wait;
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Instant;

// Only the buffer's fast path is inlined into the caller. Limits are lent, since copying one stalls on the store that
// has just made it.
impl<T> Channel<T> {
    /// Sends `message`, or gives it to `error`. With `WaitLimit::Now` this never switches goroutines.
    #[inline(always)]
    pub(super) fn send<E>(
        &self,
        message: T,
        limit: &mut WaitLimit,
        error: impl FnOnce(Refusal, T) -> E,
    ) -> Result<(), E> {
        let plain = self.lock_plainly();
        if plain.can_put() {
            plain.put(message);
            return Ok(());
        }
        let mut slot = Some(message);
        match (send_from(plain, &mut slot, limit), slot) {
            (Err(refusal), Some(unsent)) => Err(error(refusal, unsent)),
            _ => Ok(()),
        }
    }

    /// Even with `WaitLimit::Now` this parks if it meets a select that has yet to compute its value.
    /// If it `may_extend` its limit, it also waits a while for a select that has reserved room in the buffer.
    #[inline(always)]
    pub(super) fn recv(&self, limit: &mut WaitLimit, may_extend: bool) -> Result<T, RecvTimeoutError> {
        let plain = self.lock_plainly();
        if plain.can_take() {
            return Ok(plain.take());
        }
        let mut slot = None;
        recv_into(plain, &mut slot, limit, may_extend)
            .map(|()| slot.expect("a receive fills its slot, or fails"))
    }
}

/// Empties `slot`, unless it fails.
#[inline(never)]
fn send_from<T>(
    mut plain: PlainGuard<'_, T>,
    slot: &mut Option<T>,
    limit: &mut WaitLimit,
) -> Result<(), Refusal> {
    let channel = plain.channel();
    loop {
        match plain.attempt_or_park_sender(
            slot,
            #[inline(always)]
            |guard, slot| attempt_send(guard, slot, limit),
        ) {
            Break(result) => return result,
            Continue(()) if slot.is_none() => return Ok(()),
            Continue(()) => plain = channel.lock_plainly(),
        }
    }
}

/// Fills `slot`, unless it fails.
#[inline(never)]
fn recv_into<T>(
    mut plain: PlainGuard<'_, T>,
    slot: &mut Option<T>,
    limit: &mut WaitLimit,
    may_extend: bool,
) -> Result<(), RecvTimeoutError> {
    let channel = plain.channel();
    loop {
        match plain.attempt_or_park_receiver(
            slot,
            #[inline(always)]
            |guard, slot| attempt_recv(guard, slot, limit, may_extend),
        ) {
            Break(result) => return result,
            Continue(()) if slot.is_some() => return Ok(()),
            Continue(()) => plain = channel.lock_plainly(),
        }
    }
}

/// Breaks with the result, or continues with the deadline to park with.
#[inline(always)]
fn attempt_send<T>(
    guard: &mut ChannelGuard<'_, T>,
    slot: &mut Option<T>,
    limit: &mut WaitLimit,
) -> ControlFlow<Result<(), Refusal>, Option<Instant>> {
    match guard.put(slot) {
        Err(Refusal::Full) => limit.remaining().map_or(Break(Err(Refusal::Full)), Continue),
        result => Break(result),
    }
}

/// Breaks with the result, or continues with the pairing and the deadline to park with.
#[inline(always)]
fn attempt_recv<T>(
    guard: &mut ChannelGuard<'_, T>,
    slot: &mut Option<T>,
    limit: &mut WaitLimit,
    may_extend: bool,
) -> ControlFlow<Result<(), RecvTimeoutError>, (Promise, Option<Instant>)> {
    let wait = match guard.take(slot) {
        Taken::Message => return Break(Ok(())),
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
