//! Where slots and goroutine ids come from. Each thread draws both in batches.
//!
//! A slot's address stays valid for ever, but its memory is given back: free slots that nobody wants become *dormant*,
//! and their pages are released. Whoever still has the address of such a slot uses only its atomics, and finds zeros
//! there, which say that it holds no goroutine and no wait. When the slot is revived, its rounds go on from beyond all
//! that it has had, so no stale ticket ever matches.
//!
//! The one exception is a late waker of a blocked thread, which takes the slot's mutex. So a slot that has ever blocked
//! a thread stays as it is.

use super::slot::Slot;
use crate::protocol::park::Round;
use crate::shim::{self, MutexGuard};
use crate::sys::fork::OnlyThread;
use crate::sys::memory;
use crate::util::inherited;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::RefCell;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

const BATCH: usize = 128;
const ID_BATCH: u64 = 1024;

/// Each block loses a page at its ends when it is released, so blocks grow with their number, up to this many slots.
const LARGEST_BLOCK: usize = 4096;

struct Slab {
    blocks: Vec<&'static [Slot]>,
    free: Vec<&'static Slot>,
    /// How many at the bottom of `free` nobody has wanted since the last sweep.
    unused: usize,
    dormant: Vec<Dormant>,
}

/// Dormant slots that lie side by side.
struct Dormant {
    addresses: Range<usize>,
    /// None of them has had a later round.
    round: Round,
}

impl Slab {
    const EMPTY: Self = Self { blocks: Vec::new(), free: Vec::new(), unused: 0, dormant: Vec::new() };

    /// Makes up to a batch of dormant slots free again.
    fn revive(&mut self) {
        let Some(Dormant { addresses, round }) = self.dormant.last_mut() else { return };
        let start = addresses.end.saturating_sub(BATCH * size_of::<Slot>()).max(addresses.start);
        for address in (start..addresses.end).step_by(size_of::<Slot>()).rev() {
            // SAFETY: it is a dormant slot, and has just stopped being listed as one.
            self.free.push(unsafe { Slot::revive(std::ptr::with_exposed_provenance_mut(address), *round) });
        }
        addresses.end = start;
        self.dormant.pop_if(|dormant| dormant.addresses.is_empty());
    }
}

/// From the system's allocator, whose memory is known to be private and anonymous.
fn new_block(len: usize) -> &'static [Slot] {
    let layout = Layout::array::<Slot>(len).expect("a block is small");
    // SAFETY: the layout is not empty, each slot is written before it is lent, and the memory is never freed.
    unsafe {
        let first = System.alloc(layout).cast::<Slot>();
        if first.is_null() {
            std::alloc::handle_alloc_error(layout);
        }
        (0..len).for_each(|index| first.add(index).write(Slot::default()));
        first.expose_provenance();
        std::slice::from_raw_parts(first, len)
    }
}

static SLAB: Mutex<Slab> = Mutex::new(Slab::EMPTY);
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

/// Gives back the memory of the free slots that nobody has wanted since the last sweep, or of `all`.
pub(crate) fn sweep(all: bool) {
    let mut shared = slab();
    let (len, unused) = (shared.free.len(), if all { shared.free.len() } else { shared.unused });
    shared.unused = len;
    if unused < 2 * BATCH || !memory::RELEASES_AT_ONCE {
        return;
    }
    let (stale, mut dormant) =
        (shared.free.drain(..unused).collect::<Vec<_>>(), std::mem::take(&mut shared.dormant));
    shared.unused = len - unused;
    shared.free.shrink_to_fit();
    drop(shared);
    let (stale, kept): (Vec<_>, Vec<_>) = stale.into_iter().partition(|slot| slot.can_be_dormant());
    if !stale.is_empty() {
        dormant.extend(stale.into_iter().map(|slot| {
            let address = std::ptr::from_ref(slot).addr();
            Dormant { addresses: address..address + size_of::<Slot>(), round: slot.park.round() }
        }));
        dormant.sort_unstable_by_key(|dormant| dormant.addresses.start);
        dormant.dedup_by(|upper, lower| {
            let is_adjacent = lower.addresses.end == upper.addresses.start;
            if is_adjacent {
                (lower.addresses.end, lower.round) = (upper.addresses.end, lower.round.max(upper.round));
            }
            is_adjacent
        });
        // SAFETY: those slots are listed nowhere, so nobody revives one meanwhile. See above for who may still look.
        dormant.iter().for_each(|dormant| unsafe { memory::release_within(dormant.addresses.clone()) });
    }
    let mut shared = slab();
    shared.free.extend(kept);
    shared.dormant.append(&mut dormant);
}

/// The lists may be half changed if the fork has come while they were locked.
pub(crate) fn enter_child(only_thread: &OnlyThread) {
    if shim::try_lock(&SLAB).is_none() {
        only_thread.reset(&SLAB, Mutex::new(Slab::EMPTY));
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
            shared.revive();
        }
        if shared.free.is_empty() {
            let len = (BATCH + shared.blocks.len() * BATCH / 4).min(LARGEST_BLOCK);
            drop(shared);
            let block = new_block(len);
            shared = slab();
            shared.blocks.push(block);
            shared.free.extend(block.iter().rev());
        }
        let rest = shared.free.len().saturating_sub(self.batch.min(BATCH));
        shared.unused = shared.unused.min(rest);
        self.free.extend(shared.free.drain(rest..));
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        slab().free.append(&mut self.free);
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use crate::goroutine::Ticket;

    #[test]
    fn no_ticket_from_before_a_slot_was_dormant_ends_a_later_wait() {
        let wait_once = |slot| Some(Ticket::begin(slot)).inspect(|ticket| assert!(ticket.claim(0).is_some()));
        let (mut cache, mut stale) = (Cache::default(), Vec::new());
        for _ in 0..3 {
            let slots: Vec<_> = (0..20_000).map(|_| cache.take().0).collect();
            let open: Vec<_> = slots.iter().copied().map(Ticket::begin).collect();
            assert!(stale.iter().all(|ticket: &Ticket| ticket.claim(0).is_none()));
            assert!(open.iter().all(|ticket| ticket.claim(0).is_some()));
            stale.extend(open.into_iter().chain(slots.iter().copied().filter_map(wait_once)));
            assert!(slots.iter().all(|slot| !slot.is_between_polls()));
            slots.iter().for_each(|slot| (slot.id.store(1, Relaxed), cache.give(slot)).1);
            sweep(true);
            assert!(slots.iter().filter(|slot| slot.id() == 0).count() > 15_000, "their pages are released");
        }
    }
}
