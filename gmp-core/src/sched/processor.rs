//! A P: the right to run goroutines, with the queues that feed it.
//!
//! - `next` holds the goroutine that was woken or spawned last. It runs first, so a message and its
//!   answer stay on one warm CPU.
//! - `queue` is first in, first out.
//! - `nursery` takes new goroutines when the queue is already long, and runs the newest first. A tree
//!   of goroutines is then walked depth first and needs few stacks, where breadth first would park
//!   every inner node at once. Thieves and housekeeping take the oldest, so none is left behind.

use super::lookahead::Lookahead;
use super::timers::Timers;
use super::{Tally, housekeeping, persist, ranked};
use crate::clock::Nanos;
use crate::stack::{Stack, pool};
use crate::task::{NOBODY, Runnable, RunnableCell};
use crossbeam_deque::{Steal, Stealer, Worker};
use crossbeam_utils::CachePadded;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32};

const CACHED_STACKS: usize = 64;

/// The part of a P that other threads see.
pub(crate) struct Processor {
    pub index: usize,
    /// The M that has it, or `NOBODY`.
    pub owner: AtomicU32,
    /// It has been switching goroutines faster than one could be moved to another CPU.
    pub(super) brisk: AtomicBool,
    /// The janitor asks for the cached stacks.
    pub(super) stacks_recalled: AtomicBool,
    pub(super) queue: Stealer<Runnable>,
    pub(super) nursery: Stealer<Runnable>,
    pub hot: CachePadded<Hot>,
    pub timers: CachePadded<Timers>,
}

/// What the owner writes at every switch.
#[derive(Default)]
pub(crate) struct Hot {
    pub(super) next: RunnableCell,
    pub runs: Tally,
    pub steals: Tally,
    /// How many queued goroutines it expects to run in good time, as it works off a batch of timers.
    pub(super) batch: AtomicU32,
}

/// The part of a P that only its owner touches. To have this is to have the P.
pub(super) struct Local {
    pub shared: Arc<Processor>,
    pub queue: Worker<Runnable>,
    pub nursery: Worker<Runnable>,
    /// Where a batch from another queue lands, on its way to this one's.
    landing: Worker<Runnable>,
    lookahead: Lookahead,
    stacks: Vec<Stack>,
    /// A goroutine other than `next` has run since the last housekeeping, or none was waiting.
    pub served_queue: bool,
    pub pace: housekeeping::Pace,
    pub aging: ranked::Aging,
    /// How many timers it has fired since it last ran dry, and when that was.
    pub fired: (usize, Nanos),
    /// The M that had it last.
    pub last_owner: u32,
    /// The M and the run that sysmon took it from while no work waited.
    pub taken_from: Option<(u32, u64)>,
}

impl Processor {
    /// How many goroutines wait here.
    pub(crate) fn queued(&self) -> usize {
        usize::from(!self.hot.next.is_empty()) + self.queue.len() + self.nursery.len()
    }

    pub(super) fn has_work(&self) -> bool {
        !self.hot.next.is_empty() || !self.queue.is_empty() || !self.nursery.is_empty()
    }

    /// The index of the M that has it.
    pub(crate) fn owner(&self) -> Option<usize> {
        Some(self.owner.load(Acquire)).filter(|&owner| owner != NOBODY).map(|owner| owner as usize)
    }

    pub(crate) fn is_owned(&self) -> bool {
        self.owner().is_some()
    }
}

impl Local {
    pub(super) fn new(index: usize) -> Box<Self> {
        let (queue, nursery) = (Worker::new_fifo(), Worker::new_lifo());
        let shared = Arc::new(Processor {
            index,
            owner: AtomicU32::new(NOBODY),
            brisk: AtomicBool::new(false),
            stacks_recalled: AtomicBool::new(false),
            queue: queue.stealer(),
            nursery: nursery.stealer(),
            hot: CachePadded::default(),
            timers: Timers::new().into(),
        });
        let (pace, aging) = Default::default();
        let stacks = Vec::new();
        Box::new(Self {
            shared,
            queue,
            nursery,
            landing: Worker::new_fifo(),
            lookahead: Lookahead::default(),
            stacks,
            served_queue: true,
            pace,
            aging,
            fired: (0, 0),
            last_owner: NOBODY,
            taken_from: None,
        })
    }

    #[inline]
    pub(super) fn has_backlog(&self) -> bool {
        !self.queue.is_empty() || !self.nursery.is_empty()
    }

    #[inline]
    pub(super) fn has_work(&self) -> bool {
        !self.shared.hot.next.is_empty() || self.has_backlog()
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Runnable> {
        if let Some(goroutine) = self.shared.hot.next.take() {
            self.lookahead.follow(&goroutine, self.pace.now);
            return Some(goroutine);
        }
        self.served_queue = true;
        if self.nursery.is_empty() {
            return self.queue.pop();
        }
        // The two take turns, by a sequence that no regular pattern of other picks can fall in step with.
        let (first, second) = match self.shared.hot.runs.get().count_ones() % 2 {
            0 => (&self.queue, &self.nursery),
            _ => (&self.nursery, &self.queue),
        };
        first.pop().or_else(|| second.pop())
    }

    /// Queues a goroutine that has not run here lately. Call [`warm`](Self::warm) after a batch of these.
    #[inline]
    pub(super) fn push_cold(&mut self, goroutine: Runnable) {
        self.lookahead.note(&goroutine);
        self.queue.push(goroutine);
    }

    pub(super) fn warm(&mut self) {
        self.lookahead.warm(self.queue.len());
    }

    /// Queues what `steal` moves to the worker that it is given.
    pub(super) fn import<T>(&mut self, mut steal: impl FnMut(&Worker<Runnable>) -> Steal<T>) -> Option<T> {
        let result = persist(|| steal(&self.landing))?;
        while let Some(goroutine) = self.landing.pop() {
            self.push_cold(goroutine);
        }
        self.warm();
        Some(result)
    }

    #[inline]
    pub(super) fn take_stack(&mut self, size: usize) -> io::Result<Stack> {
        match self.stacks.iter().rposition(|stack| stack.size() == size) {
            Some(index) => Ok(self.stacks.swap_remove(index)),
            None => {
                pool::take(size, (CACHED_STACKS - self.stacks.len()).min(CACHED_STACKS / 4), &mut self.stacks)
                    .or_else(|_| self.reclaim_stack(size))
            }
        }
    }

    /// Unused stacks of other sizes may be what has filled the address space.
    #[cold]
    fn reclaim_stack(&mut self, size: usize) -> io::Result<Stack> {
        self.surrender_stacks();
        pool::sweep(true);
        pool::take(size, 0, &mut self.stacks)
    }

    #[inline]
    pub(super) fn keep_stack(&mut self, stack: Stack) {
        if !stack.is_guarded() {
            return pool::give([stack]);
        }
        if self.stacks.len() == CACHED_STACKS {
            pool::give(self.stacks.drain(..CACHED_STACKS / 2));
        }
        self.stacks.push(stack);
    }

    /// Has the cached stacks' pages released. Even one in constant use may once have been deep.
    pub(super) fn surrender_stacks(&mut self) {
        self.shared.stacks_recalled.store(false, Relaxed);
        pool::condemn(self.stacks.drain(..));
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        self.stacks.drain(..).for_each(pool::release);
    }
}
