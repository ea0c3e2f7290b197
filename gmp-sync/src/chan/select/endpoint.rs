//! What a select needs of a sender or a receiver, with the message type erased.

use super::parcel::Parcel;
use crate::chan::error::TryRecvError;
use crate::chan::limit::Limit;
use crate::chan::readiness::Readiness;
use crate::chan::receiver::Receiver;
use crate::chan::sender::Sender;
use crate::chan::state::Channel;
use crate::chan::waiter::{Line, Promise, Side, WaiterNode};
use gmp_core::parking::Ticket;
use std::ptr::NonNull;
use std::time::Instant;

/// What came of trying to stand in line.
pub(super) enum Joined {
    /// It did not join, because the operation can go ahead.
    Ready,
    /// It is waiting, and must look again by itself at this time.
    Until(Option<Instant>),
}

/// In each unsafe method, a slot (a node's too) must meet invariant 7 for this channel, and a node must be
/// in no line of another.
pub(super) trait Endpoint {
    fn is_ready(&self) -> bool;

    /// `None` if it can never be ready.
    fn readiness(&self) -> Option<&Readiness>;

    fn start_counting(&self);

    /// See [`Guard::extend`](crate::chan::state::Guard::extend).
    fn extend(&self, _limit: Limit) -> Option<Limit> {
        None
    }

    /// Commits to the operation if it is ready. A receiver fills `slot`, unless it is disconnected.
    unsafe fn attempt(&self, slot: *mut ()) -> Option<Promise>;

    /// Puts `node` in `line`, unless the operation is ready. The node must keep to invariant 6.
    unsafe fn join(&self, line: Line, node: &WaiterNode, own: Ticket) -> Joined;

    unsafe fn leave(&self, node: &WaiterNode);

    /// Waits until a matched receiver is out of line, and says whether it got its message.
    unsafe fn await_promise(&self, _node: &WaiterNode) -> bool {
        unreachable!("only a receiver is matched")
    }

    /// Undoes a commitment, leaving `slot` empty.
    unsafe fn undo(&self, slot: *mut (), promise: Promise);

    /// An empty slot for this endpoint.
    fn parcel(&self) -> Parcel;
}

/// # Safety
/// As for [`Endpoint::join`].
#[inline]
unsafe fn join<T>(channel: &Channel<T>, line: Line, node: &WaiterNode, own: Ticket) -> Joined {
    let mut guard = channel.lock();
    if guard.is_ready(node.value.side, Some(own)) {
        return Joined::Ready;
    }
    // SAFETY: the caller vouches for the node.
    unsafe { guard.lines().join(line, NonNull::from(node)) };
    Joined::Until(guard.next_event())
}

impl<T> Endpoint for Sender<T> {
    fn is_ready(&self) -> bool {
        self.channel.lock().check(Side::Send)
    }

    #[inline]
    fn readiness(&self) -> Option<&Readiness> {
        Some(self.channel.readiness(Side::Send))
    }

    fn start_counting(&self) {
        self.channel.lock().start_counting();
    }

    unsafe fn attempt(&self, _: *mut ()) -> Option<Promise> {
        self.channel.lock().promise()
    }

    unsafe fn join(&self, line: Line, node: &WaiterNode, own: Ticket) -> Joined {
        // SAFETY: the caller vouches for the node.
        unsafe { join(&self.channel, line, node, own) }
    }

    unsafe fn leave(&self, node: &WaiterNode) {
        // SAFETY: the caller vouches for the node.
        unsafe { self.channel.leave(node) };
    }

    unsafe fn undo(&self, _: *mut (), promise: Promise) {
        self.channel.lock().withdraw(promise);
    }

    fn parcel(&self) -> Parcel {
        Parcel::Absent
    }
}

impl<T> Endpoint for Receiver<T> {
    fn is_ready(&self) -> bool {
        self.channel.as_ref().is_some_and(|channel| !channel.is_quiet() && channel.lock().check(Side::Recv))
    }

    #[inline]
    fn readiness(&self) -> Option<&Readiness> {
        Some(self.channel.as_ref()?.readiness(Side::Recv))
    }

    fn start_counting(&self) {
        self.channel.as_ref().inspect(|channel| channel.lock().start_counting());
    }

    fn extend(&self, limit: Limit) -> Option<Limit> {
        self.channel.as_ref()?.lock().extend(limit)
    }

    unsafe fn attempt(&self, slot: *mut ()) -> Option<Promise> {
        match self.poll(false) {
            // SAFETY: the slot is of this type (invariant 7), and in no line.
            Ok(message) => unsafe { slot.cast::<Option<T>>().write(Some(message)) },
            Err(TryRecvError::Disconnected) => {}
            Err(TryRecvError::Empty) => return None,
        }
        Some(Promise::NOTHING)
    }

    unsafe fn join(&self, line: Line, node: &WaiterNode, own: Ticket) -> Joined {
        // SAFETY: the caller vouches for the node.
        self.channel.as_ref().map_or(Joined::Until(None), |channel| unsafe { join(channel, line, node, own) })
    }

    unsafe fn leave(&self, node: &WaiterNode) {
        if let Some(channel) = &self.channel {
            // SAFETY: the caller vouches for the node.
            unsafe { channel.leave(node) };
        }
    }

    unsafe fn await_promise(&self, node: &WaiterNode) -> bool {
        if let Some(channel) = &self.channel {
            channel.await_promise(node);
        }
        // SAFETY: the slot is of this type (invariant 7), and out of line it is ours (invariant 6).
        unsafe { (*node.value.slot.cast::<Option<T>>()).is_some() }
    }

    unsafe fn undo(&self, slot: *mut (), _: Promise) {
        // SAFETY: the slot is of this type (invariant 7), and in no line.
        if let (Some(message), Some(channel)) = (unsafe { (*slot.cast::<Option<T>>()).take() }, &self.channel)
        {
            channel.lock().put_back(message);
        }
    }

    fn parcel(&self) -> Parcel {
        Parcel::new::<T>()
    }
}
