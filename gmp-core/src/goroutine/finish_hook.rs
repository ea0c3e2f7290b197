//! A call to make when a goroutine has finished, apart from waking its joiner.
//!
//! Few goroutines have one, so it is not in the slot but in a table by goroutine id, and one flag of the
//! slot says that it is there. The flag is set and the hook entered under one lock, which the finisher
//! takes only after it has seen the flag.
//!
//! The finisher marks the goroutine finished, calls the hook, and then removes it. A handle that sees the
//! mark calls the hook too if it is still there, so nobody sees the end before the hook has run.

use super::payload::contain;
use super::reference::SlotRef;
use super::slot::Slot;
use crate::shim::{self, MutexGuard};
use crate::sys::fork::OnlyThread;
use crossbeam_utils::CachePadded;
use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

/// What is told of a goroutine's end.
pub trait FinishHook: Any + Send + Sync {
    /// Called at least once, on any thread. It may wake others, and may not wait.
    fn finished(&self);
}

type Hooks = BTreeMap<u64, Arc<dyn FinishHook>>;

static SHARDS: [CachePadded<Mutex<Hooks>>; 64] =
    [const { CachePadded::new(Mutex::new(BTreeMap::new())) }; 64];

fn shard(id: u64) -> MutexGuard<'static, Hooks> {
    shim::lock(&SHARDS[id as usize % SHARDS.len()])
}

/// A shard that was locked during the fork may be half changed. Its hooks are of goroutines that do not run here.
pub(crate) fn enter_child(only_thread: &OnlyThread) {
    for shard in SHARDS.iter().filter(|shard| shim::try_lock(shard).is_none()) {
        only_thread.reset(&**shard, Mutex::new(BTreeMap::new()));
    }
}

impl SlotRef {
    /// Its hook, which `make` makes if there is none yet. `None` if it has finished.
    pub(crate) fn finish_hook<H: FinishHook>(&self, make: impl FnOnce() -> H) -> Option<Arc<H>> {
        let slot = self.slot();
        let mut hooks = shard(slot.id());
        if !slot.state.set_hooked() {
            return None;
        }
        let hook = Arc::clone(hooks.entry(slot.id()).or_insert_with(|| Arc::new(make())));
        drop(hooks);
        Some((hook as Arc<dyn Any + Send + Sync>).downcast().expect("a goroutine has one type of hook"))
    }
}

impl Slot {
    /// For whoever has finished the goroutine, or has seen it finished, and holds a reference.
    #[inline]
    pub(super) fn call_finish_hook(&self) {
        #[cold]
        #[inline(never)]
        fn call(id: u64) {
            let Some(hook) = shard(id).get(&id).cloned() else { return };
            contain(|| hook.finished());
            shard(id).remove(&id);
        }
        if self.state.is_hooked() {
            call(self.id());
        }
    }
}
