//! A channel's one allocation, and the counted handles that keep it alive.
//!
//! ```text
//! | ChannelAllocation<T>: the channel and its counts | the buffer's first places |
//! ```
//!
//! Invariant 8: each side counts its handles. The last handle of a side closes the channel and then sets
//! `one_side_done`; whichever finds that already set frees the allocation. So it outlives every handle.

use super::ring::Ring;
use super::state::{Channel, UNBOUNDED};
use crate::tuning::{STARTING_BYTES, WHOLE_BYTES};
use gmp_core::shim::{AtomicBool, AtomicUsize, Ordering};
use std::alloc::{self, Layout};
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::NonNull;
use std::time::Instant;

pub(super) type SendHandle<T> = Handle<T, true>;
pub(super) type RecvHandle<T> = Handle<T, false>;

/// What is unusual about a channel.
#[derive(Default)]
pub(super) struct Options {
    pub(super) closes_at: Option<Instant>,
    /// Whether the last receiver drops what is buffered, rather than the last handle of all.
    pub(super) discards: bool,
    /// Whether it stays open when the last sender is dropped.
    pub(super) outlasts_senders: bool,
    /// Called when the last receiver is dropped.
    pub(super) hook: Option<Box<dyn FnOnce() + Send>>,
}

struct ChannelAllocation<T> {
    channel: Channel<T>,
    /// The receivers' count, then the senders'.
    handles: [AtomicUsize; 2],
    one_side_done: AtomicBool,
    discards: bool,
    outlasts_senders: bool,
    /// Used by the last receiver alone.
    hook: Cell<Option<Box<dyn FnOnce() + Send>>>,
}

pub(super) struct Handle<T, const SENDS: bool>(NonNull<ChannelAllocation<T>>);

// SAFETY: handles share messages only through the channel's lock, and the hook is `Send` and used once.
unsafe impl<T: Send, const SENDS: bool> Send for Handle<T, SENDS> {}
// SAFETY: as for `Send`.
unsafe impl<T: Send, const SENDS: bool> Sync for Handle<T, SENDS> {}

/// The layout of the allocation, and the offset and number of the buffer's places in it.
#[inline]
fn layout<T>(capacity: usize) -> (Layout, usize, usize) {
    let size = size_of::<T>().max(1);
    let slots = if capacity <= WHOLE_BYTES / size { capacity } else { STARTING_BYTES / size };
    let whole =
        Layout::array::<T>(slots).and_then(|places| Layout::new::<ChannelAllocation<T>>().extend(places));
    let (layout, offset) = whole.expect("a few kilobytes have a layout");
    (layout, offset, slots)
}

/// Makes a channel, and a handle for each side.
#[inline]
pub(super) fn pair<T>(capacity: usize, options: Options) -> (SendHandle<T>, RecvHandle<T>) {
    let (layout, offset, slots) = layout::<T>(capacity);
    // SAFETY: the layout includes `ChannelAllocation`, so it is not empty.
    let Some(memory) = NonNull::new(unsafe { alloc::alloc(layout) }) else {
        alloc::handle_alloc_error(layout)
    };
    let shared = memory.cast::<ChannelAllocation<T>>();
    // SAFETY: the layout has room for a `ChannelAllocation` and then the places, which are freed after the ring ends.
    unsafe {
        shared.write(ChannelAllocation {
            channel: Channel::new(Ring::new(memory.add(offset).cast(), slots), capacity, options.closes_at),
            handles: [AtomicUsize::new(1), AtomicUsize::new(1)],
            one_side_done: AtomicBool::new(false),
            discards: options.discards || capacity == UNBOUNDED,
            outlasts_senders: options.outlasts_senders,
            hook: Cell::new(options.hook),
        });
    }
    (Handle(shared), Handle(shared))
}

/// Makes a channel that has no senders and is nevertheless open.
pub(super) fn without_senders<T>(capacity: usize) -> RecvHandle<T> {
    let (sender, receiver) = pair(capacity, Options::default());
    ManuallyDrop::new(sender).shared().one_side_done.store(true, Ordering::Relaxed);
    receiver
}

impl<T, const SENDS: bool> Handle<T, SENDS> {
    #[inline]
    fn shared(&self) -> &ChannelAllocation<T> {
        // SAFETY: the allocation outlives every handle (invariant 8).
        unsafe { self.0.as_ref() }
    }

    fn drop_last_of_side(&mut self) {
        // Frees the allocation if it is ours to free, even if a message's destructor or the hook panics.
        let _done = SideDone(self.0);
        let shared = self.shared();
        if !(shared.one_side_done.load(Ordering::Acquire) || SENDS && shared.outlasts_senders) {
            shared.channel.lock().close();
            if !SENDS && shared.discards {
                // One round of the lock each, since a message must be dropped outside it.
                std::iter::from_fn(|| shared.channel.lock().discard()).for_each(drop);
            }
        }
        if !SENDS && let Some(hook) = shared.hook.take() {
            hook();
        }
    }
}

struct SideDone<T>(NonNull<ChannelAllocation<T>>);

impl<T> Drop for SideDone<T> {
    fn drop(&mut self) {
        // SAFETY: this side is not done yet, so the allocation is alive. If the other side is, nobody else
        // can reach it (invariant 8), and the flag orders that side's last use before ours.
        unsafe {
            let done = &self.0.as_ref().one_side_done;
            if done.load(Ordering::Acquire) || done.swap(true, Ordering::AcqRel) {
                let (layout, ..) = layout::<T>(self.0.as_ref().channel.capacity);
                self.0.drop_in_place();
                alloc::dealloc(self.0.as_ptr().cast(), layout);
            }
        }
    }
}

impl<T, const SENDS: bool> Deref for Handle<T, SENDS> {
    type Target = Channel<T>;

    #[inline]
    fn deref(&self) -> &Channel<T> {
        &self.shared().channel
    }
}

impl<T, const SENDS: bool> PartialEq for Handle<T, SENDS> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T, const SENDS: bool> Clone for Handle<T, SENDS> {
    #[inline]
    fn clone(&self) -> Self {
        // Only forgotten handles can count this high, and wrapping round would free a channel in use.
        if self.shared().handles[usize::from(SENDS)].fetch_add(1, Ordering::Relaxed) > usize::MAX / 2 {
            std::process::abort();
        }
        Self(self.0)
    }
}

impl<T, const SENDS: bool> Drop for Handle<T, SENDS> {
    #[inline]
    fn drop(&mut self) {
        if self.shared().handles[usize::from(SENDS)].fetch_sub(1, Ordering::AcqRel) == 1 {
            self.drop_last_of_side();
        }
    }
}
