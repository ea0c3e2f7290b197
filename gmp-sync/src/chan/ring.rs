//! A channel's buffer: a ring that starts in the channel's own allocation, moves to the heap if it
//! outgrows that, and shrinks again when a burst has passed.
//!
//! Invariant 5: `start` points to `slots` places for a `T`, of which the `len` that follow `head`,
//! wrapping round, are initialised. If `on_heap`, the places are a leaked boxed slice that the ring owns.

use crate::tuning::KEPT_BYTES;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};

pub(super) struct Ring<T> {
    start: NonNull<T>,
    slots: usize,
    head: usize,
    len: usize,
    /// The length under which the ring halves.
    shrink_below: usize,
    on_heap: bool,
    _owns: PhantomData<T>,
}

// SAFETY: the ring owns its values and has sole use of their places (invariant 5).
unsafe impl<T: Send> Send for Ring<T> {}

impl<T> Ring<T> {
    /// # Safety
    /// `start` is aligned, and has room for `slots` values that is the ring's alone while it lives.
    pub(super) unsafe fn new(start: NonNull<T>, slots: usize) -> Self {
        let slots = if size_of::<T>() == 0 { usize::MAX / 2 } else { slots };
        Self { start, slots, head: 0, len: 0, shrink_below: 0, on_heap: false, _owns: PhantomData }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn push_back(&mut self, value: T) {
        self.make_room();
        // SAFETY: the ring is not full, so the place after the last value is vacant (invariant 5).
        unsafe { self.start.add(self.wrap(self.head + self.len)).write(value) };
        self.len += 1;
    }

    pub(super) fn push_front(&mut self, value: T) {
        self.make_room();
        self.head = self.wrap(self.head + self.slots - 1);
        // SAFETY: the ring is not full, so the place before the first value is vacant (invariant 5).
        unsafe { self.start.add(self.head).write(value) };
        self.len += 1;
    }

    #[inline]
    pub(super) fn pop_front(&mut self) -> Option<T> {
        let left = self.len.checked_sub(1)?;
        if left < self.shrink_below {
            self.resize(self.slots / 2);
        }
        let head = self.head;
        (self.head, self.len) = (self.wrap(head + 1), left);
        // SAFETY: the place at the old `head` was initialised (invariant 5), and now counts as vacant.
        Some(unsafe { self.start.add(head).read() })
    }

    #[inline]
    fn wrap(&self, index: usize) -> usize {
        if index >= self.slots { index - self.slots } else { index }
    }

    #[inline]
    fn make_room(&mut self) {
        if self.len == self.slots {
            self.resize((self.slots * 2).max(1));
        }
    }

    #[cold]
    fn resize(&mut self, slots: usize) {
        assert!(self.len <= slots);
        let start = NonNull::from(Box::leak(Box::<[T]>::new_uninit_slice(slots))).cast::<T>();
        let before_wrap = self.len.min(self.slots - self.head);
        // SAFETY: the values lie in these two runs (invariant 5), and the new slice has room for both.
        unsafe {
            start.copy_from_nonoverlapping(self.start.add(self.head), before_wrap);
            start.add(before_wrap).copy_from_nonoverlapping(self.start, self.len - before_wrap);
            self.free();
        }
        (self.start, self.slots, self.head, self.on_heap) = (start, slots, 0, true);
        self.shrink_below = if slots * size_of::<T>() > KEPT_BYTES { slots / 8 } else { 0 };
    }

    /// # Safety
    /// The present places are not used again.
    unsafe fn free(&mut self) {
        if self.on_heap {
            let places =
                ptr::slice_from_raw_parts_mut(self.start.as_ptr().cast::<MaybeUninit<T>>(), self.slots);
            // SAFETY: they are a leaked boxed slice (invariant 5).
            drop(unsafe { Box::from_raw(places) });
        }
    }
}

impl<T> Drop for Ring<T> {
    fn drop(&mut self) {
        self.shrink_below = 0;
        while self.pop_front().is_some() {}
        // SAFETY: the ring ends here.
        unsafe { self.free() };
    }
}
