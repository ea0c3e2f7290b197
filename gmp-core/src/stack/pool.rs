//! The process's unused stacks, behind each P's own cache.
//!
//! A returned stack is *warm*: its pages are resident, and it is reused first. One that stays unused
//! from one [`sweep`] to the next goes back to its chunk *cold*, without its pages and, as far as its
//! neighbours allow, without its page tables. A chunk whose stacks are all back is unmapped.

use super::chunk::{Chunk, Held, Layout};
use super::guard;
use super::layout::Stack;
use crate::shim::{MutexGuard, lock};
use std::collections::BTreeMap;
use std::io;
use std::sync::Mutex;

const FIRST_CHUNK: usize = 16;
const LARGEST_CHUNK: usize = 2048;
/// Once a size has this many stacks, more are likely to follow, and cold ones are prepared several at a time.
const BULK_FROM: usize = 256;

static POOL: Mutex<Pool> = Mutex::new(Pool { classes: BTreeMap::new(), chunks: BTreeMap::new() });
/// Held while stacks are on their way from warm to cold, and are listed nowhere. It is taken before `POOL`.
static COOLING: Mutex<()> = Mutex::new(());

#[derive(Default)]
pub(super) struct Pool {
    /// By stack size.
    classes: BTreeMap<usize, Class>,
    /// By address.
    chunks: BTreeMap<usize, Chunk>,
}

#[derive(Default)]
struct Class {
    /// Those with a lasting guard, then those without.
    warm: [FreeList; 2],
    /// Not to be reused before the next sweep has released their pages.
    condemned: Vec<Stack>,
    /// The addresses of the chunks that have a cold or an uncarved stack.
    stocked: Vec<usize>,
    /// Of all its chunks.
    capacity: usize,
}

#[derive(Default)]
struct FreeList {
    stacks: Vec<Stack>,
    /// How many at the bottom have not moved since the last sweep.
    unused: usize,
}

/// Keeps every stack where it is, and every chunk mapped.
pub(super) fn freeze() -> (MutexGuard<'static, ()>, MutexGuard<'static, Pool>) {
    (lock(&COOLING), lock(&POOL))
}

/// A stack of `size` bytes, a multiple of 64 KiB. Up to `spares` more go to `cache`.
pub(crate) fn take(size: usize, spares: usize, cache: &mut Vec<Stack>) -> io::Result<Stack> {
    let mut pool = lock(&POOL);
    let class = pool.classes.entry(size).or_default();
    if let Some(stack) = class.warm[0].pop() {
        cache.extend(std::iter::from_fn(|| class.warm[0].pop()).take(spares));
        return Ok(stack);
    }
    let in_bulk = spares > 0
        && class.capacity >= BULK_FROM
        && class.warm[1].stacks.is_empty()
        && guard::can_guard_in_bulk();
    let mut stack = match class.warm[1].pop() {
        Some(stack) => stack,
        None => pool.take_cold(size).or_else(|error| pool.class(size).condemned.pop().ok_or(error))?,
    };
    let mut batch = Vec::new();
    if in_bulk {
        batch.extend(std::iter::from_fn(|| pool.take_stocked(size)).take(spares));
    }
    drop(pool);
    if !batch.is_empty() {
        batch.push(stack);
        guard::guard_in_bulk(&mut batch);
        stack = batch.pop().expect("it was just pushed");
        cache.extend(batch.extract_if(.., |spare| spare.is_ready()));
        give(batch);
    }
    if let Err(error) = stack.commit_top() {
        give([stack]);
        return Err(error);
    }
    stack.try_guard();
    Ok(stack)
}

/// Takes stacks back, warm.
pub(crate) fn give(stacks: impl IntoIterator<Item = Stack>) {
    let mut stacks = stacks.into_iter().peekable();
    if stacks.peek().is_some() {
        let mut pool = lock(&POOL);
        stacks.for_each(|stack| {
            pool.class(stack.size()).warm[usize::from(!stack.is_ready())].stacks.push(stack)
        });
    }
}

/// Takes stacks back for the next sweep to release, however busy the pool is.
pub(crate) fn condemn(stacks: impl IntoIterator<Item = Stack>) {
    let mut pool = lock(&POOL);
    stacks.into_iter().for_each(|stack| pool.class(stack.size()).condemned.push(stack));
}

/// Takes a stack back and releases its pages now.
pub(crate) fn release(stack: Stack) {
    let _cooling = lock(&COOLING);
    cool(vec![stack]);
}

/// Releases the stacks that nobody has wanted since the last sweep, or all of them.
pub(crate) fn sweep(all: bool) {
    let (_cooling, mut pool) = freeze();
    let mut stale = Vec::new();
    for class in pool.classes.values_mut() {
        stale.append(&mut std::mem::take(&mut class.condemned));
        for list in &mut class.warm {
            stale.extend(list.stacks.drain(..if all { list.stacks.len() } else { list.unused }));
            list.stacks.shrink_to_fit();
            list.unused = list.stacks.len();
        }
    }
    drop(pool);
    cool(stale);
}

/// Returns stacks to their chunks, one chunk at a time. No system call is made under the pool's lock.
fn cool(mut stacks: Vec<Stack>) {
    stacks.sort_unstable_by_key(|stack| stack.limit);
    while let Some((size, highest)) = stacks.last().map(|stack| (stack.size(), stack.limit)) {
        let mut pool = lock(&POOL);
        let Some(layout) = pool.layout_at(highest) else {
            stacks.pop(); // from before a fork, whose child forgot the chunks
            continue;
        };
        let mut used = stacks.split_off(stacks.partition_point(|stack| stack.limit < layout.start));
        let chunk = pool.chunks.get_mut(&layout.start).expect("it was just found");
        let mut cold = std::mem::take(&mut chunk.cold);
        if cold.len() + used.len() == chunk.carved {
            let mut chunk = pool.remove(size, layout);
            drop(pool);
            cold.append(&mut used);
            chunk.cold = cold;
            let Err(mut chunk) = chunk.unmap() else { continue };
            // SAFETY: every stack of the chunk is here.
            unsafe { crate::sys::memory::release(&layout.range()) };
            chunk.cold.shrink_to_fit();
            lock(&POOL).add(size, chunk);
        } else {
            drop(pool);
            layout.cool(used, &mut cold);
            lock(&POOL).restock(size, layout, cold);
        }
    }
}

impl FreeList {
    fn pop(&mut self) -> Option<Stack> {
        let stack = self.stacks.pop();
        self.unused = self.unused.min(self.stacks.len());
        stack
    }
}

impl Pool {
    fn class(&mut self, size: usize) -> &mut Class {
        self.classes.entry(size).or_default()
    }

    /// If there is no cold stack, it doubles the size's address space, or adds as much of that as is allowed.
    fn take_cold(&mut self, size: usize) -> io::Result<Stack> {
        loop {
            if let Some(stack) = self.take_stocked(size) {
                return Ok(stack);
            }
            let wanted = self.class(size).capacity.clamp(FIRST_CHUNK, LARGEST_CHUNK);
            let chunk = Chunk::reserve(size, wanted, self.chunks.values().fold(Held::default(), Held::add))?;
            self.add(size, chunk);
        }
    }

    fn take_stocked(&mut self, size: usize) -> Option<Stack> {
        let stocked = &mut self.classes.get_mut(&size)?.stocked;
        loop {
            match self.chunks.get_mut(stocked.last()?).and_then(Chunk::pop) {
                None => stocked.pop(),
                found => return found,
            };
        }
    }

    fn add(&mut self, size: usize, chunk: Chunk) {
        let class = self.class(size);
        class.capacity += chunk.layout.capacity;
        class.stocked.push(chunk.layout.start);
        self.chunks.insert(chunk.layout.start, chunk);
    }

    fn remove(&mut self, size: usize, layout: Layout) -> Chunk {
        let class = self.class(size);
        class.capacity -= layout.capacity;
        class.stocked.retain(|&start| start != layout.start);
        self.chunks.remove(&layout.start).expect("a listed chunk")
    }

    fn restock(&mut self, size: usize, layout: Layout, cold: Vec<Stack>) {
        self.chunks.get_mut(&layout.start).expect("only `cool` removes a chunk").cold = cold;
        let stocked = &mut self.class(size).stocked;
        if !stocked.contains(&layout.start) {
            stocked.push(layout.start);
        }
    }

    /// The layout of the chunk around `address`.
    pub(super) fn layout_at(&self, address: usize) -> Option<Layout> {
        let (_, chunk) = self.chunks.range(..=address).next_back()?;
        chunk.layout.range().contains(&address).then_some(chunk.layout)
    }

    pub(super) fn chunks(&self) -> impl Iterator<Item = &Chunk> {
        self.chunks.values()
    }

    /// Every stack that is here, warm or cold.
    pub(super) fn unused(&self) -> impl Iterator<Item = &Stack> {
        let warm = self
            .classes
            .values()
            .flat_map(|class| class.warm.iter().flat_map(|list| &list.stacks).chain(&class.condemned));
        warm.chain(self.chunks().flat_map(|chunk| &chunk.cold))
    }
}
