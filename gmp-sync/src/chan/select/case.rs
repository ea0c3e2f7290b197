//! The arms of a select, and waiting for all of them at once.

use super::endpoint::{Endpoint, Joined};
use crate::abort::AbortOnUnwind;
use crate::chan::clock::earlier;
use crate::chan::readiness::{Readiness, Reading};
use crate::chan::receiver::Receiver;
use crate::chan::sender::Sender;
use crate::chan::waiter::{Line, Notify, Outcome, Promise, Side, Waiter, WaiterNode};
use gmp_core::parking::{Undo, UndoHook, Wait};
use std::time::Instant;
use std::{fmt, ptr};

/// One arm of a select.
pub struct Case<'a> {
    pub(super) endpoint: &'a dyn Endpoint,
    pub(super) side: Side,
    /// It meets invariant 7 for the endpoint whenever a select runs.
    pub(super) slot: *mut (),
    /// Made only when the select has to wait.
    node: Option<WaiterNode>,
    readiness: Option<&'a Readiness>,
    /// The arm that was tried at this position. Over all cases it is a permutation by the time the select waits.
    pub(super) order: usize,
}

impl<'a> Case<'a> {
    /// An arm that receives into `slot`, or leaves it alone if the channel is disconnected.
    #[inline]
    pub fn recv<T>(receiver: &'a Receiver<T>, slot: &'a mut Option<T>) -> Self {
        Self::new(receiver, Side::Recv, ptr::from_mut(slot).cast())
    }

    /// An arm that sends. If it is chosen, a [`Permit`](super::engine::Permit) must follow.
    #[inline]
    pub fn send<T>(sender: &'a Sender<T>) -> Self {
        Self::new(sender, Side::Send, ptr::null_mut())
    }

    #[inline]
    pub(super) fn new(endpoint: &'a dyn Endpoint, side: Side, slot: *mut ()) -> Self {
        Self { endpoint, side, slot, node: None, readiness: endpoint.readiness(), order: 0 }
    }

    /// Commits to the operation if it is ready.
    #[inline]
    pub(super) fn attempt(&self) -> Option<Promise> {
        // SAFETY: a case's slot suits its endpoint (invariant 7).
        unsafe { self.endpoint.attempt(self.slot) }
    }

    #[inline]
    pub(super) fn reading(&self) -> Reading {
        let Some(readiness) = self.readiness else { return Reading::default() };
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

/// Waits in every line once. `None` means that the arms must be tried again.
///
/// It joins in the order in which the arms were tried, since of two arms on one channel the first to join is served.
pub(super) fn wait(cases: &mut [Case<'_>], only_watch: bool, deadline: Option<Instant>) -> Option<Chosen> {
    assert!(
        cases.len() <= Outcome::MAX_ARMS,
        "a select can wait for at most {} operations",
        Outcome::MAX_ARMS
    );
    for (case, arm) in cases.iter_mut().zip(0..) {
        case.node.insert(Waiter::node(case.side, case.slot, Notify::Nobody)).value.arm = arm;
    }
    let (cases, linked) = (&*cases, AbortOnUnwind);
    let (joined, token) = join_and_park(cases, only_watch, deadline);
    let woken = token.map(Outcome::of);
    for arm in cases[..joined].iter().map(|case| case.order) {
        let case = &cases[arm];
        if woken.is_none_or(|(winner, _)| arm != winner) {
            // SAFETY: this is the endpoint whose line the node joined.
            unsafe { case.endpoint.leave(case.node()) };
        }
    }
    let committed = woken.filter(|&(arm, outcome)| match outcome {
        Outcome::Done => true,
        // SAFETY: this is the endpoint whose line the node joined.
        Outcome::Matched => unsafe { cases[arm].endpoint.await_promise(cases[arm].node()) },
        Outcome::Retry => false,
    });
    linked.defuse();
    committed.map(|(arm, _)| Chosen { arm, promise: cases[arm].node().value.promise.get() })
}

/// Gives how many cases joined a line, which the caller must see out of it, and the token that woke it.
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
        let line = match case.side {
            _ if only_watch => Line::Watchers,
            Side::Send => Line::Senders,
            Side::Recv => Line::Receivers,
        };
        let earlier_notify = node.value.notify.replace(Notify::Parked(ticket));
        assert!(matches!(earlier_notify, Notify::Nobody), "a select's order names an arm twice");
        // SAFETY: the slot suits the endpoint (invariant 7), and `wait` does not return before each node is
        // out of line (invariant 6).
        match unsafe { endpoint.join(line, node, ticket) } {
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
        if let Some((arm, Outcome::Done | Outcome::Matched)) = token.map(Outcome::of)
            && let Some(case) = self.0.get(arm)
        {
            let (endpoint, node) = (case.endpoint, case.node());
            // SAFETY: this is the endpoint whose line the node joined, and the slot suits it (invariant 7).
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
