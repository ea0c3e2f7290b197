//! Idle fibers. Each P has a cache, and behind those lies a pool. The fiber that was used last is used next.
//!
//! Fresh fibers hold nothing of their last user, so the process has one pool of them. Each runtime has its own pool
//! of pooled ones, so that its goroutines never find another runtime's values.

use super::record::{Body, Fiber};
use super::{reaper, support};
use crate::shim::{Mutex, lock, try_lock};
use crate::stack::{Stack, pool as stacks};
use crate::sys::fork::OnlyThread;
use crate::tuning::CACHED_FIBERS;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::thread::JoinHandle;

static FRESH: FiberPool = FiberPool::new();

/// What a goroutine needs of its fiber.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Shape {
    pub stack_size: usize,
    pub is_pooled: bool,
}

impl Shape {
    #[inline]
    fn of(fiber: &Fiber) -> Self {
        Self { stack_size: fiber.stack().size(), is_pooled: fiber.is_pooled() }
    }
}

pub(crate) struct FiberPool(Mutex<Stock>);

struct Stock {
    /// By stack size.
    shelves: BTreeMap<usize, Shelf>,
    /// Those that caches have surrendered. The next sweep shrinks them, since even a stack that is reused all the
    /// time keeps the pages of its deepest user.
    recalled: Vec<Fiber>,
}

#[derive(Default)]
struct Shelf {
    fibers: Vec<Fiber>,
    /// How many at the bottom nobody has used since the last sweep.
    unused: usize,
}

impl Stock {
    const EMPTY: Self = Self { shelves: BTreeMap::new(), recalled: Vec::new() };

    fn shelve(&mut self, fiber: Fiber) {
        self.shelves.entry(fiber.stack().size()).or_default().fibers.push(fiber);
    }
}

impl FiberPool {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new(Stock::EMPTY))
    }

    /// Destroys the pooled fibers that nobody has wanted since the last sweep, or `all`. Returns the thread that
    /// runs the destructors of their thread-locals.
    pub(crate) fn sweep(&self, all: bool) -> Option<JoinHandle<()>> {
        reaper::destroy_on_new_thread(self.take_stale(all)).unwrap_or_else(|left| {
            lock(&self.0).recalled.extend(left);
            crate::util::activity::report(); // so that there is another sweep
            None
        })
    }

    fn take_stale(&self, all: bool) -> Vec<Fiber> {
        let mut recalled = std::mem::take(&mut lock(&self.0).recalled);
        recalled.iter_mut().filter(|_| !all).for_each(Fiber::shrink);
        let (stock, mut stale) = (&mut *lock(&self.0), Vec::new());
        recalled.into_iter().for_each(|fiber| stock.shelve(fiber));
        for shelf in stock.shelves.values_mut() {
            stale.extend(shelf.fibers.drain(..if all { shelf.fibers.len() } else { shelf.unused }));
            shelf.fibers.shrink_to_fit();
            shelf.unused = shelf.fibers.len();
        }
        stale
    }

    /// Takes back a fiber that no cache wants. A retired one is leaked.
    #[cold]
    #[inline(never)]
    pub(crate) fn keep(&self, mut fiber: Fiber) {
        if fiber.is_retired() {
            return fiber.shrink();
        }
        lock(&self.or_fresh(fiber.is_pooled()).0).shelve(fiber);
    }

    fn or_fresh(&self, is_pooled: bool) -> &Self {
        if is_pooled { self } else { &FRESH }
    }
}

impl Drop for FiberPool {
    fn drop(&mut self) {
        _ = reaper::destroy_on_new_thread(self.take_stale(true));
    }
}

/// Destroys the fresh fibers that nobody has wanted since the last sweep, or `all`. Their stacks go with the next
/// sweep of those.
pub(crate) fn sweep_fresh(all: bool) {
    reaper::destroy(FRESH.take_stale(all));
}

/// The frames of the fresh fibers in the pool, which a forked child does not need.
pub(crate) fn idle_frames() -> Vec<Range<usize>> {
    let Some(stock) = try_lock(&FRESH.0) else { return Vec::new() };
    stock.shelves.values().flat_map(|shelf| &shelf.fibers).map(Fiber::idle_frames).collect()
}

pub(super) fn enter_child(only_thread: &OnlyThread) {
    only_thread.reset(&FRESH.0, Mutex::new(Stock::EMPTY));
}

/// One P's idle fibers.
pub(crate) struct FiberCache {
    fibers: Vec<(Shape, Fiber)>,
    /// Stacks that were prepared in bulk, for the next fibers.
    stacks: Vec<Stack>,
    pool: Arc<FiberPool>,
    body: Body,
    has_blocks: bool,
}

impl FiberCache {
    /// # Safety
    /// Calling `body` is sound for whatever this cache's fibers are resumed with. It is the same for every cache.
    pub(crate) unsafe fn new(pool: Arc<FiberPool>, body: Body, has_blocks: bool) -> Self {
        Self { fibers: Vec::new(), stacks: Vec::new(), pool, body, has_blocks }
    }

    /// It neither allocates nor uses a thread-local.
    #[inline]
    pub(crate) fn take_cached(&mut self, shape: Shape) -> Option<Fiber> {
        let index = self.fibers.iter().rposition(|(cached, _)| *cached == shape)?;
        Some(self.fibers.swap_remove(index).1)
    }

    /// Gives the fiber back if there is no room for it. It neither allocates nor uses a thread-local.
    #[inline]
    pub(crate) fn try_keep(&mut self, fiber: Fiber) -> Option<Fiber> {
        if self.fibers.len() >= self.fibers.capacity().min(CACHED_FIBERS)
            || !fiber.stack().is_guarded()
            || fiber.is_retired()
        {
            return Some(fiber);
        }
        self.fibers.push((Shape::of(&fiber), fiber));
        None
    }

    pub(crate) fn keep(&mut self, fiber: Fiber) {
        self.fibers.reserve(CACHED_FIBERS.saturating_sub(self.fibers.len()));
        if self.fibers.len() >= CACHED_FIBERS {
            self.give_back(CACHED_FIBERS / 2, Stock::shelve);
        }
        if let Some(fiber) = self.try_keep(fiber) {
            self.pool.keep(fiber)
        }
    }

    pub(crate) fn take(&mut self, shape: Shape) -> io::Result<Fiber> {
        match self.take_cached(shape).or_else(|| self.refill(shape)) {
            Some(fiber) => Ok(fiber),
            None => self.create(shape).or_else(|_| {
                // Idle fibers of other shapes may be what has filled the address space.
                self.surrender();
                self.pool.sweep(true);
                sweep_fresh(true);
                stacks::sweep(true);
                self.create(shape)
            }),
        }
    }

    fn refill(&mut self, shape: Shape) -> Option<Fiber> {
        let mut stock = lock(&self.pool.or_fresh(shape.is_pooled).0);
        let shelf = stock.shelves.get_mut(&shape.stack_size)?;
        let mut fiber = shelf.fibers.pop()?;
        let guarded = std::iter::from_fn(|| shelf.fibers.pop_if(|spare| spare.stack().is_guarded()));
        self.fibers.extend(guarded.take(CACHED_FIBERS / 4).map(|spare| (shape, spare)));
        shelf.unused = shelf.unused.min(shelf.fibers.len());
        drop(stock);
        fiber.stack_mut().try_guard();
        Some(fiber)
    }

    fn create(&mut self, Shape { stack_size, is_pooled }: Shape) -> io::Result<Fiber> {
        let stack = match self.stacks.iter().rposition(|stack| stack.size() == stack_size) {
            Some(index) => self.stacks.swap_remove(index),
            None => stacks::take(stack_size, CACHED_FIBERS / 4, &mut self.stacks)?,
        };
        match self.has_blocks.then(|| support::established().create()).transpose() {
            // SAFETY: the promise that `new` was given.
            Ok(block) => Ok(unsafe { Fiber::new(stack, block, is_pooled, self.body) }),
            Err(error) => {
                stacks::give([stack]);
                Err(io::Error::new(error.kind(), format!("no memory for its thread-locals: {error}")))
            }
        }
    }

    /// Empties the cache.
    pub(crate) fn surrender(&mut self) {
        stacks::condemn(self.stacks.drain(..));
        self.give_back(self.fibers.len(), |stock, fiber| stock.recalled.push(fiber));
    }

    /// Moves the `count` oldest fibers to their pools.
    fn give_back(&mut self, count: usize, put: impl Fn(&mut Stock, Fiber)) {
        self.fibers[..count].sort_unstable_by_key(|(shape, _)| shape.is_pooled);
        let mut fibers = self.fibers.drain(..count).peekable();
        while let Some(is_pooled) = fibers.peek().map(|(shape, _)| shape.is_pooled) {
            let stock = &mut *lock(&self.pool.or_fresh(is_pooled).0);
            while let Some((_, fiber)) = fibers.next_if(|(shape, _)| shape.is_pooled == is_pooled) {
                put(stock, fiber);
            }
        }
    }
}

impl Drop for FiberCache {
    fn drop(&mut self) {
        self.surrender();
    }
}
