//! The running runtimes, by id.
//!
//! A goroutine knows its runtime only by id, so that spawning touches no shared reference count.
//! Threads outside that runtime find it here. They use it under a read lock, so once
//! [`remove`] returns, none of them can add a goroutine any more.

use super::scheduler::Scheduler;
use crate::shim;
use crate::sys::fork::OnlyThread;
use crate::util::inherited;
use crossbeam_utils::CachePadded;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, RwLock};

type Shard = RwLock<Vec<Arc<Scheduler>>>;

static SHARDS: [CachePadded<Shard>; 16] = [const { CachePadded::new(RwLock::new(Vec::new())) }; 16];
static LAST_ID: AtomicU32 = AtomicU32::new(0);

fn shard(id: u32) -> &'static Shard {
    &SHARDS[id as usize % SHARDS.len()]
}

/// Never 0, which stands for a plain thread.
pub(crate) fn new_id() -> u32 {
    LAST_ID.fetch_add(1, Relaxed) % u32::MAX + 1
}

pub(crate) fn add(scheduler: Arc<Scheduler>) {
    shim::write(shard(scheduler.id)).push(scheduler);
}

pub(crate) fn remove(id: u32) {
    shim::write(shard(id)).retain(|scheduler| scheduler.id != id);
}

/// Shows `visit` the runtime, or `None` if it has been dropped. `visit` must not run user code.
pub(crate) fn with<R>(id: u32, visit: impl FnOnce(Option<&Scheduler>) -> R) -> R {
    let shard = shim::read(shard(id));
    visit(shard.iter().find(|scheduler| scheduler.id == id).map(Arc::as_ref))
}

pub(crate) fn all() -> Vec<Arc<Scheduler>> {
    SHARDS.iter().flat_map(|shard| shim::read(shard).clone()).collect()
}

/// Like [`all`], for a signal handler. It skips those whose entry is being changed.
pub(crate) fn try_for_each(mut visit: impl FnMut(&Scheduler)) {
    for shard in SHARDS.iter().filter_map(|shard| shard.try_read().ok()) {
        shard.iter().for_each(|scheduler| visit(scheduler));
    }
}

/// Forgets every runtime that was started before the fork.
pub(crate) fn enter_child(only_thread: &OnlyThread) {
    inherited::mark_up_to(LAST_ID.load(Relaxed));
    SHARDS.iter().for_each(|shard| only_thread.reset(&**shard, RwLock::new(Vec::new())));
}
