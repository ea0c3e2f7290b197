//! A channel's waiters and their queues. [`WaiterQueues`] is the safe interface through which the holder of the
//! channel's lock gives messages to waiters, takes messages from them and wakes them.
//!
//! A message moves *before* the claim that wakes its waiter, and moves back if the claim fails. The claim
//! is the one point at which a select commits to an arm, and at which a message beats a timeout.
//!
//! Invariant 6: from joining a queue until it is woken, or has left under the lock, a waiter belongs to
//! whoever holds the channel's lock, and so do its slot and its waker. A parked waiter is woken by the
//! claim on its ticket, after which it may be gone at once (invariant 4); a future looks only under the
//! lock.
//!
//! Invariant 7: a waiter's slot is null or points to an `Option<T>` of its channel's `T`. It is null
//! only for a watcher and for a select's send arm, which has no value yet.

use crate::wait_queue::list::{IntrusiveList, ListNode};
use crate::wait_queue::{DeferredWakeups, QueueEnd};
use gmp_core::parking::{Ticket, Woken};
use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::task::Waker;

pub(super) type WaiterNode = ListNode<ChannelWaiter>;
type WaiterPtr = NonNull<WaiterNode>;

/// What a waiter wants to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ChannelSide {
    Send,
    Recv,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum QueueKind {
    Senders,
    Receivers,
    /// Receivers that have been promised a value which a select has yet to compute.
    Matched,
    /// Callers of `Select::ready`, who only want to be told.
    Watchers,
}

/// How to wake a waiter.
#[derive(Clone, Copy)]
pub(super) enum Notify {
    /// It is running, and will look under the lock before it parks.
    Nobody,
    Parked(Ticket),
    Task(NonNull<Cell<Option<Waker>>>),
}

/// Why a waiter was woken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WakeReason {
    /// Its slot has been filled or emptied; or, with no slot, it has its promise or its news.
    Done,
    /// It is now in [`QueueKind::Matched`].
    Matched,
    /// Something else changed, and it must look again.
    Retry,
}

impl WakeReason {
    /// How many arms a token can tell apart.
    pub(super) const MAX_ARMS: usize = (Ticket::MAX_TOKEN >> 2) as usize;

    #[inline]
    fn token(self, arm: u32) -> u32 {
        arm << 2 | self as u32
    }

    /// The arm that was woken, and why.
    #[inline]
    pub(super) fn of(token: u32) -> (usize, Self) {
        let outcome = match token & 3 {
            0 => Self::Done,
            1 => Self::Matched,
            _ => Self::Retry,
        };
        ((token >> 2) as usize, outcome)
    }
}

/// What a select's send arm holds between being chosen and having its value: nothing, a place in the
/// buffer, or the number of its pairing with one receiver.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) struct Promise(u64);

impl Promise {
    pub(super) const NOTHING: Self = Self(0);
    pub(super) const ROOM: Self = Self(1);
}

pub(super) struct ChannelWaiter {
    pub(super) slot: *mut (),
    pub(super) notify: Cell<Notify>,
    pub(super) promise: Cell<Promise>,
    /// Its position in its select.
    pub(super) arm: u32,
    pub(super) side: ChannelSide,
    queue: Cell<Option<QueueKind>>,
}

// SAFETY: one thread at a time uses a waiter (invariant 6). The channel's own bounds cover the message.
unsafe impl Send for ChannelWaiter {}

impl ChannelWaiter {
    #[inline]
    pub(super) fn node(side: ChannelSide, slot: *mut (), notify: Notify) -> WaiterNode {
        let promise = Cell::new(Promise::NOTHING);
        ListNode::new(Self { slot, notify: Cell::new(notify), promise, arm: 0, side, queue: Cell::new(None) })
    }

    /// Which queue it is in. Ask under the lock.
    pub(super) fn queue(&self) -> Option<QueueKind> {
        self.queue.get()
    }
}

/// Wakes somebody when dropped.
pub(super) enum ChannelWakeup {
    Parked { _woken: Woken },
    Task { _waker: WakeOnDrop },
}

pub(super) struct WakeOnDrop(Option<Waker>);

impl Drop for WakeOnDrop {
    #[inline(never)]
    fn drop(&mut self) {
        if let Some(waker) = self.0.take() {
            waker.wake();
        }
    }
}

/// Wakes a waiter, once `wakeups` is dropped. False if its wait was already over.
///
/// # Safety
/// The caller took `node` from its queue under the lock that it still holds, and on `true` does not use
/// it again, unless the outcome is `Matched`: then the waiter will not leave without the lock.
#[inline(always)]
unsafe fn wake(node: WaiterPtr, outcome: WakeReason, wakeups: &mut DeferredWakeups<ChannelWakeup>) -> bool {
    // SAFETY: it is ours until it is woken (invariant 6), and this borrow ends before that.
    let (notify, arm) = unsafe { (node.as_ref().value.notify.get(), node.as_ref().value.arm) };
    match notify {
        Notify::Nobody => {}
        Notify::Parked(ticket) => match ticket.claim(outcome.token(arm)) {
            Some(woken) => wakeups.push(ChannelWakeup::Parked { _woken: woken }),
            None => return false,
        },
        // A matched future has nothing to do until the value comes.
        Notify::Task(_) if outcome == WakeReason::Matched => {}
        Notify::Task(waker) => {
            // SAFETY: a future's waker is ours while we hold the lock (invariant 6).
            let waker = unsafe { waker.as_ref() }.take();
            wake_task(waker, wakeups);
        }
    }
    true
}

#[inline(never)]
fn wake_task(waker: Option<Waker>, wakeups: &mut DeferredWakeups<ChannelWakeup>) {
    wakeups.push(ChannelWakeup::Task { _waker: WakeOnDrop(waker) });
}

/// Wakes `receiver` with `message`. False if its wait is over, and then the message stays.
///
/// # Safety
/// The caller took `receiver` from a queue of the receivers of a `WaiterQueues<T>`, under the lock that it still holds.
#[inline]
unsafe fn deliver<T>(
    receiver: WaiterPtr,
    message: &mut Option<T>,
    wakeups: &mut DeferredWakeups<ChannelWakeup>,
) -> bool {
    // SAFETY: a receiver has a slot (invariant 7). It is ours unless `wake` succeeds (invariant 6).
    unsafe {
        let slot = receiver.as_ref().value.slot.cast::<Option<T>>();
        slot.write(message.take());
        let is_woken = wake(receiver, WakeReason::Done, wakeups);
        if !is_woken {
            *message = (*slot).take();
        }
        is_woken
    }
}

/// What a receiver finds.
pub(super) enum Taken {
    /// A message, which is now in its slot.
    Message,
    /// A select will send. The receiver must join [`QueueKind::Matched`] with this before it unlocks.
    Promised(Promise),
    Empty,
    Closed,
}

/// The four queues of a channel of `T`.
pub(super) struct WaiterQueues<T> {
    lists: [IntrusiveList<ChannelWaiter>; 4],
    last_pairing: Promise,
    slots: PhantomData<fn(T) -> T>,
}

impl<T> WaiterQueues<T> {
    pub(super) const fn new() -> Self {
        Self { lists: [const { IntrusiveList::new() }; 4], last_pairing: Promise::ROOM, slots: PhantomData }
    }

    #[inline]
    pub(super) fn is_empty(&self, queue: QueueKind) -> bool {
        self.lists[queue as usize].is_empty()
    }

    /// Whether a step that serves `peers` could have somebody to wake.
    #[inline]
    pub(super) fn has_audience(&self, peers: QueueKind) -> bool {
        !self.is_empty(peers) | !self.is_empty(QueueKind::Watchers)
    }

    /// A promise unlike any other of this channel.
    pub(super) fn new_pairing(&mut self) -> Promise {
        self.last_pairing.0 += 1;
        self.last_pairing
    }

    /// # Safety
    /// `node` is in no queue, meets invariant 7, and stays in place for as long as invariant 6 says.
    #[inline]
    pub(super) unsafe fn join(&mut self, queue: QueueKind, node: WaiterPtr) {
        // SAFETY: the caller vouches for the node.
        unsafe {
            node.as_ref().value.queue.set(Some(queue));
            self.lists[queue as usize].push(QueueEnd::Back, node);
        }
    }

    /// Takes `node` out of its queue, if it is in one.
    ///
    /// # Safety
    /// `node` is alive, and in no queue of another channel.
    #[inline]
    pub(super) unsafe fn leave(&mut self, node: WaiterPtr) {
        // SAFETY: the caller vouches for the node, which records the list that it is in.
        unsafe {
            if let Some(queue) = node.as_ref().value.queue.take() {
                self.lists[queue as usize].remove(node);
            }
        }
    }

    /// Gives `message` to the first receiver that is still waiting, and says whether there was one.
    #[inline]
    pub(super) fn hand_over(
        &mut self,
        message: &mut Option<T>,
        wakeups: &mut DeferredWakeups<ChannelWakeup>,
    ) -> bool {
        while let Some(receiver) = self.pop(QueueKind::Receivers) {
            // SAFETY: it has just left its queue.
            if unsafe { deliver(receiver, message, wakeups) } {
                return true;
            }
        }
        false
    }

    /// Wakes the first sender that is still waiting, and moves its message to the empty slot `into`. A select has
    /// none yet, and gets the result of `promise`. `Empty` if no sender waits.
    #[inline]
    pub(super) fn accept(
        &mut self,
        into: &mut Option<T>,
        promise: impl Fn(&mut Self) -> Promise,
        wakeups: &mut DeferredWakeups<ChannelWakeup>,
    ) -> Taken {
        while let Some(sender) = self.pop(QueueKind::Senders) {
            // SAFETY: it has just left its queue, so it and its slot are ours unless `wake` succeeds (invariant 6).
            // The slot is null or of this type (invariant 7).
            unsafe {
                let slot = sender.as_ref().value.slot.cast::<Option<T>>();
                let taken = if slot.is_null() {
                    let promise = promise(self);
                    sender.as_ref().value.promise.set(promise);
                    Taken::Promised(promise)
                } else {
                    ptr::write(into, (*slot).take());
                    Taken::Message
                };
                if wake(sender, WakeReason::Done, wakeups) {
                    return taken;
                }
                if !slot.is_null() {
                    slot.write(into.take());
                }
            }
        }
        Taken::Empty
    }

    /// Moves the first receiver that is still waiting to [`QueueKind::Matched`], and gives the number of that pairing.
    #[inline]
    pub(super) fn match_receiver(&mut self, wakeups: &mut DeferredWakeups<ChannelWakeup>) -> Option<Promise> {
        loop {
            let receiver = self.pop(QueueKind::Receivers)?;
            // SAFETY: it has just left its queue, and once matched it cannot go without the lock.
            unsafe {
                if wake(receiver, WakeReason::Matched, wakeups) {
                    let (waiter, pairing) = (&receiver.as_ref().value, self.new_pairing());
                    waiter.promise.set(pairing);
                    if let Notify::Parked(_) = waiter.notify.get() {
                        waiter.notify.set(Notify::Nobody);
                    }
                    self.join(QueueKind::Matched, receiver);
                    return Some(pairing);
                }
            }
        }
    }

    /// Gives `message` to the receiver of `pairing`. False if that has gone.
    #[inline]
    pub(super) fn hand_to_matched(
        &mut self,
        pairing: Promise,
        message: &mut Option<T>,
        wakeups: &mut DeferredWakeups<ChannelWakeup>,
    ) -> bool {
        // SAFETY: it has just left its queue.
        self.pop_matched(pairing).is_some_and(|receiver| unsafe { deliver(receiver, message, wakeups) })
    }

    /// Has the receiver of `pairing` start again.
    pub(super) fn retry_matched(&mut self, pairing: Promise, wakeups: &mut DeferredWakeups<ChannelWakeup>) {
        if let Some(receiver) = self.pop_matched(pairing) {
            // SAFETY: it has just left its queue.
            unsafe { wake(receiver, WakeReason::Retry, wakeups) };
        }
    }

    /// Has everyone in `queue` start again.
    pub(super) fn retry_all(&mut self, queue: QueueKind, wakeups: &mut DeferredWakeups<ChannelWakeup>) {
        while let Some(waiter) = self.pop(queue) {
            // SAFETY: it has just left its queue.
            unsafe { wake(waiter, WakeReason::Retry, wakeups) };
        }
    }

    /// Wakes those who watch `side`.
    pub(super) fn tell_watchers(&mut self, side: ChannelSide, wakeups: &mut DeferredWakeups<ChannelWakeup>) {
        while let Some(watcher) = self.pop_if(QueueKind::Watchers, |watcher| watcher.side == side) {
            // SAFETY: it has just left its queue.
            unsafe { wake(watcher, WakeReason::Done, wakeups) };
        }
    }

    fn pop_matched(&mut self, pairing: Promise) -> Option<WaiterPtr> {
        self.pop_if(QueueKind::Matched, |receiver| receiver.promise.get() == pairing)
    }

    /// Takes out the first of `queue`.
    #[inline]
    fn pop(&mut self, queue: QueueKind) -> Option<WaiterPtr> {
        let list = &mut self.lists[queue as usize];
        let node = list.front()?;
        // SAFETY: it is in this list, and so alive (invariant 6).
        unsafe {
            node.as_ref().value.queue.set(None);
            list.remove(node);
        }
        Some(node)
    }

    /// Takes out the first of `queue` that is `wanted`.
    fn pop_if(&mut self, queue: QueueKind, wanted: impl Fn(&ChannelWaiter) -> bool) -> Option<WaiterPtr> {
        let node = self.find(queue, wanted)?;
        // SAFETY: it is in this queue, and so alive (invariant 6).
        unsafe { self.leave(node) };
        Some(node)
    }

    /// Whether anyone in `queue` can still be woken, other than the holder of `own`.
    #[inline]
    pub(super) fn has_peer(&self, queue: QueueKind, own: Option<Ticket>) -> bool {
        let is_peer = |waiter: &ChannelWaiter| match waiter.notify.get() {
            Notify::Parked(ticket) => Some(ticket) != own && ticket.is_waiting(),
            Notify::Nobody | Notify::Task(_) => true,
        };
        self.find(queue, is_peer).is_some()
    }

    #[inline]
    fn find(&self, queue: QueueKind, wanted: impl Fn(&ChannelWaiter) -> bool) -> Option<WaiterPtr> {
        let list = &self.lists[queue as usize];
        // SAFETY: each node comes from this list, and so is alive (invariant 6).
        unsafe {
            std::iter::successors(list.front(), |&node| list.behind(node))
                .find(|node| wanted(&node.as_ref().value))
        }
    }
}
