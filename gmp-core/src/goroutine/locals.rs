//! The values of a goroutine's `goroutine_local!`s.

use super::caller::Caller;
use super::payload;
use super::slot::Slot;
use std::any::Any;
use std::rc::Rc;

/// How many values that destructors make are dropped in turn. The rest leak, or else a destructor that
/// uses its own key would keep its goroutine from ever ending.
const MADE_BY_DESTRUCTORS: usize = 256;

impl Caller {
    /// The value under `key`, made by `init` if there is none.
    pub(crate) fn local(self, key: usize, init: impl FnOnce() -> Rc<dyn Any>) -> Rc<dyn Any> {
        // SAFETY: invariant 6. No borrow lasts across `init`, which may use locals itself.
        let locals = || unsafe { &mut (*self.slot().locals.get()).get_or_insert_default().0 };
        let find = || locals().iter().find(|(known, _)| *known == key).map(|(_, value)| Rc::clone(value));
        find().unwrap_or_else(|| {
            let value = init();
            find().unwrap_or_else(|| {
                locals().push((key, Rc::clone(&value)));
                value
            })
        })
    }

    /// Drops the locals. One that is lent out just now goes when that ends.
    pub(crate) fn drop_locals(self) {
        // SAFETY: invariant 6.
        unsafe { self.slot().drop_locals() }
    }
}

impl Slot {
    /// Drops the locals, latest first, and any that their destructors make.
    ///
    /// # Safety
    /// The caller runs as this slot (invariant 6).
    #[inline(always)]
    pub(crate) unsafe fn drop_locals(&self) {
        // SAFETY: the caller's promise.
        unsafe {
            if (*self.locals.get()).is_some() {
                self.drop_each_local();
            }
        }
    }

    /// # Safety
    /// As for [`drop_locals`](Self::drop_locals).
    #[inline(never)]
    unsafe fn drop_each_local(&self) {
        // SAFETY: the caller's promise. No borrow lasts across a destructor.
        let locals = || unsafe { &mut *self.locals.get() };
        let Some(count) = locals().as_ref().map(|locals| locals.0.len()) else { return };
        for local in std::iter::from_fn(|| locals().as_mut()?.0.pop()).take(count + MADE_BY_DESTRUCTORS) {
            payload::contain(|| drop(local));
        }
        locals().take().into_iter().flat_map(|locals| locals.0).for_each(std::mem::forget);
    }
}
