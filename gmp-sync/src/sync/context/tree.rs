//! The tree along which cancellation travels.
//!
//! **Ownership.** A node owns its parent and knows its children weakly. So a node lives as long as anyone can
//! observe or cancel it or a descendant, and it leaves its parent when it is cancelled or dropped.
//!
//! **Deadlines** do not travel. Each node copies the earliest one above it, and whoever looks at the node
//! consults the clock, so a context needs no timer and no runtime.
//!
//! **Ending.** The outcome is written once, under the node's lock, and the `done` channel is closed after that. So
//! whoever finds the channel closed finds an outcome or an expired deadline. And whoever reports an outcome first
//! closes the channel, if that is still to do. Hence the two always agree.
//!
//! **Cancelling** first ends the whole subtree, and only then closes its channels and takes it apart. A second,
//! concurrent cancel therefore walks the same nodes, and neither returns while a descendant is still alive.
//!
//! **Listeners** hear of the end once. A node that is dropped could only have ended with its parent, so it leaves
//! its remaining listeners to that.
//!
//! Only one lock is held at a time, and no user code runs under it. Closing a channel counts as such: it calls the
//! wakers of futures, and a waker may drop a task with the contexts in it. So does letting a waiter run, since one of
//! a dropped runtime is abandoned on the spot, which wakes its joiner.

use super::ContextError;
use crate::chan::{self, Closer, Receiver};
use crate::tuning::KEPT_LISTENERS;
use gmp_core::parking::Ticket;
use gmp_core::shim::{self, Mutex, MutexGuard};
use slab::Slab;
use std::any::Any;
use std::collections::BTreeMap;
use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock, Weak};
use std::task::Waker;
use std::time::Instant;
use std::{mem, ptr};

pub(super) type CancelCause = Arc<dyn Error + Send + Sync>;

#[derive(Clone)]
pub(super) struct EndReason {
    pub(super) error: ContextError,
    pub(super) cause: Option<CancelCause>,
}

#[derive(Clone)]
pub(super) struct Deadline {
    pub(super) at: Instant,
    pub(super) cause: Option<CancelCause>,
}

pub(super) struct ContextNode {
    parent: Option<Arc<ContextNode>>,
    deadline: Option<Deadline>,
    outcome: OnceLock<EndReason>,
    closer: OnceLock<Closer>,
    /// The `done` channel is closed, or will be before anyone sees it.
    announced: AtomicBool,
    dependents: Mutex<Dependents>,
}

/// Who must hear of the end.
#[derive(Default)]
struct Dependents {
    /// By address.
    children: BTreeMap<usize, Weak<ContextNode>>,
    /// Empty for good once the node has ended, so a stale key finds nothing.
    listeners: Slab<EndListener>,
}

/// Whom to wake when a node ends.
pub(super) enum EndListener {
    /// A parked caller, and the token to wake it with.
    Parked(Ticket, u32),
    Waker(Waker),
}

impl EndListener {
    fn wake(self) {
        match self {
            Self::Parked(ticket, token) => drop(ticket.claim(token)),
            Self::Waker(waker) => waker.wake(),
        }
    }
}

/// The first panic of a waker. It is held back until everyone else has been told of the end.
#[derive(Default)]
struct DeferredPanic(Option<Box<dyn Any + Send>>);

impl DeferredPanic {
    fn catch(&mut self, wake: impl FnOnce()) {
        if let Err(payload) = catch_unwind(AssertUnwindSafe(wake)) {
            self.0.get_or_insert(payload);
        }
    }

    fn resume_after_waking(mut self, listeners: Vec<EndListener>) {
        listeners.into_iter().for_each(|listener| self.catch(|| listener.wake()));
        if let Some(payload) = self.0 {
            resume_unwind(payload);
        }
    }
}

impl ContextNode {
    pub(super) fn new(parent: Option<&Arc<ContextNode>>, deadline: Option<Deadline>) -> Arc<ContextNode> {
        let inherited = parent.and_then(|parent| parent.deadline.as_ref());
        let deadline = match deadline {
            Some(own) if inherited.is_none_or(|inherited| own.at < inherited.at) => Some(own),
            _ => inherited.cloned(),
        };
        let node = Arc::new(ContextNode {
            parent: parent.cloned(),
            deadline,
            outcome: OnceLock::new(),
            closer: OnceLock::new(),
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
    pub(super) fn outcome(&self) -> Option<&EndReason> {
        let mut listeners = Vec::new();
        let outcome = self.outcome.get().or_else(|| {
            self.expired()?;
            self.end(&mut self.lock(), None, &mut listeners)
        })?;
        let mut panic = DeferredPanic::default();
        panic.catch(|| self.announce());
        panic.resume_after_waking(listeners);
        Some(outcome)
    }

    /// Makes the channel that closes when the node ends. Its receivers keep the node in the tree. Call it once.
    pub(super) fn done_channel(self: &Arc<ContextNode>) -> Receiver<()> {
        let (closer, done) = chan::close_signal(self.deadline(), self.clone());
        let closer = self.closer.get_or_init(|| closer);
        // Passing through the lock, either this sees the outcome or whoever sees the outcome sees the `done` channel.
        drop(self.lock());
        if self.outcome.get().is_some() {
            closer.close();
        }
        done
    }

    /// Has `listener` woken when the node ends, and gives the key that removes it. If the node has ended, wakes it now.
    pub(super) fn listen(&self, listener: EndListener) -> Option<usize> {
        let mut dependents = self.lock();
        if self.outcome.get().is_none() {
            return Some(dependents.listeners.insert(listener));
        }
        drop(dependents);
        listener.wake();
        None
    }

    /// Removes a listener, unless it has been woken. Call it at most once for a key.
    pub(super) fn unlisten(&self, key: usize) {
        let mut dependents = self.lock();
        let _dropped_unlocked = dependents.listeners.try_remove(key);
        if dependents.listeners.is_empty() && dependents.listeners.capacity() > KEPT_LISTENERS {
            dependents.listeners = Slab::new();
        }
        drop(dependents);
    }

    /// Ends this node and every descendant.
    pub(super) fn cancel(&self, cause: Option<CancelCause>) {
        let (mut below, mut listeners) = (Vec::new(), Vec::new());
        self.end_and_descend(&EndReason { error: ContextError::Canceled, cause }, &mut below, &mut listeners);
        let mut visited = 0;
        while let Some((node, inherited)) = below.get(visited).cloned() {
            node.end_and_descend(&inherited, &mut below, &mut listeners);
            visited += 1;
        }
        // From the bottom up, so that a node that has left its parent has nothing left to do below it.
        let mut panic = DeferredPanic::default();
        for node in below.iter().rev().map(|(node, _)| &**node).chain([self]) {
            panic.catch(|| node.announce());
            node.leave_parent();
        }
        panic.resume_after_waking(listeners);
    }

    /// Ends this node, and adds each child to `below` with the outcome that it inherits.
    fn end_and_descend(
        &self,
        proposed: &EndReason,
        below: &mut Vec<(Arc<ContextNode>, EndReason)>,
        listeners: &mut Vec<EndListener>,
    ) {
        let mut dependents = self.lock();
        let outcome = self.end(&mut dependents, Some(proposed), listeners).unwrap_or(proposed);
        let children = dependents.children.values().filter_map(Weak::upgrade);
        below.extend(children.map(|child| (child, outcome.clone())));
    }

    /// Settles the outcome: the one already there, else an expired deadline, else `proposed`. The caller wakes
    /// `listeners` after unlocking.
    fn end(
        &self,
        dependents: &mut Dependents,
        proposed: Option<&EndReason>,
        listeners: &mut Vec<EndListener>,
    ) -> Option<&EndReason> {
        if let Some(outcome) = self.outcome.get() {
            return Some(outcome);
        }
        let outcome = match self.expired() {
            Some(Deadline { cause, .. }) => {
                EndReason { error: ContextError::DeadlineExceeded, cause: cause.clone() }
            }
            None => proposed?.clone(),
        };
        let outcome = self.outcome.get_or_init(|| outcome);
        listeners.extend(mem::take(&mut dependents.listeners).drain());
        Some(outcome)
    }

    /// Closes the `done` channel of a node that has ended.
    fn announce(&self) {
        if !self.announced.load(Acquire) {
            self.closer.get().inspect(|closer| closer.close());
            self.announced.store(true, Release);
        }
    }

    fn expired(&self) -> Option<&Deadline> {
        self.deadline.as_ref().filter(|deadline| gmp_core::now() >= deadline.at)
    }

    fn leave_parent(&self) {
        if let Some(parent) = &self.parent {
            parent.lock().children.remove(&self.key());
        }
    }

    fn leave_listeners_to_parent(&self) {
        let mut listeners = mem::take(&mut self.lock().listeners);
        if let Some(parent) = &self.parent {
            listeners.drain().for_each(|listener| _ = parent.listen(listener));
        }
    }

    fn key(&self) -> usize {
        ptr::from_ref(self).addr()
    }

    fn lock(&self) -> MutexGuard<'_, Dependents> {
        shim::lock(&self.dependents)
    }
}

impl Drop for ContextNode {
    /// Frees the ancestors in a loop: recursion would overflow the stack on a long chain.
    fn drop(&mut self) {
        self.leave_parent();
        self.leave_listeners_to_parent();
        let mut next = self.parent.take();
        while let Some(shared) = next {
            // The key is the address that the node has before it moves out of its `Arc`. The `Weak` keeps a
            // new sibling from getting that address, and with it the key, before the entry is removed.
            let (key, _allocation) = (shared.key(), Arc::downgrade(&shared));
            let Some(mut node) = Arc::into_inner(shared) else { break };
            node.leave_listeners_to_parent();
            next = node.parent.take();
            if let Some(parent) = &next {
                parent.lock().children.remove(&key);
            }
        }
    }
}
