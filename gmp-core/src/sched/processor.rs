//! P: the right to run goroutines, with the queues that feed it.
//!
//! - `next` holds the goroutine that was woken or spawned last. It runs first, so a message and its answer stay on
//!   one warm CPU.
//! - `queue` is first in, first out.
//! - `spawn_queue` takes new goroutines when the queue is already long, and runs the newest first. A tree of
//!   goroutines is then walked depth first and needs few stacks, where breadth first would park every inner node at
//!   once. Thieves and housekeeping take the oldest, so none is left behind.

use super::pace::Pace;
use super::timers::Timers;
use crate::clock::Nanos;
use crate::fiber::FiberCache;
use crate::goroutine::{LocalQueue, NOBODY, Priority, Runnable, RunnableCell, Slot, Stealer};
use crate::protocol::ring;
use crate::tuning;
use crate::util::counter::Counter;
use crate::util::latency::{ReadyStamp, Sampler};
use crossbeam_utils::CachePadded;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

/// Beyond this length, a P's own goroutines go to the shared queues. The rest of the room is for those that come
/// back from there, so that they do not wait behind a queue that is always full.
const OWN_SHARE: usize = ring::CAPACITY - ring::CAPACITY / 8;

/// The part of a P that other threads see.
pub(crate) struct Processor {
    pub index: usize,
    /// The M that runs it, or `NOBODY` while it is idle or waits for one.
    pub(super) owner: AtomicU32,
    /// The scavenger asks for the cached fibers.
    pub(super) fibers_recalled: AtomicBool,
    pub(super) queue: Stealer,
    pub(super) spawn_queue: Stealer,
    pub hot: CachePadded<Hot>,
    pub timers: CachePadded<Timers>,
}

/// What the owner writes at every switch.
#[derive(Default)]
pub(crate) struct Hot {
    pub(super) next: RunnableCell,
    pub runs: Counter,
    /// How long its runs took on average, in its last round of housekeeping.
    pub(super) mean_run: AtomicU64,
    pub steals: Counter,
}

impl Processor {
    /// How many goroutines wait here.
    #[inline]
    pub(crate) fn queued(&self) -> usize {
        usize::from(!self.hot.next.is_empty()) + self.queue.len() + self.spawn_queue.len()
    }

    /// The index of the M that runs it.
    pub(crate) fn owner(&self) -> Option<usize> {
        Some(self.owner.load(Acquire)).filter(|&owner| owner != NOBODY).map(|owner| owner as usize)
    }

    /// Takes any goroutine, for a thread that does not have the P.
    pub(super) fn take(&self) -> Option<Runnable> {
        self.hot.next.take().or_else(|| self.queue.pop_oldest()).or_else(|| self.spawn_queue.pop_oldest())
    }
}

/// The part of a P that only its owner touches. To have this is to have the P.
pub(crate) struct Local {
    pub shared: Arc<Processor>,
    pub(super) queue: LocalQueue,
    pub(super) spawn_queue: LocalQueue,
    pub(super) fibers: FiberCache,
    pub(super) pace: Pace,
    pub(super) sampler: Sampler,
    /// A goroutine other than `next` has run since the last housekeeping, or none was waiting.
    pub(super) served_queue: bool,
    /// The time of the last round that found this so.
    pub(super) served_at: Nanos,
    /// Since then `next` has had a goroutine that is new, or has run meanwhile.
    pub(super) has_come_round: bool,
    /// The queue and the spawn queue take turns.
    is_spawn_turn: bool,
    /// At its next turn the spawn queue gives its oldest goroutine, and not its newest.
    pub(super) is_oldest_due: bool,
    pub(super) ranking: Ranking,
    /// An M has had it, so timers and sockets may depend on it.
    pub(super) is_started: bool,
    /// The M and the run that sysmon took it from while no work waited.
    pub(super) taken_from: Option<(u32, u64)>,
}

/// A P's notes for `Queues::pick_by_rank`.
#[derive(Default)]
pub(super) struct Ranking {
    /// For each rank, how often and since when it has been passed over.
    pub aging: [(u32, Nanos); 2 * Priority::LEVELS],
    /// Until then, preempted goroutines go ahead of the others of their priority.
    pub preempted_until: Nanos,
    pub is_displaced_turn: bool,
}

impl Local {
    pub(super) fn new(index: usize, fibers: FiberCache) -> Box<Self> {
        let (queue, spawn_queue) = (LocalQueue::new(), LocalQueue::new());
        let shared = Arc::new(Processor {
            index,
            owner: AtomicU32::new(NOBODY),
            fibers_recalled: AtomicBool::new(false),
            queue: queue.stealer(),
            spawn_queue: spawn_queue.stealer(),
            hot: CachePadded::default(),
            timers: Timers::new().into(),
        });
        Box::new(Self {
            shared,
            queue,
            spawn_queue,
            fibers,
            pace: Pace::default(),
            sampler: Sampler::default(),
            served_queue: true,
            served_at: 0,
            has_come_round: false,
            is_spawn_turn: false,
            is_oldest_due: false,
            ranking: Ranking::default(),
            is_started: false,
            taken_from: None,
        })
    }

    #[inline]
    pub(super) fn has_backlog(&self) -> bool {
        self.queue.len() + self.spawn_queue.len() > 0
    }

    #[inline]
    pub(super) fn has_work(&self) -> bool {
        !self.shared.hot.next.is_empty() || self.has_backlog()
    }

    /// Queues a goroutine behind the others, or gives it back if there is no room.
    #[inline(always)]
    pub(super) fn push(&mut self, goroutine: Runnable) -> Option<Runnable> {
        let is_late = || self.queue.len() >= tuning::SPAWN_QUEUE_FROM || self.spawn_queue.len() > 0;
        let queue = if goroutine.is_new() && is_late() { &mut self.spawn_queue } else { &mut self.queue };
        queue.push(goroutine, OWN_SHARE)
    }

    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<Runnable> {
        if let Some(goroutine) = self.shared.hot.next.take() {
            return Some(goroutine);
        }
        self.served_queue = true;
        self.is_spawn_turn = !self.is_spawn_turn;
        if (self.is_spawn_turn || self.queue.len() == 0) && self.spawn_queue.len() > 0 {
            let is_oldest_due = std::mem::take(&mut self.is_oldest_due);
            let new =
                if is_oldest_due { self.spawn_queue.pop_oldest() } else { self.spawn_queue.pop_newest() };
            if new.is_some() {
                return new;
            }
        }
        let goroutine = self.queue.pop_oldest().or_else(|| self.spawn_queue.pop_newest());
        // With thousands of goroutines, resuming one mostly means waiting for its slot, and then for its frames.
        self.queue.peek(4).inspect(|slot| slot.prefetch());
        self.queue.peek(2).inspect(|slot| slot.prefetch_frames(self.pace.lately()));
        goroutine
    }

    /// For a goroutine that is about to be given `next`.
    #[inline(always)]
    pub(super) fn note_turn(&mut self, goroutine: &Runnable) {
        self.has_come_round |=
            goroutine.is_new() || goroutine.slot().parked_at.load(Relaxed) >= self.served_at;
    }

    /// For a goroutine that is about to be queued. Its wait for a turn may be timed.
    #[inline(always)]
    pub(super) fn sample_latency(&self, slot: &Slot) {
        #[cold]
        #[inline(never)]
        fn stamp(sampler: &Sampler, slot: &Slot) {
            let ReadyStamp(word) = sampler.stamp();
            slot.parked_at.store(word, Relaxed);
        }
        if self.sampler.is_due() {
            stamp(&self.sampler, slot);
        }
    }

    pub(super) fn surrender_fibers(&mut self) {
        self.shared.fibers_recalled.store(false, Relaxed);
        self.fibers.surrender();
    }
}
