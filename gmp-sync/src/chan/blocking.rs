//! Sending and receiving on one channel, parking if need be.

use super::clock::earlier;
use super::error::{RecvTimeoutError, SendTimeoutError, TrySendError};
use super::limit::Limit;
use super::state::{Channel, Guard, Taken};
use super::waiter::{Line, Notify, Outcome, Promise, Side, Waiter, WaiterNode};
use crate::abort::AbortOnUnwind;
use gmp_core::parking::{self, Undo, UndoHook, Wait};
use std::borrow::Borrow;
use std::ptr::NonNull;

/// What a dump says of a matched receiver.
const AWAITING_VALUE: &str = "chan receive (a select is computing the value)";

// Each operation is one function from the lock to the park. After a switch the processor mispredicts the
// return from every frame, and moving a `Guard` to another frame stalls on the stores just made to it.
impl<T> Channel<T> {
    #[inline(always)]
    pub(super) fn send(&self, mut message: T, mut limit: Limit) -> Result<(), SendTimeoutError<T>> {
        loop {
            let (mut slot, node);
            let (queued, deadline) = {
                let mut guard = self.lock();
                let unsent = match guard.put(message) {
                    Ok(()) => return Ok(()),
                    Err(TrySendError::Disconnected(unsent)) => {
                        return Err(SendTimeoutError::Disconnected(unsent));
                    }
                    Err(TrySendError::Full(unsent)) => unsent,
                };
                let Some(deadline) = limit.remaining() else { return Err(SendTimeoutError::Timeout(unsent)) };
                slot = Some(unsent);
                node = Waiter::node(Side::Send, (&raw mut slot).cast(), Notify::Nobody);
                // SAFETY: the slot is of this channel's type (invariant 7), and is next used after the park.
                (unsafe { Queued::join(&mut guard, Line::Senders, &node) }, deadline)
            };
            queued.park(
                #[inline(always)]
                |wait| wait.park(&"chan send", deadline),
            );
            let Some(unsent) = slot else { return Ok(()) };
            message = unsent;
        }
    }

    /// Even with `Limit::Now` this parks if it meets a select that has yet to compute its value, unless
    /// that would block an M, to which the select may be bound. Then its message is left for the next receive.
    /// If it `may_extend` its limit, it also waits a while for a select that has reserved room in the buffer.
    #[inline(always)]
    pub(super) fn recv(&self, mut limit: Limit, may_extend: bool) -> Result<T, RecvTimeoutError> {
        loop {
            let (mut slot, receiving): (Option<T>, _);
            let (queued, line, deadline) = {
                let mut guard = self.lock();
                let (line, promise, deadline) = match guard.take() {
                    Taken::Message(message) => return Ok(message),
                    Taken::Closed => return Err(RecvTimeoutError::Disconnected),
                    Taken::Promised(pairing) if parking::holds_thread() => {
                        (Line::Matched, pairing, limit.remaining().ok_or(RecvTimeoutError::Timeout)?)
                    }
                    Taken::Promised(pairing) => (Line::Matched, pairing, None),
                    Taken::Empty => {
                        let Some(deadline) = limit.remaining() else {
                            let extended = if may_extend { guard.extend(limit) } else { None };
                            limit = extended.ok_or(RecvTimeoutError::Timeout)?;
                            continue;
                        };
                        (Line::Receivers, Promise::NOTHING, earlier(deadline, guard.next_event()))
                    }
                };
                slot = None;
                let node = Waiter::node(Side::Recv, (&raw mut slot).cast(), Notify::Nobody);
                node.value.promise.set(promise);
                receiving = UndoHook::new(Receiving { channel: self, node });
                // SAFETY: the slot is of this channel's type (invariant 7), and is next used after the park.
                (unsafe { Queued::join(&mut guard, line, &receiving.node) }, line, deadline)
            };
            let reason = if line == Line::Matched { &AWAITING_VALUE } else { &"chan receive" };
            queued.park(
                #[inline(always)]
                |wait| wait.park_or(&receiving, reason, deadline),
            );
            if let Some(message) = slot {
                return Ok(message);
            }
        }
    }

    /// # Safety
    /// `node` is in no line of another channel.
    pub(super) unsafe fn leave(&self, node: &WaiterNode) {
        // SAFETY: the caller vouches for the node.
        unsafe { self.lock().lines().leave(NonNull::from(node)) };
    }

    /// Waits, with no deadline, until a matched receiver's promise has been fulfilled or withdrawn.
    #[inline(never)]
    pub(super) fn await_promise(&self, node: &WaiterNode) {
        let guard = self.lock();
        if node.value.line().is_some() {
            let wait = Wait::new();
            node.value.notify.set(Notify::Parked(wait.ticket()));
            drop(guard);
            wait.park_or(&UndoHook::new(Receiving { channel: self, node }), &AWAITING_VALUE, None);
        }
    }
}

/// A parked receiver, whose node has joined a line of this channel. A plain sender needs no rescue, since a
/// claim gives it nothing.
struct Receiving<'a, T, N> {
    channel: &'a Channel<T>,
    node: N,
}

// SAFETY: another thread uses the node only under the lock (invariant 6), and only moves the message
// back to its own channel. It never looks at it or drops it, so `T` need not be `Send`.
unsafe impl<T, N> Sync for Receiving<'_, T, N> {}

impl<T, N: Borrow<WaiterNode>> Undo for Receiving<'_, T, N> {
    fn undo(&self, _: Option<u32>) {
        let (mut guard, node) = (self.channel.lock(), self.node.borrow());
        // SAFETY: the node is this channel's, and so is its slot's type (invariant 7). Out of line, the slot
        // is the receiver's, which will never run.
        let message = unsafe {
            guard.lines().leave(NonNull::from(node));
            (*node.value.slot.cast::<Option<T>>()).take()
        };
        if let Some(message) = message {
            guard.put_back(message);
        }
    }
}

/// A caller that stands in one line, and has yet to park.
struct Queued<'a, T> {
    channel: &'a Channel<T>,
    node: &'a WaiterNode,
    wait: Wait,
    linked: AbortOnUnwind,
}

impl<'a, T> Queued<'a, T> {
    /// # Safety
    /// `node` is new, its slot meets invariant 7, and nobody uses either until `park` has returned.
    #[inline(always)]
    unsafe fn join<'channel: 'a>(guard: &mut Guard<'channel, T>, line: Line, node: &'a WaiterNode) -> Self {
        let wait = Wait::new();
        node.value.notify.set(Notify::Parked(wait.ticket()));
        // SAFETY: `park` ends with the node out of line, and dropping the result aborts (invariant 6).
        unsafe { guard.lines().join(line, NonNull::from(node)) };
        Self { channel: guard.channel(), node, wait, linked: AbortOnUnwind }
    }

    /// Call after unlocking. Afterwards the slot tells whether a message has moved.
    #[inline(always)]
    fn park(self, park: impl FnOnce(Wait) -> Option<u32>) {
        match park(self.wait).map(Outcome::of) {
            Some((_, Outcome::Done | Outcome::Retry)) => {}
            Some((_, Outcome::Matched)) => self.channel.await_promise(self.node),
            // SAFETY: this is the channel whose line it joined.
            None => unsafe { self.channel.leave(self.node) },
        }
        self.linked.defuse();
    }
}

/// Receives from a channel on which nothing ever happens.
pub(super) fn recv_never(mut limit: Limit) -> RecvTimeoutError {
    while let Some(deadline) = limit.remaining() {
        Wait::new().park(&"chan receive (never)", deadline);
    }
    RecvTimeoutError::Timeout
}
