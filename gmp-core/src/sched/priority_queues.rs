//! The run queues of the priorities other than `Normal`.
//!
//! Each P has one for each level, so Ps that all run one level write nothing in common. To keep the order across Ps, a
//! level also has a word with a bit for each queue that may hold a goroutine. Only another P that finds the queue
//! empty clears that bit, so the word does not change while each P has work of its own.
//!
//! A push and a clearing each write, fence, and read what the other writes. So no goroutine stays behind a clear bit.

use crate::clock::Nanos;
use crate::goroutine::{Priority, Runnable};
use crate::tuning;
use crate::util::steal::retry_steal;
use crossbeam_deque::Injector;
use crossbeam_utils::CachePadded;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};

pub(crate) struct PriorityQueues {
    used: AtomicBool,
    /// `Normal`'s has no queues.
    pub(super) levels: [Level; Priority::LEVELS],
}

pub(super) struct Level {
    occupied: CachePadded<AtomicU64>,
    /// Beyond one for each CPU or bit, Ps share them.
    queues: Box<[Queue]>,
}

#[derive(Default)]
struct Queue {
    goroutines: Injector<Runnable>,
    /// When its own P last took one.
    served_at: AtomicU64,
}

impl PriorityQueues {
    pub(super) fn new(parallelism: usize) -> Self {
        let level = |level| {
            let count =
                if level == Priority::Normal as usize { 0 } else { parallelism.min(u64::BITS as usize) };
            Level { occupied: Default::default(), queues: (0..count).map(|_| Queue::default()).collect() }
        };
        Self { used: false.into(), levels: std::array::from_fn(level) }
    }

    #[inline]
    pub(crate) fn is_used(&self) -> bool {
        self.used.load(Relaxed)
    }

    /// Queues a goroutine for P number `processor`, or any other that has nothing as urgent.
    pub(super) fn push(&self, processor: usize, goroutine: Runnable) {
        if !self.is_used() {
            self.used.store(true, Relaxed);
        }
        self.levels[goroutine.slot().priority() as usize].push(processor, goroutine);
    }

    fn queues(&self) -> impl Iterator<Item = &Injector<Runnable>> {
        self.levels.iter().flat_map(|level| &level.queues).map(|queue| &queue.goroutines)
    }

    pub(crate) fn has_work(&self) -> bool {
        self.is_used() && self.queues().any(|queue| !queue.is_empty())
    }

    pub(crate) fn len(&self) -> usize {
        self.queues().map(Injector::len).sum()
    }

    pub(crate) fn pop_any(&self) -> Option<Runnable> {
        self.queues().find_map(|queue| retry_steal(|| queue.steal()))
    }
}

impl Level {
    fn push(&self, processor: usize, goroutine: Runnable) {
        let own = processor % self.queues.len();
        self.queues[own].goroutines.push(goroutine);
        fence(SeqCst);
        if self.occupied.load(Relaxed) >> own & 1 == 0 {
            self.occupied.fetch_or(1 << own, SeqCst);
        }
    }

    /// Whether a goroutine waits in any P's queue.
    pub(super) fn has_work(&self, processor: usize) -> bool {
        self.occupied.load(Relaxed) != 0 && self.first_with_work(processor).is_some()
    }

    /// The P's own queue, or else another, from the next one round.
    fn first_with_work(&self, processor: usize) -> Option<&Queue> {
        let own = processor % self.queues.len();
        Some(&self.queues[own]).filter(|queue| !queue.goroutines.is_empty()).or_else(|| self.other(own, own))
    }

    /// A queue with work other than `own`: the first from number `start` on.
    fn other(&self, own: usize, start: usize) -> Option<&Queue> {
        let occupied = self.occupied.load(Relaxed) & !(1 << own);
        let mut left = occupied.rotate_right(start as u32);
        while left != 0 {
            let index = (start + left.trailing_zeros() as usize) % u64::BITS as usize;
            if !self.queues[index].goroutines.is_empty() {
                return Some(&self.queues[index]);
            }
            self.occupied.fetch_and(!(1 << index), SeqCst);
            fence(SeqCst);
            if !self.queues[index].goroutines.is_empty() {
                self.occupied.fetch_or(1 << index, SeqCst);
                return Some(&self.queues[index]);
            }
            left &= left - 1;
        }
        None
    }

    pub(super) fn pop(&self, processor: usize, now: Nanos) -> Option<Runnable> {
        self.queues[processor % self.queues.len()].served_at.store(now, Relaxed);
        let queue = self.first_with_work(processor)?;
        retry_steal(|| queue.goroutines.steal())
    }

    /// For a P that has work of this level: evens out its queue with another, and serves one that its own P does not.
    /// Returns how many goroutines it has taken.
    pub(super) fn balance(&self, processor: usize, random: usize, now: Nanos) -> usize {
        let Some(own) = processor.checked_rem(self.queues.len()) else { return 0 };
        let ours = self.queues[own].goroutines.len();
        let other = (ours > 0).then(|| self.other(own, random % self.queues.len()));
        let Some(other) = other.flatten() else { return 0 };
        let is_neglected = now.saturating_sub(other.served_at.load(Relaxed)) > tuning::BALANCE_EVERY;
        let share = (other.goroutines.len().saturating_sub(ours) / 2).max(usize::from(is_neglected));
        let taken = std::iter::from_fn(|| retry_steal(|| other.goroutines.steal()));
        taken.take(share.min(tuning::BALANCE_BATCH)).map(|goroutine| self.push(own, goroutine)).count()
    }
}
