//! Those who wait on a channel, and the lines in which they stand. Nothing here knows the message type.
//!
//! Invariant 6: from joining a line until it is woken, or has left under the lock, a waiter belongs to
//! whoever holds the channel's lock, and so do its slot and its waker. A parked waiter is woken by the
//! claim on its ticket, after which it may be gone at once (invariant 4); a future looks only under the
//! lock.
//!
//! Invariant 7: a waiter's slot is null or points to an `Option<T>` of its channel's `T`. It is null
//! only for a watcher and for a select's send arm, which has no value yet.

use crate::wait_queue::list::{List, Node};
use crate::wait_queue::{End, Wakeups};
use gmp_core::parking::{Ticket, Woken};
use std::cell::Cell;
use std::ptr::NonNull;
use std::task::Waker;

pub(super) type WaiterNode = Node<Waiter>;
pub(super) type WaiterPtr = NonNull<WaiterNode>;

/// What a waiter wants to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Send,
    Recv,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Line {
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
pub(super) enum Outcome {
    /// Its slot has been filled or emptied; or, with no slot, it has its promise or its news.
    Done,
    /// It now stands in [`Line::Matched`].
    Matched,
    /// Something else changed, and it must look again.
    Retry,
}

impl Outcome {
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

pub(super) struct Waiter {
    pub(super) slot: *mut (),
    pub(super) notify: Cell<Notify>,
    pub(super) promise: Cell<Promise>,
    /// Its position in its select.
    pub(super) arm: u32,
    pub(super) side: Side,
    line: Cell<Option<Line>>,
}

// SAFETY: one thread at a time uses a waiter (invariant 6). The channel's own bounds cover the message.
unsafe impl Send for Waiter {}

impl Waiter {
    #[inline]
    pub(super) fn node(side: Side, slot: *mut (), notify: Notify) -> WaiterNode {
        let promise = Cell::new(Promise::NOTHING);
        Node::new(Self { slot, notify: Cell::new(notify), promise, arm: 0, side, line: Cell::new(None) })
    }

    /// Where it stands. Ask under the lock.
    pub(super) fn line(&self) -> Option<Line> {
        self.line.get()
    }
}

/// Wakes somebody when dropped.
pub(super) enum Wakeup {
    Parked { _woken: Woken },
    Task { _waker: WakeOnDrop },
}

pub(super) struct WakeOnDrop(Option<Waker>);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        if let Some(waker) = self.0.take() {
            waker.wake();
        }
    }
}

/// Wakes a waiter, once `wakeups` is dropped. False if its wait was already over.
///
/// # Safety
/// The caller took `node` from its line under the lock that it still holds, and on `true` does not use
/// it again, unless the outcome is `Matched`: then the waiter will not leave without the lock.
#[inline]
pub(super) unsafe fn wake(node: WaiterPtr, outcome: Outcome, wakeups: &mut Wakeups<Wakeup>) -> bool {
    // SAFETY: it is ours until it is woken (invariant 6), and this borrow ends before that.
    let (notify, arm) = unsafe { (node.as_ref().value.notify.get(), node.as_ref().value.arm) };
    match notify {
        Notify::Nobody => {}
        Notify::Parked(ticket) => match ticket.claim(outcome.token(arm)) {
            Some(woken) => wakeups.push(Wakeup::Parked { _woken: woken }),
            None => return false,
        },
        // A matched future has nothing to do until the value comes.
        Notify::Task(_) if outcome == Outcome::Matched => {}
        Notify::Task(waker) => {
            // SAFETY: a future's waker is ours while we hold the lock (invariant 6).
            let waker = unsafe { waker.as_ref() }.take();
            wakeups.push(Wakeup::Task { _waker: WakeOnDrop(waker) });
        }
    }
    true
}

/// A channel's four lines.
pub(super) struct Lines {
    lists: [List<Waiter>; 4],
    last_pairing: Promise,
}

impl Lines {
    pub(super) const fn new() -> Self {
        Self { lists: [const { List::new() }; 4], last_pairing: Promise::ROOM }
    }

    #[inline]
    pub(super) fn is_empty(&self, line: Line) -> bool {
        self.lists[line as usize].is_empty()
    }

    /// A promise unlike any other of this channel.
    pub(super) fn new_pairing(&mut self) -> Promise {
        self.last_pairing.0 += 1;
        self.last_pairing
    }

    /// # Safety
    /// `node` is in no line, meets invariant 7, and stays in place for as long as invariant 6 says.
    #[inline]
    pub(super) unsafe fn join(&mut self, line: Line, node: WaiterPtr) {
        // SAFETY: the caller vouches for the node.
        unsafe {
            node.as_ref().value.line.set(Some(line));
            self.lists[line as usize].push(End::Back, node);
        }
    }

    /// Takes `node` out of its line, if it is in one.
    ///
    /// # Safety
    /// `node` is alive, and in no line of another channel.
    #[inline]
    pub(super) unsafe fn leave(&mut self, node: WaiterPtr) {
        // SAFETY: the caller vouches for the node, which records the list that it is in.
        unsafe {
            if let Some(line) = node.as_ref().value.line.take() {
                self.lists[line as usize].remove(node);
            }
        }
    }

    /// Takes out the first of `line`.
    #[inline]
    pub(super) fn pop(&mut self, line: Line) -> Option<WaiterPtr> {
        let list = &mut self.lists[line as usize];
        let node = list.front()?;
        // SAFETY: it is in this list, and so alive (invariant 6).
        unsafe {
            node.as_ref().value.line.set(None);
            list.remove(node);
        }
        Some(node)
    }

    /// Takes out the first of `line` that is `wanted`.
    pub(super) fn pop_if(&mut self, line: Line, wanted: impl Fn(&Waiter) -> bool) -> Option<WaiterPtr> {
        let node = self.find(line, wanted)?;
        // SAFETY: it is in this line, and so alive (invariant 6).
        unsafe { self.leave(node) };
        Some(node)
    }

    /// Whether anyone in `line` can still be woken, other than the holder of `own`.
    #[inline]
    pub(super) fn has_peer(&self, line: Line, own: Option<Ticket>) -> bool {
        let is_peer = |waiter: &Waiter| match waiter.notify.get() {
            Notify::Parked(ticket) => Some(ticket) != own && ticket.is_waiting(),
            Notify::Nobody | Notify::Task(_) => true,
        };
        self.find(line, is_peer).is_some()
    }

    #[inline]
    fn find(&self, line: Line, wanted: impl Fn(&Waiter) -> bool) -> Option<WaiterPtr> {
        let list = &self.lists[line as usize];
        // SAFETY: each node comes from this list, and so is alive (invariant 6).
        unsafe {
            std::iter::successors(list.front(), |&node| list.behind(node))
                .find(|node| wanted(&node.as_ref().value))
        }
    }
}
