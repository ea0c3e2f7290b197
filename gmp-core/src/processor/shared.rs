//! The part of a P that other threads see.

use super::timers::Timers;
use crate::goroutine::{NOBODY, Runnable, RunnableCell};
use crate::util::counter::Counter;
use crossbeam_deque::Stealer;
use crossbeam_utils::CachePadded;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::{AtomicBool, AtomicU32};

/// The part of a P that other threads see.
pub(crate) struct Processor {
    pub index: usize,
    /// The M that has it, or `NOBODY`.
    pub owner: AtomicU32,
    /// It has been switching goroutines faster than one could be moved to another CPU.
    pub(crate) fast_switching: AtomicBool,
    /// The scavenger asks for the cached stacks.
    pub(crate) stacks_recalled: AtomicBool,
    pub(crate) queue: Stealer<Runnable>,
    pub(crate) spawn_queue: Stealer<Runnable>,
    pub hot: CachePadded<Hot>,
    pub timers: CachePadded<Timers>,
}

/// What the owner writes at every switch.
#[derive(Default)]
pub(crate) struct Hot {
    /// Apart from the rest, since a P that runs `Low` goroutines reads every other's at each pick.
    pub(crate) next: CachePadded<RunnableCell>,
    pub runs: Counter,
    pub steals: Counter,
    /// While it gathers timers: the length of queue that it can work off soon enough. Thieves leave it that many.
    pub(crate) batch: AtomicU32,
}

impl Processor {
    /// How many goroutines wait here.
    pub(crate) fn queued(&self) -> usize {
        usize::from(!self.hot.next.is_empty()) + self.queue.len() + self.spawn_queue.len()
    }

    pub(crate) fn has_work(&self) -> bool {
        !self.hot.next.is_empty() || !self.queue.is_empty() || !self.spawn_queue.is_empty()
    }

    /// The index of the M that has it.
    pub(crate) fn owner(&self) -> Option<usize> {
        Some(self.owner.load(Acquire)).filter(|&owner| owner != NOBODY).map(|owner| owner as usize)
    }

    pub(crate) fn is_owned(&self) -> bool {
        self.owner().is_some()
    }
}
