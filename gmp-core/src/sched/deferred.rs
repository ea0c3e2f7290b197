//! The queue of goroutines that are expected to hold up their P.
//!
//! A goroutine that blocks its thread holds a P for 0.1 ms or more, and one that computes for a whole time
//! slice. With thousands of those in the run queues, a goroutine that needs a microsecond would wait for seconds.
//! So sysmon publishes the [`ResumePoint`]s from which runs have lately gone on like that: the *slow points*. An M
//! that picks a goroutine at such a point moves it here, and picks again.
//!
//! - A P serves this queue when it has nothing else to run. When it has, the two share its time evenly.
//! - The queue is *paused* while too many threads compute without a P. Everything else still runs.
//! - While there is no slow point and the queue is empty, a pick pays one test of a flag.
//!
//! Running timers' goroutines first, as Go does, would help a sleeper, but not one that a channel or a socket
//! wakes, nor one that timers wake together with a thousand slow ones.

use crate::goroutine::{ResumePoint, Runnable};
use crate::tuning;
use crate::util::steal::retry_steal;
use crossbeam_deque::Injector;
use crossbeam_utils::atomic::AtomicCell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// sysmon writes all but the queue. A reader that sees a change late only predicts wrongly.
#[derive(Default)]
pub(crate) struct Deferred {
    active: AtomicBool,
    paused: AtomicBool,
    /// Up to the first zero.
    slow_points: [AtomicCell<u64>; tuning::SLOW_POINTS],
    queue: Injector<Runnable>,
}

impl Deferred {
    /// Whether a pick has to consider this queue.
    #[inline(always)]
    pub(crate) fn is_active(&self) -> bool {
        self.active.load(Relaxed)
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.paused.load(Acquire)
    }

    pub(crate) fn is_slow(&self, point: ResumePoint) -> bool {
        self.slow_points
            .iter()
            .map(AtomicCell::load)
            .take_while(|&slow| slow != 0)
            .any(|slow| slow == point.0)
    }

    /// The caller must `announce_deferred` afterwards.
    pub(crate) fn push(&self, goroutine: Runnable) {
        self.queue.push(goroutine);
    }

    pub(crate) fn pop(&self) -> Option<Runnable> {
        self.has_work().then(|| self.pop_even_if_paused())?
    }

    pub(super) fn pop_even_if_paused(&self) -> Option<Runnable> {
        retry_steal(|| self.queue.steal())
    }

    pub(crate) fn has_work(&self) -> bool {
        !self.queue.is_empty() && !self.is_paused()
    }

    pub(super) fn len(&self) -> usize {
        self.queue.len()
    }

    /// Replaces the slow points. It writes only what has changed, since every P reads this.
    pub(crate) fn publish(&self, points: impl Iterator<Item = ResumePoint>) {
        for (cell, point) in self.slow_points.iter().zip(points.map(|point| point.0).chain([0])) {
            if cell.load() != point {
                cell.store(point);
            }
        }
        let active = self.slow_points[0].load() != 0 || !self.queue.is_empty();
        if self.is_active() != active {
            self.active.store(active, Relaxed);
        }
    }

    /// After ending a pause, the caller must `announce_work`.
    pub(crate) fn set_paused(&self, paused: bool) {
        self.paused.store(paused, Release);
    }
}
