//! The tree along which cancellation travels.
//!
//! **Ownership.** A node owns its parent and knows its children weakly. So a node lives as long as anyone can
//! observe or cancel it or a descendant, and it leaves its parent when it is cancelled or dropped.
//!
//! **Deadlines** do not travel. Each node copies the earliest one above it, and whoever looks at the node
//! consults the clock, so a context needs no timer and no runtime.
//!
//! **Ending.** The outcome is written once, under the node's lock, and the gate is closed after that. So whoever
//! finds the gate closed finds an outcome or an expired deadline. And whoever reports an outcome first closes the
//! gate, if that is still to do. Hence the two always agree.
//!
//! **Cancelling** first ends the whole subtree, and only then closes its gates and takes it apart. A second,
//! concurrent cancel therefore walks the same nodes, and neither returns while a descendant is still alive.
//!
//! Only one lock is held at a time, and no user code runs under it. Closing a gate counts as such: it calls the
//! wakers of futures, and a waker may drop a task with the contexts in it. So does letting a waiter run, since one of
//! a dropped runtime is abandoned on the spot, which wakes its joiner.

use super::ContextError;
use crate::chan::{self, Gate, Receiver};
use gmp_core::parking::{Ticket, Woken};
use std::collections::BTreeMap;
use std::error::Error;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::Instant;
use std::{mem, ptr};

pub(super) type Cause = Arc<dyn Error + Send + Sync>;

#[derive(Clone)]
pub(super) struct Outcome {
    pub(super) error: ContextError,
    pub(super) cause: Option<Cause>,
}

#[derive(Clone)]
pub(super) struct Deadline {
    pub(super) at: Instant,
    pub(super) cause: Option<Cause>,
}

pub(super) struct Node {
    parent: Option<Arc<Node>>,
    deadline: Option<Deadline>,
    outcome: OnceLock<Outcome>,
    gate: OnceLock<Gate>,
    /// The gate is closed, or will be before anyone sees it.
    announced: AtomicBool,
    dependents: Mutex<Dependents>,
}

/// Who must hear of the end. The maps are keyed by address, and shrink as entries leave.
#[derive(Default)]
struct Dependents {
    children: BTreeMap<usize, Weak<Node>>,
    waiters: BTreeMap<usize, (Ticket, u32)>,
}

impl Node {
    pub(super) fn new(parent: Option<&Arc<Node>>, deadline: Option<Deadline>) -> Arc<Node> {
        let inherited = parent.and_then(|parent| parent.deadline.as_ref());
        let deadline = match deadline {
            Some(own) if inherited.is_none_or(|inherited| own.at < inherited.at) => Some(own),
            _ => inherited.cloned(),
        };
        let node = Arc::new(Node {
            parent: parent.cloned(),
            deadline,
            outcome: OnceLock::new(),
            gate: OnceLock::new(),
            announced: AtomicBool::new(false),
            dependents: Mutex::default(),
        });
        if let Some(parent) = parent {
            let mut dependents = parent.lock();
            match parent.outcome.get() {
                Some(outcome) => _ = node.outcome.get_or_init(|| outcome.clone()),
                None => _ = dependents.children.insert(node.key(), Arc::downgrade(&node)),
            }
        }
        node
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.deadline.as_ref().map(|deadline| deadline.at)
    }

    /// How the node ended, if it has.
    pub(super) fn outcome(&self) -> Option<&Outcome> {
        let outcome = self.outcome.get().or_else(|| {
            self.expired()?;
            let mut woken = Vec::new(); // dropped after the lock
            self.end(&mut self.lock(), None, &mut woken)
        })?;
        self.announce();
        Some(outcome)
    }

    /// Makes the channel that closes when the node ends. Its receivers keep the node in the tree. Call it once.
    pub(super) fn open_gate(self: &Arc<Node>) -> Receiver<()> {
        let (gate, done) = chan::gate(self.deadline(), self.clone());
        let gate = self.gate.get_or_init(|| gate);
        // Passing through the lock, either this sees the outcome or whoever sees the outcome sees the gate.
        drop(self.lock());
        if self.outcome.get().is_some() {
            gate.close();
        }
        done
    }

    /// Has a cancellation claim `ticket` with `token`, until [`Node::unwatch`] is called with the same `key`.
    pub(super) fn watch(&self, key: usize, ticket: Ticket, token: u32) {
        let mut dependents = self.lock();
        match self.outcome.get() {
            Some(_) => drop(ticket.claim(token)),
            None => _ = dependents.waiters.insert(key, (ticket, token)),
        }
    }

    pub(super) fn unwatch(&self, key: usize) {
        self.lock().waiters.remove(&key);
    }

    /// Ends this node and every descendant.
    pub(super) fn cancel(&self, cause: Option<Cause>) {
        let mut below = Vec::new();
        self.end_and_descend(&Outcome { error: ContextError::Canceled, cause }, &mut below);
        let mut visited = 0;
        while let Some((node, inherited)) = below.get(visited).cloned() {
            node.end_and_descend(&inherited, &mut below);
            visited += 1;
        }
        // From the bottom up, so that a node that has left its parent has nothing left to do below it.
        for node in below.iter().rev().map(|(node, _)| &**node).chain([self]) {
            node.announce();
            node.leave_parent();
        }
    }

    /// Ends this node, and adds each child to `below` with the outcome that it inherits.
    fn end_and_descend(&self, proposed: &Outcome, below: &mut Vec<(Arc<Node>, Outcome)>) {
        let mut woken = Vec::new(); // dropped after the lock
        let mut dependents = self.lock();
        let outcome = self.end(&mut dependents, Some(proposed), &mut woken).unwrap_or(proposed);
        let children = dependents.children.values().filter_map(Weak::upgrade);
        below.extend(children.map(|child| (child, outcome.clone())));
    }

    /// Settles the outcome: the one already there, else an expired deadline, else `proposed`.
    fn end(
        &self,
        dependents: &mut Dependents,
        proposed: Option<&Outcome>,
        woken: &mut Vec<Woken>,
    ) -> Option<&Outcome> {
        if let Some(outcome) = self.outcome.get() {
            return Some(outcome);
        }
        let outcome = match self.expired() {
            Some(Deadline { cause, .. }) => {
                Outcome { error: ContextError::DeadlineExceeded, cause: cause.clone() }
            }
            None => proposed?.clone(),
        };
        let outcome = self.outcome.get_or_init(|| outcome);
        woken.extend(
            mem::take(&mut dependents.waiters)
                .into_values()
                .filter_map(|(ticket, token)| ticket.claim(token)),
        );
        Some(outcome)
    }

    /// Closes the gate of a node that has ended.
    fn announce(&self) {
        if !self.announced.load(Acquire) {
            self.gate.get().inspect(|gate| gate.close());
            self.announced.store(true, Release);
        }
    }

    fn expired(&self) -> Option<&Deadline> {
        self.deadline.as_ref().filter(|deadline| Instant::now() >= deadline.at)
    }

    fn leave_parent(&self) {
        if let Some(parent) = &self.parent {
            parent.lock().children.remove(&self.key());
        }
    }

    fn key(&self) -> usize {
        ptr::from_ref(self).addr()
    }

    fn lock(&self) -> MutexGuard<'_, Dependents> {
        self.dependents.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Node {
    /// Frees the ancestors in a loop: recursion would overflow the stack on a long chain.
    fn drop(&mut self) {
        self.leave_parent();
        let mut next = self.parent.take();
        while let Some(shared) = next {
            // The key is the address that the node has before it moves out of its `Arc`. The `Weak` keeps a
            // new sibling from getting that address, and with it the key, before the entry is removed.
            let (key, _allocation) = (shared.key(), Arc::downgrade(&shared));
            let Some(mut node) = Arc::into_inner(shared) else { break };
            next = node.parent.take();
            if let Some(parent) = &next {
                parent.lock().children.remove(&key);
            }
        }
    }
}
