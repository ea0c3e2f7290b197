//! Edge-triggered readiness against waiting.
//!
//! There is no "ready" bit to clear, and so none to clear too late. Each direction counts its events.
//! A caller reads the count, tries its system call, and waits only if the count is still the same.
//! Events are counted and waiters are listed under one lock, so an event either changes the count
//! before the waiter compares it, or finds the waiter in the list.
//!
//! # Many waiters
//!
//! If each datagram woke every reader of its socket, `n` of them would cost `n²` wake-ups. So an event wakes
//! only the first few [exclusive](Mode::Exclusive) waiters, and tells them if it has left others. A waiter that is
//! told so either finds that its call would block, in which case the others' would too and a new event is to
//! come, or calls [`wake_next`](Record::wake_next). The next one is told the same, and so on down the list.

use crate::shim::Ordering::{Acquire, Relaxed, Release};
use crate::shim::{AtomicU64, Mutex, lock};
use std::collections::BTreeMap;

const EXCEPTIONAL: u64 = 1;
const EVENT: u64 = 2;

/// How many exclusive waiters an event wakes. With more than one, a waiter that is slow to run delays nobody.
const BATCH: usize = if cfg!(loom) { 1 } else { 4 };

/// What has happened to a descriptor.
#[derive(Clone, Copy)]
pub(crate) struct Event {
    pub directions: [bool; 2],
    /// A hang-up, an error or urgent data.
    pub exceptional: bool,
    /// It concerns even the waiters whose calls would still block.
    pub broadcast: bool,
}

/// Which events wake a waiter.
#[derive(Clone, Copy)]
pub(crate) enum Mode {
    /// Every one.
    Shared,
    /// One at which it is near the head of the list.
    Exclusive,
}

/// Names one waiter of one record. Later waiters have greater keys, and the lowest bit is the [`Mode`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key(u64);

impl Key {
    fn mode(self) -> usize {
        (self.0 & 1) as usize
    }
}

pub(crate) struct Record<W> {
    counts: [AtomicU64; 2],
    lists: Mutex<Lists<W>>,
}

struct Lists<W> {
    enlisted: u64,
    waiters: [List<W>; 2],
}

/// One direction's waiters. There is usually one at most, which needs no allocation.
enum List<W> {
    Empty,
    One(Key, W),
    /// By mode.
    Many(Box<[BTreeMap<Key, W>; 2]>),
}

pub(crate) fn is_exceptional(count: u64) -> bool {
    count & EXCEPTIONAL != 0
}

impl<W> Record<W> {
    pub(crate) fn new() -> Self {
        let lists = Lists { enlisted: 0, waiters: [List::Empty, List::Empty] };
        Self { counts: [AtomicU64::new(0), AtomicU64::new(0)], lists: Mutex::new(lists) }
    }

    #[inline]
    pub(crate) fn count(&self, direction: usize) -> u64 {
        self.counts[direction].load(Acquire)
    }

    /// Lists `waiter`, or gives it back if there has been an event since the count was `seen`.
    pub(crate) fn enlist(&self, direction: usize, seen: u64, mode: Mode, waiter: W) -> Result<Key, W> {
        let mut lists = lock(&self.lists);
        let unchanged = self.counts[direction].load(Relaxed) == seen;
        if !unchanged {
            return Err(waiter);
        }
        lists.enlisted += 1;
        let key = Key(lists.enlisted << 1 | mode as u64);
        lists.waiters[direction].push(key, waiter);
        Ok(key)
    }

    /// Removes a waiter that stopped waiting by itself, unless an event has removed it.
    pub(crate) fn delist(&self, direction: usize, key: Key) -> Option<W> {
        lock(&self.lists).waiters[direction].remove(key)
    }

    /// Counts `event`, and hands the waiters that it wakes to `wake`, under the lock.
    ///
    /// `wake` is told whether others may be left, and returns false if that waiter had stopped waiting.
    pub(crate) fn signal(&self, event: Event, mut wake: impl FnMut(W, bool) -> bool) {
        let mut lists = lock(&self.lists);
        for direction in (0..2).filter(|&direction| event.directions[direction]) {
            let count = &self.counts[direction];
            count.store((count.load(Relaxed) + EVENT) | u64::from(event.exceptional), Release);
            lists.waiters[direction].wake(if event.broadcast { usize::MAX } else { BATCH }, &mut wake);
        }
    }

    /// Wakes the next of the waiters that an event has left. `wake` is as for [`signal`](Self::signal).
    pub(crate) fn wake_next(&self, direction: usize, mut wake: impl FnMut(W, bool) -> bool) {
        let list = &mut lock(&self.lists).waiters[direction];
        if !matches!(list, List::One(key, _) if key.mode() == Mode::Shared as usize) {
            list.wake_exclusive(1, &mut wake);
        }
    }

    /// Whether any waiter of mode `Shared` satisfies `test`.
    pub(crate) fn any_shared(&self, test: impl Fn(&W) -> bool) -> bool {
        lock(&self.lists).waiters.iter().any(|list| match list {
            List::Empty => false,
            List::One(key, waiter) => key.mode() == Mode::Shared as usize && test(waiter),
            List::Many(maps) => maps[Mode::Shared as usize].values().any(&test),
        })
    }
}

impl<W> List<W> {
    fn push(&mut self, key: Key, waiter: W) {
        let mut maps = match std::mem::replace(self, Self::Empty) {
            Self::Empty => return *self = Self::One(key, waiter),
            Self::One(first_key, first) => {
                let mut maps: Box<[BTreeMap<Key, W>; 2]> = Box::default();
                maps[first_key.mode()].insert(first_key, first);
                maps
            }
            Self::Many(maps) => maps,
        };
        maps[key.mode()].insert(key, waiter);
        *self = Self::Many(maps);
    }

    fn remove(&mut self, key: Key) -> Option<W> {
        match self {
            Self::One(only, _) if *only == key => self.take_only(),
            Self::Many(maps) => maps[key.mode()].remove(&key).inspect(|_| self.free_if_empty()),
            _ => None,
        }
    }

    /// Wakes every shared waiter, and up to `most` exclusive ones.
    fn wake(&mut self, most: usize, wake: &mut impl FnMut(W, bool) -> bool) {
        if let Self::Many(maps) = self {
            for waiter in std::mem::take(&mut maps[Mode::Shared as usize]).into_values() {
                wake(waiter, false);
            }
        }
        self.wake_exclusive(most, wake);
    }

    /// Wakes a sole waiter, whatever its mode, or else up to `most` exclusive ones.
    fn wake_exclusive(&mut self, mut most: usize, wake: &mut impl FnMut(W, bool) -> bool) {
        match self {
            Self::Empty => {}
            Self::One(..) => _ = self.take_only().map(|only| wake(only, false)),
            Self::Many(maps) => {
                let waiters = &mut maps[Mode::Exclusive as usize];
                let leaves_others = waiters.len() > most;
                while most > 0
                    && let Some((_, waiter)) = waiters.pop_first()
                {
                    most -= usize::from(wake(waiter, leaves_others));
                }
                self.free_if_empty();
            }
        }
    }

    fn take_only(&mut self) -> Option<W> {
        match std::mem::replace(self, Self::Empty) {
            Self::One(_, waiter) => Some(waiter),
            _ => None,
        }
    }

    fn free_if_empty(&mut self) {
        if matches!(self, Self::Many(maps) if maps.iter().all(BTreeMap::is_empty)) {
            *self = Self::Empty;
        }
    }
}
