//! How a goroutine, a thread or a future joins one queue of one channel, and leaves it again.
//!
//! This is the waiter's half of invariants 6 and 7 of [`waiter`](super::waiter), behind a safe interface.

use super::state::{Channel, ChannelGuard, PlainGuard};
use super::waiter::{ChannelSide, ChannelWaiter, Notify, Promise, QueueKind, WaiterNode, WakeReason};
use gmp_core::parking::{AbortOnUnwind, Undo, UndoHook, Wait};
use std::borrow::Borrow;
use std::cell::Cell;
use std::ops::ControlFlow::{self, Continue};
use std::ptr::{self, NonNull};
use std::task::Waker;
use std::time::Instant;

/// What a dump says of a matched receiver.
const AWAITING_VALUE: &str = "chan receive (a select is computing the value)";

// The guard is lent to `attempt`, so that each operation is one function from here to the park. After a switch the
// processor mispredicts the return from every frame, and moving a `ChannelGuard` to another frame stalls on the stores
// just made to it.
impl<T> PlainGuard<'_, T> {
    /// Calls `attempt` with the full `slot`. Unless that breaks, parks as a sender until the deadline that it gives, and
    /// then continues. The slot is empty if a receiver has taken the message.
    #[inline(always)]
    pub(super) fn attempt_or_park_sender<R>(
        self,
        slot: &mut Option<T>,
        attempt: impl FnOnce(&mut ChannelGuard<'_, T>, &mut Option<T>) -> ControlFlow<R, Option<Instant>>,
    ) -> ControlFlow<R> {
        let (channel, node, linked, wait, deadline);
        {
            let mut guard = self.into_guard();
            (channel, deadline) = (guard.channel(), attempt(&mut guard, slot)?);
            wait = Wait::new();
            node = ChannelWaiter::node(
                ChannelSide::Send,
                ptr::from_mut(slot).cast(),
                Notify::Parked(wait.ticket()),
            );
            linked = AbortOnUnwind;
            // SAFETY: the slot is of this channel's type (invariant 7). It is next used, and this frame can end, only
            // after `end_wait` has seen the node out of its queue (invariant 6).
            unsafe { guard.queues().join(QueueKind::Senders, NonNull::from(&node)) };
        }
        // A claim gives a sender nothing, so there is nothing to undo.
        let token = wait.park(&"chan send", deadline);
        // SAFETY: the node joined this channel.
        unsafe { channel.end_wait(&node, token) };
        linked.defuse();
        Continue(())
    }

    /// Calls `attempt` with the empty `slot`. Unless that breaks, parks as a receiver with the pairing, if any, and until
    /// the deadline that it gives, and then continues. The slot is full if a message has come.
    #[inline(always)]
    pub(super) fn attempt_or_park_receiver<R>(
        self,
        slot: &mut Option<T>,
        attempt: impl FnOnce(
            &mut ChannelGuard<'_, T>,
            &mut Option<T>,
        ) -> ControlFlow<R, (Promise, Option<Instant>)>,
    ) -> ControlFlow<R> {
        let (channel, receiving, linked, wait, pairing, deadline);
        {
            let mut guard = self.into_guard();
            (channel, (pairing, deadline)) = (guard.channel(), attempt(&mut guard, slot)?);
            wait = Wait::new();
            let node = ChannelWaiter::node(
                ChannelSide::Recv,
                ptr::from_mut(slot).cast(),
                Notify::Parked(wait.ticket()),
            );
            node.value.promise.set(pairing);
            (receiving, linked) = (UndoHook::new(Receiving { channel, node }), AbortOnUnwind);
            let queue = if pairing == Promise::NOTHING { QueueKind::Receivers } else { QueueKind::Matched };
            // SAFETY: as for a sender.
            unsafe { guard.queues().join(queue, NonNull::from(&receiving.node)) };
        }
        let reason = if pairing == Promise::NOTHING { &"chan receive" } else { &AWAITING_VALUE };
        let token = wait.park_or(&receiving, reason, deadline);
        // SAFETY: the node joined this channel.
        unsafe { channel.end_wait(&receiving.node, token) };
        linked.defuse();
        Continue(())
    }
}

impl<T> Channel<T> {
    /// Returns with `node` out of its queue, after a park that ended with `token`.
    ///
    /// # Safety
    /// `node` joined a queue of this channel.
    #[inline(always)]
    unsafe fn end_wait(&self, node: &WaiterNode, token: Option<u32>) {
        // SAFETY: the caller vouches for the node.
        unsafe {
            match token.map(WakeReason::of) {
                Some((_, WakeReason::Done | WakeReason::Retry)) => {}
                Some((_, WakeReason::Matched)) => self.await_promise(node),
                None => self.leave(node),
            }
        }
    }

    /// # Safety
    /// `node` is in no queue of another channel.
    pub(super) unsafe fn leave(&self, node: &WaiterNode) {
        // SAFETY: the caller vouches for the node.
        unsafe { self.lock().queues().leave(NonNull::from(node)) };
    }

    /// Waits, with no deadline, until a matched receiver's promise has been fulfilled or withdrawn.
    ///
    /// # Safety
    /// `node` joined this channel as a receiver.
    #[inline(never)]
    pub(super) unsafe fn await_promise(&self, node: &WaiterNode) {
        let guard = self.lock();
        if node.value.queue().is_some() {
            let wait = Wait::new();
            node.value.notify.set(Notify::Parked(wait.ticket()));
            drop(guard);
            wait.park_or(&UndoHook::new(Receiving { channel: self, node }), &AWAITING_VALUE, None);
        }
    }
}

/// A parked receiver, whose node has joined a queue of this channel.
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
        // SAFETY: the node is this channel's, and so is its slot's type (invariant 7). Once dequeued, the slot
        // is the receiver's, which will never run.
        unsafe {
            guard.queues().leave(NonNull::from(node));
            guard.put_back(&mut *node.value.slot.cast());
        }
    }
}

/// A future's place in a channel's queues. It must be [left](Self::leave), or else it leaks.
pub(super) struct FutureWaiter<'a, T> {
    channel: &'a Channel<T>,
    parts: NonNull<FutureParts<T>>,
}

struct FutureParts<T> {
    node: WaiterNode,
    slot: Cell<Option<T>>,
    waker: Cell<Option<Waker>>,
}

// SAFETY: the parts are used only under the channel's lock (invariant 6).
unsafe impl<T: Send> Send for FutureWaiter<'_, T> {}
// SAFETY: a shared `FutureWaiter` gives access to nothing.
unsafe impl<T: Send> Sync for FutureWaiter<'_, T> {}

impl<'a, T> FutureWaiter<'a, T> {
    /// Joins `queue`, with whatever `slot` holds.
    pub(super) fn join(
        guard: &mut ChannelGuard<'a, T>,
        queue: QueueKind,
        slot: &mut Option<T>,
        promise: Promise,
        waker: Waker,
    ) -> Self {
        let side = if queue == QueueKind::Senders { ChannelSide::Send } else { ChannelSide::Recv };
        let node = ChannelWaiter::node(side, ptr::null_mut(), Notify::Nobody);
        node.value.promise.set(promise);
        let parts = Box::into_raw(Box::new(FutureParts {
            node,
            slot: Cell::new(slot.take()),
            waker: Cell::new(Some(waker)),
        }));
        // SAFETY: the parts are new, the slot is of this channel's type (invariant 7), and only `leave` frees
        // them, after taking the node out of its queue (invariant 6).
        unsafe {
            (*parts).node.value.slot = (*parts).slot.as_ptr().cast();
            (*parts).node.value.notify.set(Notify::Task(NonNull::from(&(*parts).waker)));
            guard.queues().join(queue, NonNull::from(&(*parts).node));
            Self { channel: guard.channel(), parts: NonNull::new_unchecked(parts) }
        }
    }

    pub(super) fn channel(&self) -> &'a Channel<T> {
        self.channel
    }

    /// Whether it is still queued; if so, `waker` is the one that will be woken.
    pub(super) fn still_waits(&mut self, waker: &Waker) -> bool {
        let waker = waker.clone();
        let guard = self.channel.lock();
        // SAFETY: the parts live until `leave`, and we hold the lock (invariant 6).
        let parts = unsafe { self.parts.as_ref() };
        let (_dropped_unlocked, waits) =
            (parts.waker.replace(Some(waker)), parts.node.value.queue().is_some());
        drop(guard);
        waits
    }

    /// Steps out of its queue, and moves what its own slot holds to `slot`.
    pub(super) fn leave(self, slot: &mut Option<T>) {
        // SAFETY: the node joined this channel, and once dequeued the parts are ours alone (invariant 6).
        let parts = unsafe {
            self.channel.leave(&self.parts.as_ref().node);
            Box::from_raw(self.parts.as_ptr())
        };
        *slot = parts.slot.take();
    }
}
