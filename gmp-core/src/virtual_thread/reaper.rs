//! Destroying blocks. Their destructors are users' code, which may block, so each batch gets a thread of its own.

use super::support;
use crate::shim::{Mutex, lock};
use crate::sys::control_block::{self, ControlBlock, Finished};
use crate::sys::fork::OnlyThread;
use std::sync::Arc;
use std::thread::JoinHandle;

/// Memory is given back after this many blocks at a time.
const FREED_TOGETHER: usize = 4096;

/// Those that could not be freed, for the next batch to try.
static LEFT_OVER: Mutex<Vec<Finished>> = Mutex::new(Vec::new());

pub(super) fn enter_child(only_thread: &OnlyThread) {
    only_thread.reset(&LEFT_OVER, Mutex::new(Vec::new()));
}

/// Returns at once, with the thread if it took one. If the system refuses that, the blocks come back.
pub(super) fn destroy(blocks: Vec<ControlBlock>) -> Result<Option<JoinHandle<()>>, Vec<ControlBlock>> {
    if blocks.is_empty() {
        return Ok(None);
    }
    let batch = Arc::new(Mutex::new(blocks));
    let take = |batch: &Mutex<Vec<_>>| std::mem::take(&mut *lock(batch));
    let shared = Arc::clone(&batch);
    let spawned = std::thread::Builder::new().name("gmp-reaper".into()).spawn(move || reap(take(&shared)));
    spawned.map(Some).map_err(|_| take(&batch))
}

fn reap(blocks: Vec<ControlBlock>) {
    support::established().1();
    let mut finished = std::mem::take(&mut *lock(&LEFT_OVER));
    for block in blocks {
        finished.push(block.finish());
        if finished.len().is_multiple_of(FREED_TOGETHER) {
            control_block::free(&mut finished);
        }
    }
    control_block::free(&mut finished);
    lock(&LEFT_OVER).append(&mut finished);
}
