//! The tree along which cancellation travels.
//!
//! **Ownership.** A node owns its parent and knows its children weakly. So a node lives as long as anyone can
//! observe or cancel it or a descendant, and it leaves its parent when it is cancelled or dropped.
//!
//! **Deadlines** do not travel. Each node copies the earliest one above it, and whoever looks at the node
//! consults the clock, so a context needs no timer and no runtime.
//!
//! **Ending.** The outcome is written once, under the node's lock, after the gate has closed. `ending` is
//! raised before the gate closes. Hence whoever sees an outcome finds the gate closed, and whoever finds the
//! gate closed sees `ending` or an expired deadline, takes the lock, and gets the outcome.
//!
//! **Cancelling** first ends the whole subtree and only then takes it apart. A second, concurrent cancel
//! therefore walks the same nodes, and neither returns while a descendant is still alive. Only one lock is held
//! at a time, and no node or cause is freed under it.

use super::ContextError;
use crate::chan::{self, Gate, Receiver};
use gmp_core::parking::Ticket;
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
    ending: AtomicBool,
    outcome: OnceLock<Outcome>,
    dependents: Mutex<Dependents>,
}

/// Who must hear of the end. The maps are keyed by address, and shrink as entries leave.
#[derive(Default)]
struct Dependents {
    gate: Option<Gate>,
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
            ending: AtomicBool::new(false),
            outcome: OnceLock::new(),
            dependents: Mutex::default(),
        });
        if let Some(parent) = parent {
            let mut dependents = parent.lock();
            match parent.outcome.get() {
                Some(outcome) => {
                    node.ending.store(true, Release);
                    node.outcome.get_or_init(|| outcome.clone());
                }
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
        self.outcome.get().or_else(|| {
            if !self.ending.load(Acquire) {
                self.expired()?;
            }
            self.end(&mut self.lock(), None)
        })
    }

    /// Makes the channel that closes when the node ends. Its receivers keep the node in the tree.
    pub(super) fn open_gate(self: &Arc<Node>) -> Receiver<()> {
        let (gate, done) = chan::gate(self.deadline(), self.clone());
        let mut dependents = self.lock();
        match self.outcome.get() {
            Some(_) => gate.close(),
            None => dependents.gate = Some(gate),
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
        below.iter().for_each(|(node, _)| node.leave_parent());
        self.leave_parent();
    }

    /// Ends this node, and adds each child to `below` with the outcome that it inherits.
    fn end_and_descend(&self, proposed: &Outcome, below: &mut Vec<(Arc<Node>, Outcome)>) {
        let mut dependents = self.lock();
        let outcome = self.end(&mut dependents, Some(proposed)).unwrap_or(proposed);
        let children = dependents.children.values().filter_map(Weak::upgrade);
        below.extend(children.map(|child| (child, outcome.clone())));
    }

    /// Settles the outcome: the one already there, else an expired deadline, else `proposed`.
    fn end(&self, dependents: &mut Dependents, proposed: Option<&Outcome>) -> Option<&Outcome> {
        if let Some(outcome) = self.outcome.get() {
            return Some(outcome);
        }
        let outcome = match self.expired() {
            Some(Deadline { cause, .. }) => {
                Outcome { error: ContextError::DeadlineExceeded, cause: cause.clone() }
            }
            None => proposed?.clone(),
        };
        self.ending.store(true, Release);
        if let Some(gate) = dependents.gate.take() {
            gate.close();
        }
        for (ticket, token) in mem::take(&mut dependents.waiters).into_values() {
            drop(ticket.claim(token));
        }
        Some(self.outcome.get_or_init(|| outcome))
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
