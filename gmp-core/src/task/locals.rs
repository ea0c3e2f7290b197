//! The values of a goroutine's `goroutine_local!`s.

use super::{Slot, payload};
use std::any::Any;
use std::rc::Rc;

/// Keyed by the address of the `static`, in order of first use. Goroutines have few.
#[derive(Default)]
pub(super) struct Locals(Vec<(usize, Rc<dyn Any>)>);

impl Slot {
    /// The value under `key`, made by `init` if there is none.
    ///
    /// # Safety
    /// The caller runs as this slot (invariant 6).
    pub(crate) unsafe fn local(&self, key: usize, init: impl FnOnce() -> Rc<dyn Any>) -> Rc<dyn Any> {
        // SAFETY: the caller's promise. No borrow lasts across `init`, which may use locals itself.
        let locals = || unsafe { &mut (*self.locals.get()).get_or_insert_default().0 };
        let find = || locals().iter().find(|(known, _)| *known == key).map(|(_, value)| Rc::clone(value));
        find().unwrap_or_else(|| {
            let value = init();
            find().unwrap_or_else(|| {
                locals().push((key, Rc::clone(&value)));
                value
            })
        })
    }

    /// Drops the locals, latest first, and any that their destructors make.
    ///
    /// # Safety
    /// The caller runs as this slot (invariant 6).
    #[inline]
    pub(crate) unsafe fn drop_locals(&self) {
        // SAFETY: the caller's promise. No borrow lasts across a destructor.
        while let Some(locals) = unsafe { &mut *self.locals.get() } {
            match locals.0.pop() {
                Some(local) => payload::contain(|| drop(local)),
                // SAFETY: as above.
                None => unsafe { *self.locals.get() = None },
            }
        }
    }
}
