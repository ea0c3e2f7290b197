//! Which shard a thread sleeps in, so that others can wake it.
//!
//! Both sides swap one word. So either the waker finds the shard and interrupts it, or the sleeper finds the
//! wake-up and stays awake. The sleeper swaps while it has the shard's lock, so nobody can take that interrupt from it.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::AcqRel;

const AWAKE: usize = 0;
const WOKEN: usize = 1;
const FIRST_SHARD: usize = 2;

#[derive(Default)]
pub(crate) struct ShardSleeper(AtomicUsize);

impl ShardSleeper {
    /// Calls `sleep`, unless there has been a wake-up. Afterwards the caller sees what any waker so far had written.
    pub(super) fn sleep_in(&self, shard: usize, sleep: impl FnOnce()) {
        if self.0.swap(FIRST_SHARD + shard, AcqRel) != WOKEN {
            sleep();
        }
        self.0.swap(AWAKE, AcqRel);
    }

    /// Returns the shard to interrupt.
    pub(super) fn wake(&self) -> Option<usize> {
        self.0.swap(WOKEN, AcqRel).checked_sub(FIRST_SHARD)
    }
}
