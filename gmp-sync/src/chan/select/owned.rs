//! Cases that own their slots, for a [`Select`](super::Select), which has forgotten its message types.
//!
//! A chosen receive already has its message, which travels to the caller in its [`ErasedSlot`].
//!
//! Invariant 10: a receive's slot was made for its receiver's message type, and is empty between selects.

use super::case::{Case, Chosen, Endpoint};
use super::engine::{self, ChosenSend};
use crate::chan::limit::WaitLimit;
use crate::chan::receiver::Receiver;
use crate::chan::sender::Sender;
use crate::chan::waiter::{ChannelSide, Promise};
use std::alloc::{self, Layout};
use std::mem::{self, MaybeUninit};
use std::ptr::{self, NonNull};

/// A list of operations, each with the index that its caller knows it by.
#[derive(Default)]
pub(super) struct OwnedCases<'a> {
    cases: Vec<Case<'a>>,
    /// One for each case.
    entries: Vec<CaseEntry>,
}

struct CaseEntry {
    index: usize,
    slot: ErasedSlot,
    new_slot: fn() -> ErasedSlot,
}

// SAFETY: a select only moves messages, under their channel's lock. To see or drop one takes the endpoint
// itself, which cannot reach another thread unless the message type is `Send`.
unsafe impl Send for OwnedCases<'_> {}
// SAFETY: a shared list can only be searched and cloned, which touches no channel's messages.
unsafe impl Sync for OwnedCases<'_> {}

impl<'a> OwnedCases<'a> {
    /// `index` is above all others.
    pub(super) fn add_send<T>(&mut self, index: usize, sender: &'a Sender<T>) {
        self.add(index, sender, ChannelSide::Send, || ErasedSlot::Absent);
    }

    /// `index` is above all others.
    pub(super) fn add_recv<T>(&mut self, index: usize, receiver: &'a Receiver<T>) {
        self.add(index, receiver, ChannelSide::Recv, ErasedSlot::new::<T>);
    }

    fn add(
        &mut self,
        index: usize,
        endpoint: &'a dyn Endpoint,
        side: ChannelSide,
        new_slot: fn() -> ErasedSlot,
    ) {
        self.entries.push(CaseEntry { index, slot: new_slot(), new_slot });
        // SAFETY: `select` sets every slot.
        self.cases.push(unsafe { Case::without_slot(endpoint, side) });
    }

    /// False if no operation has this index.
    pub(super) fn remove(&mut self, index: usize) -> bool {
        let position = self.entries.binary_search_by_key(&index, |entry| entry.index);
        position.map(|position| (self.cases.remove(position), self.entries.remove(position))).is_ok()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.cases.is_empty()
    }

    /// Commits to an operation, and gives its index.
    pub(super) fn select(&mut self, biased: bool, limit: WaitLimit) -> Option<(usize, Commitment<'a>)> {
        for (case, entry) in self.cases.iter_mut().zip(&mut self.entries) {
            // SAFETY: invariant 10, and the entries stay in place during the select.
            unsafe { case.set_slot(entry.slot.as_ptr()) };
        }
        let Chosen { arm, promise } = engine::select(&mut self.cases, biased, limit)?;
        let (case, entry) = (&self.cases[arm], &mut self.entries[arm]);
        let slot = mem::replace(&mut entry.slot, (entry.new_slot)());
        Some((entry.index, Commitment { endpoint: case.endpoint(), side: Some(case.side()), promise, slot }))
    }

    /// The index of an operation that is ready.
    pub(super) fn ready(&mut self, biased: bool, limit: WaitLimit) -> Option<usize> {
        engine::ready(&mut self.cases, biased, limit).map(|arm| self.entries[arm].index)
    }
}

impl Clone for OwnedCases<'_> {
    fn clone(&self) -> Self {
        let mut clone = Self::default();
        for (case, entry) in self.cases.iter().zip(&self.entries) {
            clone.add(entry.index, case.endpoint(), case.side(), entry.new_slot);
        }
        clone
    }
}

/// An operation to which a select has committed, until it is completed or undone.
pub(super) struct Commitment<'a> {
    endpoint: &'a dyn Endpoint,
    /// `None` once it is completed or undone.
    side: Option<ChannelSide>,
    promise: Promise,
    slot: ErasedSlot,
}

impl Commitment<'_> {
    /// `None` unless it is a send on this very `sender`.
    pub(super) fn send<'s, T>(&mut self, sender: &'s Sender<T>) -> Option<ChosenSend<'s, T>> {
        self.complete(ChannelSide::Send, sender)
            .then(|| ChosenSend::new(sender, Chosen { arm: 0, promise: self.promise }))
    }

    /// `None` unless it is a receive from this very `receiver`. Then the message, unless that is disconnected.
    pub(super) fn recv<T>(&mut self, receiver: &Receiver<T>) -> Option<Option<T>> {
        // SAFETY: two live receivers at one address are the same one, so the slot is for `T` (invariant 10).
        self.complete(ChannelSide::Recv, receiver)
            .then(|| unsafe { (*self.slot.as_ptr().cast::<Option<T>>()).take() })
    }

    /// Gives the message or the promise back to the channel. False if the operation was completed.
    pub(super) fn undo(&mut self) -> bool {
        // SAFETY: the slot was made for this endpoint (invariant 10).
        self.side.take().map(|_| unsafe { self.endpoint.undo(self.slot.as_ptr(), self.promise) }).is_some()
    }

    /// Marks the operation completed, if it is this one.
    fn complete(&mut self, side: ChannelSide, endpoint: &dyn Endpoint) -> bool {
        let matches = ptr::addr_eq(self.endpoint, endpoint);
        self.side.take_if(|selected| matches && *selected == side).is_some()
    }
}

type InlineSlot = MaybeUninit<[usize; 4]>;

/// Holds an `Option<T>`, which it never drops: its owner empties it first.
enum ErasedSlot {
    /// A sender needs none.
    Absent,
    Inline(InlineSlot),
    Boxed(NonNull<u8>, Layout),
}

impl ErasedSlot {
    /// Holds `None::<T>`.
    fn new<T>() -> Self {
        let layout = Layout::new::<Option<T>>();
        let mut slot =
            if layout.size() <= size_of::<InlineSlot>() && layout.align() <= align_of::<InlineSlot>() {
                Self::Inline(InlineSlot::uninit())
            } else {
                Self::Boxed(NonNull::from(Box::leak(Box::<Option<T>>::new_uninit())).cast(), layout)
            };
        // SAFETY: either kind of storage is large and aligned enough.
        unsafe { slot.as_ptr().cast::<Option<T>>().write(None) };
        slot
    }

    /// Valid until the slot is next used or moved.
    fn as_ptr(&mut self) -> *mut () {
        match self {
            Self::Absent => ptr::null_mut(),
            Self::Inline(storage) => storage.as_mut_ptr().cast(),
            Self::Boxed(storage, _) => storage.as_ptr().cast(),
        }
    }
}

impl Drop for ErasedSlot {
    fn drop(&mut self) {
        if let Self::Boxed(storage, layout) = *self
            && layout.size() != 0
        {
            // SAFETY: `new` leaked a box of this layout.
            unsafe { alloc::dealloc(storage.as_ptr(), layout) };
        }
    }
}
