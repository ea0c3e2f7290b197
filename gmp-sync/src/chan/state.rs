//! A channel's state, and every step that changes it. Each step is one round of one lock.
//!
//! There is one flavour: a buffer, which may have no capacity or no limit, and lines of waiters. Whoever
//! arrives second does the work of both. A sender writes straight into a waiting receiver's slot; a
//! receiver that makes room moves the first waiting sender's message into it. So the one woken has
//! nothing left to do, and waiters are served in order. Receivers wait only while the buffer is empty.
//!
//! A message moves *before* the claim that wakes its waiter, and moves back if the claim fails. The claim
//! is the one point at which a select commits to an arm, and at which a message beats a timeout.
//!
//! # Sending from a select
//!
//! A send arm's value is computed only after the arm is chosen, by user code that may wait or panic. So
//! the arm first gets a [`Promise`], and later fulfils or withdraws it:
//!
//! | promise | holds | fulfilled | withdrawn |
//! |---|---|---|---|
//! | room | a place in the buffer | an ordinary send that cannot be refused for room | the next sender gets it |
//! | a pairing | one receiver, in [`Line::Matched`] | into that receiver's slot | that receiver starts again |
//!
//! A promise is a number and not a pointer, so one that is forgotten, or outlives its receiver, cannot
//! dangle. If the receiver has gone (a dropped future, an abandoned goroutine, or one that could not wait), the
//! message stays in the buffer, over capacity.
//!
//! Promised room makes the buffer full before the message is there. So that nobody finds the channel first full
//! and then empty, a receiver that would give up waits for the message, for up to [`VALUE_WAIT`].

use super::clock::Clock;
use super::error::TrySendError;
use super::limit::Limit;
use super::readiness::Readiness;
use super::ring::Ring;
use super::waiter::{Line, Lines, Notify, Outcome, Promise, Side, WaiterPtr, Wakeup, wake};
use crate::wait_queue::Wakeups;
use crate::wait_queue::lock::{Locked, ShortLock};
use gmp_core::parking::{self, Ticket};
use gmp_core::shim::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// Long enough for a select to be scheduled on a busy machine. A limit is needed because its value may itself be
/// waiting for the receiver.
const VALUE_WAIT: Duration = Duration::from_millis(50);

/// The capacity of a channel without a limit.
pub(super) const UNBOUNDED: usize = usize::MAX;

pub(super) struct Channel<T> {
    state: ShortLock<State<T>>,
    /// Whether the last holder of the lock left nothing for a receiver. It lets any number of cores poll
    /// a quiet channel, such as a context's, without writing to it.
    quiet: AtomicBool,
    /// By [`Side`].
    readiness: [Readiness; 2],
    pub(super) capacity: usize,
    /// When the channel closes by itself.
    closes_at: Option<Instant>,
}

struct State<T> {
    buffer: Ring<T>,
    /// How many places in the buffer are promised.
    promised: usize,
    /// A receiver has waited [`VALUE_WAIT`] in vain since a promise last ended, so others need not.
    promise_is_late: bool,
    closed: bool,
    /// Whether [`Channel::readiness`] is kept up to date.
    counts_readiness: bool,
    lines: Lines,
    clock: Option<Box<Clock<T>>>,
}

/// What a receiver finds.
pub(super) enum Taken<T> {
    Message(T),
    /// A select will send. The receiver must join [`Line::Matched`] with this before it unlocks.
    Promised(Promise),
    Empty,
    Closed,
}

impl<T> Channel<T> {
    pub(super) fn new(buffer: Ring<T>, capacity: usize, closes_at: Option<Instant>) -> Self {
        let state = State {
            buffer,
            promised: 0,
            promise_is_late: false,
            closed: false,
            counts_readiness: false,
            lines: Lines::new(),
            clock: None,
        };
        let (quiet, readiness) = (AtomicBool::new(true), [Readiness::new(), Readiness::new()]);
        Self { state: ShortLock::new(state), quiet, readiness, capacity, closes_at }
    }

    #[inline]
    pub(super) fn readiness(&self, side: Side) -> &Readiness {
        &self.readiness[side as usize]
    }

    #[inline]
    pub(super) fn lock(&self) -> Guard<'_, T> {
        Guard { state: self.state.lock(), wakeups: Wakeups::new(), channel: self }
    }

    /// True only if a receiver would find the channel empty and open.
    #[inline]
    pub(super) fn is_quiet(&self) -> bool {
        self.state.is_free() && self.quiet.load(Ordering::Relaxed) && !self.has_expired()
    }

    #[inline]
    fn has_expired(&self) -> bool {
        self.closes_at.is_some_and(|at| at <= parking::now())
    }
}

/// A locked channel. Dropping it unlocks, and then wakes those whom it served.
pub(super) struct Guard<'a, T> {
    // Fields are dropped in this order.
    state: Locked<'a, State<T>>,
    wakeups: Wakeups<Wakeup>,
    channel: &'a Channel<T>,
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        let state = &*self.state;
        let quiet = state.buffer.len() | state.promised == 0
            && state.lines.is_empty(Line::Senders)
            && !state.closed
            && state.clock.is_none();
        self.channel.quiet.store(quiet, Ordering::Relaxed);
        if state.counts_readiness {
            self.count_readiness();
        }
        if !state.lines.is_empty(Line::Watchers) {
            self.tell_watchers();
        }
    }
}

/// A waiter's slot, if it has one.
///
/// # Safety
/// `node` came from a line of a `Channel<T>` that is still locked, and the result is not used once the
/// waiter is woken.
#[inline]
unsafe fn slot<'a, T>(node: WaiterPtr) -> Option<&'a mut Option<T>> {
    // SAFETY: the slot is ours (invariant 6), and of this type (invariant 7).
    unsafe { node.as_ref().value.slot.cast::<Option<T>>().as_mut() }
}

impl<'a, T> Guard<'a, T> {
    pub(super) fn channel(&self) -> &'a Channel<T> {
        self.channel
    }

    #[inline]
    pub(super) fn lines(&mut self) -> &mut Lines {
        &mut self.state.lines
    }

    /// Sends, if that needs no waiting.
    #[inline(always)]
    pub(super) fn put(&mut self, mut message: T) -> Result<(), TrySendError<T>> {
        if self.state.closed {
            return Err(TrySendError::Disconnected(message));
        }
        match self.hand_over(message) {
            Ok(()) => return Ok(()),
            Err(unwanted) => message = unwanted,
        }
        if !self.has_room() {
            return Err(TrySendError::Full(message));
        }
        self.state.buffer.push_back(message);
        Ok(())
    }

    /// Receives, if that needs no waiting.
    #[inline(always)]
    pub(super) fn take(&mut self) -> Taken<T> {
        if let Some(message) = self.state.buffer.pop_front() {
            self.admit_senders();
            return Taken::Message(message);
        }
        while let Some(sender) = self.state.lines.pop(Line::Senders) {
            // SAFETY: it has just left its line.
            match unsafe { self.accept(sender, Lines::new_pairing) } {
                Taken::Empty => {}
                taken => return taken,
            }
        }
        if self.state.clock.is_some() || self.channel.closes_at.is_some() {
            return self.take_from_clock();
        }
        if self.state.closed { Taken::Closed } else { Taken::Empty }
    }

    #[inline(never)]
    fn take_from_clock(&mut self) -> Taken<T> {
        if let Some(clock) = &mut self.state.clock {
            return clock.take().inspect(|_| self.count_tick()).map_or(Taken::Empty, Taken::Message);
        }
        // Other waiters need no waking at the expiry: each parks with it as its deadline.
        if self.state.closed || self.channel.has_expired() { Taken::Closed } else { Taken::Empty }
    }

    /// Returns a message that its receiver never looked at to the head of the channel.
    pub(super) fn put_back(&mut self, message: T) {
        if let Err(message) = self.hand_over(message) {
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
        loop {
            let receiver = self.state.lines.pop(Line::Receivers)?;
            // SAFETY: it has just left its line, and once matched it cannot go without the lock.
            unsafe {
                if wake(receiver, Outcome::Matched, &mut self.wakeups) {
                    let (waiter, pairing) = (&receiver.as_ref().value, self.state.lines.new_pairing());
                    waiter.promise.set(pairing);
                    if let Notify::Parked(_) = waiter.notify.get() {
                        waiter.notify.set(Notify::Nobody);
                    }
                    self.state.lines.join(Line::Matched, receiver);
                    return Some(pairing);
                }
            }
        }
    }

    /// Completes a select's send. Gives the message back if the channel has closed meanwhile.
    #[inline]
    pub(super) fn fulfil(&mut self, promise: Promise, mut message: T) -> Result<(), T> {
        if promise == Promise::ROOM {
            self.end_promise();
        } else if let Some(receiver) = self.pop_matched(promise) {
            // SAFETY: it has just left its line.
            match unsafe { self.deliver(receiver, message) } {
                Ok(()) => return Ok(()),
                Err(unwanted) => message = unwanted,
            }
        }
        if self.state.closed {
            return Err(message);
        }
        match self.hand_over(message) {
            Ok(()) => self.admit_senders(),
            Err(message) => self.state.buffer.push_back(message),
        }
        Ok(())
    }

    /// Gives up a select's send.
    pub(super) fn withdraw(&mut self, promise: Promise) {
        if promise == Promise::ROOM {
            self.end_promise();
            self.admit_senders();
        } else if let Some(receiver) = self.pop_matched(promise) {
            // SAFETY: it has just left its line.
            unsafe { wake(receiver, Outcome::Retry, &mut self.wakeups) };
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
    pub(super) fn extend(&mut self, limit: Limit) -> Option<Limit> {
        if self.state.promised == 0 {
            return None;
        }
        self.state.promise_is_late |= matches!(limit, Limit::Extended(_));
        // The select may be bound to the thread that the caller holds.
        let in_vain = self.state.promise_is_late
            || self.state.lines.has_peer(Line::Receivers, None)
            || parking::holds_thread();
        parking::deadline_after(VALUE_WAIT).filter(|_| !in_vain).map(Limit::Extended)
    }

    /// Has [`Channel::readiness`] kept up to date from this round on.
    pub(super) fn start_counting(&mut self) {
        self.state.counts_readiness = true;
    }

    #[inline(never)]
    fn count_readiness(&self) {
        let State { buffer, promised, closed, lines, .. } = &*self.state;
        let can_recv = *closed || buffer.len() > 0 || !lines.is_empty(Line::Senders);
        let can_send = *closed || self.has_room() || !lines.is_empty(Line::Receivers);
        self.channel.readiness(Side::Recv).update(can_recv, *promised > 0);
        self.channel.readiness(Side::Send).update(can_send, false);
    }

    /// A tick has been taken or withdrawn. It became due with no round of the lock that could have counted that.
    fn count_tick(&self) {
        if self.state.counts_readiness {
            self.channel.readiness(Side::Recv).advance();
        }
    }

    /// Whether `side` could go ahead. If not, peers whose wait is over are removed, which counts as a change.
    pub(super) fn check(&mut self, side: Side) -> bool {
        let is_ready = self.is_ready(side, None);
        if !is_ready {
            self.retry_all(if side == Side::Send { Line::Receivers } else { Line::Senders });
        }
        is_ready
    }

    /// Refuses all further sends, promised ones included.
    pub(super) fn close(&mut self) {
        self.state.closed = true;
        self.retry_all(Line::Senders);
        self.retry_all(Line::Receivers);
        self.retry_all(Line::Matched);
    }

    /// Removes the first buffered message, for the caller to drop after unlocking.
    pub(super) fn discard(&mut self) -> Option<T> {
        self.state.buffer.pop_front()
    }

    /// Whether `side` could go ahead without waiting. Waiters with the ticket `own` are no peers.
    #[inline]
    pub(super) fn is_ready(&self, side: Side, own: Option<Ticket>) -> bool {
        let state = &*self.state;
        state.closed
            || match side {
                Side::Send => self.has_room() || state.lines.has_peer(Line::Receivers, own),
                Side::Recv => {
                    self.len() > 0 || state.lines.has_peer(Line::Senders, own) || self.channel.has_expired()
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

    /// Gives `message` to the first receiver that is still waiting.
    #[inline]
    fn hand_over(&mut self, mut message: T) -> Result<(), T> {
        while let Some(receiver) = self.state.lines.pop(Line::Receivers) {
            // SAFETY: it has just left its line.
            match unsafe { self.deliver(receiver, message) } {
                Ok(()) => return Ok(()),
                Err(unwanted) => message = unwanted,
            }
        }
        Err(message)
    }

    /// Fills whatever room there is from the waiting senders.
    #[inline]
    fn admit_senders(&mut self) {
        while !self.state.lines.is_empty(Line::Senders) && self.has_room() {
            self.admit_first_sender();
        }
    }

    #[inline(never)]
    fn admit_first_sender(&mut self) {
        let Some(sender) = self.state.lines.pop(Line::Senders) else { return };
        // SAFETY: it has just left its line.
        match unsafe { self.accept(sender, |_| Promise::ROOM) } {
            Taken::Message(message) => self.state.buffer.push_back(message),
            Taken::Promised(_) => self.state.promised += 1,
            Taken::Empty | Taken::Closed => {}
        }
    }

    /// Wakes `receiver` with `message`, or gives that back if its wait is over.
    ///
    /// # Safety
    /// `receiver` has left a line of this channel's receivers during this round of the lock.
    #[inline]
    unsafe fn deliver(&mut self, receiver: WaiterPtr, message: T) -> Result<(), T> {
        // SAFETY: a receiver has a slot (invariant 7). It is ours unless `wake` succeeds (invariant 6).
        unsafe {
            let slot = receiver.as_ref().value.slot.cast::<Option<T>>();
            slot.write(Some(message));
            if wake(receiver, Outcome::Done, &mut self.wakeups) {
                return Ok(());
            }
            (*slot).take().map_or(Ok(()), Err)
        }
    }

    /// Wakes `sender`, taking its message or giving it a promise. `Empty` if its wait is over.
    ///
    /// # Safety
    /// `sender` has left this channel's line of senders during this round of the lock.
    #[inline]
    unsafe fn accept(&mut self, sender: WaiterPtr, promise: impl FnOnce(&mut Lines) -> Promise) -> Taken<T> {
        // SAFETY: the waiter and its slot are ours unless `wake` succeeds (invariant 6).
        unsafe {
            let taken = slot::<T>(sender).and_then(Option::take).map_or_else(
                || {
                    let promise = promise(&mut self.state.lines);
                    sender.as_ref().value.promise.set(promise);
                    Taken::Promised(promise)
                },
                Taken::Message,
            );
            if wake(sender, Outcome::Done, &mut self.wakeups) {
                return taken;
            }
            if let (Taken::Message(message), Some(slot)) = (taken, slot(sender)) {
                *slot = Some(message);
            }
            Taken::Empty
        }
    }

    fn pop_matched(&mut self, pairing: Promise) -> Option<WaiterPtr> {
        self.state.lines.pop_if(Line::Matched, |receiver| receiver.promise.get() == pairing)
    }

    fn retry_all(&mut self, line: Line) {
        while let Some(waiter) = self.state.lines.pop(line) {
            // SAFETY: it has just left its line.
            unsafe { wake(waiter, Outcome::Retry, &mut self.wakeups) };
        }
    }

    #[cold]
    fn tell_watchers(&mut self) {
        for side in [Side::Send, Side::Recv] {
            if self.is_ready(side, None) {
                while let Some(watcher) =
                    self.state.lines.pop_if(Line::Watchers, |watcher| watcher.side == side)
                {
                    // SAFETY: it has just left its line.
                    unsafe { wake(watcher, Outcome::Done, &mut self.wakeups) };
                }
            }
        }
    }
}

impl Guard<'_, Instant> {
    /// Replaces the schedule, and with it any tick not yet received.
    pub(super) fn set_clock(&mut self, clock: Clock<Instant>) {
        match &mut self.state.clock {
            Some(old) => **old = clock,
            none => *none = Some(Box::new(clock)),
        }
        while self.discard().is_some() {}
        self.count_tick();
        self.retry_all(Line::Receivers);
        self.retry_all(Line::Watchers);
    }
}
