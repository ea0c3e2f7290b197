//! A runtime's unused blocks, behind each P's own cache. The one that was used last is used next.

use super::{reaper, support};
use crate::shim::{Mutex, lock};
use crate::sys::control_block::ControlBlock;
use std::io;
use std::sync::{Arc, PoisonError};

const CACHED: usize = 64;

#[derive(Default)]
struct Shelf {
    blocks: Vec<ControlBlock>,
    /// How many at the bottom nobody has used since the last sweep.
    unused: usize,
}

impl Shelf {
    #[inline]
    fn pop(&mut self) -> Option<ControlBlock> {
        let block = self.blocks.pop();
        self.unused = self.unused.min(self.blocks.len());
        block
    }
}

/// Each runtime has its own, so that its virtual threads never find another's values.
#[derive(Default)]
pub(crate) struct BlockPool {
    shelf: Mutex<Shelf>,
    /// For the next sweep to destroy, however busy the pool is.
    stale: Mutex<Vec<ControlBlock>>,
}

impl BlockPool {
    /// Destroys the blocks that nobody has wanted since the last sweep, or `all`. Returns the thread that does it.
    pub(crate) fn sweep(&self, all: bool) -> Option<std::thread::JoinHandle<()>> {
        let mut stale = std::mem::take(&mut *lock(&self.stale));
        let mut shelf = lock(&self.shelf);
        let unused = if all { shelf.blocks.len() } else { shelf.unused };
        stale.extend(shelf.blocks.drain(..unused));
        shelf.blocks.shrink_to_fit();
        shelf.unused = shelf.blocks.len();
        drop(shelf);
        reaper::destroy(stale).unwrap_or_else(|mut left| {
            lock(&self.stale).append(&mut left);
            crate::util::activity::report(); // so that there is another sweep
            None
        })
    }
}

impl Drop for BlockPool {
    fn drop(&mut self) {
        let mut blocks =
            std::mem::take(&mut self.shelf).into_inner().unwrap_or_else(PoisonError::into_inner).blocks;
        blocks.append(self.stale.get_mut().unwrap_or_else(PoisonError::into_inner));
        _ = reaper::destroy(blocks);
    }
}

/// One P's blocks.
pub(crate) struct BlockCache {
    shelf: Shelf,
    pool: Arc<BlockPool>,
}

impl BlockCache {
    pub(crate) fn new(pool: &Arc<BlockPool>) -> Self {
        Self { shelf: Shelf::default(), pool: Arc::clone(pool) }
    }

    /// For an M, between two runs.
    #[inline]
    pub(crate) fn take(&mut self) -> io::Result<ControlBlock> {
        self.shelf.pop().map_or_else(|| self.refill(), Ok)
    }

    #[cold]
    fn refill(&mut self) -> io::Result<ControlBlock> {
        let mut shared = lock(&self.pool.shelf);
        let rest = shared.blocks.len().saturating_sub(CACHED / 4);
        self.shelf.blocks.extend(shared.blocks.drain(rest..));
        (self.shelf.unused, shared.unused) = (self.shelf.blocks.len(), shared.unused.min(rest));
        drop(shared);
        self.shelf.pop().map_or_else(|| support::established().0.create(), Ok).map_err(|error| {
            io::Error::new(error.kind(), format!("no memory for a virtual thread's thread-locals: {error}"))
        })
    }

    #[inline]
    pub(crate) fn keep(&mut self, block: ControlBlock) {
        if self.shelf.blocks.len() == CACHED {
            self.pool.keep(self.shelf.blocks.drain(..CACHED / 2));
            self.shelf.unused = self.shelf.unused.saturating_sub(CACHED / 2);
        }
        self.shelf.blocks.push(block);
    }

    /// Empties the cache. Blocks that only passed through it have been idle all along.
    pub(crate) fn surrender(&mut self) {
        if !self.shelf.blocks.is_empty() {
            lock(&self.pool.stale).extend(self.shelf.blocks.drain(..std::mem::take(&mut self.shelf.unused)));
            self.pool.keep(self.shelf.blocks.drain(..));
        }
    }
}

impl BlockPool {
    #[cold]
    pub(crate) fn keep(&self, blocks: impl IntoIterator<Item = ControlBlock>) {
        lock(&self.shelf).blocks.extend(blocks);
    }
}

impl Drop for BlockCache {
    fn drop(&mut self) {
        self.surrender();
    }
}
