//! In place of `goroutine/slab.rs`: fresh slots for each execution, which must all start alike.

use super::Slot;
use crate::shim::model::{PerExecution, keep};
use crate::stack::pool;
use ::std::cell::RefCell;

#[derive(Default)]
struct Slab {
    made: RefCell<Vec<&'static Slot>>,
    given_back: RefCell<Vec<&'static Slot>>,
}

/// Takes back the stack of a goroutine that was abandoned.
#[derive(Default)]
struct Kept(Slot);

impl Drop for Kept {
    fn drop(&mut self) {
        // SAFETY: the execution is over, so nothing refers to its frames, or to the fiber that lies on that stack.
        pool::give(self.0.fiber().map(|fiber| unsafe { ::std::ptr::read(fiber.assume_owned().stack()) }));
    }
}

fn slab() -> &'static Slab {
    static SLAB: PerExecution<Slab> = PerExecution::new();
    SLAB.get(Slab::default)
}

pub(super) fn take() -> (&'static Slot, u64) {
    let (slot, mut made) = (&keep(Kept::default()).0, slab().made.borrow_mut());
    made.push(slot);
    (slot, made.len() as u64)
}

pub(super) fn give(slot: &'static Slot) {
    assert!(!is_free(slot), "a slot was freed twice");
    slab().given_back.borrow_mut().push(slot);
}

pub(crate) fn all() -> impl Iterator<Item = &'static Slot> {
    slab().made.borrow().clone().into_iter()
}

pub(crate) fn is_free(slot: &Slot) -> bool {
    slab().given_back.borrow().iter().any(|&free| std::ptr::eq(free, slot))
}

#[derive(Default)]
pub(crate) struct SlotCache;

pub(crate) unsafe fn use_cache(_: *const SlotCache) {}

pub(crate) fn try_for_each(visit: impl FnMut(&'static Slot)) {
    all().for_each(visit);
}

pub(crate) fn enter_child(_: &crate::sys::fork::OnlyThread) {}

pub(crate) fn sweep(_: bool) {}
