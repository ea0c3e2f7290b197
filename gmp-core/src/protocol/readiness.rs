//! Edge-triggered readiness against waiting.
//!
//! There is no "ready" bit to clear, and so none to clear too late. Each direction counts its events.
//! A caller reads the count, tries its system call, and waits only if the count is still the same.
//! Events are counted and waiters are listed under one lock, so an event either changes the count
//! before the waiter compares it, or finds the waiter in the list.
//!
//! A record is reused for other descriptors. The kernel may still hold events for the old one, so
//! each event carries the generation it was registered with, and a stale one is dropped.

use crate::shim::Ordering::{Acquire, Relaxed, Release};
use crate::shim::{AtomicU64, Mutex, lock};

const EXCEPTIONAL: u64 = 1;
const EVENT: u64 = 2;

/// Which directions an event concerns.
#[derive(Clone, Copy)]
pub(crate) struct Event {
    pub directions: [bool; 2],
    /// A hang-up, an error or urgent data.
    pub exceptional: bool,
}

pub(crate) struct Record<W> {
    counts: [AtomicU64; 2],
    lists: Mutex<Lists<W>>,
}

struct Lists<W> {
    generation: u32,
    waiters: [Vec<W>; 2],
}

pub(crate) fn is_exceptional(count: u64) -> bool {
    count & EXCEPTIONAL != 0
}

impl<W: PartialEq> Record<W> {
    pub(crate) fn new() -> Self {
        let lists = Lists { generation: 0, waiters: [Vec::new(), Vec::new()] };
        Self { counts: [AtomicU64::new(0), AtomicU64::new(0)], lists: Mutex::new(lists) }
    }

    /// Starts over for another descriptor, and returns the new generation.
    pub(crate) fn recycle(&self) -> u32 {
        let mut lists = lock(&self.lists);
        lists.generation = lists.generation.wrapping_add(1);
        lists.waiters.iter_mut().for_each(Vec::clear);
        self.counts.iter().for_each(|count| count.store(0, Relaxed));
        lists.generation
    }

    #[inline]
    pub(crate) fn count(&self, direction: usize) -> u64 {
        self.counts[direction].load(Acquire)
    }

    /// Lists `waiter`. False if there has been an event since the count was `seen`.
    pub(crate) fn enlist(&self, direction: usize, seen: u64, waiter: W) -> bool {
        let mut lists = lock(&self.lists);
        let unchanged = self.counts[direction].load(Relaxed) == seen;
        if unchanged {
            lists.waiters[direction].push(waiter);
        }
        unchanged
    }

    /// Removes a waiter that stopped waiting by itself.
    pub(crate) fn delist(&self, direction: usize, waiter: &W) {
        lock(&self.lists).waiters[direction].retain(|listed| listed != waiter);
    }

    /// Counts `event`, and hands each of its waiters to `wake`, under the lock.
    pub(crate) fn signal(&self, generation: u32, event: Event, mut wake: impl FnMut(W)) {
        let mut lists = lock(&self.lists);
        if lists.generation != generation {
            return;
        }
        for direction in (0..2).filter(|&direction| event.directions[direction]) {
            let count = &self.counts[direction];
            count.store((count.load(Relaxed) + EVENT) | u64::from(event.exceptional), Release);
            lists.waiters[direction].drain(..).for_each(&mut wake);
        }
    }
}
