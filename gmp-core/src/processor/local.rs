//! The part of a P that only its owner touches.

use super::lookahead::Lookahead;
use super::pace::{Pace, is_due};
use super::shared::Processor;
use super::timers::Timers;
use super::turns::Turns;
use crate::clock::{self, Nanos};
use crate::goroutine::{NOBODY, Priority, Runnable};
use crate::poller::Poller;
use crate::stack::{Stack, pool};
use crate::tuning;
use crate::util::steal::retry_steal;
use crate::virtual_thread::{BlockCache, BlockPool};
use crossbeam_deque::{Steal, Worker as Deque};
use crossbeam_utils::CachePadded;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

/// The part of a P that only its owner touches. To have this is to have the P.
pub(crate) struct Local {
    pub shared: Arc<Processor>,
    pub queue: Deque<Runnable>,
    pub spawn_queue: Deque<Runnable>,
    /// Where a batch from another queue lands, on its way to this one's.
    landing: Deque<Runnable>,
    lookahead: Lookahead,
    stacks: Vec<Stack>,
    pub blocks: BlockCache,
    /// A goroutine other than `next` has run since the last housekeeping, or none was waiting.
    pub served_queue: bool,
    pub pace: Pace,
    pub turns: Turns,
    /// For each priority, how often and since when it has been passed over.
    pub aging: [(u32, Nanos); Priority::LEVELS],
    /// How many timers it has fired since their density was last measured.
    pub timers_fired: usize,
    timers_measured_at: Nanos,
    /// The M that had it last.
    pub last_owner: u32,
    /// The M and the run that sysmon took it from while no work waited.
    pub taken_from: Option<(u32, u64)>,
}

impl Local {
    pub(crate) fn new(index: usize, blocks: &Arc<BlockPool>) -> Box<Self> {
        let (queue, spawn_queue) = (Deque::new_fifo(), Deque::new_lifo());
        let shared = Arc::new(Processor {
            index,
            owner: AtomicU32::new(NOBODY),
            fast_switching: AtomicBool::new(false),
            stacks_recalled: AtomicBool::new(false),
            queue: queue.stealer(),
            spawn_queue: spawn_queue.stealer(),
            hot: CachePadded::default(),
            timers: Timers::new().into(),
        });
        let (pace, aging) = Default::default();
        let stacks = Vec::new();
        Box::new(Self {
            shared,
            queue,
            spawn_queue,
            landing: Deque::new_fifo(),
            lookahead: Lookahead::default(),
            stacks,
            blocks: BlockCache::new(blocks),
            served_queue: true,
            pace,
            turns: Turns::default(),
            aging,
            timers_fired: 0,
            timers_measured_at: 0,
            last_owner: NOBODY,
            taken_from: None,
        })
    }

    #[inline]
    pub(crate) fn has_backlog(&self) -> bool {
        !self.queue.is_empty() || !self.spawn_queue.is_empty()
    }

    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        !self.shared.hot.next.is_empty() || self.has_backlog()
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<Runnable> {
        if let Some(goroutine) = self.shared.hot.next.take() {
            self.lookahead.follow(&goroutine, self.pace.now);
            return Some(goroutine);
        }
        self.served_queue = true;
        if self.spawn_queue.is_empty() {
            return self.queue.pop();
        }
        // The two take turns. Plain alternation could give one of them every pick, if `next` had every other run.
        let (first, second) = match self.shared.hot.runs.get().count_ones() % 2 {
            0 => (&self.queue, &self.spawn_queue),
            _ => (&self.spawn_queue, &self.queue),
        };
        first.pop().or_else(|| second.pop())
    }

    /// Queues a goroutine that has not run here lately. Call [`warm`](Self::warm) after a batch of these.
    #[inline]
    pub(crate) fn push_cold(&mut self, goroutine: Runnable) {
        self.lookahead.note(&goroutine);
        self.queue.push(goroutine);
    }

    pub(crate) fn warm(&mut self) {
        self.lookahead.warm(self.queue.len());
    }

    /// Queues what `steal` moves to the deque that it is given.
    pub(crate) fn import<T>(&mut self, mut steal: impl FnMut(&Deque<Runnable>) -> Steal<T>) -> Option<T> {
        let result = retry_steal(|| steal(&self.landing))?;
        while let Some(goroutine) = self.landing.pop() {
            self.push_cold(goroutine);
        }
        self.warm();
        Some(result)
    }

    #[inline]
    pub(crate) fn take_stack(&mut self, size: usize) -> io::Result<Stack> {
        match self.stacks.iter().rposition(|stack| stack.size() == size) {
            Some(index) => Ok(self.stacks.swap_remove(index)),
            None => pool::take(
                size,
                (tuning::CACHED_STACKS - self.stacks.len()).min(tuning::CACHED_STACKS / 4),
                &mut self.stacks,
            )
            .or_else(|_| self.reclaim_stack(size)),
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
    pub(crate) fn keep_stack(&mut self, stack: Stack) {
        if !stack.is_guarded() {
            return pool::give([stack]);
        }
        if self.stacks.len() == tuning::CACHED_STACKS {
            pool::give(self.stacks.drain(..tuning::CACHED_STACKS / 2));
        }
        self.stacks.push(stack);
    }

    /// Empties the caches of stacks and control blocks. The stacks' pages are released, since even a stack that is
    /// reused all the time keeps those of its deepest user.
    pub(crate) fn surrender_stacks(&mut self) {
        self.shared.stacks_recalled.store(false, Relaxed);
        self.lookahead.shrink();
        pool::condemn(self.stacks.drain(..));
        self.blocks.surrender();
    }

    /// Now and then, polls for Ps that are idle, stuck or retired.
    pub(crate) fn visit_neglected(&mut self, poller: &Poller, woken: &mut Vec<Runnable>) {
        if is_due(&mut self.pace.polled_others_at, tuning::POLL_MAX_INTERVAL, self.pace.now) {
            poller.poll_neglected(self.pace.now, woken);
        }
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        self.stacks.drain(..).for_each(pool::release);
    }
}

impl Local {
    /// For a P whose queues are empty. If its timers have been dense, it lets the next ones gather into a batch.
    pub(crate) fn measure_timer_density(&mut self) {
        let (fired, since) = (self.timers_fired, self.timers_measured_at);
        if fired >= tuning::DENSE_TIMERS_SAMPLE {
            let now = clock::now();
            self.shared.timers.note_spacing((now - since) / fired as u64, now);
            (self.timers_fired, self.timers_measured_at) = (0, now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timers_count_as_dense_only_while_they_are_measured_so() {
        let mut local = Local::new(0, &Arc::default());
        assert!(!local.shared.timers.is_gathering(1));

        (local.timers_fired, local.timers_measured_at) = (1 << 30, clock::now());
        let before = clock::now();
        local.measure_timer_density();
        let timers = &local.shared.timers;
        assert!(timers.is_gathering(before));

        // As when a batch is left to its M.
        let later = clock::now() + tuning::GATHER_FOR + tuning::GATHER_OVERLOAD;
        timers.reserve_until(later + tuning::GATHER_FOR);
        assert!(!timers.is_gathering(later));
    }
}
