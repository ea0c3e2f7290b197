//! The containers that hold the right to run. None of them allocates once it exists.

use super::runnable::Runnable;
use super::slot::Slot;
use crate::protocol::ring::{Owner, Ring};
use crate::shim::{Mutex, lock};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

#[inline(always)]
fn address(goroutine: &Runnable) -> *mut Slot {
    ptr::from_ref(goroutine.slot()).cast_mut()
}

/// For a pointer that a container has just given up, or null.
#[inline(always)]
fn own(slot: *mut Slot) -> Option<Runnable> {
    // SAFETY: invariant 2. Only a `Runnable` puts a pointer in, and each container gives it out once.
    unsafe { slot.as_ref().map(|slot| Runnable::assume(slot)) }
}

/// Room for one goroutine, which any thread may take.
#[derive(Default)]
pub(crate) struct RunnableCell(AtomicPtr<Slot>);

impl RunnableCell {
    /// Sequentially consistent, so that it can serve as the spinning protocol's fence.
    #[inline]
    pub(crate) fn replace(&self, goroutine: Runnable) -> Option<Runnable> {
        own(self.0.swap(address(&goroutine), SeqCst))
    }

    #[inline]
    pub(crate) fn take(&self) -> Option<Runnable> {
        if self.is_empty() { None } else { own(self.0.swap(ptr::null_mut(), AcqRel)) }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.load(Acquire).is_null()
    }
}

/// A P's bounded queue, for the P's owner. `protocol::ring` explains it.
pub(crate) struct LocalQueue(Owner<Slot>);

/// The same queue, for any thread.
pub(crate) struct Stealer(Arc<Ring<Slot>>);

impl LocalQueue {
    pub(crate) fn new() -> Self {
        Self(Owner::new())
    }

    pub(crate) fn stealer(&self) -> Stealer {
        Stealer(Arc::clone(self.0.ring()))
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.0.ring().len()
    }

    /// Gives the goroutine back if `limit` others wait here. A push is the spinning protocol's fence.
    #[inline(always)]
    #[must_use]
    pub(crate) fn push(&mut self, goroutine: Runnable, limit: usize) -> Option<Runnable> {
        (!self.0.push_back(address(&goroutine), limit)).then_some(goroutine)
    }

    #[inline(always)]
    pub(crate) fn pop_oldest(&mut self) -> Option<Runnable> {
        own(self.0.ring().pop_front()?)
    }

    #[inline(always)]
    pub(crate) fn pop_newest(&mut self) -> Option<Runnable> {
        own(self.0.pop_back()?)
    }

    /// Moves up to `most` of the victim's oldest goroutines here. Returns how many.
    pub(crate) fn steal(&mut self, victim: &Stealer, most: usize) -> usize {
        self.0.steal(&victim.0, most)
    }

    /// The goroutine that is so far from the front, as a hint.
    #[inline(always)]
    pub(crate) fn peek(&self, offset: usize) -> Option<&'static Slot> {
        // SAFETY: a cell holds null or a slot, and slots are never freed.
        unsafe { self.0.ring().peek(offset)?.as_ref() }
    }
}

impl Stealer {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn pop_oldest(&self) -> Option<Runnable> {
        own(self.0.pop_front()?)
    }
}

/// An end of a [`List`].
#[derive(Clone, Copy)]
pub(crate) enum End {
    Front,
    Back,
}

/// An unbounded queue that is linked through its goroutines' slots.
#[derive(Default)]
pub(crate) struct List {
    /// By [`End`]. Likewise, a slot's `links` lead towards each end. Both change only under this lock.
    ends: Mutex<[Option<&'static Slot>; 2]>,
    len: AtomicUsize,
}

impl List {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    pub(crate) fn push(&self, end: End, goroutine: Runnable) {
        let (slot, near, far) = (goroutine.slot(), end as usize, 1 - end as usize);
        let mut ends = lock(&self.ends);
        let neighbour = ends[near].replace(slot);
        slot.links[near].store(None);
        slot.links[far].store(neighbour);
        match neighbour {
            Some(neighbour) => neighbour.links[near].store(Some(slot)),
            None => ends[far] = Some(slot),
        }
        self.len.store(self.len() + 1, Relaxed);
    }

    pub(crate) fn pop(&self, end: End) -> Option<Runnable> {
        let (near, far) = (end as usize, 1 - end as usize);
        let mut ends = (self.len() > 0).then(|| lock(&self.ends))?;
        let slot = ends[near]?;
        ends[near] = slot.links[far].load();
        match ends[near] {
            Some(neighbour) => neighbour.links[near].store(None),
            None => ends[far] = None,
        }
        self.len.store(self.len() - 1, Relaxed);
        own(ptr::from_ref(slot).cast_mut())
    }
}
