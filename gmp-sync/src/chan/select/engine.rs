//! Choosing one of several operations.
//!
//! A select first tries its arms one at a time, each drawn at random from those not yet tried, so that every
//! ready arm is equally likely to be the first. If none is ready it stands in every arm's line with one and
//! the same ticket, and parks. Only one claim on that ticket can succeed, so only one arm is chosen.
//!
//! Go locks all the channels at once, in address order. Here only one lock is ever held: each arm is checked
//! again as it joins its line, and if it has become ready the select cancels its ticket, leaves the lines
//! and starts over. It acts on a channel only while in no line, so it cannot match itself.

use super::endpoint::{Endpoint, Joined};
use crate::abort::AbortOnUnwind;
use crate::chan::blocking::Limit;
use crate::chan::clock::earlier;
use crate::chan::error::SendError;
use crate::chan::receiver::Receiver;
use crate::chan::sender::Sender;
use crate::chan::waiter::{Line, Notify, Outcome, Promise, Side, Waiter, WaiterNode};
use gmp_core::parking::{self, Undo, UndoHook, Wait};
use std::fmt;
use std::mem::ManuallyDrop;
use std::ptr;
use std::time::Instant;

/// One arm of a select.
pub struct Case<'a> {
    pub(super) endpoint: &'a dyn Endpoint,
    pub(super) side: Side,
    /// It meets invariant 7 for the endpoint whenever a select runs.
    pub(super) slot: *mut (),
    /// Made only when the select has to wait.
    node: Option<WaiterNode>,
    /// Scratch for shuffling: the arm to try at this position.
    order: usize,
}

impl<'a> Case<'a> {
    /// An arm that receives into `slot`, or leaves it alone if the channel is disconnected.
    #[inline]
    pub fn recv<T>(receiver: &'a Receiver<T>, slot: &'a mut Option<T>) -> Self {
        Self::new(receiver, Side::Recv, ptr::from_mut(slot).cast())
    }

    /// An arm that sends. If it is chosen, a [`Permit`] must follow.
    #[inline]
    pub fn send<T>(sender: &'a Sender<T>) -> Self {
        Self::new(sender, Side::Send, ptr::null_mut())
    }

    #[inline]
    pub(super) fn new(endpoint: &'a dyn Endpoint, side: Side, slot: *mut ()) -> Self {
        Self { endpoint, side, slot, node: None, order: 0 }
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

/// Commits to one of `cases`, the first ready one if `biased`. `None` if the time runs out.
#[inline]
pub fn select(cases: &mut [Case<'_>], biased: bool, limit: Limit) -> Option<Chosen> {
    run(cases, biased, limit, false, |case| {
        // SAFETY: a case's slot suits its endpoint (invariant 7).
        unsafe { case.endpoint.attempt(case.slot) }
    })
}

/// Finds one of `cases` that is ready, and commits to nothing.
pub(super) fn ready(cases: &mut [Case<'_>], biased: bool, limit: Limit) -> Option<usize> {
    let chosen = run(cases, biased, limit, true, |case| case.endpoint.is_ready().then_some(Promise::NOTHING));
    chosen.map(|chosen| chosen.arm)
}

#[inline]
fn run(
    cases: &mut [Case<'_>],
    biased: bool,
    mut limit: Limit,
    only_watch: bool,
    attempt: impl Fn(&Case<'_>) -> Option<Promise>,
) -> Option<Chosen> {
    if let Limit::Now = limit {
        return try_each(cases, biased, &attempt).or_else(|| {
            parking::yield_point();
            None
        });
    }
    parking::yield_point();
    loop {
        if let Some(chosen) = try_each(cases, biased, &attempt) {
            return Some(chosen);
        }
        if let Some(chosen) = wait(cases, only_watch, limit.remaining()?) {
            return Some(chosen);
        }
    }
}

#[inline]
fn try_each(
    cases: &mut [Case<'_>],
    biased: bool,
    attempt: impl Fn(&Case<'_>) -> Option<Promise>,
) -> Option<Chosen> {
    let count = cases.len();
    let draw = |tried: usize| match count - tried {
        left @ 2.. if !biased => tried + parking::random(left as u32) as usize,
        _ => tried,
    };
    // A busy select ends with its first draw, which needs no shuffling.
    let first = draw(0);
    if let Some(promise) = attempt(cases.get(first)?) {
        return Some(Chosen { arm: first, promise });
    }
    cases.iter_mut().enumerate().for_each(|(arm, case)| case.order = arm);
    cases[first].order = 0;
    (1..count).find_map(|tried| {
        let drawn = draw(tried);
        let arm = cases[drawn].order;
        cases[drawn].order = cases[tried].order;
        attempt(&cases[arm]).map(|promise| Chosen { arm, promise })
    })
}

/// Waits in every line once. `None` means that the arms must be tried again.
fn wait(cases: &mut [Case<'_>], only_watch: bool, deadline: Option<Instant>) -> Option<Chosen> {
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
    for (arm, case) in cases[..joined].iter().enumerate() {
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
    for (joined, case) in cases.iter().enumerate() {
        let (endpoint, node) = (case.endpoint, case.node());
        let line = match case.side {
            _ if only_watch => Line::Watchers,
            Side::Send => Line::Senders,
            Side::Recv => Line::Receivers,
        };
        node.value.notify.set(Notify::Parked(ticket));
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
    fn undo(&self, token: u32) {
        if let (arm, Outcome::Done | Outcome::Matched) = Outcome::of(token)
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

/// A chosen send arm that awaits its value. Dropping it withdraws the send.
pub struct Permit<'a, T> {
    sender: &'a Sender<T>,
    promise: Promise,
}

impl<'a, T> Permit<'a, T> {
    /// `sender` is that of the chosen arm.
    #[inline]
    pub fn new(sender: &'a Sender<T>, chosen: Chosen) -> Self {
        Self { sender, promise: chosen.promise }
    }

    /// Completes the send.
    #[inline]
    pub fn send(self, message: T) -> Result<(), SendError<T>> {
        let this = ManuallyDrop::new(self);
        let result = this.sender.channel.lock().fulfil(this.promise, message);
        result.map_err(SendError)
    }
}

impl<T> Drop for Permit<'_, T> {
    fn drop(&mut self) {
        self.sender.channel.lock().withdraw(self.promise);
    }
}

impl fmt::Debug for Case<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("Case { .. }")
    }
}

impl<T> fmt::Debug for Permit<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("Permit { .. }")
    }
}
