//! Counted references to a slot.

use super::caller::Caller;

use super::priority::Priority;
use super::slab;
use super::slot::{Kind, Slot};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// A counted reference, which keeps the slot from being reused.
pub(crate) struct SlotRef(pub(super) &'static Slot);

impl Slot {
    /// A reference to whatever unfinished goroutine, or live thread, is in this slot now.
    pub(crate) fn try_retain(&'static self) -> Option<SlotRef> {
        self.state.try_retain().then(|| SlotRef(self))
    }

    /// # Safety
    /// Somebody holds a reference for as long as the result is used.
    pub(super) unsafe fn retain(&'static self) -> SlotRef {
        self.state.retain();
        SlotRef(self)
    }
}

impl Caller {
    pub(crate) fn retain(self) -> SlotRef {
        // SAFETY: a slot is referenced while code runs as it.
        unsafe { self.slot().retain() }
    }
}

impl SlotRef {
    /// The record of the calling plain thread.
    pub(crate) fn for_thread(name: Option<&str>) -> Self {
        let (slot, id) = slab::take();
        slot.runtime.store(0, Relaxed);
        slot.kind.store(Kind::RealThread);
        slot.is_virtual.store(false, Relaxed);
        slot.is_pinned.store(false, Relaxed);
        slot.id.store(id, Relaxed);
        slot.site.store(None);
        slot.priority.store(Priority::Normal as u8, Relaxed);
        slot.stack_limit.store(0, Relaxed);
        // SAFETY: invariant 1.
        unsafe { *slot.name.get() = name.map(|name| Arc::new(name.into())) };
        slot.state.begin(1);
        Self(slot)
    }

    #[inline]
    pub(crate) fn slot(&self) -> &'static Slot {
        self.0
    }

    pub(crate) fn name(&self) -> Option<&str> {
        self.shared_name().map(|name| name.as_str())
    }

    pub(crate) fn shared_name(&self) -> Option<&Arc<String>> {
        // SAFETY: invariant 5.
        unsafe { (*self.0.name.get()).as_ref() }
    }

    /// Its id, name and spawn site, as one line. Formatting it does not allocate.
    pub(crate) fn describe(&self) -> impl std::fmt::Display {
        struct Description<'a>(&'a SlotRef);
        impl std::fmt::Display for Description<'_> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let slot = self.0.slot();
                write!(f, "{} {}", if slot.runtime() == 0 { "thread" } else { "goroutine" }, slot.id())?;
                self.0.name().map_or(Ok(()), |name| write!(f, " {name:?}"))?;
                slot.site().map_or(Ok(()), |site| write!(f, " (spawned at {site})"))
            }
        }
        Description(self)
    }
}

impl Clone for SlotRef {
    fn clone(&self) -> Self {
        // SAFETY: `self` is such a reference.
        unsafe { self.0.retain() }
    }
}

impl Drop for SlotRef {
    #[inline]
    fn drop(&mut self) {
        if self.0.state.release() {
            // SAFETY: invariant 1.
            unsafe {
                *self.0.name.get() = None;
                self.0.forget_std_thread();
            }
            self.0.park_token.reset();
            slab::give(self.0);
        }
    }
}
