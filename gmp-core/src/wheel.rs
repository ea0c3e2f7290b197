//! A hierarchical timing wheel: adding, cancelling and firing a timer each take constant time.
//!
//! Level `l` has 64 buckets of `64^l` ticks. A timer lies at the level of the highest digit in which
//! its tick differs from the wheel's position, so lower levels hold earlier timers. Timers keep their
//! exact deadlines and each bucket knows its earliest, so nothing is rounded, and nobody has to wake
//! up just to move timers down a level.

use crate::clock::{NEVER, Nanos};

const TICK_SHIFT: u32 = 13;
const LEVELS: usize = 9;
const NONE: u32 = u32::MAX;

pub(crate) struct Wheel<T> {
    /// In ticks. No timer's bucket starts before it.
    position: u64,
    occupied: [u64; LEVELS],
    buckets: Box<[Bucket]>,
    entries: Vec<Entry<T>>,
    free: u32,
    len: usize,
}

#[derive(Clone, Copy)]
struct Bucket {
    first: u32,
    last: u32,
    /// A lower bound: cancelling does not raise it.
    earliest: Nanos,
}

const EMPTY: Bucket = Bucket { first: NONE, last: NONE, earliest: NEVER };

struct Entry<T> {
    value: Option<T>,
    deadline: Nanos,
    previous: u32,
    next: u32,
    bucket: u16,
}

impl<T: PartialEq> Wheel<T> {
    pub(crate) fn new() -> Self {
        let buckets = vec![EMPTY; LEVELS * 64].into();
        Self { position: 0, occupied: [0; LEVELS], buckets, entries: Vec::new(), free: NONE, len: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Returns a key for [`cancel`](Self::cancel).
    pub(crate) fn add(&mut self, deadline: Nanos, value: T) -> u32 {
        let entry = Entry { value: Some(value), deadline, previous: NONE, next: NONE, bucket: 0 };
        let mut key = self.free;
        if key == NONE {
            key = self.entries.len() as u32;
            self.entries.push(entry);
        } else {
            self.free = std::mem::replace(&mut self.entries[key as usize], entry).next;
        }
        self.len += 1;
        self.link(key);
        key
    }

    /// Removes the timer, unless it has fired: its key may hold another `value` by now.
    pub(crate) fn cancel(&mut self, key: u32, value: &T) {
        let Some(entry) = self.entries.get(key as usize).filter(|entry| entry.value.as_ref() == Some(value))
        else {
            return;
        };
        let (previous, next, index) = (entry.previous, entry.next, usize::from(entry.bucket));
        match previous {
            NONE => self.buckets[index].first = next,
            _ => self.entries[previous as usize].next = next,
        }
        match next {
            NONE => self.buckets[index].last = previous,
            _ => self.entries[next as usize].previous = previous,
        }
        if self.buckets[index].first == NONE {
            self.clear(index);
        }
        self.remove(key);
    }

    /// No timer is due before this.
    pub(crate) fn earliest(&self) -> Nanos {
        self.first_bucket().map_or(NEVER, |index| self.buckets[index].earliest)
    }

    /// Hands every timer that is due to `fire`, earlier ticks first.
    pub(crate) fn advance(&mut self, now: Nanos, mut fire: impl FnMut(T)) {
        while let Some(index) = self.first_bucket().filter(|&index| self.buckets[index].earliest <= now) {
            let bucket = self.clear(index);
            self.position = self.position.max(bucket.earliest >> TICK_SHIFT);
            let mut key = bucket.first;
            while key != NONE {
                let Entry { next, deadline, .. } = self.entries[key as usize];
                if index < 64 && deadline <= now {
                    self.remove(key).map(&mut fire);
                } else {
                    self.link(key);
                }
                key = next;
            }
        }
        if self.len == 0 && self.entries.len() > 1 << 16 {
            (self.entries, self.free) = (Vec::new(), NONE);
        }
    }

    fn first_bucket(&self) -> Option<usize> {
        let level = self.occupied.iter().position(|&bits| bits != 0)?;
        Some(level * 64 + self.occupied[level].trailing_zeros() as usize)
    }

    fn link(&mut self, key: u32) {
        let entry = &mut self.entries[key as usize];
        let tick = (entry.deadline >> TICK_SHIFT).max(self.position);
        let level = ((tick ^ self.position) | 1).ilog2() as usize / 6;
        let index = level * 64 + (tick >> (6 * level)) as usize % 64;
        let bucket = &mut self.buckets[index];
        (entry.previous, entry.next, entry.bucket) = (bucket.last, NONE, index as u16);
        bucket.earliest = bucket.earliest.min(entry.deadline);
        match std::mem::replace(&mut bucket.last, key) {
            NONE => bucket.first = key,
            last => self.entries[last as usize].next = key,
        }
        self.occupied[level] |= 1 << (index % 64);
    }

    fn clear(&mut self, index: usize) -> Bucket {
        self.occupied[index / 64] &= !(1 << (index % 64));
        std::mem::replace(&mut self.buckets[index], EMPTY)
    }

    fn remove(&mut self, key: u32) -> Option<T> {
        let entry = &mut self.entries[key as usize];
        entry.next = std::mem::replace(&mut self.free, key);
        self.len -= 1;
        entry.value.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeMap;

    #[test]
    fn agrees_with_a_sorted_map() {
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut wheel, mut oracle, mut now) = (Wheel::new(), BTreeMap::new(), 1u64 << 20);
            let mut keys = Vec::new();
            for id in 0..2000 {
                let span = rng.u64(..) >> rng.u32(if id % 50 == 0 { 1..20 } else { 28..64 });
                match rng.u8(..4) {
                    0 | 1 => {
                        let deadline = now - 20_000 + span;
                        keys.push((wheel.add(deadline, id), id));
                        oracle.insert(id, deadline);
                    }
                    2 if !keys.is_empty() => {
                        let (key, id) = keys.swap_remove(rng.usize(..keys.len()));
                        wheel.cancel(key, &id);
                        oracle.remove(&id);
                    }
                    _ => {
                        now += span >> 10;
                        wheel.advance(now, |id| assert!(oracle.remove(&id).unwrap() <= now, "seed {seed}"));
                        assert!(oracle.values().all(|&deadline| deadline > now), "seed {seed}");
                        assert!(wheel.earliest() > now, "seed {seed}");
                    }
                }
                assert_eq!(wheel.len(), oracle.len());
                assert!(oracle.values().all(|&deadline| wheel.earliest() <= deadline), "seed {seed}");
            }
        }
    }
}
