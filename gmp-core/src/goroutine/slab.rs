//! Where slots and goroutine ids come from. Each thread draws both in batches.

use super::slot::Slot;
use crate::shim::{self, MutexGuard};
use crate::sys::fork::OnlyThread;
use crate::util::inherited;
use std::cell::RefCell;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

const BATCH: usize = 128;
const ID_BATCH: u64 = 1024;

struct Slab {
    blocks: Vec<&'static [Slot]>,
    free: Vec<&'static Slot>,
}

static SLAB: Mutex<Slab> = Mutex::new(Slab { blocks: Vec::new(), free: Vec::new() });
static NEXT_ID: AtomicU64 = AtomicU64::new(1);

/// One thread's slots and ids.
#[derive(Default)]
pub(crate) struct SlotCache(RefCell<Cache>);

#[derive(Default)]
struct Cache {
    free: Vec<&'static Slot>,
    ids: Range<u64>,
    /// Grows with use, so that a thread that needs one slot holds one.
    batch: usize,
}

crate::util::per_thread::per_thread!(SlotCache, |_| ());

/// Has the caller use `cache`, which is its M's, or with null one of its own.
///
/// # Safety
/// The cache stays alive and on the caller's kernel thread, until this is called again.
#[inline(always)]
pub(crate) unsafe fn use_cache(cache: *const SlotCache) {
    POINTER.set(cache);
}

fn slab() -> MutexGuard<'static, Slab> {
    shim::lock(&SLAB)
}

/// An empty slot and a new id.
#[inline]
pub(super) fn take() -> (&'static Slot, u64) {
    let _stays = shim::Unintercepted::enter();
    peek().unwrap_or_else(create).0.borrow_mut().take()
}

#[inline(never)]
pub(super) fn give(slot: &'static Slot) {
    let _stays = shim::Unintercepted::enter();
    peek().unwrap_or_else(create).0.borrow_mut().give(slot);
}

/// Every slot that has ever been made, but for the goroutines that a fork has left behind.
pub(crate) fn all() -> impl Iterator<Item = &'static Slot> {
    let blocks = slab().blocks.clone();
    blocks.into_iter().flatten().filter(|slot| !inherited::is(slot.runtime()))
}

/// The lists may be half changed if the fork has come while they were locked.
pub(crate) fn enter_child(only_thread: &OnlyThread) {
    if shim::try_lock(&SLAB).is_none() {
        only_thread.reset(&SLAB, Mutex::new(Slab { blocks: Vec::new(), free: Vec::new() }));
    }
}

/// Like [`all`], for a signal handler. It visits none if the slab stays locked.
pub(crate) fn try_for_each(visit: impl FnMut(&'static Slot)) {
    if let Some(slab) = (0..100_000).find_map(|_| shim::try_lock(&SLAB)) {
        slab.blocks.iter().copied().flatten().for_each(visit);
    }
}

impl Cache {
    #[inline]
    fn take(&mut self) -> (&'static Slot, u64) {
        loop {
            if let (Some(&slot), false) = (self.free.last(), self.ids.is_empty()) {
                self.free.pop();
                self.ids.start += 1;
                return (slot, self.ids.start - 1);
            }
            self.refill();
        }
    }

    #[inline]
    fn give(&mut self, slot: &'static Slot) {
        if self.free.len() >= self.free.capacity().min(2 * BATCH) {
            self.make_room();
        }
        self.free.push(slot);
    }

    #[cold]
    fn make_room(&mut self) {
        if self.free.len() >= 2 * BATCH {
            slab().free.extend(self.free.drain(..BATCH));
        }
        self.free.reserve(1);
    }

    #[cold]
    fn refill(&mut self) {
        self.batch = (self.batch * 2).clamp(1, ID_BATCH as usize);
        if self.ids.is_empty() {
            let first = NEXT_ID.fetch_add(self.batch as u64, Relaxed);
            self.ids = first..first + self.batch as u64;
        }
        if !self.free.is_empty() {
            return;
        }
        let mut shared = slab();
        if shared.free.is_empty() {
            drop(shared);
            let block: &[Slot] = Vec::leak((0..BATCH).map(|_| Slot::default()).collect());
            shared = slab();
            shared.blocks.push(block);
            shared.free.extend(block.iter().rev());
        }
        let rest = shared.free.len().saturating_sub(self.batch.min(BATCH));
        self.free.extend(shared.free.drain(rest..));
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        slab().free.append(&mut self.free);
    }
}
