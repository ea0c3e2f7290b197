//! The runtime's clock, and waiting until all else waits.

use crate::parking::{self, Wait};
use crate::runtime;
use crate::sched::Scheduler;
use std::time::Instant;

/// The time on the clock of the caller's runtime. That is [`Instant::now`], except under fake time.
///
/// There the two agree where calls are intercepted, and only this one is right everywhere else.
///
/// ```
/// # use std::time::Duration;
/// let start = gmp::now();
/// gmp::sleep(Duration::from_millis(1));
/// assert!(gmp::now() - start >= Duration::from_millis(1));
/// ```
#[inline]
pub fn now() -> Instant {
    parking::now()
}

/// Waits until every other goroutine of the caller's runtime is waiting too. On a plain thread, that is the default
/// runtime.
///
/// A test calls it to let all that it has set off take its course. Fake time does not move meanwhile. A goroutine that
/// computes, or is in a system call that holds its thread, is not waiting.
///
/// ```
/// let (sender, receiver) = gmp::chan::bounded(2);
/// gmp::spawn(move || (1..).try_for_each(|number| sender.send(number)));
/// gmp::settle();
/// assert_eq!(receiver.len(), 2);
/// ```
pub fn settle() {
    parking::yield_point();
    if let Some(scheduler) = runtime::current() {
        settle_until(scheduler, None);
    }
}

/// False at the deadline.
pub(crate) fn settle_until(scheduler: &Scheduler, deadline: Option<Instant>) -> bool {
    let wait = Wait::new();
    crate::sched::quiescence::add_settler(scheduler, wait.ticket().0);
    wait.park(&"settle", deadline).is_some()
}
