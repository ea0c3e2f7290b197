//! An intrusive doubly linked list whose nodes belong to the waiters.
//!
//! Invariant 2: a linked node is alive and does not move. Whoever links it promises this.
//!
//! Invariant 3: a node's links are read and written only through the one list that it joins, and so
//! under the lock that guards that list.

use std::cell::Cell;
use std::ptr::NonNull;

type Link<T> = Option<NonNull<ListNode<T>>>;

/// A place in an [`IntrusiveList`].
pub(crate) struct ListNode<T> {
    previous: Cell<Link<T>>,
    next: Cell<Link<T>>,
    pub(crate) value: T,
}

impl<T> ListNode<T> {
    #[inline]
    pub(crate) const fn new(value: T) -> Self {
        Self { previous: Cell::new(None), next: Cell::new(None), value }
    }
}

/// The end at which a waiter joins. Waiters are served from the front.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum QueueEnd {
    Front,
    Back,
}

/// A queue of borrowed nodes.
pub(crate) struct IntrusiveList<T> {
    front: Link<T>,
    back: Link<T>,
}

// SAFETY: the list gives its holder, one thread at a time, the use of the nodes (invariant 3).
unsafe impl<T: Send> Send for IntrusiveList<T> {}

impl<T> IntrusiveList<T> {
    pub(crate) const fn new() -> Self {
        Self { front: None, back: None }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.front.is_none()
    }

    /// The first node. The pointer is valid at least until the node is removed.
    #[inline]
    pub(crate) fn front(&self) -> Link<T> {
        self.front
    }

    /// The node behind `node`.
    ///
    /// # Safety
    /// `node` is linked in this list.
    #[inline]
    pub(crate) unsafe fn behind(&self, node: NonNull<ListNode<T>>) -> Link<T> {
        // SAFETY: a linked node is alive (invariant 2).
        unsafe { node.as_ref().next.get() }
    }

    /// Links `node`.
    ///
    /// # Safety
    /// `node` is in no list, and stays alive and in place until it is removed from this one.
    #[inline]
    pub(crate) unsafe fn push(&mut self, end: QueueEnd, node: NonNull<ListNode<T>>) {
        let (previous, next) = match end {
            QueueEnd::Front => (None, self.front),
            QueueEnd::Back => (self.back, None),
        };
        // SAFETY: the caller vouches for `node`, and its neighbours are linked (invariant 2).
        unsafe {
            self.join(previous, Some(node));
            self.join(Some(node), next);
        }
    }

    /// Unlinks `node` if it is still linked, and says whether it was.
    ///
    /// # Safety
    /// `node` is alive, and in this list or in none.
    #[inline]
    pub(crate) unsafe fn remove(&mut self, node: NonNull<ListNode<T>>) -> bool {
        // SAFETY: the caller vouches for `node`, and its neighbours are linked (invariant 2).
        unsafe {
            let (previous, next) = (node.as_ref().previous.take(), node.as_ref().next.take());
            let linked = previous.is_some() || self.front == Some(node);
            if linked {
                self.join(previous, next);
            }
            linked
        }
    }

    /// Makes `first` and `second` neighbours; `None` stands for an end of the list.
    ///
    /// # Safety
    /// Both are alive.
    #[inline]
    unsafe fn join(&mut self, first: Link<T>, second: Link<T>) {
        match first {
            // SAFETY: it is alive, and its links are ours (invariant 3).
            Some(node) => unsafe { node.as_ref().next.set(second) },
            None => self.front = second,
        }
        match second {
            // SAFETY: it is alive, and its links are ours (invariant 3).
            Some(node) => unsafe { node.as_ref().previous.set(first) },
            None => self.back = first,
        }
    }
}
