//! Destroying idle fibers.

use super::record::Fiber;
use crate::shim::{Mutex, lock};
use crate::stack::pool;
use crate::sys::control_block::{self, Finished};
use crate::sys::fork::OnlyThread;
use crate::util::own_thread::start_thread;
use std::sync::Arc;
use std::thread::JoinHandle;

/// Memory is given back after this many blocks at a time.
const FREED_TOGETHER: usize = 4096;

/// The blocks that could not be freed, for the next batch to try.
static LEFT_OVER: Mutex<Vec<Finished>> = Mutex::new(Vec::new());

pub(super) fn enter_child(only_thread: &OnlyThread) {
    only_thread.reset(&LEFT_OVER, Mutex::new(Vec::new()));
}

/// For pooled fibers, whose thread-locals have users' destructors, which may block. Returns at once, with the thread
/// if it took one. If the system refuses that, the fibers come back.
pub(super) fn destroy_on_new_thread(fibers: Vec<Fiber>) -> Result<Option<JoinHandle<()>>, Vec<Fiber>> {
    if fibers.is_empty() {
        return Ok(None);
    }
    let batch = Arc::new(Mutex::new(fibers));
    let take = |batch: &Mutex<Vec<_>>| std::mem::take(&mut *lock(batch));
    let shared = Arc::clone(&batch);
    let reap = move || {
        destroy(take(&shared));
        pool::sweep(false);
    };
    start_thread(std::thread::Builder::new().name("gmp-reaper".into()), reap)
        .map(Some)
        .map_err(|_| take(&batch))
}

/// For a real thread. The stacks go with the next sweep of those.
pub(super) fn destroy(fibers: Vec<Fiber>) {
    let (stacks, blocks): (Vec<_>, Vec<_>) = fibers.into_iter().map(Fiber::dismantle).unzip();
    pool::condemn(stacks);
    let mut finished = std::mem::take(&mut *lock(&LEFT_OVER));
    for block in blocks.into_iter().flatten() {
        finished.push(block.finish());
        if finished.len().is_multiple_of(FREED_TOGETHER) {
            control_block::free(&mut finished);
        }
    }
    control_block::free(&mut finished);
    lock(&LEFT_OVER).append(&mut finished);
}
