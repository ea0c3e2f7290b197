//! The one way in which channels and locks wait: a short lock, a list of waiters, and core's tickets.
//!
//! A waiter checks its condition under the lock, links a node on its own stack that carries a
//! [`Ticket`], unlocks and parks. A waker, under the same lock, unlinks the node and then claims the
//! ticket. The claim races with the waiter's timeout, and exactly one wins:
//!
//! | winner | waker | waiter |
//! |---|---|---|
//! | the claim | never touches the node again | returns without taking the lock |
//! | the timeout | goes on to the next node | takes the lock, and unlinks the node if it is still linked |
//!
//! Invariant 4: so under the lock a node is alive while it is linked, and once unlinked it stays alive
//! until its ticket is claimed or the lock is released. A goroutine abandoned by its runtime keeps its
//! stack for ever, and claims on it fail. (Invariants 1 to 3 are in [`lock`] and [`list`].)
//!
//! Claimed waiters are made runnable only after the lock is released, since that may take a system call.
//!
//! [`WaitQueue`] is all this behind a safe interface. Channels, whose waiters carry messages and may
//! stand in several lists at once, put the same parts together themselves.

pub(crate) mod list;
pub(crate) mod lock;

pub(crate) use list::QueueEnd;

use gmp_core::parking::{AbortOnUnwind, Ticket, Wait, Woken};
use list::{IntrusiveList, ListNode};
use lock::{ShortLock, ShortLockGuard};
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::time::Instant;

/// A queue of waiters, each showing a payload `P`, and the state `S` that they wait on.
pub(crate) struct WaitQueue<S = (), P = ()> {
    inner: ShortLock<Inner<S, P>>,
}

struct Inner<S, P> {
    waiters: IntrusiveList<QueueEntry<P>>,
    state: S,
}

#[derive(Clone, Copy)]
struct QueueEntry<P> {
    ticket: Ticket,
    payload: P,
}

// No user code runs under the lock, so no panic leaves the queue half changed.
impl<S, P> std::panic::UnwindSafe for WaitQueue<S, P> {}
impl<S, P> std::panic::RefUnwindSafe for WaitQueue<S, P> {}

impl<S, P: Copy> WaitQueue<S, P> {
    pub(crate) const fn new(state: S) -> Self {
        Self { inner: ShortLock::new(Inner { waiters: IntrusiveList::new(), state }) }
    }

    /// Takes the short lock. While it is held, run no user code and nothing that may switch.
    #[inline]
    pub(crate) fn lock(&self) -> QueueGuard<'_, S, P> {
        QueueGuard { inner: self.inner.lock(), wakeups: DeferredWakeups::new(), queue: self }
    }
}

/// A locked [`WaitQueue`], which dereferences to its state. Dropping it unlocks, and then makes the
/// waiters woken through it runnable.
pub(crate) struct QueueGuard<'a, S, P = ()> {
    // Fields are dropped in this order.
    inner: ShortLockGuard<'a, Inner<S, P>>,
    wakeups: DeferredWakeups,
    queue: &'a WaitQueue<S, P>,
}

/// How [`QueueGuard::wait`] ended. Either way the caller has left the queue.
pub(crate) enum Waited<'a, S, P = ()> {
    /// With the waker's token.
    Woken(u32),
    /// Nobody woke the caller, and nobody counted it as woken. The queue is locked again.
    TimedOut(QueueGuard<'a, S, P>),
}

impl<'a, S, P: Copy> QueueGuard<'a, S, P> {
    /// Joins the queue, unlocks, and parks until woken or until `deadline`; never spuriously.
    /// `reason` shows in dumps. A wake-up may be lost with an abandoned waiter: where that matters, use
    /// [`wait_with`](Self::wait_with) and [`Wait::park_or`].
    #[inline]
    pub(crate) fn wait(
        self,
        end: QueueEnd,
        payload: P,
        reason: &'static &'static str,
        deadline: Option<Instant>,
    ) -> Waited<'a, S, P> {
        self.wait_with(end, payload, |wait| wait.park(reason, deadline))
    }

    /// Joins the queue, unlocks, and leaves the parking to `park`. That must give `None` unless the wait was
    /// claimed through this queue: only such a claim unlinks the node. Before it parks it may wake others, as
    /// releasing a mutex does, but may not switch or run user code.
    #[inline]
    pub(crate) fn wait_with(
        mut self,
        end: QueueEnd,
        payload: P,
        park: impl FnOnce(Wait) -> Option<u32>,
    ) -> Waited<'a, S, P> {
        let wait = Wait::new();
        let node = ListNode::new(QueueEntry { ticket: wait.ticket(), payload });
        let (queue, linked) = (self.queue, AbortOnUnwind);
        // SAFETY: the node is new, and is unlinked before this frame ends: by the waker whose claim
        // won (invariant 4), or below.
        unsafe { self.inner.waiters.push(end, NonNull::from(&node)) };
        drop(self);
        let waited = park(wait).map(Waited::Woken).unwrap_or_else(|| {
            let mut guard = queue.lock();
            // SAFETY: the node is alive, and joined no other list (invariant 3).
            unsafe { guard.inner.waiters.remove(NonNull::from(&node)) };
            Waited::TimedOut(guard)
        });
        linked.defuse();
        waited
    }

    /// Whether no node is linked. A linked node may be one whose wait is already over.
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.inner.waiters.is_empty()
    }

    /// The payload of the first waiter that is still waiting. It may time out at any moment; to decide
    /// by a payload and wake that same waiter, use [`wake_one_if`](Self::wake_one_if).
    pub(crate) fn front(&mut self) -> Option<P> {
        loop {
            let waiter = self.first()?;
            if waiter.ticket.is_waiting() {
                return Some(waiter.payload);
            }
            self.unlink_first();
        }
    }

    /// Wakes the first waiter that is still waiting with `token`, and gives its payload.
    #[inline]
    pub(crate) fn wake_one(&mut self, token: u32) -> Option<P> {
        self.wake_one_if(|_| Some(token))
    }

    /// Shows `decide` the first waiter's payload, and wakes it with the token that comes back, or leaves
    /// it in place on `None`. If that waiter proves to be gone, `decide` is asked about the next, so act
    /// on the result (the payload of the one woken) and not inside `decide`.
    #[inline]
    pub(crate) fn wake_one_if(&mut self, mut decide: impl FnMut(P) -> Option<u32>) -> Option<P> {
        loop {
            let waiter = self.first()?;
            let token = decide(waiter.payload);
            if token.is_none() && waiter.ticket.is_waiting() {
                return None;
            }
            self.unlink_first();
            if let Some(woken) = token.and_then(|token| waiter.ticket.claim(token)) {
                self.wakeups.push(woken);
                return Some(waiter.payload);
            }
        }
    }

    /// Wakes every waiter with `token`, and says how many there were.
    pub(crate) fn wake_all(&mut self, token: u32) -> usize {
        std::iter::from_fn(|| self.wake_one(token)).count()
    }

    #[inline]
    fn first(&self) -> Option<QueueEntry<P>> {
        // SAFETY: a linked node is alive (invariant 4).
        self.inner.waiters.front().map(|node| unsafe { node.as_ref().value })
    }

    #[inline]
    fn unlink_first(&mut self) {
        if let Some(node) = self.inner.waiters.front() {
            // SAFETY: it is in this list, and so alive (invariant 4).
            unsafe { self.inner.waiters.remove(node) };
        }
    }
}

impl<S, P> Deref for QueueGuard<'_, S, P> {
    type Target = S;

    #[inline]
    fn deref(&self) -> &S {
        &self.inner.state
    }
}

impl<S, P> DerefMut for QueueGuard<'_, S, P> {
    #[inline]
    fn deref_mut(&mut self) -> &mut S {
        &mut self.inner.state
    }
}

/// Wake-ups that are held back until a lock is released; dropping this delivers them. The first needs
/// no allocation.
pub(crate) struct DeferredWakeups<W = Woken> {
    first: ManuallyDrop<Option<W>>,
    rest: ManuallyDrop<Option<Vec<W>>>,
}

impl<W> DeferredWakeups<W> {
    #[inline]
    pub(crate) const fn new() -> Self {
        Self { first: ManuallyDrop::new(None), rest: ManuallyDrop::new(None) }
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, wakeup: W) {
        match &mut *self.first {
            none @ None => *none = Some(wakeup),
            Some(_) => self.push_another(wakeup),
        }
    }

    #[inline(never)]
    fn push_another(&mut self, wakeup: W) {
        self.rest.get_or_insert_default().push(wakeup);
    }

    #[inline(never)]
    fn deliver_all(&mut self) {
        drop((self.first.take(), self.rest.take()));
    }
}

// The compiler's own destructor would be a call, also in the usual case of nobody to wake.
impl<W> Drop for DeferredWakeups<W> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.first.is_some() {
            // In place: moving it out would stall on the stores that have just made it.
            if self.rest.is_some() { self.deliver_all() } else { *self.first = None }
        }
    }
}
