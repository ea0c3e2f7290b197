//! What a wait leaves for whoever abandons or dumps its goroutine. `parking` says what for.

use super::slot::{HookTable, LockState, Ticket, UndoFn};
use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, ptr};

/// Passes on what a waiter that will never run was given, and its place in a queue.
pub trait Undo: Sync {
    /// `token` is the claim's, if there was one.
    fn undo(&self, token: Option<u32>);

    /// The lock that the waiter wants, if it is one. A dump calls this from any thread during the wait.
    fn lock(&self) -> Option<LockState> {
        None
    }
}

impl<F: Fn(Option<u32>) + Sync> Undo for F {
    fn undo(&self, token: Option<u32>) {
        self(token);
    }
}

/// An [`Undo`] that one word can point to. It dereferences to it.
#[repr(C)]
pub struct UndoHook<U> {
    hook: UndoFn,
    undo: U,
}

impl<U: Undo> UndoHook<U> {
    const TABLE: HookTable = HookTable {
        // SAFETY: it is called with the address of the live `UndoHook` that it begins (invariant 7).
        undo: |this, token| unsafe { (*this.cast::<Self>()).undo.undo(token) },
        // SAFETY: as above.
        lock: |this| unsafe { (*this.cast::<Self>()).undo.lock() },
    };

    /// For [`Wait::park_or`](crate::parking::Wait::park_or).
    #[inline(always)]
    pub fn new(undo: U) -> Self {
        Self { hook: UndoFn(&Self::TABLE), undo }
    }

    #[inline(always)]
    pub(crate) fn by_ref(&self) -> HookRef<'_> {
        HookRef(ptr::from_ref(self).cast(), PhantomData)
    }
}

impl<U> std::ops::Deref for UndoHook<U> {
    type Target = U;

    #[inline(always)]
    fn deref(&self) -> &U {
        &self.undo
    }
}

impl<U> fmt::Debug for UndoHook<U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UndoHook").finish_non_exhaustive()
    }
}

/// A borrowed [`UndoHook`] of any type, or none. Any thread may call it while it is borrowed.
#[derive(Clone, Copy)]
pub(crate) struct HookRef<'a>(pub(super) *const UndoFn, PhantomData<&'a ()>);

impl HookRef<'_> {
    pub(crate) const NONE: Self = Self(ptr::null(), PhantomData);
}

impl Ticket {
    /// Keeps invariant 7 for a wait that does not suspend. `block` blocks the thread until this wait has ended.
    #[inline(always)]
    pub(crate) fn with_hook(self, hook: HookRef<'_>, block: impl FnOnce()) {
        self.slot.undo_hook.store(hook.0.cast_mut(), Relaxed);
        block();
        self.slot.undo_hook.store(ptr::null_mut(), Relaxed);
    }
}
