//! [`Barrier`].

use crate::wait_queue::lock::ShortLock;
use gmp_core::parking::{Ticket, Wait, yield_point};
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
    /// Those who have arrived in this round. No wait here times out, so none has to leave a queue. A list through their
    /// stacks would cost the leader a cache miss for each, before the first could run.
    arrived: ShortLock<Vec<Ticket>>,
    parties: usize,
}

// No user code runs under the lock.
impl std::panic::RefUnwindSafe for Barrier {}

impl Barrier {
    /// A barrier that opens for each `n` callers. With 0 or 1, nobody waits.
    #[must_use]
    pub const fn new(n: usize) -> Barrier {
        Barrier { arrived: ShortLock::new(Vec::new()), parties: n }
    }

    /// Waits until the round is full.
    pub fn wait(&self) -> BarrierWaitResult {
        yield_point();
        let mut arrived = self.arrived.lock();
        let is_leader = arrived.len() + 1 >= self.parties;
        if is_leader {
            let others = std::mem::take(&mut *arrived);
            drop(arrived);
            others.into_iter().for_each(|other| drop(other.claim(0)));
        } else {
            let wait = Wait::new();
            arrived.push(wait.ticket());
            drop(arrived);
            wait.park(&"Barrier::wait", None);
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
