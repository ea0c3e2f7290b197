//! The process's unused stacks, behind each P's own cache.
//!
//! A returned stack is *warm*: its pages are resident, and it is reused first. One that stays unused
//! from one [`sweep`] to the next loses its pages and goes back to its chunk. A chunk whose stacks
//! are all back is unmapped, which also frees its page tables.

use super::Stack;
use crate::sys::memory;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

const FIRST_CHUNK: usize = 16;
const LARGEST_CHUNK: usize = 2048;

/// By stack size.
static CLASSES: Mutex<BTreeMap<usize, Class>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct Class {
    /// Those with a lasting guard, then those without.
    warm: [Shelf; 2],
    /// Not to be reused before the next sweep has released their pages.
    condemned: Vec<Stack>,
    /// By address.
    chunks: BTreeMap<usize, Chunk>,
    /// The addresses of the chunks that have a cold or an uncarved stack.
    stocked: Vec<usize>,
}

#[derive(Default)]
struct Shelf {
    stacks: Vec<Stack>,
    /// How many at the bottom have not moved since the last sweep.
    unused: usize,
}

struct Chunk {
    range: Range<usize>,
    capacity: usize,
    carved: usize,
    cold: Vec<Stack>,
}

fn classes() -> MutexGuard<'static, BTreeMap<usize, Class>> {
    CLASSES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A stack of `size` bytes, a multiple of 64 KiB. Up to `spares` more warm ones go to `cache`.
pub(crate) fn take(size: usize, spares: usize, cache: &mut Vec<Stack>) -> io::Result<Stack> {
    let mut classes = classes();
    let class = classes.entry(size).or_default();
    if let Some(stack) = class.warm[0].pop() {
        cache.extend(std::iter::from_fn(|| class.warm[0].pop()).take(spares));
        return Ok(stack);
    }
    let mut stack = match class.warm[1].pop() {
        Some(stack) => stack,
        None => class.take_cold(size).or_else(|error| class.condemned.pop().ok_or(error))?,
    };
    drop(classes);
    stack.try_guard();
    Ok(stack)
}

/// Takes stacks back, warm.
pub(crate) fn give(stacks: impl IntoIterator<Item = Stack>) {
    let mut classes = classes();
    for stack in stacks {
        classes.entry(stack.size()).or_default().warm[usize::from(!stack.is_guarded())].stacks.push(stack);
    }
}

/// Takes stacks back for the next sweep to release, however busy the pool is.
pub(crate) fn condemn(stacks: impl IntoIterator<Item = Stack>) {
    let mut classes = classes();
    stacks.into_iter().for_each(|stack| classes.entry(stack.size()).or_default().condemned.push(stack));
}

/// Takes a stack back and releases its pages now.
pub(crate) fn release(mut stack: Stack) {
    stack.release_pages();
    let emptied = classes().entry(stack.size()).or_default().put_cold(stack);
    if let Some((size, chunk)) = emptied {
        // SAFETY: every stack that was carved from the chunk is in it, and the pool no longer lists it.
        match unsafe { memory::unreserve(&chunk.range) } {
            Ok(()) => chunk.cold.into_iter().for_each(Stack::forget_guard),
            // Cutting it out of a merged mapping would take one mapping too many.
            Err(_) => classes().entry(size).or_default().add_chunk(chunk),
        }
    }
}

/// Releases the stacks that nobody has wanted since the last sweep, or all of them.
pub(crate) fn sweep(all: bool) {
    let mut stale = Vec::new();
    for class in classes().values_mut() {
        stale.append(&mut std::mem::take(&mut class.condemned));
        for shelf in &mut class.warm {
            stale.extend(shelf.stacks.drain(..if all { shelf.stacks.len() } else { shelf.unused }));
            shelf.stacks.shrink_to_fit();
            shelf.unused = shelf.stacks.len();
        }
    }
    stale.into_iter().for_each(release);
}

impl Shelf {
    fn pop(&mut self) -> Option<Stack> {
        let stack = self.stacks.pop();
        self.unused = self.unused.min(self.stacks.len());
        stack
    }
}

impl Chunk {
    fn is_stocked(&self) -> bool {
        self.carved < self.capacity || !self.cold.is_empty()
    }
}

impl Class {
    fn take_cold(&mut self, size: usize) -> io::Result<Stack> {
        if self.stocked.is_empty() {
            self.reserve(size)?;
        }
        let chunk =
            self.stocked.last().and_then(|start| self.chunks.get_mut(start)).expect("a stocked chunk");
        let stack = chunk.cold.pop().unwrap_or_else(|| {
            chunk.carved += 1;
            Stack::carve(chunk.range.start, chunk.carved - 1, size)
        });
        if !chunk.is_stocked() {
            self.stocked.pop();
        }
        Ok(stack)
    }

    /// Doubles the class's address space, or adds as much of that as the system allows.
    fn reserve(&mut self, size: usize) -> io::Result<()> {
        let stride = Stack::stride(size);
        let so_far: usize = self.chunks.values().map(|chunk| chunk.capacity).sum();
        let mut capacity = so_far.clamp(FIRST_CHUNK, LARGEST_CHUNK).min(((32 << 30) / stride).max(1));
        let range = loop {
            match memory::reserve(capacity * stride) {
                Ok(range) => break range,
                Err(_) if capacity > 1 => capacity /= 2,
                Err(error) => {
                    let message =
                        format!("no address space for another stack of {} KiB: {error}", size >> 10);
                    return Err(io::Error::new(error.kind(), message));
                }
            }
        };
        self.add_chunk(Chunk { range, capacity, carved: 0, cold: Vec::new() });
        Ok(())
    }

    fn add_chunk(&mut self, chunk: Chunk) {
        self.stocked.push(chunk.range.start);
        self.chunks.insert(chunk.range.start, chunk);
    }

    /// Returns the stack's size and chunk if that is now wholly unused.
    fn put_cold(&mut self, stack: Stack) -> Option<(usize, Chunk)> {
        let size = stack.size();
        let (&start, chunk) = self.chunks.range_mut(..stack.limit).next_back().expect("the stack's chunk");
        if !chunk.is_stocked() {
            self.stocked.push(start);
        }
        chunk.cold.push(stack);
        if chunk.cold.len() < chunk.carved {
            return None;
        }
        self.stocked.retain(|&stocked| stocked != start);
        Some((size, self.chunks.remove(&start)?))
    }
}
