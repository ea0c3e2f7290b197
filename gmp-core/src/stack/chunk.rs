//! One reservation of address space, from which stacks of one size are carved.

use super::commit;
use super::layout::{Guard, SIZE_UNIT, Stack};
use crate::sys::{fault, memory};
use std::io;
use std::ops::Range;

const MOST_BYTES: usize = 32 << 30;
/// Of an address space without a known limit, stacks leave an eighth to the heap, and at most this.
const MOST_SPARE: usize = 32 << 30;
/// Core files have this much of the process's stacks in full. Of the rest they get only the live frames.
const DUMPED_IN_FULL: usize = 160 << 20;
/// What one page table covers, at the least. A shorter range cannot free one.
const PAGE_TABLE_SPAN: usize = 2 << 20;

pub(super) struct Chunk {
    pub layout: Layout,
    /// How many stacks, from the lowest on, have ever been handed out.
    pub carved: usize,
    /// Those that are back, and have no pages.
    pub cold: Vec<Stack>,
}

/// What never changes about a chunk.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub start: usize,
    pub capacity: usize,
    /// Of each stack.
    size: usize,
    /// If not, its stacks are committed as they grow.
    pub is_committed: bool,
    is_dumped: bool,
}

/// The bytes that all chunks hold.
#[derive(Clone, Copy, Default)]
pub(super) struct Held {
    reserved: usize,
    committed: usize,
    dumped: usize,
}

impl Held {
    pub(super) fn add(self, chunk: &Chunk) -> Self {
        let (layout, len) = (chunk.layout, chunk.layout.range().len());
        Self {
            reserved: self.reserved + len,
            committed: self.committed + if layout.is_committed { len } else { chunk.carved * commit::STEP },
            dumped: self.dumped + if layout.is_dumped { len } else { 0 },
        }
    }
}

/// How much of `room` stacks may take, if they hold `held` already. The heap and threads need the rest: an eighth of
/// the sum, and nearly a quarter of a large one.
fn share_for_stacks(room: usize, held: usize) -> usize {
    let sum = room + held;
    room.saturating_sub((sum / 8).max((sum / 4).saturating_sub(32 << 20)))
}

/// How many stacks of `each` bytes to take out of `share`: few enough that other sizes find some left.
fn affordable(share: usize, each: usize) -> usize {
    if share < each { 0 } else { (share / 16 / each).max(1) }
}

impl Chunk {
    /// Reserves `wanted` stacks of `size` bytes, or as many as the host's limits allow.
    pub(super) fn reserve(size: usize, wanted: usize, held: Held) -> io::Result<Self> {
        let (stride, room) = (Stack::stride(size), memory::room(held.reserved, held.committed));
        let lacks = |what: &str, why: &dyn std::fmt::Display| {
            let message = format!("no {what} for another stack of {} KiB: {why}", size >> 10);
            io::Error::new(io::ErrorKind::OutOfMemory, message)
        };
        let mut capacity = wanted.min(MOST_BYTES / stride).max(1);
        if let Some(room) = room.address_space {
            capacity = capacity.min(affordable(share_for_stacks(room, held.reserved), stride));
            if capacity == 0 {
                return Err(lacks(
                    "address space",
                    &"the rest of ulimit -v is left to the heap. Lower GMP_STACK_SIZE",
                ));
            }
        }
        let mut is_committed = true;
        if let Some(room) = room.commit {
            // Whole stacks need no fault handler, so they are preferred for the first eighth of what there is.
            let whole = ((room + held.committed) / 8).saturating_sub(held.committed) / stride;
            let growing = affordable(share_for_stacks(room, held.committed), commit::STEP);
            (is_committed, capacity) = (whole > 0, capacity.min(if whole > 0 { whole } else { growing }));
            if capacity == 0 {
                return Err(lacks(
                    "memory",
                    &"the rest of the commit limit (strict overcommit, or ulimit -d) is left to the heap",
                ));
            }
        }
        let range = loop {
            // Some limits show only as a failure: the size of the address space, and `ulimit -l` after `mlockall`.
            let spare = ((held.reserved + capacity * stride) / 7).min(MOST_SPARE).next_multiple_of(SIZE_UNIT);
            match memory::reserve(capacity * stride, if room.address_space.is_some() { 0 } else { spare }) {
                Ok(range) => break range,
                Err(_) if capacity > 1 => capacity /= 2,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    return Err(lacks("address space", &"mlockall counts all of it against ulimit -l"));
                }
                Err(error) => {
                    let why = format!("{error}. Lower GMP_STACK_SIZE");
                    return Err(lacks("address space", &why));
                }
            }
        };
        // SAFETY: a new reservation.
        let is_committed = is_committed && unsafe { memory::protect(&range, false) }.is_ok();
        let is_dumped = held.dumped + range.len() <= DUMPED_IN_FULL || !memory::set_dumped(&range, false);
        if !is_dumped {
            fault::watch_fatal_signals();
        }
        let layout = Layout { start: range.start, capacity, size, is_committed, is_dumped };
        Ok(Self { layout, carved: 0, cold: Vec::new() })
    }

    pub(super) fn pop(&mut self) -> Option<Stack> {
        self.cold.pop().or_else(|| {
            let stack = (self.carved < self.layout.capacity).then(|| self.layout.stack(self.carved))?;
            self.carved += 1;
            Some(stack)
        })
    }

    /// Unmaps a chunk whose stacks are all `cold`. That fails if cutting it out of a merged mapping would take one
    /// mapping too many.
    pub(super) fn unmap(self) -> Result<(), Self> {
        assert!(self.cold.len() == self.carved, "a chunk in use");
        // SAFETY: every stack that was carved from it is here.
        if unsafe { memory::unreserve(&self.layout.range()) }.is_err() {
            return Err(self);
        }
        self.cold.iter().for_each(Stack::forget_guard);
        Ok(())
    }
}

impl Layout {
    pub(super) fn range(&self) -> Range<usize> {
        self.span(0..self.capacity)
    }

    /// The addresses of the stacks with these indices, guards included.
    pub(super) fn span(&self, indices: Range<usize>) -> Range<usize> {
        let stride = Stack::stride(self.size);
        self.start + indices.start * stride..self.start + indices.end * stride
    }

    /// The index of the stack around `address`, which is in this chunk.
    pub(super) fn index_of(&self, address: usize) -> usize {
        (address - self.start) / Stack::stride(self.size)
    }

    fn stack(&self, index: usize) -> Stack {
        Stack::carve(
            self.start,
            index,
            self.size,
            if self.is_committed { Guard::MISSING } else { Guard::UNCOMMITTED },
        )
    }

    /// Gives back what the `used` stacks hold, and adds them to `cold`, with the lowest last.
    ///
    /// Neighbours share a page table, which a guard marker in it keeps alive. So each run of unused stacks is mapped
    /// afresh as a whole, and only the tables at its ends stay, with the survivors that use them.
    pub(super) fn cool(&self, used: Vec<Stack>, cold: &mut Vec<Stack>) {
        let mut stacks: Vec<_> = cold
            .drain(..)
            .map(|stack| (stack, false))
            .chain(used.into_iter().map(|stack| (stack, true)))
            .collect();
        stacks.sort_unstable_by_key(|(stack, _)| stack.limit);
        let stride = Stack::stride(self.size);
        for run in stacks.chunk_by(|(lower, _), (upper, _)| lower.limit + stride == upper.limit).rev() {
            let first = self.index_of(run[0].0.limit);
            let (indices, is_used) = (first..first + run.len(), run.iter().any(|&(_, is_used)| is_used));
            let span = self.span(indices.clone());
            if is_used {
                // SAFETY: by the invariant, the run's stacks own these pages, and nothing runs on them.
                unsafe { memory::release(&span) };
            }
            let holds_more = run.len() > 1 && span.len() > PAGE_TABLE_SPAN
                || run.iter().any(|(stack, _)| stack.splits_mapping());
            if !(is_used && holds_more) {
                cold.extend(
                    indices
                        .zip(run)
                        .rev()
                        .map(|(index, (old, _))| Stack { guard: old.guard, ..self.stack(index) }),
                );
            // SAFETY: as above. After a failure the stacks never come back, so the chunk is never unmapped.
            } else if unsafe { memory::renew(&span) }.is_ok() {
                run.iter().for_each(|(stack, _)| stack.forget_guard());
                // SAFETY: as above.
                let is_committed = self.is_committed && unsafe { memory::protect(&span, false) }.is_ok();
                if !self.is_dumped {
                    memory::set_dumped(&span, false);
                }
                cold.extend(indices.rev().map(|index| Self { is_committed, ..*self }.stack(index)));
            }
        }
    }
}
