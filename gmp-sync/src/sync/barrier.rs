//! [`Barrier`].

use crate::wait_queue::{QueueEnd, WaitQueue};
use gmp_core::parking::yield_point;
use std::fmt;

/// Holds callers back until a set number have arrived, as [`std::sync::Barrier`] does. It can be used again.
///
/// ```
/// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
/// let barrier = gmp::sync::Barrier::new(2);
/// gmp::scope(|s| {
///     let other = s.spawn(|| barrier.wait().is_leader());
///     assert_ne!(barrier.wait().is_leader(), other.join().unwrap());
/// });
/// ```
pub struct Barrier {
    /// How many have arrived in this round.
    queue: WaitQueue<usize>,
    parties: usize,
}

impl Barrier {
    /// A barrier that opens for each `n` callers. With 0 or 1, nobody waits.
    #[must_use]
    pub const fn new(n: usize) -> Barrier {
        Barrier { queue: WaitQueue::new(0), parties: n }
    }

    /// Waits until the round is full.
    pub fn wait(&self) -> BarrierWaitResult {
        yield_point();
        let mut arrived = self.queue.lock();
        *arrived += 1;
        let is_leader = *arrived >= self.parties;
        if is_leader {
            *arrived = 0;
            arrived.wake_all(0);
        } else {
            arrived.wait(QueueEnd::Back, (), &"Barrier::wait", None);
        }
        BarrierWaitResult { is_leader }
    }
}

impl fmt::Debug for Barrier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Barrier").finish_non_exhaustive()
    }
}

/// What [`Barrier::wait`] gives.
#[derive(Debug)]
pub struct BarrierWaitResult {
    is_leader: bool,
}

impl BarrierWaitResult {
    /// True for exactly one caller in each round.
    #[must_use]
    pub fn is_leader(&self) -> bool {
        self.is_leader
    }
}
