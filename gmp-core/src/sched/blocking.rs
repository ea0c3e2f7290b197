//! Telling sysmon that the calling goroutine may block its thread.

use super::context::{self, Context};
use crate::clock::NEVER;
use crate::machine::{Held, Machine};

/// Runs `call` as a plain thread would, and lets sysmon know that it may block.
#[inline]
pub(crate) fn announced<T>(call: impl FnOnce() -> T) -> T {
    struct Announcement(&'static Context, &'static Machine);
    impl Drop for Announcement {
        fn drop(&mut self) {
            self.1.hot.announcements.add(1);
            self.0.switchable.set(self.0.machine()); // which is none after a fork
        }
    }
    fn announce() -> Option<Announcement> {
        let context = context::existing()?;
        let (machine, scheduler) = context.switchable.take().zip(context.scheduler())?;
        machine.hot.announcements.add(1);
        // With an idle P, only this P's timers would have to wait.
        let has_timers =
            |held: Held<'_>| held.as_ref().is_some_and(|local| local.shared.timers.earliest() != NEVER);
        if scheduler.idle_counts.idle() == 0 || context.enter().is_some_and(has_timers) {
            scheduler.sysmon.wake_if_backed_off();
        }
        Some(Announcement(context, machine))
    }
    // Nothing switches until it drops, so the context stays this thread's.
    let _announcement = announce();
    call()
}
