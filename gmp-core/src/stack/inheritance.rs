//! Which stacks a forked child gets.
//!
//! `fork` copies a page table for each stack, which takes seconds for 100,000. The child has one thread and runs no
//! other goroutine, so it needs only that thread's stack and what that has borrowed. When there are many stacks, the
//! others are withheld, for the duration of the call:
//!
//! - those that are unused;
//! - those of the suspended goroutines that the caller lists, unless the forking thread's frames point into them,
//!   directly or by way of other such stacks.
//!
//! In the child their addresses are reserved again, so that a use of one faults.

use super::commit;
use super::pool::{self, Pool};
use crate::shim::MutexGuard;
use crate::sys::{arch, fork, memory};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::RwLock;

/// So many stacks are copied in some 20 ms, and a child gets them all.
const COPIED_FREELY: usize = 1024;
/// Each range that is withheld costs two mappings and a system call.
const SHORTEST_RUN: usize = 8;
const MOST_RUNS: usize = 1024;
/// Waiters are linked through their stacks, so a search for pointers could lead through all of them.
const MOST_REACHED: usize = 256;

/// What this process's ancestors have withheld from it.
static MISSING: RwLock<Vec<Range<usize>>> = RwLock::new(Vec::new());

/// The pool, held from just before a fork until just after it. Dropping this is the parent's step.
pub(crate) struct Fork {
    pool: MutexGuard<'static, Pool>,
    _cooling: MutexGuard<'static, ()>,
    withheld: Vec<Range<usize>>,
}

/// What is known of one stack.
#[derive(Clone, PartialEq)]
enum Use {
    Needed,
    Unused,
    /// With its live frames.
    Suspended(Range<usize>),
}

/// By the address of the chunk, and then by index.
struct Uses<'a>(&'a Pool, BTreeMap<usize, Vec<Use>>);

impl Fork {
    /// `suspended` lists the live frames of the goroutines that are not known to lend their stacks, and may be out
    /// of date. `own_frames` lists the caller's, given where they begin.
    ///
    /// # Safety
    /// Each range is aligned, and lies within what is or has been one stack, below its top.
    pub(crate) unsafe fn prepare(
        suspended: impl FnOnce() -> Vec<Range<usize>>,
        own_frames: impl Fn(usize) -> Vec<Range<usize>>,
    ) -> Self {
        let (_cooling, pool) = pool::freeze();
        let mut withheld = Vec::new();
        if pool.chunks().map(|chunk| chunk.carved).sum::<usize>() > COPIED_FREELY {
            let mut uses = Uses::new(&pool, suspended());
            arch::with_saved_registers(&mut |here| uses.keep_reachable(own_frames(here)));
            withheld = uses.unneeded_runs();
        }
        for range in &withheld {
            // SAFETY: `enter_child` makes every use of it fault.
            unsafe { memory::set_inherited(range, false) };
        }
        Self { pool, _cooling, withheld }
    }

    /// The child's step.
    pub(crate) fn enter_child(mut self) {
        let withheld = std::mem::take(&mut self.withheld);
        if withheld.is_empty() {
            return;
        }
        // Other libraries' fork handlers have run by now, and may have mapped something in a gap.
        withheld.iter().for_each(memory::reserve_if_free);
        std::mem::forget(std::mem::take(&mut *self.pool));
        if let Ok(mut missing) = MISSING.try_write() {
            missing.extend(withheld);
        }
    }
}

impl Drop for Fork {
    fn drop(&mut self) {
        for range in &self.withheld {
            // SAFETY: it only undoes `prepare`.
            unsafe { memory::set_inherited(range, true) };
        }
    }
}

/// Whether `address` is on a stack that a fork has not copied. A signal handler may call this.
pub(crate) fn is_withheld(address: usize) -> bool {
    fork::is_child()
        && MISSING.try_read().is_ok_and(|missing| missing.iter().any(|range| range.contains(&address)))
}

impl<'a> Uses<'a> {
    fn new(pool: &'a Pool, suspended: Vec<Range<usize>>) -> Self {
        let of_chunk = |carved, capacity| {
            let mut uses = vec![Use::Needed; carved];
            uses.resize(capacity, Use::Unused);
            uses
        };
        let chunks =
            pool.chunks().map(|chunk| (chunk.layout.start, of_chunk(chunk.carved, chunk.layout.capacity)));
        let mut uses = Self(pool, chunks.collect());
        for mut frames in suspended {
            // Only the top of a stack that grows is sure to be accessible.
            if pool.layout_at(frames.end).is_some_and(|layout| !layout.is_committed) {
                frames.start = frames.start.max(frames.end - commit::STEP);
            }
            if let Some(used @ Use::Needed) = uses.at(frames.end) {
                *used = Use::Suspended(frames);
            }
        }
        for stack in pool.unused() {
            if let Some(used) = uses.at(stack.limit) {
                *used = Use::Unused;
            }
        }
        uses
    }

    fn at(&mut self, address: usize) -> Option<&mut Use> {
        let layout = self.0.layout_at(address)?;
        self.1.get_mut(&layout.start)?.get_mut(layout.index_of(address))
    }

    /// Follows pointers from `frames`, nearest first.
    fn keep_reachable(&mut self, frames: Vec<Range<usize>>) {
        let (mut queue, mut reached) = (VecDeque::from(frames), 0);
        while let Some(frames) = queue.pop_front().filter(|_| reached < MOST_REACHED) {
            // SAFETY: aligned words of the caller's frames, or of a stack in use, which the frozen pool keeps mapped.
            for word in frames.step_by(size_of::<usize>()).map(|at| unsafe { arch::peek(at) }) {
                if let Some(used) = self.at(word)
                    && let Use::Suspended(frames) = used.clone()
                    && frames.contains(&word)
                {
                    *used = Use::Needed;
                    queue.push_back(frames);
                    reached += 1;
                }
            }
        }
    }

    fn unneeded_runs(&self) -> Vec<Range<usize>> {
        let mut runs = Vec::new();
        for (chunk, uses) in self.0.chunks().zip(self.1.values()) {
            let mut first = 0;
            for run in uses.chunk_by(|lower, upper| (*lower == Use::Needed) == (*upper == Use::Needed)) {
                if run[0] != Use::Needed && run.len() >= SHORTEST_RUN {
                    runs.push((run.len(), chunk.layout.span(first..first + run.len())));
                }
                first += run.len();
            }
        }
        runs.sort_unstable_by_key(|&(stacks, _)| std::cmp::Reverse(stacks));
        runs.into_iter().take(MOST_RUNS).map(|(_, span)| span).collect()
    }
}
