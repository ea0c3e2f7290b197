//! A P's run queue: a bounded ring that its owner fills, and that any thread may take from.
//!
//! crossbeam's deque would do, but its thieves use the epoch collector that the whole program shares, and collecting
//! visits every thread that has ever used that. Every goroutine can be such a thread.
//!
//! One word holds both ends and a count of removals. A remover first copies the cells that it wants, and then owns
//! them if its compare-and-swap finds the count unchanged. The owner writes only cells outside the two ends, and
//! publishes them by adding to the word. That addition is sequentially consistent, and so serves as the producer's
//! fence of the [spinning protocol](super::spinning).

use crate::shim::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use crate::shim::{AtomicPtr, AtomicU64};
use crossbeam_utils::CachePadded;
use std::sync::Arc;

pub(crate) const CAPACITY: usize = if cfg!(loom) { 4 } else { 1024 };

/// The tail is at the top of the word, so that it wraps without harm.
const TAIL_SHIFT: u32 = 48;
const HEAD_SHIFT: u32 = 32;

#[derive(Clone, Copy)]
struct Ends {
    tail: u16,
    head: u16,
    removals: u32,
}

impl Ends {
    #[inline(always)]
    fn of(word: u64) -> Self {
        Self { tail: (word >> TAIL_SHIFT) as u16, head: (word >> HEAD_SHIFT) as u16, removals: word as u32 }
    }

    #[inline(always)]
    fn len(self) -> usize {
        usize::from(self.tail.wrapping_sub(self.head))
    }

    /// The word after a removal from each end.
    #[inline(always)]
    fn without(self, front: usize, back: usize) -> u64 {
        u64::from(self.tail.wrapping_sub(back as u16)) << TAIL_SHIFT
            | u64::from(self.head.wrapping_add(front as u16)) << HEAD_SHIFT
            | u64::from(self.removals.wrapping_add(1))
    }
}

/// What any thread may do with a ring. Each item that is put in comes out once.
pub(crate) struct Ring<T> {
    ends: CachePadded<AtomicU64>,
    cells: [AtomicPtr<T>; CAPACITY],
}

/// The one right to fill a ring.
pub(crate) struct Owner<T>(Arc<Ring<T>>);

impl<T> Ring<T> {
    #[inline(always)]
    fn cell(&self, end: u16, offset: usize) -> &AtomicPtr<T> {
        &self.cells[(usize::from(end) + offset) % CAPACITY]
    }

    #[inline(always)]
    fn ends(&self) -> Ends {
        Ends::of(self.ends.load(Acquire))
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.ends().len()
    }

    /// The item that is so far from the front. It is only a hint, since it may have been removed.
    #[inline(always)]
    pub(crate) fn peek(&self, offset: usize) -> Option<*mut T> {
        let ends = self.ends();
        (offset < ends.len()).then(|| self.cell(ends.head, offset).load(Relaxed))
    }

    #[inline(always)]
    pub(crate) fn pop_front(&self) -> Option<*mut T> {
        self.pop(1, 0)
    }

    #[inline(always)]
    fn pop(&self, front: usize, back: usize) -> Option<*mut T> {
        let mut word = self.ends.load(Acquire);
        loop {
            let ends = Ends::of(word);
            let item = self.cell(ends.head, back * ends.len().checked_sub(1)?).load(Relaxed);
            match self.ends.compare_exchange(word, ends.without(front, back), AcqRel, Acquire) {
                Ok(_) => return Some(item),
                Err(changed) => word = changed,
            }
        }
    }
}

impl<T> Owner<T> {
    pub(crate) fn new() -> Self {
        let cells = std::array::from_fn(|_| AtomicPtr::new(std::ptr::null_mut()));
        Self(Arc::new(Ring { ends: AtomicU64::new(0).into(), cells }))
    }

    #[inline(always)]
    pub(crate) fn ring(&self) -> &Arc<Ring<T>> {
        &self.0
    }

    /// False if the ring holds `limit` items already.
    #[inline(always)]
    pub(crate) fn push_back(&mut self, item: *mut T, limit: usize) -> bool {
        let ends = self.0.ends();
        let has_room = ends.len() < limit.min(CAPACITY);
        if has_room {
            self.0.cell(ends.tail, 0).store(item, Relaxed);
            self.0.ends.fetch_add(1 << TAIL_SHIFT, SeqCst);
        }
        has_room
    }

    #[inline(always)]
    pub(crate) fn pop_back(&mut self) -> Option<*mut T> {
        self.0.pop(0, 1)
    }

    /// Moves up to `most` of the victim's oldest items to the back of this ring. Returns how many.
    pub(crate) fn steal(&mut self, victim: &Ring<T>, most: usize) -> usize {
        let own = self.0.ends();
        loop {
            let seen = victim.ends();
            let count = seen.len().min(most).min(CAPACITY - own.len());
            if count == 0 {
                return 0;
            }
            for offset in 0..count {
                self.0.cell(own.tail, offset).store(victim.cell(seen.head, offset).load(Relaxed), Relaxed);
            }
            // The victim's owner may have pushed meanwhile, which leaves the copies right.
            let remove = |word| {
                Some(Ends::of(word))
                    .filter(|now| now.removals == seen.removals)
                    .map(|now| now.without(count, 0))
            };
            if victim.ends.fetch_update(AcqRel, Acquire, remove).is_ok() {
                self.0.ends.fetch_add((count as u64) << TAIL_SHIFT, SeqCst);
                return count;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::VecDeque;

    #[test]
    fn agrees_with_two_deques_while_its_ends_wrap() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut rings, mut oracles) =
            ([Owner::<u8>::new(), Owner::new()], [VecDeque::new(), VecDeque::new()]);
        for number in 1..1_000_000 {
            let ([ring, other], [oracle, others]) = (&mut rings, &mut oracles);
            match rng.u8(..100) {
                0..55 => {
                    let item = std::ptr::without_provenance_mut(number);
                    assert_eq!(ring.push_back(item, usize::MAX), oracle.len() < CAPACITY);
                    oracle.extend((oracle.len() < CAPACITY).then_some(item));
                }
                55..90 => assert_eq!(ring.ring().pop_front(), oracle.pop_front()),
                90..97 => assert_eq!(ring.pop_back(), oracle.pop_back()),
                97 => {
                    let count = others.len().min(9).min(CAPACITY - oracle.len());
                    assert_eq!(ring.steal(other.ring(), 9), count);
                    oracle.extend(others.drain(..count));
                }
                _ => (rings.swap(0, 1), oracles.swap(0, 1)).0,
            }
        }
    }
}
