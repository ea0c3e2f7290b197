//! What gmp keeps for a kernel thread, whichever goroutine runs on it. `context` lends it to that goroutine.

use super::machine::Machine;
use super::scheduler::Scheduler;
use super::test_state::BlockedIn;
use crate::goroutine::SlotRef;
use crate::goroutine::slab::SlotCache;
use crate::sys::fork::Process;
use crate::sys::poll::ThreadWaker;
use crate::util::thread_number::ThreadNumber;
use std::cell::{Cell, OnceCell};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::Range;
use std::sync::Arc;

/// The state of one kernel thread. Making one does not allocate.
#[derive(Default)]
pub(crate) struct Host {
    /// The M that it is, and its runtime.
    pub(super) serves: Option<(&'static Scheduler, &'static Machine)>,
    /// How many yield points the next run may pass.
    pub(super) budget: Cell<i32>,
    pub(super) slots: SlotCache,
    random: Random,
    pub(super) number: ThreadNumber,
    pub(super) blocked_in: OnceCell<Arc<BlockedIn>>,
    thread_waker: Cell<Option<(Process, Arc<ThreadWaker>)>>,
    pub(super) stack: OnceCell<Range<usize>>,
    /// The thread's own record, for when it runs no goroutine.
    pub(super) own: OnceCell<SlotRef>,
    /// Whom the thread acts for, in `lock_os_thread`.
    pub(super) acting_for: OnceCell<SlotRef>,
}

/// A random number generator's state, which differs from thread to thread.
struct Random(Cell<u64>);

impl Default for Random {
    fn default() -> Self {
        Self(Cell::new(RandomState::new().hash_one(0)))
    }
}

impl Host {
    /// For the thread of an M.
    pub(super) fn serving(scheduler: &'static Scheduler, machine: &'static Machine) -> Self {
        Self { serves: Some((scheduler, machine)), ..Self::default() }
    }

    pub(super) fn drop_locals(&self) {
        if let Some(own) = self.own.get() {
            // SAFETY: this thread runs as `own`.
            unsafe { own.slot().drop_locals() }
        }
    }

    pub(super) fn seed(&self, seed: u64) {
        self.random.0.set(seed);
    }

    /// A uniform number below `bound`, from a Weyl sequence and a folded multiplication.
    #[inline]
    pub(crate) fn random(&self, bound: u32) -> u32 {
        let state = self.random.0.get().wrapping_add(0xa076_1d64_78bd_642f);
        self.random.0.set(state);
        let product = u128::from(state) * u128::from(state ^ 0xe703_7ed1_a0b4_28db);
        let bits = (product >> 64) as u32 ^ product as u32;
        ((u64::from(bits) * u64::from(bound)) >> 32) as u32
    }

    pub(crate) fn thread_waker(&self) -> io::Result<Arc<ThreadWaker>> {
        let mut own = self.thread_waker.take();
        // A forked child would take its parent's wake-ups. It may also have closed the descriptor, and reused the number.
        std::mem::forget(own.take_if(|(made_in, _)| !made_in.is_current()));
        let thread_waker = own.map_or_else(|| ThreadWaker::new().map(Arc::new), |(_, own)| Ok(own))?;
        self.thread_waker.set(Some((Process::current(), Arc::clone(&thread_waker))));
        Ok(thread_waker)
    }

    /// The thread's own stack, for a caller that is on it; empty if that is unknown.
    pub(crate) fn stack(&self) -> Range<usize> {
        self.stack.get_or_init(|| crate::sys::thread::stack_bounds().unwrap_or_default()).clone()
    }

    /// Gives a fresh thread the identity of a caller who waits for it.
    pub(crate) fn act_for(&self, caller: SlotRef) {
        assert!(self.acting_for.set(caller).is_ok());
    }
}
