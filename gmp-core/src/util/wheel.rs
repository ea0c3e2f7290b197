//! A hierarchical timing wheel: adding, cancelling and firing a timer each take constant time.
//!
//! Level `l` has 64 buckets of `64^l` ticks. A timer lies at the level of the highest digit in which
//! its tick differs from the wheel's position, so lower levels hold earlier timers. Timers keep their
//! exact deadlines and each bucket knows its earliest, so nothing is rounded, and nobody has to wake
//! up just to move timers down a level.
//!
//! A bucket is an array of keys. Unlike a linked list's, its entries' cache misses overlap.

use crate::clock::{NEVER, Nanos};

const TICK_SHIFT: u32 = 13;
const LEVELS: usize = 9;
/// An emptied bucket keeps its memory up to this many keys.
const KEPT_KEYS: usize = 1024;

pub(crate) struct Wheel<T> {
    /// In ticks. No timer's bucket starts before it.
    position: u64,
    occupied: [u64; LEVELS],
    buckets: Box<[Bucket]>,
    entries: Vec<Entry<T>>,
    free: Vec<u32>,
    /// How many keys were free after the last `shrink`.
    sorted_free: usize,
    /// Empty, except while `advance` goes through a bucket.
    passing: Vec<u32>,
}

#[derive(Clone)]
struct Bucket {
    keys: Vec<u32>,
    /// A lower bound: cancelling does not raise it.
    earliest: Nanos,
}

struct Entry<T> {
    value: Option<T>,
    deadline: Nanos,
    bucket: u32,
    /// Among its bucket's keys.
    place: u32,
}

impl<T: PartialEq> Wheel<T> {
    pub(crate) fn new() -> Self {
        let buckets = vec![Bucket { keys: Vec::new(), earliest: NEVER }; LEVELS * 64].into();
        let (entries, free, passing) = Default::default();
        Self { position: 0, occupied: [0; LEVELS], buckets, entries, free, sorted_free: 0, passing }
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len() - self.free.len()
    }

    /// Returns a key for [`cancel`](Self::cancel).
    pub(crate) fn add(&mut self, deadline: Nanos, value: T) -> u32 {
        let entry = Entry { value: Some(value), deadline, bucket: 0, place: 0 };
        let key = self.free.pop().unwrap_or(self.entries.len() as u32);
        match self.entries.get_mut(key as usize) {
            Some(vacant) => *vacant = entry,
            None => self.entries.push(entry),
        }
        self.file(key, deadline);
        key
    }

    /// Removes the timer, unless it has fired: its key may hold another `value` by now.
    pub(crate) fn cancel(&mut self, key: u32, value: &T) {
        let Some(entry) = self.entries.get(key as usize).filter(|entry| entry.value.as_ref() == Some(value))
        else {
            return;
        };
        let (index, place) = (entry.bucket as usize, entry.place);
        let keys = &mut self.buckets[index].keys;
        keys.swap_remove(place as usize);
        if let Some(&moved) = keys.get(place as usize) {
            self.entries[moved as usize].place = place;
        } else if keys.is_empty() {
            keys.shrink_to(KEPT_KEYS);
            self.vacate(index);
        }
        self.remove(key);
    }

    /// No timer is due before this.
    pub(crate) fn earliest(&self) -> Nanos {
        self.first_bucket().map_or(NEVER, |index| self.buckets[index].earliest)
    }

    /// Hands every timer that is due to `fire`, earlier ticks first.
    pub(crate) fn advance(&mut self, now: Nanos, mut fire: impl FnMut(T)) {
        let mut passing = std::mem::take(&mut self.passing);
        while let Some(index) = self.first_bucket().filter(|&index| self.buckets[index].earliest <= now) {
            self.position = self.position.max(self.vacate(index) >> TICK_SHIFT);
            std::mem::swap(&mut passing, &mut self.buckets[index].keys);
            for key in passing.drain(..) {
                let deadline = self.entries[key as usize].deadline;
                if index < 64 && deadline <= now {
                    self.remove(key).map(&mut fire);
                } else {
                    self.file(key, deadline);
                }
            }
            passing.shrink_to(KEPT_KEYS);
        }
        self.passing = passing;
    }

    /// Gives back the room that a burst of timers has left. A key is an index, so the room below the highest key
    /// in use stays, but the lowest free keys are used next.
    pub(crate) fn shrink(&mut self) {
        if self.entries.len() <= KEPT_KEYS.max(4 * self.len()) || self.free.len() == self.sorted_free {
            return;
        }
        let used = self.entries.iter().rposition(|entry| entry.value.is_some()).map_or(0, |last| last + 1);
        self.entries.truncate(used);
        self.entries.shrink_to(KEPT_KEYS);
        let vacant = (0..used as u32).rev().filter(|&key| self.entries[key as usize].value.is_none());
        self.free = vacant.collect();
        self.sorted_free = self.free.len();
    }

    fn first_bucket(&self) -> Option<usize> {
        let level = self.occupied.iter().position(|&bits| bits != 0)?;
        Some(level * 64 + self.occupied[level].trailing_zeros() as usize)
    }

    /// Puts a timer in the bucket where it belongs now.
    #[inline]
    fn file(&mut self, key: u32, deadline: Nanos) {
        let tick = (deadline >> TICK_SHIFT).max(self.position);
        let level = ((tick ^ self.position) | 1).ilog2() as usize / 6;
        let index = level * 64 + (tick >> (6 * level)) as usize % 64;
        let (entry, bucket) = (&mut self.entries[key as usize], &mut self.buckets[index]);
        (entry.bucket, entry.place) = (index as u32, bucket.keys.len() as u32);
        bucket.keys.push(key);
        bucket.earliest = bucket.earliest.min(deadline);
        self.occupied[level] |= 1 << (index % 64);
    }

    /// Marks a bucket as empty. Returns its earliest deadline.
    fn vacate(&mut self, index: usize) -> Nanos {
        self.occupied[index / 64] &= !(1 << (index % 64));
        std::mem::replace(&mut self.buckets[index].earliest, NEVER)
    }

    fn remove(&mut self, key: u32) -> Option<T> {
        self.free.push(key);
        self.entries[key as usize].value.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeMap;

    #[test]
    fn a_burst_leaves_little_behind() {
        let mut wheel = Wheel::new();
        let keys: Vec<_> = (0..100_000).map(|id| wheel.add(1 << 40, id)).collect();
        (0..99_999).for_each(|id| wheel.cancel(keys[id], &id));
        wheel.shrink();
        let early = wheel.add(1 << 30, 0);
        wheel.cancel(keys[99_999], &99_999);
        wheel.add(1 << 30, 1);
        wheel.cancel(early, &0);
        wheel.advance(1 << 30, drop);
        wheel.shrink();
        assert_eq!(wheel.len(), 0);
        assert!(wheel.entries.capacity() + wheel.free.capacity() <= 2 * KEPT_KEYS);
    }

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
