//! The arms of a select with their message types erased, and waiting for all of them at once.
//!
//! Invariant 9: whenever a select runs, a [`Case`]'s slot meets invariant 7 for its endpoint.

use crate::chan::clock::earlier;
use crate::chan::error::TryRecvError;
use crate::chan::limit::WaitLimit;
use crate::chan::readiness::{CountSum, ReadyCount};
use crate::chan::receiver::Receiver;
use crate::chan::sender::Sender;
use crate::chan::state::Channel;
use crate::chan::waiter::{ChannelSide, ChannelWaiter, Notify, Promise, QueueKind, WaiterNode, WakeReason};
use gmp_core::parking::{AbortOnUnwind, Ticket, Undo, UndoHook, Wait};
use gmp_core::shim::{AtomicBool, Ordering};
use std::fmt;
use std::ptr::{self, NonNull};
use std::time::Instant;

/// One arm of a select.
pub struct Case<'a> {
    endpoint: &'a dyn Endpoint,
    side: ChannelSide,
    slot: *mut (),
    /// Made only when the select has to wait.
    node: Option<WaiterNode>,
    readiness: Option<&'a ReadyCount>,
    quiet: Option<&'a AtomicBool>,
    /// The arm that was tried at this position. Over all cases it is a permutation by the time the select waits.
    pub(super) order: usize,
}

impl<'a> Case<'a> {
    /// An arm that receives into `slot`, or leaves it alone if the channel is disconnected.
    #[inline]
    pub fn recv<T>(receiver: &'a Receiver<T>, slot: &'a mut Option<T>) -> Self {
        Self::new(receiver, ChannelSide::Recv, ptr::from_mut(slot).cast())
    }

    /// An arm that sends. If it is chosen, a [`ChosenSend`](super::engine::ChosenSend) must follow.
    #[inline]
    pub fn send<T>(sender: &'a Sender<T>) -> Self {
        Self::new(sender, ChannelSide::Send, ptr::null_mut())
    }

    #[inline]
    fn new(endpoint: &'a dyn Endpoint, side: ChannelSide, slot: *mut ()) -> Self {
        Self {
            endpoint,
            side,
            slot,
            node: None,
            readiness: endpoint.readiness(),
            quiet: endpoint.quiet_flag(),
            order: 0,
        }
    }

    /// # Safety
    /// A receive arm gets its [slot](Self::set_slot) before any select that may commit to it.
    pub(super) unsafe fn without_slot(endpoint: &'a dyn Endpoint, side: ChannelSide) -> Self {
        Self::new(endpoint, side, ptr::null_mut())
    }

    /// # Safety
    /// `slot` meets invariant 7 for the endpoint until the next select has returned.
    #[inline]
    pub(super) unsafe fn set_slot(&mut self, slot: *mut ()) {
        self.slot = slot;
    }

    #[inline]
    pub(super) fn endpoint(&self) -> &'a dyn Endpoint {
        self.endpoint
    }

    pub(super) fn side(&self) -> ChannelSide {
        self.side
    }

    /// If so, it was not ready a moment ago.
    #[inline]
    pub(super) fn is_quiet(&self) -> bool {
        self.quiet.is_some_and(|quiet| quiet.load(Ordering::Relaxed))
    }

    /// Commits to the operation if it is ready.
    #[inline]
    pub(super) fn attempt(&self) -> Option<Promise> {
        // SAFETY: invariant 9.
        unsafe { self.endpoint.attempt(self.slot) }
    }

    #[inline]
    pub(super) fn reading(&self) -> CountSum {
        let Some(readiness) = self.readiness else { return CountSum::default() };
        loop {
            match readiness.read() {
                Some(reading) => return reading,
                None => self.endpoint.start_counting(),
            }
        }
    }

    #[inline]
    fn node(&self) -> &WaiterNode {
        self.node.as_ref().expect("a waiting select has its nodes")
    }
}

/// The arm to which a select has committed.
#[derive(Debug)]
pub struct Chosen {
    /// Its position among the cases.
    pub arm: usize,
    pub(super) promise: Promise,
}

/// Waits in every queue once. `None` means that the arms must be tried again.
///
/// It joins in the order in which the arms were tried, since of two arms on one channel the first to join is served.
pub(super) fn wait(cases: &mut [Case<'_>], only_watch: bool, deadline: Option<Instant>) -> Option<Chosen> {
    assert!(
        cases.len() <= WakeReason::MAX_ARMS,
        "a select can wait for at most {} operations",
        WakeReason::MAX_ARMS
    );
    for (case, arm) in cases.iter_mut().zip(0..) {
        case.node.insert(ChannelWaiter::node(case.side, case.slot, Notify::Nobody)).value.arm = arm;
    }
    let (cases, linked) = (&*cases, AbortOnUnwind);
    let (joined, token) = join_and_park(cases, only_watch, deadline);
    let woken = token.map(WakeReason::of);
    for arm in cases[..joined].iter().map(|case| case.order) {
        let case = &cases[arm];
        if woken.is_none_or(|(winner, _)| arm != winner) {
            // SAFETY: this is the endpoint whose queue the node joined.
            unsafe { case.endpoint.leave(case.node()) };
        }
    }
    let committed = woken.filter(|&(arm, outcome)| match outcome {
        WakeReason::Done => true,
        // SAFETY: this is the endpoint whose queue the node joined.
        WakeReason::Matched => unsafe { cases[arm].endpoint.await_promise(cases[arm].node()) },
        WakeReason::Retry => false,
    });
    linked.defuse();
    committed.map(|(arm, _)| Chosen { arm, promise: cases[arm].node().value.promise.get() })
}

/// Gives how many cases joined a queue, which the caller must see out of it, and the token that woke it.
#[inline]
fn join_and_park(
    cases: &[Case<'_>],
    only_watch: bool,
    mut deadline: Option<Instant>,
) -> (usize, Option<u32>) {
    let wait = Wait::new();
    let ticket = wait.ticket();
    for (joined, case) in cases.iter().map(|case| &cases[case.order]).enumerate() {
        let (endpoint, node) = (case.endpoint, case.node());
        let queue = match case.side {
            _ if only_watch => QueueKind::Watchers,
            ChannelSide::Send => QueueKind::Senders,
            ChannelSide::Recv => QueueKind::Receivers,
        };
        let earlier_notify = node.value.notify.replace(Notify::Parked(ticket));
        assert!(matches!(earlier_notify, Notify::Nobody), "a select's order names an arm twice");
        // SAFETY: the slot suits the endpoint (invariant 7), and `wait` does not return before each node is
        // out of its queue (invariant 6).
        match unsafe { endpoint.join(queue, node, ticket) } {
            Joined::Until(next_event) => deadline = earlier(deadline, next_event),
            Joined::Ready => return (joined, wait.cancel()),
        }
    }
    let committing = Committing(if only_watch { &[] } else { cases });
    (cases.len(), wait.park_or(&UndoHook::new(committing), &"select", deadline))
}

/// The cases to which a claim can commit a parked select.
struct Committing<'a>(&'a [Case<'a>]);

// SAFETY: another thread uses a case only once the select will never run, and only moves its message
// back to its own channel. It never looks at it or drops it, so that need not be `Send`.
unsafe impl Sync for Committing<'_> {}

impl Undo for Committing<'_> {
    fn undo(&self, token: Option<u32>) {
        if let Some((arm, WakeReason::Done | WakeReason::Matched)) = token.map(WakeReason::of)
            && let Some(case) = self.0.get(arm)
        {
            let (endpoint, node) = (case.endpoint, case.node());
            // SAFETY: this is the endpoint whose queue the node joined, and the slot suits it (invariant 7).
            unsafe {
                endpoint.leave(node);
                endpoint.undo(node.value.slot, node.value.promise.get());
            }
        }
    }
}

impl fmt::Debug for Case<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("Case { .. }")
    }
}

/// What came of trying to join a queue.
pub(super) enum Joined {
    /// It did not join, because the operation can go ahead.
    Ready,
    /// It is waiting, and must look again by itself at this time.
    Until(Option<Instant>),
}

/// What a select needs of a sender or a receiver.
///
/// In each unsafe method, a slot (a node's too) must meet invariant 7 for this channel, and a node must be
/// in no queue of another.
pub(super) trait Endpoint {
    fn is_ready(&self) -> bool;

    /// `None` if it can never be ready.
    fn readiness(&self) -> Option<&ReadyCount>;

    /// A flag that is set only while it is not ready, if it has one.
    fn quiet_flag(&self) -> Option<&AtomicBool> {
        None
    }

    fn start_counting(&self);

    /// See [`ChannelGuard::extend`](crate::chan::state::ChannelGuard::extend).
    fn extend(&self, _limit: WaitLimit) -> Option<WaitLimit> {
        None
    }

    /// Commits to the operation if it is ready. A receiver fills `slot`, unless it is disconnected.
    unsafe fn attempt(&self, slot: *mut ()) -> Option<Promise>;

    /// Puts `node` in `queue`, unless the operation is ready. The node must keep to invariant 6.
    unsafe fn join(&self, queue: QueueKind, node: &WaiterNode, own: Ticket) -> Joined;

    unsafe fn leave(&self, node: &WaiterNode);

    /// Waits until a matched receiver is out of its queue, and says whether it got its message.
    unsafe fn await_promise(&self, _node: &WaiterNode) -> bool {
        unreachable!("only a receiver is matched")
    }

    /// Undoes a commitment, leaving `slot` empty.
    unsafe fn undo(&self, slot: *mut (), promise: Promise);
}

/// # Safety
/// As for [`Endpoint::join`].
#[inline]
unsafe fn join<T>(channel: &Channel<T>, queue: QueueKind, node: &WaiterNode, own: Ticket) -> Joined {
    let mut guard = channel.lock();
    if guard.is_ready(node.value.side, Some(own)) {
        return Joined::Ready;
    }
    // SAFETY: the caller vouches for the node.
    unsafe { guard.queues().join(queue, NonNull::from(node)) };
    Joined::Until(guard.next_event())
}

impl<T> Endpoint for Sender<T> {
    fn is_ready(&self) -> bool {
        self.channel.lock().check(ChannelSide::Send)
    }

    #[inline]
    fn readiness(&self) -> Option<&ReadyCount> {
        Some(self.channel.readiness(ChannelSide::Send))
    }

    fn start_counting(&self) {
        self.channel.lock().start_counting();
    }

    unsafe fn attempt(&self, _: *mut ()) -> Option<Promise> {
        self.channel.lock().promise()
    }

    unsafe fn join(&self, queue: QueueKind, node: &WaiterNode, own: Ticket) -> Joined {
        // SAFETY: the caller vouches for the node.
        unsafe { join(&self.channel, queue, node, own) }
    }

    unsafe fn leave(&self, node: &WaiterNode) {
        // SAFETY: the caller vouches for the node.
        unsafe { self.channel.leave(node) };
    }

    unsafe fn undo(&self, _: *mut (), promise: Promise) {
        self.channel.lock().withdraw(promise);
    }
}

impl<T> Endpoint for Receiver<T> {
    fn is_ready(&self) -> bool {
        self.channel
            .as_ref()
            .is_some_and(|channel| !channel.is_quiet() && channel.lock().check(ChannelSide::Recv))
    }

    #[inline]
    fn readiness(&self) -> Option<&ReadyCount> {
        Some(self.channel.as_ref()?.readiness(ChannelSide::Recv))
    }

    fn start_counting(&self) {
        self.channel.as_ref().inspect(|channel| channel.lock().start_counting());
    }

    #[inline]
    fn quiet_flag(&self) -> Option<&AtomicBool> {
        self.channel.as_ref()?.quiet_flag()
    }

    fn extend(&self, limit: WaitLimit) -> Option<WaitLimit> {
        self.channel.as_ref()?.lock().extend(limit)
    }

    unsafe fn attempt(&self, slot: *mut ()) -> Option<Promise> {
        match self.poll(false) {
            // SAFETY: the slot is of this type (invariant 7), and in no queue.
            Ok(message) => unsafe { slot.cast::<Option<T>>().write(Some(message)) },
            Err(TryRecvError::Disconnected) => {}
            Err(TryRecvError::Empty) => return None,
        }
        Some(Promise::NOTHING)
    }

    unsafe fn join(&self, queue: QueueKind, node: &WaiterNode, own: Ticket) -> Joined {
        // SAFETY: the caller vouches for the node.
        self.channel
            .as_ref()
            .map_or(Joined::Until(None), |channel| unsafe { join(channel, queue, node, own) })
    }

    unsafe fn leave(&self, node: &WaiterNode) {
        if let Some(channel) = &self.channel {
            // SAFETY: the caller vouches for the node.
            unsafe { channel.leave(node) };
        }
    }

    unsafe fn await_promise(&self, node: &WaiterNode) -> bool {
        if let Some(channel) = &self.channel {
            // SAFETY: the caller vouches for the node.
            unsafe { channel.await_promise(node) };
        }
        // SAFETY: the slot is of this type (invariant 7), and once dequeued it is ours (invariant 6).
        unsafe { (*node.value.slot.cast::<Option<T>>()).is_some() }
    }

    unsafe fn undo(&self, slot: *mut (), _: Promise) {
        if let Some(channel) = &self.channel {
            // SAFETY: the slot is of this type (invariant 7), and in no queue.
            channel.lock().put_back(unsafe { &mut *slot.cast() });
        }
    }
}
