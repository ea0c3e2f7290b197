//! A channel's state, and every step that changes it. Each step is one round of one lock.
//!
//! There is one flavour: a buffer, which may have no capacity or no limit, and queues of waiters. Whoever
//! arrives second does the work of both. A sender writes straight into a waiting receiver's slot; a
//! receiver that makes room moves the first waiting sender's message into it. So the one woken has
//! nothing left to do, and waiters are served in order. Receivers wait only while the buffer is empty.
//!
//! # Slots
//!
//! Beyond the buffer's fast path, a message stays in its caller's *slot*, an `Option<T>`, and each step is lent that
//! slot. Passing the message by value, inside results that hold it at different offsets, makes LLVM split it into its
//! single bytes, and a user's build then takes minutes. `benches/build-time` watches for that.
//!
//! # Sending from a select
//!
//! A send arm's value is computed only after the arm is chosen, by user code that may wait or panic. So
//! the arm first gets a [`Promise`], and later fulfils or withdraws it:
//!
//! | promise | holds | fulfilled | withdrawn |
//! |---|---|---|---|
//! | room | a place in the buffer | an ordinary send that cannot be refused for room | the next sender gets it |
//! | a pairing | one receiver, in [`QueueKind::Matched`] | into that receiver's slot | that receiver starts again |
//!
//! A promise is a number and not a pointer, so one that is forgotten, or outlives its receiver, cannot
//! dangle. If the receiver has gone (a dropped future or an abandoned goroutine), the message
//! stays in the buffer, over capacity.
//!
//! Promised room makes the buffer full before the message is there. So that nobody finds the channel first full
//! and then empty, a receiver that would give up waits for the message, for up to [`VALUE_WAIT`].

use super::clock::Clock;
use super::limit::WaitLimit;
use super::readiness::ReadyCount;
use super::ring::Ring;
use super::waiter::{ChannelSide, ChannelWakeup, Promise, QueueKind, Taken, WaiterQueues};
use crate::tuning::VALUE_WAIT;
use crate::wait_queue::DeferredWakeups;
use crate::wait_queue::lock::{ShortLock, ShortLockGuard};
use gmp_core::parking::{self, Ticket};
use gmp_core::shim::{AtomicBool, Ordering};
use std::time::Instant;

/// The capacity of a channel without a limit.
pub(super) const UNBOUNDED: usize = usize::MAX;

/// Why a channel has not taken a message.
#[derive(Clone, Copy)]
pub(super) enum Refusal {
    Full,
    Closed,
}

pub(super) struct Channel<T> {
    state: ShortLock<ChannelState<T>>,
    /// Whether the last holder of the lock left nothing for a receiver. It lets any number of cores poll
    /// a quiet channel, such as a context's, without writing to it. It is released and acquired, so that a select
    /// which finds the channel drained also sees the counts of channels that the same thread filled before.
    quiet: AtomicBool,
    /// By [`ChannelSide`].
    readiness: [ReadyCount; 2],
    pub(super) capacity: usize,
    /// When the channel closes by itself.
    closes_at: Option<Instant>,
}

struct ChannelState<T> {
    buffer: Ring<T>,
    /// How many places in the buffer are promised.
    promised: usize,
    /// A receiver has waited [`VALUE_WAIT`] in vain since a promise last ended, so others need not.
    promise_is_late: bool,
    closed: bool,
    /// Whether [`Channel::readiness`] is kept up to date.
    counts_readiness: bool,
    queues: WaiterQueues<T>,
    clock: Option<Box<Clock<T>>>,
}

impl<T> Channel<T> {
    pub(super) fn new(buffer: Ring<T>, capacity: usize, closes_at: Option<Instant>) -> Self {
        let state = ChannelState {
            buffer,
            promised: 0,
            promise_is_late: false,
            closed: false,
            counts_readiness: false,
            queues: WaiterQueues::new(),
            clock: None,
        };
        let (quiet, readiness) = (AtomicBool::new(true), [ReadyCount::new(), ReadyCount::new()]);
        Self { state: ShortLock::new(state), quiet, readiness, capacity, closes_at }
    }

    #[inline]
    pub(super) fn readiness(&self, side: ChannelSide) -> &ReadyCount {
        &self.readiness[side as usize]
    }

    #[inline]
    pub(super) fn lock(&self) -> ChannelGuard<'_, T> {
        self.lock_plainly().into_guard()
    }

    #[inline(always)]
    pub(super) fn lock_plainly(&self) -> PlainGuard<'_, T> {
        PlainGuard { state: self.state.lock(), channel: self }
    }

    /// True only if a receiver would find the channel empty and open.
    #[inline]
    pub(super) fn is_quiet(&self) -> bool {
        self.state.is_free() && self.quiet.load(Ordering::Acquire) && !self.has_expired()
    }

    /// The flag behind that, unless time alone can end what it says.
    #[inline]
    pub(super) fn quiet_flag(&self) -> Option<&AtomicBool> {
        self.closes_at.is_none().then_some(&self.quiet)
    }

    #[inline]
    fn has_expired(&self) -> bool {
        self.closes_at.is_some_and(|at| at <= parking::now())
    }
}

impl<T> ChannelState<T> {
    #[inline(always)]
    fn is_quiet(&self) -> bool {
        self.buffer.len() | self.promised == 0
            && self.queues.is_empty(QueueKind::Senders)
            && !self.closed
            && self.clock.is_none()
    }
}

/// A locked channel, for the steps that only move a message to or from the buffer. Those are most steps of a busy
/// channel. Unlike a [`ChannelGuard`], this stays in registers.
pub(super) struct PlainGuard<'a, T> {
    state: ShortLockGuard<'a, ChannelState<T>>,
    channel: &'a Channel<T>,
}

impl<'a, T> PlainGuard<'a, T> {
    /// Whether there is room, and a send concerns nobody else.
    #[inline(always)]
    pub(super) fn can_put(&self) -> bool {
        let state = &*self.state;
        state.buffer.len() + state.promised < self.channel.capacity
            && !(state.closed | state.counts_readiness | state.queues.has_audience(QueueKind::Receivers))
    }

    /// Sends, after [`can_put`](Self::can_put).
    #[inline(always)]
    pub(super) fn put(mut self, message: T) {
        self.state.buffer.push_back(message);
        self.channel.quiet.store(false, Ordering::Release);
    }

    /// Whether a message is buffered, and taking it concerns nobody else.
    #[inline(always)]
    pub(super) fn can_take(&self) -> bool {
        let state = &*self.state;
        state.buffer.len() > 0 && !(state.counts_readiness | state.queues.has_audience(QueueKind::Senders))
    }

    /// Receives, after [`can_take`](Self::can_take).
    #[inline(always)]
    pub(super) fn take(mut self) -> T {
        let message = self.state.buffer.pop_front().expect("a message is buffered");
        self.channel.quiet.store(self.state.is_quiet(), Ordering::Release);
        message
    }

    #[inline(always)]
    pub(super) fn channel(&self) -> &'a Channel<T> {
        self.channel
    }

    #[inline(always)]
    pub(super) fn into_guard(self) -> ChannelGuard<'a, T> {
        ChannelGuard { state: self.state, wakeups: DeferredWakeups::new(), channel: self.channel }
    }
}

/// A locked channel. Dropping it unlocks, and then wakes those whom it served.
pub(super) struct ChannelGuard<'a, T> {
    // Fields are dropped in this order.
    state: ShortLockGuard<'a, ChannelState<T>>,
    wakeups: DeferredWakeups<ChannelWakeup>,
    channel: &'a Channel<T>,
}

impl<T> Drop for ChannelGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        let state = &*self.state;
        self.channel.quiet.store(state.is_quiet(), Ordering::Release);
        if state.counts_readiness {
            self.count_readiness();
        }
        if !state.queues.is_empty(QueueKind::Watchers) {
            self.tell_watchers();
        }
    }
}

impl<'a, T> ChannelGuard<'a, T> {
    pub(super) fn channel(&self) -> &'a Channel<T> {
        self.channel
    }

    #[inline]
    pub(super) fn queues(&mut self) -> &mut WaiterQueues<T> {
        &mut self.state.queues
    }

    /// Sends `message`, if that needs no waiting.
    #[inline(always)]
    pub(super) fn put(&mut self, message: &mut Option<T>) -> Result<(), Refusal> {
        if self.state.closed {
            return Err(Refusal::Closed);
        }
        if !self.hand_over(message) {
            if !self.has_room() {
                return Err(Refusal::Full);
            }
            self.buffer(message);
        }
        Ok(())
    }

    /// Receives into the empty `slot`, if that needs no waiting.
    #[inline(always)]
    pub(super) fn take(&mut self, slot: &mut Option<T>) -> Taken {
        if self.state.buffer.len() > 0 {
            *slot = self.state.buffer.pop_front();
            self.admit_senders();
            return Taken::Message;
        }
        match self.state.queues.accept(slot, WaiterQueues::new_pairing, &mut self.wakeups) {
            Taken::Empty => {}
            taken => return taken,
        }
        if self.state.clock.is_some() || self.channel.closes_at.is_some() {
            return self.take_from_clock(slot);
        }
        if self.state.closed { Taken::Closed } else { Taken::Empty }
    }

    #[inline(never)]
    fn take_from_clock(&mut self, slot: &mut Option<T>) -> Taken {
        if let Some(clock) = &mut self.state.clock {
            *slot = clock.take();
            if slot.is_none() {
                return Taken::Empty;
            }
            self.count_tick();
            return Taken::Message;
        }
        // Other waiters need no waking at the expiry: each parks with it as its deadline.
        if self.state.closed || self.channel.has_expired() { Taken::Closed } else { Taken::Empty }
    }

    /// Returns a message that its receiver never looked at, if `slot` has one, to the head of the channel.
    pub(super) fn put_back(&mut self, slot: &mut Option<T>) {
        if slot.is_some()
            && !self.hand_over(slot)
            && let Some(message) = slot.take()
        {
            self.state.buffer.push_front(message);
        }
    }

    /// Chooses a select's send arm, if that needs no waiting.
    #[inline]
    pub(super) fn promise(&mut self) -> Option<Promise> {
        if self.state.closed {
            return Some(Promise::NOTHING);
        }
        if self.has_room() {
            self.state.promised += 1;
            return Some(Promise::ROOM);
        }
        self.state.queues.match_receiver(&mut self.wakeups)
    }

    /// Completes a select's send. Leaves `message` where it is if the channel has closed meanwhile.
    #[inline]
    pub(super) fn fulfil(&mut self, promise: Promise, message: &mut Option<T>) {
        if promise == Promise::ROOM {
            self.end_promise();
        } else if self.state.queues.hand_to_matched(promise, message, &mut self.wakeups) {
            return;
        }
        if self.state.closed {
            return;
        }
        if self.hand_over(message) { self.admit_senders() } else { self.buffer(message) }
    }

    /// Gives up a select's send.
    pub(super) fn withdraw(&mut self, promise: Promise) {
        if promise == Promise::ROOM {
            self.end_promise();
            self.admit_senders();
        } else {
            self.state.queues.retry_matched(promise, &mut self.wakeups);
        }
    }

    #[inline]
    fn end_promise(&mut self) {
        self.state.promised -= 1;
        self.state.promise_is_late = false;
    }

    /// More time for a receiver that has found the channel empty and whose `limit` has passed, if a select has room
    /// for a message that would be this receiver's.
    #[inline]
    pub(super) fn extend(&mut self, limit: WaitLimit) -> Option<WaitLimit> {
        if self.state.promised == 0 {
            return None;
        }
        self.state.promise_is_late |= matches!(limit, WaitLimit::Extended(_));
        let in_vain = self.state.promise_is_late || self.state.queues.has_peer(QueueKind::Receivers, None);
        parking::deadline_after(VALUE_WAIT).filter(|_| !in_vain).map(WaitLimit::Extended)
    }

    /// Has [`Channel::readiness`] kept up to date from this round on.
    pub(super) fn start_counting(&mut self) {
        self.state.counts_readiness = true;
    }

    #[inline(never)]
    fn count_readiness(&self) {
        let ChannelState { buffer, promised, closed, queues, clock, .. } = &*self.state;
        let can_recv = *closed || buffer.len() > 0 || !queues.is_empty(QueueKind::Senders);
        let can_send = *closed || self.has_room() || !queues.is_empty(QueueKind::Receivers);
        let is_timed = clock.is_some() || self.channel.closes_at.is_some();
        self.channel.readiness(ChannelSide::Recv).update(can_recv, *promised > 0, is_timed);
        self.channel.readiness(ChannelSide::Send).update(can_send, false, false);
    }

    /// A tick has been taken or withdrawn. It became due with no round of the lock that could have counted that.
    fn count_tick(&self) {
        if self.state.counts_readiness {
            self.channel.readiness(ChannelSide::Recv).advance();
        }
    }

    /// Whether `side` could go ahead. If not, peers whose wait is over are removed, which counts as a change.
    pub(super) fn check(&mut self, side: ChannelSide) -> bool {
        let is_ready = self.is_ready(side, None);
        if !is_ready {
            self.retry_all(if side == ChannelSide::Send { QueueKind::Receivers } else { QueueKind::Senders });
        }
        is_ready
    }

    /// Refuses all further sends, promised ones included.
    pub(super) fn close(&mut self) {
        self.state.closed = true;
        self.retry_all(QueueKind::Senders);
        self.retry_all(QueueKind::Receivers);
        self.retry_all(QueueKind::Matched);
    }

    /// Removes the first buffered message, for the caller to drop after unlocking.
    pub(super) fn discard(&mut self) -> Option<T> {
        self.state.buffer.pop_front()
    }

    /// Whether `side` could go ahead without waiting. Waiters with the ticket `own` are no peers.
    #[inline]
    pub(super) fn is_ready(&self, side: ChannelSide, own: Option<Ticket>) -> bool {
        let state = &*self.state;
        state.closed
            || match side {
                ChannelSide::Send => self.has_room() || state.queues.has_peer(QueueKind::Receivers, own),
                ChannelSide::Recv => {
                    self.len() > 0
                        || state.queues.has_peer(QueueKind::Senders, own)
                        || self.channel.has_expired()
                }
            }
    }

    /// When a receiver that is about to wait must look again by itself.
    #[inline]
    pub(super) fn next_event(&mut self) -> Option<Instant> {
        self.state.clock.as_mut().map_or(self.channel.closes_at, |clock| clock.await_next())
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.state.buffer.len() + usize::from(self.state.clock.as_ref().is_some_and(|clock| clock.is_due()))
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.state.buffer.len() + self.state.promised < self.channel.capacity
    }

    #[inline]
    fn hand_over(&mut self, message: &mut Option<T>) -> bool {
        self.state.queues.hand_over(message, &mut self.wakeups)
    }

    #[inline]
    fn buffer(&mut self, message: &mut Option<T>) {
        if let Some(message) = message.take() {
            self.state.buffer.push_back(message);
        }
    }

    /// Fills whatever room there is from the waiting senders.
    #[inline]
    fn admit_senders(&mut self) {
        while !self.state.queues.is_empty(QueueKind::Senders) && self.has_room() {
            self.admit_first_sender();
        }
    }

    #[inline(never)]
    fn admit_first_sender(&mut self) {
        let mut slot = None;
        match self.state.queues.accept(&mut slot, |_| Promise::ROOM, &mut self.wakeups) {
            Taken::Message => self.buffer(&mut slot),
            Taken::Promised(_) => self.state.promised += 1,
            Taken::Empty | Taken::Closed => {}
        }
    }

    fn retry_all(&mut self, queue: QueueKind) {
        self.state.queues.retry_all(queue, &mut self.wakeups);
    }

    #[cold]
    fn tell_watchers(&mut self) {
        for side in [ChannelSide::Send, ChannelSide::Recv] {
            if self.is_ready(side, None) {
                self.state.queues.tell_watchers(side, &mut self.wakeups);
            }
        }
    }
}

impl ChannelGuard<'_, Instant> {
    /// Replaces the schedule, and with it any tick not yet received.
    pub(super) fn set_clock(&mut self, clock: Clock<Instant>) {
        match &mut self.state.clock {
            Some(old) => **old = clock,
            none => *none = Some(Box::new(clock)),
        }
        while self.discard().is_some() {}
        self.count_tick();
        self.retry_all(QueueKind::Receivers);
        self.retry_all(QueueKind::Watchers);
    }
}
